"""Runs a campaign's rows side by side, and only those that it has not paid for already."""

import hashlib
import math
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from grpc import StatusCode

from onbrief.client import Client
from onbrief.report import folder as run_folder
from onbrief.rpc.errors import OnbriefError, Reason
from onbrief.v1.common_pb2 import Model
from onbrief.v1.optimizer_pb2 import OptimizeRequest
from onbrief.v1.run_pb2 import RUN_STATE_SUCCEEDED, STOP_REASON_MAX_COST, Budget, Run

from .books import Books, Entry
from .costs import Ceiling, Forecast, forecast, in_force, limit_of, worst_cost
from .rows import Row

Result = TypeVar("Result")

# Refusals are waited out until no row has finished for this long.
PATIENCE_SECONDS = 600
# After one of these, every row would fail alike.
GENERAL = {StatusCode.UNAVAILABLE, StatusCode.UNAUTHENTICATED, StatusCode.RESOURCE_EXHAUSTED}


class Outcome(NamedTuple):
    row: Row
    run: Run | None = None
    # Why there is no run.
    problem: str = ""
    is_bad_input: bool = False
    # Whether its share of the ceiling is what ended it.
    was_cut_short: bool = False


class Job(NamedTuple):
    row: Row
    budget: Budget
    entry: Entry
    # Whether an earlier call began it, so that its cost is on the books.
    is_begun: bool


