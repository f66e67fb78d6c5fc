"""The honest gain: one challenger against the start prompt, paired on fresh seeds."""

from collections.abc import Sequence

import numpy as np

from onbrief.v1.common_pb2 import Score
from onbrief.v1.run_pb2 import STOP_REASON_COMPLETED, CheckGain, Gain, StopReason, Verdict

from .scorers.base import average
from .strategies.base import Result, Trial, Work

MIN_SEEDS = 4
MAX_SEEDS = 32
# The most of each limit, time included, that the measurement may keep from the search.
SHARE = 0.4
DRAWS = 8_000


def interval(differences: Sequence[float], missing: int = 0) -> tuple[float, float]:
    """A 95% interval for the mean of values in -1..1.

    This is Gaffke's bound, in its mid-p form. It weighs the sample at random, as the Bayesian
    bootstrap does, but in half the draws adds one value at the far end of the range. That stands
    for what few seeds may have missed, so identical values do not give a zero-width interval. On
    all-or-nothing values it is the mid-p Clopper-Pearson interval.

    A pair that is `missing` could have gone either way, so it widens both ends.
    """
    weights = np.random.default_rng(0).standard_exponential((DRAWS, len(differences) + missing + 1))
    weights[::2, -1] = 0
    weights /= weights.sum(1, keepdims=True)
    seen = (weights[:, : len(differences)] * np.sort(differences)).sum(1)
    unseen = weights[:, len(differences) :].sum(1)
    return float(np.quantile(seen - unseen, 0.025)), float(np.quantile(seen + unseen, 0.975))


def verdict_on(gain: Gain) -> Verdict.ValueType:
    if gain.best <= gain.baseline:
        return Verdict.VERDICT_KEPT_START
    return Verdict.VERDICT_IMPROVED if gain.low > 0 else Verdict.VERDICT_INCONCLUSIVE


class Comparison:
    """Asks for its trials as a strategy does. Challenger and seeds are fixed before the first."""

    def __init__(self, start: str, challenger: str, seeds: int) -> None:
        self._challenger = challenger
        self._pairs = [(Trial(start, n), Trial(challenger, n)) for n in range(seeds)]
        self._unasked = [trial for pair in self._pairs for trial in pair]
        self._results: dict[Work, Result] = {}

    def ask(self) -> Sequence[Work] | StopReason.ValueType:
        if len(self._results) == 2 * len(self._pairs):
            return STOP_REASON_COMPLETED
        work, self._unasked = self._unasked, []
        return work

    def tell(self, work: Work, result: Result) -> None:
        self._results[work] = result

    def gain(self, judge: str) -> Gain | None:
        """None if too few pairs were scored to say anything."""
        results = [(self._results.get(a), self._results.get(b)) for a, b in self._pairs]
        pairs = [(a, b) for a, b in results if isinstance(a, Score) and isinstance(b, Score)]
        if len(pairs) < max(MIN_SEEDS, len(results) / 2):
            return None
        before, after = (average(side) for side in zip(*pairs, strict=True))
        low, high = interval([b.score - a.score for a, b in pairs], len(results) - len(pairs))
        return Gain(
            baseline=before.score,
            best=after.score,
            low=low,
            high=high,
            seeds=len(pairs),
            judge=judge,
            challenger=self._challenger,
            checks=[
                CheckGain(question=a.question, baseline=a.probability, best=b.probability)
                for a, b in zip(before.checks, after.checks, strict=True)
            ],
        )
