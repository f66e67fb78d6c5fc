"""Takes one run from its first image to its answer: the search, then the measurement."""

import asyncio
import math
import time
from typing import Self

import structlog

from onbrief.rpc.errors import OnbriefError, Reason
from onbrief.services.profile import Profile
from onbrief.v1.run_pb2 import Event, Leader, Measurement, Run, RunState, StopReason, Verdict

from . import gain
from .allotment import allot
from .calls import Calls
from .dispatcher import Dispatcher, Stop
from .grader import Grader
from .journal import Journal
from .ledger import Ledger, times
from .mesh import Mesh
from .plan import Plan
from .strategies import STRATEGIES
from .worker import Worker, trial_cost

log = structlog.get_logger()


class Driver:
    @classmethod
    async def open(cls, run_id: str, plan: Plan, mesh: Mesh, profile: Profile) -> Self:
        """Raises, having spent nothing, if a service is down or the budget is too small."""
        calls = Calls(mesh, Ledger(plan.budget, profile.prices), profile.orchestrator.call_timeout)
        grader = Grader(plan.rubric, calls)
        try:
            async with asyncio.timeout(plan.seconds and _usable(plan.seconds)):
                await calls.pin_models(plan.services)
                plan, seeds = await allot(plan, calls, grader)
        except TimeoutError:
            raise _out_of_time() from None
        return cls(run_id, plan, seeds, calls, grader, profile.orchestrator.concurrency)

    def __init__(
        self, run_id: str, plan: Plan, seeds: int, calls: Calls, grader: Grader, concurrency: int
    ) -> None:
        self.journal = Journal(plan.top, calls.usage)
        self._plan = plan
        self._seeds = seeds
        self._ledger = calls.ledger
        self._grader = grader
        self._deadline = calls.started + (_usable(plan.seconds) if plan.seconds else math.inf)
        self._worker = Worker(plan, calls, grader, self.journal)
        self._strategy = STRATEGIES[plan.strategy_name](plan.start, plan.settings)
        self._leader = Leader()
        self._dispatcher = Dispatcher(
            self._worker, self.journal, concurrency, self._announce_leader
        )
        started = Run(
            id=run_id,
            state=RunState.RUN_STATE_RUNNING,
            prompt=plan.start,
            brief=plan.rubric.brief.text,
            start_prompt=plan.start,
            budget=plan.budget,
            strategy=plan.strategy_name,
            scorer=plan.rubric.scorer_name,
            seed=plan.seed,
            models=calls.models,
        )
        self.journal.record(Event(started=started))

    def cancel(self) -> None:
        self._dispatcher.halt(StopReason.STOP_REASON_CANCELLED)

    async def run(self) -> None:
        """Always ends the journal with a `finished` event."""
        outcome = Run(stop_reason=StopReason.STOP_REASON_ERROR)
        try:
            outcome.stop_reason = await self._search()
            await self._choose_prompt(outcome)
        except Exception as error:
            log.exception("run crashed")
            self._dispatcher.last_error = OnbriefError(
                Reason.INTERNAL, f"the orchestrator hit a {type(error).__name__}; see its log"
            )
            outcome = Run(stop_reason=StopReason.STOP_REASON_ERROR, prompt=self._plan.start)
        self._finish(outcome)

    async def _search(self) -> Stop:
        async with self._dispatcher.preparing():
            with self._ledger.hold(times(trial_cost(self._grader), 2 * self._seeds)):
                return await self._dispatcher.drive(
                    self._strategy, self._plan.search_seed, self._search_ends
                )

    async def _choose_prompt(self, outcome: Run) -> None:
        start, challenger = self._plan.start, self._challenger()
        favourite = self._leader.prompt or start
        if outcome.stop_reason == StopReason.STOP_REASON_TARGET_REACHED and favourite == start:
            challenger = None
        seeds = self._seeds_that_fit(self._deadline - time.monotonic())
        if challenger and seeds and not self._dispatcher.halted:
            self.journal.record(Event(measuring=Measurement(challenger=challenger, seeds=seeds)))
            comparison = gain.Comparison(start, challenger, seeds)
            ended = await self._dispatcher.drive(
                comparison, self._plan.fresh_seed, lambda: self._deadline
            )
            if ended != StopReason.STOP_REASON_COMPLETED:
                outcome.stop_reason = ended
            if measured := comparison.gain(self._grader.name):
                outcome.gain.CopyFrom(measured)
                outcome.verdict = gain.verdict_on(measured)
                kept = outcome.verdict == Verdict.VERDICT_KEPT_START
                outcome.prompt = start if kept else challenger
                return
        outcome.prompt = favourite
        outcome.verdict = Verdict.VERDICT_UNVERIFIED if challenger else Verdict.VERDICT_KEPT_START

    def _challenger(self) -> str | None:
        ranking = self._strategy.ranking()
        return next((s.prompt for s in ranking if s.prompt != self._plan.start), None)

    def _search_ends(self) -> float:
        """Early enough to leave time for the measurement, if there is anything to measure."""
        if not self._plan.seconds or not self._challenger():
            return self._deadline
        seeds = self._seeds_that_fit(gain.SHARE * self._plan.seconds)
        # One seed over, since time passes between this decision and the measurement's own.
        return self._deadline - self._worker.pace.seconds_for(2 * (seeds + 1) if seeds else 0)

    def _seeds_that_fit(self, seconds: float) -> int:
        counts = range(self._seeds, gain.MIN_SEEDS - 1, -1)
        return next((n for n in counts if self._worker.pace.seconds_for(2 * n) <= seconds), 0)

    def _announce_leader(self) -> None:
        for prompt, score in self._strategy.ranking()[:1]:
            if (leader := Leader(prompt=prompt, score=score.score)) != self._leader:
                self._leader = leader
                self.journal.record(Event(leader=leader))

    def _finish(self, outcome: Run) -> None:
        images, error = self.journal.run.images, self._dispatcher.last_error
        judged = any(image.HasField("score") for image in images)
        if outcome.stop_reason == StopReason.STOP_REASON_CANCELLED:
            outcome.state, error = RunState.RUN_STATE_CANCELLED, None
        elif judged or (images and not error):
            outcome.state = RunState.RUN_STATE_SUCCEEDED
            if error and outcome.stop_reason != StopReason.STOP_REASON_ERROR:
                self.journal.note(f"Some calls failed, and the run went on without them: {error}")
                error = None
        else:
            outcome.state, error = RunState.RUN_STATE_FAILED, error or _out_of_time()
        if error:
            outcome.error.CopyFrom(error.to_failure())
        self.journal.record(Event(finished=outcome))


def _usable(seconds: float) -> float:
    """Leaves time to cancel the work in flight and send the answer."""
    return seconds - min(0.1 * seconds, 0.5)


def _out_of_time() -> OnbriefError:
    return OnbriefError(Reason.TIMED_OUT, "no image was drawn by the deadline; allow more time")
