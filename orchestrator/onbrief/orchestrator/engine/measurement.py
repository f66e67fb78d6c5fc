"""The honest gain: one challenger against the start prompt, paired on fresh seeds."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onbrief.v1.common_pb2 import Score
from onbrief.v1.run_pb2 import STOP_REASON_COMPLETED, CheckGain, Gain, Verdict

from ..scorers.base import average
from ..strategies.base import Stop
from ..strategies.work import Duel, Trial, Work

MIN_SEEDS = 4
MAX_SEEDS = 32
# The most of each limit, time included, that the measurement may keep from the search.
SHARE = 0.4
# The seeds whose images are kept, to be shown side by side.
SHOWN = 4
DRAWS = 8_000
# The interval may miss 5% of the time. Most of that goes to the lower end, which decides a claim.
MISS_BELOW, MISS_ABOVE = 0.0425, 0.0075


def interval(differences: Sequence[float], missing: int = 0) -> tuple[float, float]:
    """A 95% interval for the mean of values in -1..1.

    This is Gaffke's bound, in its mid-p form. It weighs the sample at random, as the Bayesian
    bootstrap does, but in half the draws adds one value at the far end of the range. That stands
    for what few seeds may have missed, so identical values do not give a zero-width interval. On
    all-or-nothing values it is the mid-p Clopper-Pearson interval.

    A pair that is `missing` could have gone either way, so it widens both ends.
    """
    weights = _weights(len(differences) + missing)[:, : len(differences)]
    seen, unseen = np.einsum("dn,n->d", weights, np.sort(differences)), 1 - weights.sum(1)
    low, high = np.quantile(seen - unseen, MISS_BELOW), np.quantile(seen + unseen, 1 - MISS_ABOVE)
    return float(low), float(high)


@lru_cache(maxsize=4)
def _weights(count: int) -> NDArray[np.float64]:
    weights = np.random.default_rng(0).standard_exponential((DRAWS, count + 1))
    weights[::2, -1] = 0
    return np.asarray(weights / weights.sum(1, keepdims=True))


def verdict_on(gain: Gain) -> Verdict.ValueType:
    if gain.best <= gain.baseline:
        return Verdict.VERDICT_KEPT_START
    return Verdict.VERDICT_IMPROVED if gain.low > 0 else Verdict.VERDICT_INCONCLUSIVE


class Comparison:
    """Asks for its trials as a strategy does. Challenger and seeds are fixed before the first."""

    # The most by which one seed's two scores can differ.
    reach = 1.0

    def __init__(self, start: str, challenger: str, seeds: int) -> None:
        self._challenger = challenger
        self._seeds = [self._work(Trial(start, n), Trial(challenger, n)) for n in range(seeds)]
        self._unasked = [work for own in self._seeds for work in own]
        self._expected = len(self._unasked)
        self._results: dict[Work[Any], Any] = {}

    def ask(self) -> Sequence[Work[Any]] | Stop:
        if len(self._results) == self._expected:
            return STOP_REASON_COMPLETED
        work, self._unasked = self._unasked, []
        return work

    def tell(self, work: Work[Any], result: Any) -> None:
        self._results[work] = result

    def gain(self, judge: str) -> Gain | None:
        """None if too few pairs were scored to say anything."""
        results = [[self._results.get(work) for work in own] for own in self._seeds]
        pairs = [self._scores(own) for own in results if None not in own]
        if len(pairs) < max(MIN_SEEDS, len(results) / 2):
            return None
        before, after = (average(side) for side in zip(*pairs, strict=True))
        differences = [(b.score - a.score) / self.reach for a, b in pairs]
        low, high = interval(differences, len(results) - len(pairs))
        bests = {check.question: check.probability for check in after.checks}
        return Gain(
            baseline=before.score,
            best=after.score,
            low=low * self.reach,
            high=high * self.reach,
            seeds=len(pairs),
            judge=judge,
            challenger=self._challenger,
            checks=[
                CheckGain(question=a.question, baseline=a.probability, best=bests[a.question])
                for a in before.checks
                if a.question in bests
            ],
        )

    def _work(self, start: Trial, challenger: Trial) -> Sequence[Work[Any]]:
        return start, challenger

    def _scores(self, results: list[Any]) -> tuple[Score, Score]:
        return results[0], results[1]


class DuelComparison(Comparison):
    """For references, the score is the chance of winning a duel with the start prompt's image."""

    reach = 0.5

    def _work(self, start: Trial, challenger: Trial) -> Sequence[Work[Any]]:
        return start, challenger, Duel(challenger, start)

    def _scores(self, results: list[Any]) -> tuple[Score, Score]:
        before, after, chance = results
        return Score(score=0.5, checks=before.checks), Score(score=chance, checks=after.checks)
