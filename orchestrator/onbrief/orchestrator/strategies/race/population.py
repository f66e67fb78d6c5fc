"""The candidates in a race, and how each image changes what is believed of them all."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from onbrief.v1.common_pb2 import Score

from ...scorers.base import average
from ..work import RankedCandidate, Trial
from .posterior import HEREDITY, NOISE, SPREAD, Posterior

MAX_CANDIDATES = 16
MAX_SEEDS = 10
RECENT_SCORES = 32
# The part of an image's variance that its seed brings to every prompt alike.
SEED_SHARE = 0.3
# What the proposer's rewrites fall back towards, whatever their parent.
USUAL = ("usual",)
# Where a second judge may disagree, how far a glance at a rewrite errs, as a share of its spread.
PROXY_ERROR = 0.7


@dataclass(eq=False)
class Candidate:
    prompt: str
    next_seed: int = 0
    pending: int = 0
    # By seed number.
    scores: dict[int, Score] = field(default_factory=dict)
    total: float = 0


class Population:
    def __init__(self, start: str, second_opinion: bool) -> None:
        """With a `second_opinion`, trials measure something near merit, and duels merit itself."""
        self.posterior = Posterior((MAX_CANDIDATES + 1) * (1 + second_opinion) + MAX_SEEDS + 1)
        self.candidates = [Candidate(start)]
        # Stands for a rewrite of the leader that is yet to be asked for.
        self.unwritten = Candidate("")
        self._second_opinion = second_opinion
        self._seeds: dict[int, None] = {}
        [first] = self.candidates
        self.posterior.define(first, {}, 0.3, mean=0.5)
        self.posterior.define(USUAL, {first: 1}, SPREAD)
        if second_opinion:
            self.posterior.define(self.proxy_score(first), {first: 1}, 0)

    def proxy_score(self, candidate: Candidate) -> Hashable:
        """The unknown that a candidate's trials measure."""
        return ("glance", candidate) if self._second_opinion else candidate

    def seed(self, number: int) -> Hashable:
        """The unknown for a seed's luck. Only the seeds last used are remembered."""
        if self._seeds.pop(number, True):
            if len(self._seeds) == MAX_SEEDS:
                self.posterior.forget(oldest := next(iter(self._seeds)))
                del self._seeds[oldest]
            self.posterior.define(number, {}, NOISE * SEED_SHARE**0.5)
        self._seeds[number] = None
        return number

    def expect(self, child: Candidate, parent: Candidate) -> None:
        self.posterior.define(child, {parent: HEREDITY, USUAL: 1 - HEREDITY}, SPREAD)
        if self._second_opinion:
            inherited = {child: 1, self.proxy_score(parent): HEREDITY, parent: -HEREDITY}
            self.posterior.define(self.proxy_score(child), inherited, PROXY_ERROR * SPREAD)

    def admit(self, child: Candidate, parent: Candidate) -> None:
        """In a full field it takes the place of the least promising."""
        parent = parent if parent in self.posterior else self.ranked()[0]
        if len(self.candidates) == MAX_CANDIDATES:
            names: list[Hashable] = [*self.candidates]
            hopes = self.posterior.means(names) + np.sqrt(
                self.posterior.covariance(names).diagonal()
            )
            hopes[[self.candidates.index(each) for each in (parent, self.ranked()[0])]] = np.inf
            dropped = self.candidates.pop(int(hopes.argmin()))
            for name in (dropped, self.proxy_score(dropped)):
                self.posterior.forget(name)
        self.expect(child, parent)
        self.candidates.append(child)

    def record(self, candidate: Candidate, trial: Trial, score: Score) -> None:
        candidate.scores[trial.seed_number] = score
        candidate.total += score.score
        if candidate in self.posterior:
            terms = {self.proxy_score(candidate): 1.0, self.seed(trial.seed_number): 1.0}
            self.posterior.observe(terms, score.score, NOISE * (1 - SEED_SHARE) ** 0.5)

    def ranked(self) -> list[Candidate]:
        """Best first, and those never seen last."""
        means = self.posterior.means([*self.candidates]).round(9)
        order = np.lexsort((-means, np.array([not each.scores for each in self.candidates])))
        return [self.candidates[index] for index in order]

    def standing(self, candidate: Candidate) -> RankedCandidate:
        """Its checks as they were scored, under what is believed of its mean."""
        score = average(list(islice(reversed(candidate.scores.values()), RECENT_SCORES)))
        score.score = float(self.posterior.means([candidate])[0].clip(0, 1))
        return RankedCandidate(candidate.prompt, score)
