"""How quickly a run gets through some kind of work, to know what fits before its deadline."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

# Room for the measurement to be slower than the search was.
CAUTION = 1.25
# How much must have been done undisturbed before that alone is trusted.
ENOUGH = 4


class ThroughputEstimator:
    """Time in which several calls overlap counts once.

    A proposer that shares a processor slows everything beside it, and the measurement needs none.
    So what is done while `disturbed` is kept apart.
    """

    def __init__(self) -> None:
        self._open = Counter[str]()
        self._since = 0.0
        # Both by whether it was disturbed.
        self._done = Counter[bool]()
        self._seconds = defaultdict[bool, float](float)

    def working(self) -> AbstractContextManager[None]:
        return self._during("work")

    def disturbed(self) -> AbstractContextManager[None]:
        return self._during("disturbance")

    def count(self, done: int) -> None:
        self._done[self._open["disturbance"] > 0] += done

    def seconds_for(self, count: int) -> float:
        each = sum(self._seconds.values()) / max(self._done.total(), 1)
        if self._done[False] >= ENOUGH:
            each = min(each, self._seconds[False] / self._done[False])
        return CAUTION * count * each

    @contextmanager
    def _during(self, state: str) -> Iterator[None]:
        self._change(state, +1)
        try:
            yield
        finally:
            self._change(state, -1)

    def _change(self, state: str, step: int) -> None:
        now = time.monotonic()
        if self._open["work"]:
            self._seconds[self._open["disturbance"] > 0] += now - self._since
        self._since = now
        self._open[state] += step
