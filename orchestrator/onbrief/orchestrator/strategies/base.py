"""A strategy asks for work and is told results. It does no I/O and keeps no books."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from onbrief.v1.common_pb2 import Addition, Score
from onbrief.v1.run_pb2 import StopReason


@dataclass(frozen=True)
class Settings:
    """See SearchSettings in optimizer.proto."""

    rounds: int = 30
    rewrites_per_round: int = 5
    images_per_rewrite: int = 4
    history_length: int = 5
    temperature: float = 1.0
    target_score: float = 1.0
    free_seeds: bool = False
    additions: tuple[Addition.ValueType, ...] = (
        Addition.ADDITION_CONCISE,
        Addition.ADDITION_PRIORITISE,
    )


class Standing(NamedTuple):
    prompt: str
    # The mean over the candidate's images.
    score: Score


@dataclass(frozen=True, eq=False)
class Trial:
    """Draw a prompt and score the image. The result is a Score."""

    prompt: str
    # Trials with the same number share a seed. The driver chooses which.
    seed_number: int


@dataclass(frozen=True, eq=False)
class Rewrite:
    """Ask for new prompts, showing `history` worst first. The result is a list of them."""

    history: Sequence[Standing]
    count: int


Work = Trial | Rewrite
# None is work that failed, which says nothing about any candidate.
Result = Score | list[str] | None


class Asker(Protocol):
    def ask(self) -> Sequence[Work] | StopReason.ValueType:
        """Work to add to what is pending, or why there will be no more."""

    def tell(self, work: Work, result: Result) -> None: ...


class Strategy(Asker, Protocol):
    # Whether it tries other prompts than the start, and so needs a proposer and a measurement.
    rewrites: ClassVar[bool]

    def __init__(self, start: str, settings: Settings) -> None: ...

    def ranking(self) -> Sequence[Standing]:
        """The candidates, best first. Must hold at any moment, since a budget can end at any."""
