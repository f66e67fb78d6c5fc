"""The runs that this process holds in memory."""

import asyncio
import secrets
from dataclasses import dataclass

import structlog

from onbrief.rpc.errors import OnbriefError, Reason
from onbrief.services.profile import Profile
from onbrief.services.runtime import metrics
from onbrief.v1.run_pb2 import RunState, StopReason

from .driver import Driver
from .journal import Journal
from .mesh import Mesh
from .plan import Plan

# How long, on shutdown, callers have to fetch the results of the last runs.
COLLECTION_SECONDS = 1.0

log = structlog.get_logger()


@dataclass(frozen=True)
class LiveRun:
    driver: Driver
    task: asyncio.Task[None]

    async def finished(self) -> Journal:
        await asyncio.shield(self.task)
        return self.driver.journal


class Runs:
    def __init__(self, mesh: Mesh, profile: Profile) -> None:
        self._mesh = mesh
        self._profile = profile
        self._opening = 0
        self._draining = False
        self._live: dict[str, LiveRun] = {}
        self._journals: dict[str, Journal] = {}
        # The size of each finished journal, oldest first.
        self._sizes: dict[str, int] = {}

    async def start(self, plan: Plan, keep: bool) -> LiveRun:
        """Only a run that is kept can be found by its id."""
        most = self._profile.orchestrator.max_runs
        if self._opening + len(self._live) >= most:
            raise OnbriefError(Reason.OVERLOADED, f"{most} runs are under way; try again shortly")
        run_id = secrets.token_hex(8)
        structlog.contextvars.bind_contextvars(run_id=run_id)
        self._opening += 1
        try:
            driver = await Driver.open(run_id, plan, self._mesh, self._profile)
        finally:
            self._opening -= 1
        if self._draining:
            raise OnbriefError(Reason.NOT_READY, "the orchestrator is shutting down; try again")
        if keep:
            self._journals[run_id] = driver.journal
        self._live[run_id] = LiveRun(driver, asyncio.create_task(self._run(run_id, driver)))
        return self._live[run_id]

    def journal(self, run_id: str) -> Journal:
        if run_id not in self._journals:
            raise OnbriefError(
                Reason.NOT_FOUND,
                f"there is no run {run_id[:40]!r}; check the id (a server forgets its runs when "
                "it restarts, and old ones when its memory is full)",
            )
        return self._journals[run_id]

    async def cancel(self, run_id: str) -> Journal:
        journal = self.journal(run_id)
        if live := self._live.get(run_id):
            live.driver.cancel()
            await live.finished()
        return journal

    async def drain(self, grace: float) -> None:
        """Runs still going after `grace` seconds are cancelled, and answer with their best."""
        self._draining = True
        live_runs = list(self._live.values())
        if not live_runs:
            return
        await asyncio.wait([live.task for live in live_runs], timeout=grace)
        for live in live_runs:
            live.driver.cancel()
        await asyncio.gather(*(live.finished() for live in live_runs))
        await asyncio.sleep(COLLECTION_SECONDS)

    async def _run(self, run_id: str, driver: Driver) -> None:
        try:
            with metrics.RUNS_IN_FLIGHT.track_inprogress():
                await driver.run()
        finally:
            del self._live[run_id]
        run = driver.journal.run
        state, reason = RunState.Name(run.state), StopReason.Name(run.stop_reason)
        metrics.RUNS.labels(state, reason).inc()
        for resource in ("images", "judge_calls", "embeddings", "llm_tokens", "cost"):
            metrics.SPENT.labels(resource).inc(getattr(run.usage, resource))
        log.info("run finished", state=state, stop_reason=reason, images=run.usage.images)
        if run_id in self._journals:
            self._sizes[run_id] = driver.journal.size()
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        room = self._profile.orchestrator.memory_mb * 1_000_000
        while len(self._sizes) > 1 and sum(self._sizes.values()) > room:
            oldest = next(iter(self._sizes))
            del self._sizes[oldest], self._journals[oldest]
