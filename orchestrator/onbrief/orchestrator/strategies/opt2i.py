"""OPT2I (Mañas et al., 2024): the proposer climbs from a scored history of the best prompts."""

from collections.abc import Sequence

from onbrief.v1.run_pb2 import STOP_REASON_COMPLETED, STOP_REASON_TARGET_REACHED

from .base import Rewrite, Standing
from .rounds import RoundBased, Steps


class Opt2i(RoundBased):
    rewrites = True

    def steps(self) -> Steps:
        yield self.trials([self.start])
        for _ in range(self.settings.rounds):
            if self.target_reached():
                break
            prompts = yield [Rewrite(self.history(), self.settings.rewrites_per_round)]
            yield self.trials(prompts)
        return STOP_REASON_TARGET_REACHED if self.target_reached() else STOP_REASON_COMPLETED

    def history(self) -> Sequence[Standing]:
        """The best so far, in ascending order."""
        return self.ranking()[: self.settings.history_length][::-1]
