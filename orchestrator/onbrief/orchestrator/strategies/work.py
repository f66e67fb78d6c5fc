"""What a strategy can ask for. Asking again for the same image or duel costs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from onbrief.v1.common_pb2 import Score

Result = TypeVar("Result")

# In place of the score of a candidate that has only fought duels.
UNSCORED = Score()


class RankedCandidate(NamedTuple):
    prompt: str
    # The mean over the candidate's images.
    score: Score = UNSCORED


class Work(Generic[Result]):
    """Ends in a Result or, if it failed, in None, which says nothing about any candidate."""


@dataclass(frozen=True, eq=False)
class Trial(Work[Score]):
    """Draw a prompt and score the image: for references, by the cheapest judge."""

    prompt: str
    # Trials with the same number share a seed. The engine chooses which.
    seed_number: int


@dataclass(frozen=True, eq=False)
class Rating(Work[float]):
    """Have the dearest judge rate a trial's image against one of the references."""

    trial: Trial
    reference: int


@dataclass(frozen=True, eq=False)
class Duel(Work[float]):
    """The probability that `a`'s image is nearer the references than `b`'s."""

    a: Trial
    b: Trial
    both_orders: bool = True


@dataclass(frozen=True, eq=False)
class Rewrite(Work[list[str]]):
    """Ask for new prompts, showing `history` worst first."""

    history: Sequence[RankedCandidate]
    count: int
    feedback: str = ""
    # An image of the last prompt in the history, to show beside the references.
    attempt: Trial | None = None
    # Leave out those that plainly change the brief's meaning.
    screened: bool = False


@dataclass(frozen=True, eq=False)
class Critique(Work[str]):
    """Ask why the losers drew the references worse than the leader."""

    leader: str
    losers: Sequence[str]
    hard_pairs: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True, eq=False)
class TextSimilarity(Work[list[float]]):
    """The cosine between the anchor's text embedding and each prompt's."""

    anchor: str
    prompts: Sequence[str]


class Caption(Work[str]):
    """A first prompt for the references."""
