"""Takes stored runs up, from the start or from wherever the last replica left them."""

import asyncio
import time
from contextlib import nullcontext, suppress
from typing import NamedTuple

import structlog

from onbrief.rpc.errors import OnbriefError, Reason
from onbrief.services.profile import Profile
from onbrief.services.runtime import metrics, tracing
from onbrief.services.runtime.caller import IN_BACKGROUND, TENANT
from onbrief.services.runtime.tasks import cancel_all
from onbrief.v1.run_pb2 import RUN_STATE_RUNNING, Attempt, Event

from ..calls import model_changed
from ..engine.replay import ReplayCache
from ..engine.run import RunEngine
from ..mesh import Mesh
from ..outcomes import count_finished
from ..plan import plan_run
from ..storage import writing
from .archive import Archive
from .scribe import DurableImageStore, Scribe

RETRY_SECONDS = 1.0
# After two crashes a run is suspect, and suspects go one at a time, so that the blame for the
# next crash falls on the right one.
SUSPECT_AFTER, FAIL_AFTER = 2, 4
# What an image of 1024x1024 takes while it is received, stored and sent on to the judges.
MEGABYTES_AN_IMAGE = 8
# How long calls under way get to finish, so that the next replica need not pay for them again.
HANDOVER_SECONDS = 10.0
# A run waits these out before it begins.
PASSING = {
    Reason.UNREACHABLE,
    Reason.NOT_READY,
    Reason.OVERLOADED,
    Reason.TIMED_OUT,
    Reason.STORAGE,
}

log = structlog.get_logger()


class Live(NamedTuple):
    engine: RunEngine
    scribe: Scribe
    # Set when the run has been written down for the last time here.
    ended: asyncio.Event


class Runner:
    def __init__(self, archive: Archive, mesh: Mesh, profile: Profile) -> None:
        self.live: dict[str, Live] = {}
        self._archive, self._database = archive, archive.database
        self._mesh, self._profile = mesh, profile
        self._room = asyncio.Semaphore(max(profile.orchestrator.memory_mb // MEGABYTES_AN_IMAGE, 1))
        self._probation = asyncio.Lock()
        self._carrying: set[str] = set()
        self._is_leaving = False
        self._time_to_leave = asyncio.Event()

    async def carry_out(self, run_id: str) -> None:
        """Returns once the run is over, whoever ended it."""
        if run_id in self._carrying:
            return
        self._carrying.add(run_id)
        structlog.contextvars.bind_contextvars(service="orchestrator", run_id=run_id)
        IN_BACKGROUND.set(True)
        try:
            while not await self._try(run_id):  # noqa: ASYNC110
                await asyncio.sleep(RETRY_SECONDS)
        finally:
            self._carrying.remove(run_id)

    async def hand_over(self, grace: float) -> None:
        """Starts no more calls, and gives up each run where it stands."""
        self._is_leaving, runs = True, list(self.live.values())
        for live in runs:
            live.engine.calls.close()
        ends = time.monotonic() + min(grace, HANDOVER_SECONDS)
        while time.monotonic() < ends:
            is_quiet = not any(live.engine.calls.in_flight for live in self.live.values())
            if not self.live:
                break
            # Once more after the last call, for its image to reach the store.
            await asyncio.sleep(0.25)
            if is_quiet:
                break
        self._time_to_leave.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(HANDOVER_SECONDS):
                for live in runs:
                    await live.ended.wait()

    async def _try(self, run_id: str) -> bool:
        """Whether the run is over."""
        replica = self._archive.replica
        try:
            if not (standing := await self._database.run(writing.standing, run_id, replica)):
                return True
            if standing.must_wait or self._is_leaving:
                return False
            if standing.starts >= FAIL_AFTER:
                message = f"its replica died {standing.starts} times; the run may be the cause"
                await self._archive.end(run_id, OnbriefError(Reason.KEPT_CRASHING, message))
                return True
            async with self._probation if standing.starts >= SUSPECT_AFTER else nullcontext():
                claim = await self._database.run(writing.claim, run_id, replica, standing.attempt)
                return bool(claim and await self._attempt(claim))
        except OnbriefError as error:
            log.warning("run must wait", reason=error.reason, error=str(error))
        except Exception:
            # The attempt was not released, so it counts as a crash.
            log.exception("attempt crashed")
        return False

    async def _attempt(self, claim: writing.Claim) -> bool:
        run_id = claim.run.id
        TENANT.set(claim.tenant)
        try:
            engine = await self._open(claim)
        except OnbriefError as error:
            if error.reason in PASSING:
                await self._database.run(writing.release, run_id, claim.attempt)
                raise
            await self._archive.end(run_id, error)
            return True
        live = self.live[run_id] = Live(
            engine, Scribe(self._archive, engine, claim.attempt), asyncio.Event()
        )
        self._archive.written_here.add(run_id)
        try:
            with metrics.RUNS_IN_FLIGHT.track_inprogress(), tracing.span("run", run_id):
                is_over = await self._drive(live, claim)
            if not is_over:
                await self._database.run(writing.release, run_id, claim.attempt)
            await self._archive.tidy_if_able(run_id)
        finally:
            del self.live[run_id]
            self._archive.written_here.remove(run_id)
            self._archive.ring(run_id)
            live.ended.set()
        return is_over

    async def _open(self, claim: writing.Claim) -> RunEngine:
        run, image_store = (
            claim.run,
            DurableImageStore(self._archive.files, claim.run.id, self._room),
        )
        claim.request.references.extend([await image_store.get(each) for each in run.references])
        plan, replay = plan_run(claim.request, self._profile), ReplayCache(claim.events, run.usage)
        engine = await RunEngine.open(run.id, plan, self._mesh, self._profile, replay, image_store)
        models = engine.calls.models
        changed = [role for role in models if run.models.get(role, models[role]) != models[role]]
        if changed and (run.usage.images or run.usage.llm_tokens):
            raise model_changed(changed[0])
        return engine

    async def _drive(self, live: Live, claim: writing.Claim) -> bool:
        engine, scribe, _ = live
        metrics.RUNS_RESUMED.inc(any(event.HasField("attempt") for event in claim.events))
        engine.journal.record(Event(attempt=Attempt(models=engine.calls.models)))
        work = engine.run(), scribe.keep_up(), scribe.lost.wait(), self._time_to_leave.wait()
        running, *others = [asyncio.create_task(each) for each in work]
        try:
            await asyncio.wait([running, *others], return_when=asyncio.FIRST_COMPLETED)
            await cancel_all([running])
            await scribe.save()
        finally:
            await cancel_all([running, *others])
        is_over = engine.journal.run.state != RUN_STATE_RUNNING and not scribe.lost.is_set()
        if is_over:
            count_finished(engine.journal.run)
        return is_over
