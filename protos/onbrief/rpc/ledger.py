"""Reserve and settle, for a call, a run, a campaign and a tenant's day alike.

Invariant: what is spent plus what is held never passes a limit. Work holds its worst case before
it starts, and settles when it ends. There is no I/O, and no method waits, so concurrent calls on
one event loop cannot interleave in it.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from onbrief.v1.common_pb2 import CallUsage
from onbrief.v1.run_pb2 import Budget, Usage

from .budgets import numbers_of
from .errors import OnbriefError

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


def money(cost: float) -> Amount:
    """For a caller that knows what work costs, but not what it is made of."""
    return Amount(billionths=round(cost * 1e9))


def amount_of(usage: CallUsage | Usage) -> Amount:
    return +Counter({resource: getattr(usage, resource) for resource in RESOURCES})


def usage_of(amount: Amount, cost: float) -> Usage:
    return Usage(
        images=amount["images"],
        judge_calls=amount["judge_calls"],
        llm_tokens=amount["llm_tokens"],
        embeddings=amount["embeddings"],
        cost=cost,
    )


def limits_of(budget: Budget) -> dict[str, float]:
    """By resource, with money under "cost"."""
    numbers = numbers_of(budget).items()
    return {name.removeprefix("max_"): most for name, most in numbers if name != "deadline"}


@dataclass
class Charge:
    amount: Amount


class Ledger:
    def __init__(
        self, limits: Mapping[str, float] | None = None, prices: Mapping[str, Decimal] | None = None
    ) -> None:
        # Decimals, so that three images at 0.1 fit a limit of 0.3.
        self._limits = {name: Decimal(str(most)) for name, most in (limits or {}).items()}
        self._prices = {"billionths": Decimal("1e-9"), **(prices or {})}
        self.spent: Amount = Counter()
        self.held: Amount = Counter()

    def cost(self, amount: Amount) -> Decimal:
        return sum((price * amount[name] for name, price in self._prices.items()), Decimal(0))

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

    @contextmanager
    def charging(self, worst: Amount, out_of: "Reservation | None" = None) -> Iterator[Charge]:
        """Around one call, which is charged its worst case unless it or its error knows more."""
        reservation, charge = self.reserve(worst, out_of), Charge(worst)
        try:
            yield charge
        except OnbriefError as error:
            if error.usage is not None:
                charge.amount = amount_of(error.usage)
            raise
        finally:
            reservation.settle(charge.amount)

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
