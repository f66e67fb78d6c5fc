"""The default: check probabilities, with the embedder as a second opinion."""

from collections.abc import Sequence

from onbrief.v1.common_pb2 import CheckScore, Score

from .dsg import SoftDsg

SIMILARITY_WEIGHT = 1 / 3


class Auto(SoftDsg):
    viewers = ("judge", "embedder")

    def texts(self) -> Sequence[str]:
        return [self.brief.text]

    def score(self, answers: Sequence[float], similarities: Sequence[float]) -> Score:
        checked, similarity = super().score(answers, similarities), similarities[0]
        return Score(
            score=(1 - SIMILARITY_WEIGHT) * checked.score + SIMILARITY_WEIGHT * similarity,
            checks=[
                *checked.checks,
                CheckScore(question="Similarity to the brief", probability=similarity),
            ],
        )
