"""A run's books. No I/O, and no method yields, so concurrent calls cannot interleave in it.

Invariant: what is spent plus what is held never passes a limit. Every call holds its worst case
before it starts, and settles for no more than that when it ends.
"""

import math
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from onbrief.services.profile import Prices
from onbrief.v1.run_pb2 import Budget

RESOURCES = ("images", "judge_calls", "embeddings", "llm_tokens")
# So many of each.
Amount = Counter[str]
FREE = Amount()
IMAGE, JUDGE_CALL, EMBEDDING = Amount(images=1), Amount(judge_calls=1), Amount(embeddings=1)


class BudgetExceeded(Exception):
    """The limit on `resource` would have to be `needed` for the request to fit."""

    def __init__(self, resource: str, needed: Decimal) -> None:
        super().__init__(resource, needed)
        self.resource = resource
        self.needed = needed


def times(amount: Amount, factor: int) -> Amount:
    return Counter({resource: count * factor for resource, count in amount.items()})


def unit_prices(prices: Prices) -> dict[str, Decimal]:
    each = prices.image, prices.judge_call, prices.embedding, prices.million_llm_tokens / 1_000_000
    return dict(zip(RESOURCES, each, strict=True))


class Ledger:
    def __init__(self, budget: Budget, prices: Prices) -> None:
        # Decimals, so that three images at 0.1 fit a limit of 0.3.
        self._limits = {
            name.removeprefix("max_"): Decimal(str(value))
            for field, value in budget.ListFields()
            if (name := field.name).startswith("max_")
        }
        self._prices = unit_prices(prices)
        self.spent: Amount = Counter()
        self.held: Amount = Counter()

    def cost(self, amount: Amount) -> Decimal:
        return sum((self._prices[name] * count for name, count in amount.items()), Decimal(0))

    def require(self, amount: Amount) -> None:
        """Raises BudgetExceeded unless `amount` is free."""
        total = self.spent + self.held + amount
        for resource, limit in self._limits.items():
            if (needed := self._measure(total, resource)) > limit:
                raise BudgetExceeded(resource, needed)

    def remaining(self, each: Amount) -> float:
        """How many times `each` is free, which is infinite if nothing limits it."""
        taken = self.spent + self.held
        fits = (
            float((limit - self._measure(taken, resource)) / size)
            for resource, limit in self._limits.items()
            if (size := self._measure(each, resource))
        )
        return min(fits, default=math.inf)

    def exchange_rate(self, amount: Amount, unit: Amount) -> float:
        """How many of `unit` it is worth: in money or against the limits, whichever is more."""
        money = float(self.cost(amount) / self.cost(unit)) if self.cost(unit) else 0
        scarcity = self.remaining(unit) / max(self.remaining(amount), 1)
        return max(money, scarcity if math.isfinite(scarcity) else 0)

    def reserve(self, amount: Amount, out_of: "Reservation | None" = None) -> "Reservation":
        """Sets `amount` aside, taking first from a larger hold that was made for the purpose."""
        moved = out_of.amount & amount if out_of else Counter()
        self.require(amount - moved)
        if out_of:
            out_of.amount = out_of.amount - moved
        self.held += amount - moved
        return Reservation(self, amount)

    def _measure(self, amount: Amount, resource: str) -> Decimal:
        return self.cost(amount) if resource == "cost" else Decimal(amount[resource])


@dataclass
class Reservation:
    """Leaving the `with` block frees whatever was not settled."""

    ledger: Ledger
    amount: Amount

    def settle(self, spent: Amount) -> None:
        self.ledger.held -= self.amount
        self.ledger.spent += spent
        self.amount = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.settle(Counter())
