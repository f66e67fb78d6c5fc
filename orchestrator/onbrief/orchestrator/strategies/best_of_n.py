"""The baseline that changes nothing but the seed, and keeps the best images."""

from collections.abc import Sequence

from onbrief.v1.common_pb2 import Score
from onbrief.v1.run_pb2 import STOP_REASON_COMPLETED, STOP_REASON_TARGET_REACHED

from .base import Standing, Trial
from .rounds import RoundBased, Steps


class BestOfN(RoundBased):
    rewrites = False
    _best: Score | None = None

    def steps(self) -> Steps:
        # As many images a round as OPT2I draws.
        size = self.settings.rewrites_per_round * self.settings.images_per_rewrite
        for first in range(0, self.settings.rounds * size, size):
            yield [Trial(self.start, number) for number in range(first, first + size)]
            if self._best is not None and self._best.score >= self.settings.target_score:
                return STOP_REASON_TARGET_REACHED
        return STOP_REASON_COMPLETED

    def record(self, trial: Trial, score: Score) -> None:
        if self._best is None or score.score > self._best.score:
            self._best = score

    def ranking(self) -> Sequence[Standing]:
        return () if self._best is None else [Standing(self.start, self._best)]
