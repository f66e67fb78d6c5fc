"""Race for a brief: whether to draw a candidate again, try a new one, or ask for more."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from heapq import nlargest
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from onbrief.v1.common_pb2 import Score
from onbrief.v1.run_pb2 import STOP_REASON_COMPLETED, STOP_REASON_TARGET_REACHED

from ..base import UNLIMITED, Search, Settings, Stop
from ..rounds import RoundBased, Steps, one
from ..work import RankedCandidate, Rewrite, Trial, Work
from .acquisition import excess, knowledge_gradient
from .population import Candidate, Population
from .posterior import NOISE, Array

# An image that promises less than this is not worth drawing.
NOTHING_TO_WIN = 1e-5
# The images behind a mean that may end the race by reaching the target.
IMAGES_FOR_TARGET = 12
# How often in a row the proposer may bring nothing new, or the first image fail.
PATIENCE = 5
# Where nothing in the budget counts images: as many as OPT2I draws.
MOST_IMAGES = 600
# A failed trial counts as this many still to come, so that it is not asked for again and again.
FAILURE = 8


class Move(NamedTuple):
    # The expected improvement in the final answer, for the price of one trial.
    value: float
    make: Callable[[], Steps[None] | None]


class Race(RoundBased):
    defaults = Settings(rounds=1_000, rewrites_per_round=4, images_per_rewrite=1, history_length=3)

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self.population = Population(self.start, second_opinion=search.duel_price is not None)
        # Results are heard in the order asked for, so that a seed repeats a run.
        self._in_flight: deque[tuple[Work[Any], Callable[[Any], None]]] = deque()
        self._proposal: tuple[Rewrite, Candidate] | None = None
        self._known = {_gist(self.start)}
        self._rounds = self._dry_replies = self._failures = 0
        self._is_unlimited = search.remaining() == UNLIMITED
        self._trials_left = MOST_IMAGES if self._is_unlimited else search.remaining()
        self._feedback = ""
        self._own_seeds = count()
        self._best_scores: list[float] = []

    def steps(self) -> Steps[Stop]:
        self._draw(self.population.candidates[0])
        while True:
            if move := self._best_move():
                yield from move.make() or ()
            elif self._in_flight:
                work, hear = self._in_flight.popleft()
                hear((yield from one(work)))
            elif self._target_reached():
                return STOP_REASON_TARGET_REACHED
            elif self._best_scores or self._failures >= PATIENCE:
                return STOP_REASON_COMPLETED
            else:
                self._draw(self.population.candidates[0])

    def ranking(self) -> Iterator[RankedCandidate]:
        return (self.population.standing(each) for each in self.population.ranked() if each.scores)

    def _best_move(self) -> Move | None:
        """None while there is nothing to go on, enough in flight, or nothing left to win."""
        is_done = self._target_reached() or (self._is_unlimited and self._trials_left <= 0)
        if is_done or not self._best_scores or len(self._in_flight) >= self._width():
            return None
        best = max(self._moves(), key=lambda move: move.value)
        return best if best.value > NOTHING_TO_WIN else None

    def _moves(self) -> list[Move]:
        population, leader = self.population, self.population.ranked()[0]
        if not self.search.images_wanted and self._is_on_target(leader):
            # Nothing could do better, so all that is left to learn is whether it lasts.
            return [Move(1, lambda: self._draw(leader))]
        population.expect(population.unwritten, leader)
        entrants = [*population.candidates, population.unwritten]
        if self.search.images_wanted:
            values = self._value_of_images(entrants)
        else:
            values = self._value_of_looks(entrants, entrants.index(leader))
        best = population.candidates[values[:-1].argmax()]
        moves = [Move(values[:-1].max(), lambda: self._draw(best))]
        # The last trial of a budget is left for a rewrite that is already written, if there is one.
        may_ask = self._rounds < self.settings.rounds and self._dry_replies < PATIENCE
        if self._proposal or (may_ask and self._remaining() > bool(self._rounds)):
            value = values[-1] / (1 + self.search.rewrite_price() / self._rewrites_a_call())
            moves.append(Move(value, self._admit))
            untried = sum(not (each.scores or each.pending) for each in population.candidates)
            if untried < 2 and value > moves[0].value / 2 and self._remaining() > 8:
                self._propose()
        return moves

    def _value_of_looks(self, entrants: list[Candidate], leader: int) -> Array:
        """For the best prompt, an image is worth what it may change in the choice of winner."""
        posterior, size = self.population.posterior, len(entrants)
        means = posterior.means([*entrants])
        joint = posterior.covariance([*entrants, *map(self.population.proxy_score, entrants)])
        bearings, variances = joint[:size, size:] - joint[leader, size:], joint.diagonal()[size:]
        pending = np.array([each.pending for each in entrants], float)
        noise, remaining = posterior.typical(NOISE), self._remaining()
        values = knowledge_gradient(
            means, leader, bearings.diagonal(), variances, noise, pending, remaining
        )
        # The leader is looked at for the sake of whichever rival it might lose to.
        tested = [index for index, each in enumerate(entrants) if each.scores]
        values[leader] = knowledge_gradient(
            means, leader, bearings[:, leader], variances[leader], noise, pending[leader], remaining
        )[tested].max()
        return values

    def _value_of_images(self, entrants: list[Candidate]) -> Array:
        """For the best images, one is worth what it may add over the worst of those kept."""
        posterior, names = self.population.posterior, [*map(self.population.proxy_score, entrants)]
        doubt = np.sqrt(posterior.covariance(names).diagonal())
        pending = np.array([each.pending for each in entrants])
        # A good prompt pays again on later draws, so doubt is in its favour while there is room.
        hopes = posterior.means(names) + doubt * min(self._remaining() / 20, 1) / (1 + pending)
        deviation = np.hypot(doubt, posterior.typical(NOISE))
        is_full = len(self._best_scores) >= self.search.images_wanted
        bar = min(self._best_scores[-1] * is_full, 0.99)
        return excess(bar - hopes, deviation) - excess(1 - hopes, deviation) + 2 * NOTHING_TO_WIN

    def _draw(self, candidate: Candidate) -> None:
        is_new = not (candidate.scores or candidate.pending)
        for _ in range(self.settings.images_per_rewrite if is_new else 1):
            alone = self.settings.free_seeds or self.search.images_wanted
            trial = Trial(candidate.prompt, next(self._own_seeds) if alone else candidate.next_seed)
            candidate.next_seed += 1
            candidate.pending += 1
            self._trials_left -= 1
            self._send(trial, partial(self._scored, candidate, trial))

    def _scored(self, candidate: Candidate, trial: Trial, score: Score | None) -> None:
        if score is None:
            candidate.pending += FAILURE
            self._failures += 1
            return
        candidate.pending -= 1
        self.population.record(candidate, trial, score)
        self._best_scores = nlargest(
            self.search.images_wanted or 1, [*self._best_scores, score.score]
        )

    def _send(self, work: Work[Any], hear: Callable[[Any], None]) -> None:
        self.launch(work)
        self._in_flight.append((work, hear))

    def _propose(self) -> tuple[Rewrite, Candidate]:
        """Asks ahead of need, so that the proposer writes while the others draw and judge."""
        if not self._proposal:
            self._rounds += 1
            self._proposal = self._rewrite(), self.population.ranked()[0]
            self.launch(self._proposal[0])
        return self._proposal

    def _rewrite(self) -> Rewrite:
        """Only the leader's checks are shown, since reading is half of a proposer's time."""
        leader, *others = islice(self.ranking(), self.settings.history_length)
        history = [*(RankedCandidate(p, Score(score=s.score)) for p, s in reversed(others)), leader]
        return Rewrite(history, self._rewrites_a_call(), self._feedback, screened=True)

    def _rewrites_a_call(self) -> int:
        """Most of a call's price is in reading, so a dear one is asked to write twice as many."""
        count = self.settings.rewrites_per_round
        is_expensive = self.search.rewrite_price() > count
        return 2 * count if is_expensive and count == self.defaults.rewrites_per_round else count

    def _admit(self) -> Steps[None]:
        rewrite, parent = self._propose()
        prompts = yield from one(rewrite)
        self._proposal = None
        self._dry_replies += 1
        for prompt in prompts or ():
            if _gist(prompt) not in self._known:
                self._known.add(_gist(prompt))
                self._dry_replies = 0
                # Siblings share seeds. Each round moves on by one, so no seed is fitted to.
                self.population.admit(Candidate(prompt, next_seed=self._rounds), parent)

    def _width(self) -> int:
        """Work in flight is chosen blind to the rest, which is worth it only if time is short."""
        is_hurried = self._remaining() < self._trials_left
        return min(self.search.concurrency, 2 + self._remaining() // (4 if is_hurried else 25))

    def _remaining(self) -> int:
        """By its own count unless time or money runs out faster, since that alone is repeatable."""
        return max(min(self._trials_left, self.search.remaining() + 2), 0)

    def _target_reached(self) -> bool:
        target = self.settings.target_score
        if wanted := self.search.images_wanted:
            return len(self._best_scores) == wanted and self._best_scores[-1] >= target
        leader = self.population.ranked()[0]
        return len(leader.scores) >= IMAGES_FOR_TARGET and self._is_on_target(leader)

    def _is_on_target(self, candidate: Candidate) -> bool:
        images = len(candidate.scores)
        return images > 0 and candidate.total / images >= self.settings.target_score - 1e-9


def _gist(prompt: str) -> tuple[str, ...]:
    """Alike for prompts that differ only in case, punctuation and articles."""
    return tuple(w for w in re.findall(r"\w+", prompt.casefold()) if w not in ("a", "an", "the"))
