"""Runs the work that a strategy asks for, concurrently, until it is done or something runs out."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

import structlog

from onbrief.rpc.errors import OnbriefError, Reason
from onbrief.services.runtime.tasks import cancel_all
from onbrief.v1.run_pb2 import Event, StopReason

from .journal import Journal
from .ledger import Exhausted
from .strategies.base import Asker, Result, Trial, Work
from .worker import Worker

# Each has already been retried.
FAILURES_IN_A_ROW = 3
FATAL = {Reason.MODEL_CHANGED, Reason.TEXT_TOO_LONG, Reason.INVALID_INPUT}

Stop: TypeAlias = StopReason.ValueType

log = structlog.get_logger()


class Dispatcher:
    def __init__(
        self, worker: Worker, journal: Journal, concurrency: int, after_trial: Callable[[], None]
    ) -> None:
        self.last_error: OnbriefError | None = None
        self._worker = worker
        self._journal = journal
        self._concurrency = concurrency
        self._after_trial = after_trial
        self._failures_in_a_row = 0
        # Resolves, with the reason, when all work must end at once.
        self._halt = asyncio.Future[Stop]()

    @property
    def halted(self) -> bool:
        return self._halt.done()

    def halt(self, reason: Stop) -> None:
        if not self.halted:
            self._halt.set_result(reason)

    @asynccontextmanager
    async def preparing(self) -> AsyncIterator[None]:
        """Gets the worker ready to score while the first images are drawn."""
        task = asyncio.create_task(self._prepare())
        try:
            yield
        finally:
            await cancel_all([task])

    async def drive(
        self,
        asker: Asker,
        seed: Callable[[int], int],
        ends: Callable[[], float],
    ) -> Stop:
        """`seed` turns a trial's number into its seed; `ends` is when time is up, and may move."""
        queued: deque[Work] = deque()
        flying: dict[asyncio.Task[Result], Work] = {}
        # Once this is set nothing more starts, but work that is already paid for may finish.
        stop: Stop | None = None
        self._failures_in_a_row = 0
        try:
            while not self.halted:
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
            await cancel_all(flying)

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

    def _deliver(self, asker: Asker, work: Work, task: asyncio.Task[Result]) -> Stop | None:
        """Tells `asker` how its work went, and returns a reason to stop if that gave one."""
        try:
            asker.tell(work, task.result())
        except Exhausted as short:
            return _limit_reached(short)
        except OnbriefError as error:
            asker.tell(work, None)
            self._report(error)
            if error.reason in FATAL:
                self.halt(StopReason.STOP_REASON_ERROR)
            gave_up = self._failures_in_a_row >= FAILURES_IN_A_ROW
            return StopReason.STOP_REASON_ERROR if gave_up else None
        # A proposer that still answers says nothing about the services that trials need.
        if isinstance(work, Trial):
            self._failures_in_a_row = 0
            self._after_trial()
        return None

    async def _prepare(self) -> None:
        try:
            await self._worker.prepare()
        except Exhausted as short:
            self.halt(_limit_reached(short))
        except OnbriefError as error:
            self._report(error)
            self.halt(StopReason.STOP_REASON_ERROR)
        except Exception as crash:
            # Trials are waiting for this, and would wait for ever.
            self._halt.set_exception(crash)

    def _report(self, error: OnbriefError) -> None:
        log.warning("call failed", reason=error.reason, error=str(error))
        self.last_error = error
        self._journal.record(Event(failure=error.to_failure()))


def _limit_reached(short: Exhausted) -> Stop:
    return StopReason.Value(f"STOP_REASON_MAX_{short.resource.upper()}")
