"""The most that a campaign can cost, and how it keeps under a ceiling."""

import threading
from collections.abc import Mapping

from onbrief.v1.optimizer_pb2 import Terms
from onbrief.v1.run_pb2 import Budget

# Money is added up in floats.
SLACK = 1e-9


def in_force(asked: Budget, terms: Terms) -> Budget:
    budget = Budget()
    budget.CopyFrom(terms.run_limit)
    own = asked if asked.ByteSize() else terms.default_budget
    if own.HasField("deadline"):
        budget.ClearField("deadline")
    budget.MergeFrom(own)
    return budget


def worst_cost(budget: Budget, prices: Mapping[str, float]) -> float | None:
    """None if something that has a price has no limit."""
    limits = {field.name.removeprefix("max_"): limit for field, limit in budget.ListFields()}
    bounds = [limits["cost"]] if "cost" in limits else []
    if prices.keys() <= limits.keys():
        bounds.append(sum(price * limits[name] for name, price in prices.items()))
    return min(bounds, default=None)


class Ceiling:
    """Invariant: what is spent, plus the worst case of the rows under way, is never above it."""

    def __init__(self, limit: float, taken: float) -> None:
        self._free, self._rows_under_way = limit - taken, 0
        self._changed = threading.Condition()

    def take(self, worst: float, is_taken: bool = False) -> bool:
        """Waits for other rows to give back what they do not spend. False if it cannot fit."""
        with self._changed:
            worst *= not is_taken
            self._changed.wait_for(lambda: worst <= self._free + SLACK or not self._rows_under_way)
            if not is_taken and worst > self._free + SLACK:
                return False
            self._free -= worst
            self._rows_under_way += 1
            return True

    def give_back(self, unspent: float) -> None:
        with self._changed:
            self._free += unspent
            self._rows_under_way -= 1
            self._changed.notify_all()
