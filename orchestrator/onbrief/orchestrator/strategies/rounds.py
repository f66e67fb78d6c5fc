"""Lets a round-based strategy be written as a generator."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from itertools import count
from typing import ClassVar

from onbrief.v1.common_pb2 import Score
from onbrief.v1.run_pb2 import StopReason

from ..scorers.base import average
from .base import Result, Settings, Standing, Trial, Work

# Yields a round of work, and resumes, with the prompts proposed in it, when all of it is done.
Steps = Generator[Sequence[Work], list[str], StopReason.ValueType]


class RoundBased(ABC):
    rewrites: ClassVar[bool]

    def __init__(self, start: str, settings: Settings) -> None:
        self.start = start
        self.settings = settings
        self._steps = self.steps()
        self._pending = 0
        self._proposed: list[str] | None = None
        self._free_seeds = count()
        self._scores: dict[str, list[Score]] = {}
        self._standings: dict[str, Standing] = {}

    @abstractmethod
    def steps(self) -> Steps: ...

    def trials(self, prompts: Iterable[str]) -> list[Trial]:
        """The images that each prompt is judged by. A prompt already tried gets no more."""
        new = [prompt for prompt in dict.fromkeys(prompts) if prompt not in self._scores]
        self._scores |= {prompt: [] for prompt in new}
        return [
            Trial(prompt, next(self._free_seeds) if self.settings.free_seeds else number)
            for prompt in new
            for number in range(self.settings.images_per_rewrite)
        ]

    def target_reached(self) -> bool:
        return any(s.score.score >= self.settings.target_score for s in self._standings.values())

    def ask(self) -> Sequence[Work] | StopReason.ValueType:
        if self._pending:
            return ()
        work: Sequence[Work] = ()
        try:
            while not work:
                proposed, self._proposed = self._proposed, []
                work = next(self._steps) if proposed is None else self._steps.send(proposed)
        except StopIteration as end:
            reason: StopReason.ValueType = end.value
            return reason
        self._pending = len(work)
        return work

    def tell(self, work: Work, result: Result) -> None:
        self._pending -= 1
        if isinstance(work, Trial) and isinstance(result, Score):
            self.record(work, result)
        elif isinstance(result, list):
            self._proposed = [*(self._proposed or ()), *result]

    def record(self, trial: Trial, score: Score) -> None:
        scores = self._scores[trial.prompt]
        scores.append(score)
        # One lucky image must not outrank a candidate that was seen in full.
        if 2 * len(scores) > self.settings.images_per_rewrite:
            self._standings[trial.prompt] = Standing(trial.prompt, average(scores))

    def ranking(self) -> Sequence[Standing]:
        """A tie goes to the earlier candidate."""
        ranked = [self._standings[prompt] for prompt in self._scores if prompt in self._standings]
        return sorted(ranked, key=lambda standing: -standing.score.score)
