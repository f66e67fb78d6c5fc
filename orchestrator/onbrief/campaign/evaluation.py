"""Measures prompts on one profile, or on two with the same seeds and the same judge."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
from grpc import StatusCode

from onbrief.client import Client
from onbrief.rpc.errors import OnbriefError, Reason, invalid
from onbrief.rpc.limits import MAX_TOP
from onbrief.rpc.runs import broke_a_rule
from onbrief.v1.optimizer_pb2 import OptimizeRequest, ScoreRequest, SearchSettings
from onbrief.v1.run_pb2 import GOAL_IMAGES, Budget

from .rows import Row

# The chance that a sheet with no real change has any row called a regression.
FALSE_ALARMS = 0.05
# A smaller fall is not worth stopping an upgrade for, however sure.
LEAST_FALL = 0.05
ROWS_AT_ONCE = 4

# By seed. None for an image that broke a rule, which scores 0.
Drawn = dict[int, Path | None]


@dataclass
class Finding:
    row: int
    id: str
    brief: str
    prompt: str = ""
    seeds: int = 0
    # The mean score on each profile.
    scores: tuple[float, ...] = ()
    # The chance of a fall this large if nothing had changed.
    p_value: float | None = None
    regressed: bool = False
    problem: str = ""
    is_bad_input: bool = False


class Evaluation:
    """Side 0 is the current profile. It is worked on last, and its models score both sides."""

    def __init__(self, rows: Sequence[Row], seeds: int, sides: int, folder: Path) -> None:
        self.is_paired = sides == 2
        self._seeds, self._folder = seeds, folder
        self._rows = [
            (row, Finding(row.number, row.id, row.brief, problem=row.problem), list[Drawn]())
            for row in rows
        ]
        for row, found, _ in self._rows:
            found.problem = found.problem or "it has no brief to score against" * (not row.brief)
            found.is_bad_input = bool(found.problem)
        # With fewer, no fall at all could be told from chance, so the check could not fail.
        self._least = math.ceil(math.log2(max(self.rows_left, 1) / FALSE_ALARMS)) * self.is_paired
        if seeds < self._least:
            raise invalid(
                f"{seeds} seeds cannot show a regression among {self.rows_left:,} rows; "
                + (f"use {self._least} or more" if self._least <= MAX_TOP else "split the sheet")
            )

    @property
    def rows_left(self) -> int:
        return sum(not found.problem for _, found, _ in self._rows)

    def requests(self, side: int, scorers: Sequence[str]) -> Iterator[OptimizeRequest]:
        """Requests that need the same models as the side will."""
        for request in (row.request() for row, found, _ in self._rows if not found.problem):
            yield (sample := sampling(request, self._seeds, scorers))
            if side == 0:
                yield OptimizeRequest(
                    brief=sample.brief, strategy="best-of-n", scorer=request.scorer
                )

    def work_on(self, side: int, client: Client) -> Iterator[Finding]:
        scorers = client.terms().scorers

        def work(row: Row, found: Finding, drawn: list[Drawn]) -> Finding:
            try:
                request = row.request()
                found.prompt = request.start_prompt or request.brief
                drawn.insert(0, draw(client, sampling(request, self._seeds, scorers), self._folder))
                if side == 0:
                    measure(client, request, drawn, found, self._least)
            except OnbriefError as error:
                found.problem = str(error)
                found.is_bad_input = error.code is StatusCode.INVALID_ARGUMENT
            return found

        pool = ThreadPoolExecutor(ROWS_AT_ONCE)
        try:
            yield from pool.map(
                lambda each: work(*each), [e for e in self._rows if not e[1].problem]
            )
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def conclude(self) -> list[Finding]:
        findings = [found for _, found, _ in self._rows]
        mark_regressions(findings)
        return findings


def sampling(row: OptimizeRequest, seeds: int, scorers: Sequence[str]) -> OptimizeRequest:
    """The row's prompt on fixed seeds, with the cheapest scorer, whose scores are not used."""
    return OptimizeRequest(
        brief=row.brief,
        start_prompt=row.start_prompt,
        size=row.size,
        rules=row.rules,
        seed=row.seed,
        strategy="best-of-n",
        scorer="clipscore" if "clipscore" in scorers else "vqascore",
        goal=GOAL_IMAGES,
        top=seeds,
        settings=SearchSettings(rounds=1, rewrites_per_round=1, images_per_rewrite=seeds),
        # With room for retries.
        budget=Budget(max_images=2 * seeds),
    )


def draw(client: Client, request: OptimizeRequest, folder: Path) -> Drawn:
    drawn: Drawn = {}
    run_id = client.create_run(request).id
    try:
        for event in list(client.watch_run(run_id)):
            if broke_a_rule(event):
                drawn[event.rejected.image.seed] = None
            elif event.HasField("scored"):
                path = drawn[event.scored.seed] = folder / f"{run_id}-{event.scored.id}"
                path.write_bytes(client.get_image(run_id, event.scored.id))
            elif event.HasField("finished") and not drawn:
                raise OnbriefError.from_failure(event.finished.error)
    finally:
        client.delete_run(run_id)
    return drawn


def measure(
    client: Client, row: OptimizeRequest, sides: Sequence[Drawn], found: Finding, least: int
) -> None:
    """One call scores every side, so that all meet the same checks."""
    seeds = sorted(set(sides[0]).intersection(*sides))
    if len(seeds) < least:
        raise OnbriefError(Reason.BAD_REPLY, f"only {len(seeds)} seeds were drawn on both sides")
    paths = list(dict.fromkeys(path for side in sides for seed in seeds if (path := side[seed])))
    request = ScoreRequest(
        brief=row.brief, scorer=row.scorer, checks=row.checks, images=map(Path.read_bytes, paths)
    )
    answers = client.score(request).scores if paths else ()
    scores: dict[Path | None, float] = {p: a.score for p, a in zip(paths, answers, strict=True)}
    table = np.array([[scores.get(side[seed], 0) for seed in seeds] for side in sides], float)
    found.seeds, found.scores = len(seeds), tuple(map(fmean, table))
    if len(sides) == 2:
        found.p_value = chance_of_fall((table[1] - table[0]).tolist())


def chance_of_fall(differences: Sequence[float]) -> float:
    """The exact paired permutation test: how many ways of swapping sides fall as far."""
    sums = np.zeros(1)
    for difference in differences:
        sums = np.concatenate([sums + difference, sums - difference])
    return float((sums <= sum(differences) + 1e-12).mean())


def mark_regressions(findings: Sequence[Finding]) -> None:
    """By Holm's method, so that a longer sheet does not raise more false alarms."""
    tested = sorted((f.p_value, n) for n, f in enumerate(findings) if f.p_value is not None)
    for rank, (p_value, index) in enumerate(tested):
        if p_value > FALSE_ALARMS / (len(tested) - rank):
            return
        before, after = findings[index].scores
        findings[index].regressed = before - after >= LEAST_FALL