class Batch:
    def __init__(
        self,
        client: Client,
        rows: Sequence[Row],
        folder: Path,
        ceiling: float | None,
        on_wait: Callable[[str], None],
    ) -> None:
        """Works out what is left to do, and spends nothing. `on_wait` hears why a row waits."""
        self._client, self._folder, self._terms = client, folder, client.terms()
        self.books, self._on_wait = Books(folder), on_wait
        self._revisions = _revisions(self._terms.models)
        self._halt: OnbriefError | None = None
        self._is_stopping, self._last_progress = threading.Event(), time.monotonic()
        limit = limit_of(ceiling, self._terms)
        # Those that need no work.
        self.settled = [Outcome(row, None, row.problem, True) for row in rows if row.problem]
        self.jobs: list[Job] = []
        self._sort([row for row in rows if not row.problem])
        self._end_superseded()
        begun = sum(job.entry.cost or 0 for job in self.jobs if job.is_begun)
        self._left = limit - self.books.spent
        self._ceiling = Ceiling(self._left - begun)
        if ceiling is not None:
            self._share_out(self._left - begun)

    @property
    def forecast(self) -> Forecast:
        """Of what is left to do."""
        bounds = [(job.budget, job.entry.cost) for job in self.jobs]
        return forecast(bounds, self._terms, self._left)

    def folder_of(self, run_id: str) -> Path:
        return self._folder / "runs" / run_id

    def run(self, width: int) -> Iterator[Outcome]:
        """Each job's, as it ends. If this is abandoned, runs under way are left to be resumed."""
        pool = ThreadPoolExecutor(width)
        try:
            # Those already begun go first, since they hold part of the ceiling.
            jobs = sorted(self.jobs, key=lambda job: not job.is_begun)
            for done in as_completed([pool.submit(self._do, job) for job in jobs]):
                yield done.result()
        finally:
            self._is_stopping.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def _sort(self, rows: Sequence[Row]) -> None:
        latest, seen = {entry.key: entry for entry in self.books.entries.values()}, Counter[str]()
        for row in rows:
            request = row.request()
            labels = dict(request.labels)
            # They change nothing that is drawn, so new ones do not make it a new row.
            request.labels.clear()
            digest = _digest(row.id, request)
            seen[digest] += 1
            key, budget = f"{digest}-{seen[digest]}", in_force(request.budget, self._terms)
            entry = latest.get(key)
            if entry and self._is_current(entry):
                if not entry.is_settled:
                    self.jobs.append(Job(row, budget, entry, is_begun=True))
                    continue
                if (run := self._saved(entry.run_id)) and run.state == RUN_STATE_SUCCEEDED:
                    self.settled.append(_outcome(row, run, entry))
                    continue
            cost = worst_cost(budget, self._terms.prices)
            entry = Entry(key, uuid.uuid4().hex, cost, labels=labels)
            self.jobs.append(Job(row, budget, entry, is_begun=False))

    def _saved(self, run_id: str) -> Run | None:
        """Files that have gone missing are fetched again, if the server still has the run."""
        if not run_id:
            return None
        try:
            return run_folder.whole_run(self.folder_of(run_id)) or self._fetch(run_id)
        except OnbriefError as error:
            if error.reason is not Reason.NOT_FOUND:
                raise
            return None

    def _fetch(self, run_id: str) -> Run:
        events = self._patiently(lambda: list(self._client.watch_run(run_id)))
        ended = self._client.get_run(run_id)
        run_folder.save(self._client, ended, events, self.folder_of(run_id))
        return ended

    def _is_current(self, entry: Entry) -> bool:
        return all(self._revisions.get(role, was) == was for role, was in entry.revisions.items())

    def _end_superseded(self) -> None:
        """A row that has changed must not go on being paid for in its old form."""
        wanted = {job.entry.request_id for job in self.jobs}
        for entry in list(self.books.entries.values()):
            if not entry.is_settled and entry.request_id not in wanted:
                cost = entry.cost
                with suppress(OnbriefError):
                    cost = self._client.cancel_run(entry.run_id).usage.cost
                self.books.write(entry, cost=cost, is_settled=True)

    def _share_out(self, free: float) -> None:
        """Rows that have no bound of their own share what the others leave."""
        new = [job.entry.cost for job in self.jobs if not job.is_begun]
        if unbounded := new.count(None):
            left = free - sum(filter(None, new))
            share = math.floor(max(left / unbounded, free / len(new) * (left <= 0), 0) * 1e6) / 1e6
            self.jobs = [
                job._replace(entry=replace(job.entry, cost=share, share=share))
                if job.entry.cost is None and not job.is_begun
                else job
                for job in self.jobs
            ]

    def _do(self, job: Job) -> Outcome:
        if self._halt:
            return Outcome(job.row, problem=f"not started: {self._halt}")
        worst = job.entry.cost or 0
        if job.entry.share == 0 or not self._ceiling.take(worst, is_taken=job.is_begun):
            return Outcome(job.row, problem="not started: it could pass the cost ceiling")
        try:
            return _outcome(job.row, self._see_through(job), job.entry)
        except OnbriefError as error:
            if error.reason is Reason.BUDGET_TOO_SMALL and job.entry.share and "cost" in str(error):
                why = f"its share of the cost ceiling, {job.entry.share:g}, is too small"
                return Outcome(job.row, problem=f"not started: {why}; raise --max-total-cost")
            self._halt = error if error.code in GENERAL else self._halt
            return Outcome(job.row, None, str(error), error.code is StatusCode.INVALID_ARGUMENT)
        finally:
            entry = self.books.entries.get(job.entry.request_id, job.entry)
            self._ceiling.give_back(worst - (entry.cost or 0))

    def _see_through(self, job: Job) -> Run:
        entry, request = self.books.write(job.entry), job.row.request()
        request.labels.clear()
        request.labels.update(entry.labels)
        if entry.share is not None:
            request.budget.CopyFrom(job.budget)
            request.budget.max_cost = entry.share
        try:
            run = self._patiently(lambda: self._client.create_run(request, entry.request_id))
        except OnbriefError as error:
            if not entry.run_id and error.code is StatusCode.INVALID_ARGUMENT:
                self.books.write(entry, cost=0, is_settled=True)
            raise
        entry = self.books.write(entry, run_id=run.id, revisions=_revisions(run.models))
        ended = self._fetch(run.id)
        self.books.write(
            entry, cost=ended.usage.cost, is_settled=True, revisions=_revisions(ended.models)
        )
        self._last_progress = time.monotonic()
        return ended

    def _patiently(self, call: Callable[[], Result]) -> Result:
        while True:
            try:
                return call()
            except OnbriefError as error:
                is_stale = time.monotonic() - self._last_progress > PATIENCE_SECONDS
                if error.retry_after is None or is_stale:
                    raise
                self._on_wait(str(error))
                if self._is_stopping.wait(error.retry_after):
                    raise


def _outcome(row: Row, run: Run, entry: Entry) -> Outcome:
    was_cut_short = entry.share is not None and run.stop_reason == STOP_REASON_MAX_COST
    return Outcome(row, run, was_cut_short=was_cut_short)


def _digest(name: str, request: OptimizeRequest) -> str:
    body = request.SerializeToString(deterministic=True)
    return hashlib.sha256(f"{name}\0".encode() + body).hexdigest()[:32]


def _revisions(models: Mapping[str, Model]) -> dict[str, str]:
    return {role: f"{model.name}@{model.revision}" for role, model in models.items()}
