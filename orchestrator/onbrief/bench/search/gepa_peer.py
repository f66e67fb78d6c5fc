"""GEPA (Agrawal et al., 2025), from its own package, with the same proposer, feedback and budget.

A seed stands for a task instance, and a score's checks are the feedback that it reflects on.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from onbrief.orchestrator.scorers.base import average
from onbrief.orchestrator.strategies.work import RankedCandidate, Rating, Rewrite, Trial
from onbrief.v1.common_pb2 import Score

from .player import Table

# GEPA's default.
MINIBATCH = 3
TRAINING_SEEDS = range(32, 44)


class _Adapter:
    def __init__(self, table: Table) -> None:
        self._table = table

    def evaluate(
        self, batch: list[int], candidate: dict[str, str], capture_traces: bool = False
    ) -> Any:
        scores = [self._score(Trial(candidate["prompt"], seed)) for seed in batch]
        return EvaluationBatch(batch, [score.score for score in scores], scores)

    def make_reflective_dataset(self, candidate: object, batch: Any, components: object) -> Any:
        return {"prompt": [{"score": average(batch.trajectories)}]}

    def propose_new_texts(
        self, candidate: dict[str, str], dataset: Mapping[str, Sequence[Any]], components: object
    ) -> dict[str, str]:
        parent = RankedCandidate(candidate["prompt"], dataset["prompt"][0]["score"])
        attempt = Trial(parent.prompt, 0) if self._table.world.references else None
        prompts = self._table.do(Rewrite([parent], 1, attempt=attempt))
        return {"prompt": prompts[0] if prompts else parent.prompt}

    def _score(self, trial: Trial) -> Score:
        """For references it has both judges' ratings, since it cannot use duels."""
        score: Score = self._table.do(trial)
        if not self._table.world.references:
            return score
        return Score(score=(score.score + self._table.do(Rating(trial, 0))) / 2)

    def log(self, message: str) -> None:
        """It has much to say, and none of it is wanted."""


def play_gepa(table: Table, seed: int) -> str:
    # Of 2, 4, 8 and 16 validation seeds, these gave it the best mean in the tuning settings.
    validation = range(4 if table.limits.images > 12 else 2)
    adapter: Any = _Adapter(table)

    def out_of_budget(gepa_state: Any) -> bool:
        return (
            table.remaining() < 2 * MINIBATCH + len(validation)
            or gepa_state.i > table.limits.images
        )

    result: Any = optimize(
        {"prompt": table.world.start},
        list(TRAINING_SEEDS),
        list(validation),
        adapter,
        stop_callbacks=[out_of_budget],
        logger=adapter,
        seed=seed,
    )
    return str(result.best_candidate["prompt"])
