"""The most that a campaign can cost, and how it keeps under a ceiling."""

import math
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onbrief.rpc.errors import invalid
from onbrief.v1.optimizer_pb2 import Terms
from onbrief.v1.run_pb2 import Budget

# Money is added up in floats.
SLACK = 1e-9


class Forecast(NamedTuple):
    rows: int
    # The worst cases, which are infinite if some row has no bound.
    images: float
    # None if nothing has a price.
    cost: float | None


def forecast(bounds: Sequence[tuple[Budget, float | None]], terms: Terms, left: float) -> Forecast:
    """From each row's budget and worst cost, and what is left under the ceiling."""
    images = sum(each.max_images if each.HasField("max_images") else math.inf for each, _ in bounds)
    cost = sum(math.inf if worst is None else worst for _, worst in bounds)
    return Forecast(len(bounds), images, max(min(cost, left), 0) if terms.prices else None)


def limit_of(ceiling: float | None, terms: Terms) -> float:
    if ceiling is not None and not terms.prices:
        raise invalid("a cost ceiling needs prices; add [prices] to the profile")
    return math.inf if ceiling is None else ceiling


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

    def __init__(self, free: float) -> None:
        self._free, self._rows_under_way = free, 0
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
