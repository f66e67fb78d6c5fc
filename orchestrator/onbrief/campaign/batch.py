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
from onbrief.rpc.errors import OnbriefError, invalid
from onbrief.v1.common_pb2 import Model
from onbrief.v1.optimizer_pb2 import OptimizeRequest
from onbrief.v1.run_pb2 import RUN_STATE_SUCCEEDED, Budget, Run

from .books import Books, Entry
from .costs import Ceiling, in_force, worst_cost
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


class Job(NamedTuple):
    row: Row
    budget: Budget
    entry: Entry
    # Whether an earlier call began it, so that its cost is on the books.
    is_begun: bool


class Batch:
    def __init__(
        self, client: Client, rows: Sequence[Row], folder: Path, ceiling: float | None
    ) -> None:
        """Works out what is left to do, and spends nothing."""
        self._client, self._folder, self._terms = client, folder, client.terms()
        self._books, self.is_priced = Books(folder), bool(self._terms.prices)
        self._revisions = _revisions(self._terms.models)
        self._halt: OnbriefError | None = None
        self._is_stopping, self._last_progress = threading.Event(), time.monotonic()
        if ceiling is not None and not self.is_priced:
            raise invalid("a cost ceiling needs prices; add [prices] to the profile")
        # Those that need no work.
        self.settled = [Outcome(row, None, row.problem, True) for row in rows if row.problem]
        self.jobs: list[Job] = []
        self._sort([row for row in rows if not row.problem])
        self._end_superseded()
        self.spent_before = sum(e.cost or 0 for e in self._books.entries.values() if e.is_settled)
        begun = sum(job.entry.cost or 0 for job in self.jobs if job.is_begun)
        self._limit = math.inf if ceiling is None else ceiling
        self._ceiling = Ceiling(self._limit, self.spent_before + begun)
        if ceiling is not None:
            self._share_out(ceiling - self.spent_before - begun)

    @property
    def worst_cost(self) -> float | None:
        """Of what is left to do. None if some row has no bound, or nothing has a price."""
        costs = [job.entry.cost for job in self.jobs]
        if None in costs or not self.is_priced:
            return None
        return max(min(sum(filter(None, costs)), self._limit - self.spent_before), 0)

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
        latest, seen = {entry.key: entry for entry in self._books.entries.values()}, Counter[str]()
        for row in rows:
            request = row.request()
            digest = _digest(request)
            seen[digest] += 1
            key, budget = f"{digest}-{seen[digest]}", in_force(request.budget, self._terms)
            entry = latest.get(key)
            if entry and self._is_current(entry):
                run = run_folder.saved_run(self.folder_of(entry.run_id)) if entry.run_id else None
                if run and run.state == RUN_STATE_SUCCEEDED and entry.is_settled:
                    self.settled.append(Outcome(row, run))
                    continue
                if not entry.is_settled or (entry.run_id and not run):
                    self.jobs.append(Job(row, budget, entry, is_begun=True))
                    continue
            cost = worst_cost(budget, self._terms.prices)
            self.jobs.append(Job(row, budget, Entry(key, uuid.uuid4().hex, cost), is_begun=False))

    def _is_current(self, entry: Entry) -> bool:
        return all(self._revisions.get(role, was) == was for role, was in entry.revisions.items())

    def _end_superseded(self) -> None:
        """A row that has changed must not go on being paid for in its old form."""
        wanted = {job.entry.request_id for job in self.jobs}
        for entry in list(self._books.entries.values()):
            if not entry.is_settled and entry.request_id not in wanted:
                cost = entry.cost
                with suppress(OnbriefError):
                    cost = self._client.cancel_run(entry.run_id).usage.cost
                self._books.write(entry, cost=cost, is_settled=True)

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
            return Outcome(job.row, self._see_through(job))
        except OnbriefError as error:
            self._halt = error if error.code in GENERAL else self._halt
            return Outcome(job.row, None, str(error), error.code is StatusCode.INVALID_ARGUMENT)
        finally:
            entry = self._books.entries.get(job.entry.request_id, job.entry)
            self._ceiling.give_back(worst - (entry.cost or 0))

    def _see_through(self, job: Job) -> Run:
        entry, request = self._books.write(job.entry), job.row.request()
        if entry.share is not None:
            request.budget.CopyFrom(job.budget)
            request.budget.max_cost = entry.share
        try:
            run = self._patiently(lambda: self._client.create_run(request, entry.request_id))
        except OnbriefError as error:
            if not entry.run_id and error.code is StatusCode.INVALID_ARGUMENT:
                self._books.write(entry, cost=0, is_settled=True)
            raise
        entry = self._books.write(entry, run_id=run.id, revisions=_revisions(run.models))
        events = self._patiently(lambda: list(self._client.watch_run(run.id)))
        ended = self._client.get_run(run.id)
        run_folder.save(self._client, ended, events, self.folder_of(run.id))
        self._books.write(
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
                if (
                    error.retry_after is None
                    or is_stale
                    or self._is_stopping.wait(error.retry_after)
                ):
                    raise


def _digest(request: OptimizeRequest) -> str:
    return hashlib.sha256(request.SerializeToString(deterministic=True)).hexdigest()[:32]


def _revisions(models: Mapping[str, Model]) -> dict[str, str]:
    return {role: f"{model.name}@{model.revision}" for role, model in models.items()}
