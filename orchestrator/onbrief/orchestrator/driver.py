"""Takes one run from its first image to its answer: the search, then the measurement."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeAlias

import structlog

from onbrief.rpc.errors import OnbriefError, Reason
from onbrief.services.profile import Profile
from onbrief.v1.run_pb2 import Event, Leader, Measurement, Run, RunState, StopReason, Verdict

from . import gain
from .allotment import allot
from .calls import Calls
from .grader import Grader
from .journal import Journal
from .ledger import Exhausted, Ledger, times
from .mesh import Mesh
from .plan import Plan
from .strategies import STRATEGIES
from .strategies.base import Result, Strategy, Trial, Work
from .worker import Worker, trial_cost

# Each has already been retried.
FAILURES_IN_A_ROW = 3
FATAL = {Reason.MODEL_CHANGED, Reason.TEXT_TOO_LONG, Reason.INVALID_INPUT}

Stop: TypeAlias = StopReason.ValueType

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
        self._concurrency = concurrency
        self._deadline = calls.started + (_usable(plan.seconds) if plan.seconds else math.inf)
        self._worker = Worker(plan, calls, grader, self.journal)
        self._strategy = STRATEGIES[plan.strategy_name](plan.start, plan.settings)
        self._leader = Leader()
        self._last_error: OnbriefError | None = None
        self._failures_in_a_row = 0
        # Resolves, with the reason, when all work must end at once.
        self._halt = asyncio.Future[Stop]()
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
        self._stop_now(StopReason.STOP_REASON_CANCELLED)

    async def run(self) -> None:
        """Always ends the journal with a `finished` event."""
        outcome = Run(stop_reason=StopReason.STOP_REASON_ERROR)
        try:
            outcome.stop_reason = await self._search()
            await self._choose_prompt(outcome)
        except Exception as error:
            log.exception("run crashed")
            self._last_error = OnbriefError(
                Reason.INTERNAL, f"the orchestrator hit a {type(error).__name__}; see its log"
            )
            outcome = Run(stop_reason=StopReason.STOP_REASON_ERROR, prompt=self._plan.start)
        self._finish(outcome)

    async def _search(self) -> Stop:
        preparing = asyncio.create_task(self._prepare_grader())
        try:
            with self._ledger.hold(times(trial_cost(self._grader), 2 * self._seeds)):
                return await self._drive(self._strategy, self._plan.search_seed, self._search_ends)
        finally:
            await _cancel([preparing])

    async def _choose_prompt(self, outcome: Run) -> None:
        start, challenger = self._plan.start, self._challenger()
        favourite = self._leader.prompt or start
        if outcome.stop_reason == StopReason.STOP_REASON_TARGET_REACHED and favourite == start:
            challenger = None
        seeds = self._seeds_that_fit(self._deadline - time.monotonic())
        if challenger and seeds and not self._halt.done():
            self.journal.record(Event(measuring=Measurement(challenger=challenger, seeds=seeds)))
            comparison = gain.Comparison(start, challenger, seeds)
            ended = await self._drive(comparison, self._plan.fresh_seed, lambda: self._deadline)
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

    async def _drive(
        self,
        asker: Strategy | gain.Comparison,
        seed: Callable[[int], int],
        ends: Callable[[], float],
    ) -> Stop:
        """Does what `asker` asks for, until it is done or something runs out."""
        queued: deque[Work] = deque()
        flying: dict[asyncio.Task[Result], Work] = {}
        # Once this is set nothing more starts, but work that is already paid for may finish.
        stop: Stop | None = None
        self._failures_in_a_row = 0
        try:
            while not self._halt.done():
                if stop is None:
                    asked = asker.ask()
                    if isinstance(asked, int):
                        return asked
                    queued.extend(asked)
                if stop is not None and not flying:
                    return stop
                if (seconds := ends() - time.monotonic()) <= 0:
                    return StopReason.STOP_REASON_DEADLINE
                while stop is None and queued and len(flying) < self._concurrency:
                    work = queued.popleft()
                    flying[asyncio.create_task(self._do(work, seed))] = work
                waiting: list[asyncio.Future[Any]] = [self._halt, *flying]
                await asyncio.wait(
                    waiting, timeout=min(seconds, 3600), return_when=asyncio.FIRST_COMPLETED
                )
                for task in [task for task in flying if task.done()]:
                    stop = self._deliver(asker, flying.pop(task), task) or stop
            return self._halt.result()
        finally:
            await _cancel(flying)

    async def _do(self, work: Work, seed: Callable[[int], int]) -> Result:
        done_before = self._worker.pace.trials_done
        try:
            if isinstance(work, Trial):
                return await self._worker.trial(work.prompt, seed(work.seed_number))
            return await self._worker.rewrite(work)
        except OnbriefError:
            # Retries make scattered failures end together. It is an outage only if nothing worked.
            self._failures_in_a_row += self._worker.pace.trials_done == done_before
            raise

    def _deliver(
        self, asker: Strategy | gain.Comparison, work: Work, task: asyncio.Task[Result]
    ) -> Stop | None:
        """Tells `asker` how its work went, and returns a reason to stop if that gave one."""
        try:
            asker.tell(work, task.result())
        except Exhausted as short:
            return _limit_reached(short)
        except OnbriefError as error:
            asker.tell(work, None)
            self._report(error)
            if error.reason in FATAL:
                self._stop_now(StopReason.STOP_REASON_ERROR)
            gave_up = self._failures_in_a_row >= FAILURES_IN_A_ROW
            return StopReason.STOP_REASON_ERROR if gave_up else None
        # A proposer that still answers says nothing about the services that trials need.
        if isinstance(work, Trial):
            self._failures_in_a_row = 0
            self._announce_leader()
        return None

    async def _prepare_grader(self) -> None:
        try:
            await self._grader.prepare()
        except Exhausted as short:
            self._stop_now(_limit_reached(short))
        except OnbriefError as error:
            self._report(error)
            self._stop_now(StopReason.STOP_REASON_ERROR)
        except Exception as crash:
            # Trials are waiting for the grader, and would wait for ever.
            self._halt.set_exception(crash)
        else:
            self._worker.grader_ready.set()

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

    def _report(self, error: OnbriefError) -> None:
        log.warning("call failed", reason=error.reason, error=str(error))
        self._last_error = error
        self.journal.record(Event(failure=error.to_failure()))

    def _stop_now(self, reason: Stop) -> None:
        if not self._halt.done():
            self._halt.set_result(reason)

    def _finish(self, outcome: Run) -> None:
        images, error = self.journal.run.images, self._last_error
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


def _limit_reached(short: Exhausted) -> Stop:
    return StopReason.Value(f"STOP_REASON_MAX_{short.resource.upper()}")


def _out_of_time() -> OnbriefError:
    return OnbriefError(Reason.TIMED_OUT, "no image was drawn by the deadline; allow more time")


async def _cancel(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Waits for them to end, so that what they held is settled."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
