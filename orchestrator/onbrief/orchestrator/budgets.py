"""A run's budget: what was asked for, within what its caller and its tenant allow."""

import math
from typing import Any

from onbrief.rpc.errors import OnbriefError, Reason, invalid
from onbrief.services.profile import Prices, Profile
from onbrief.v1.run_pb2 import Budget


def settle_budget(
    asked: Budget, profile: Profile, seconds_left: float | None = None, limit: Budget | None = None
) -> Budget:
    given, allowed = _numbers(asked), _numbers(limit or Budget())
    for name, number in given.items():
        if not (math.isfinite(number) and number >= 0) or (name == "deadline" and not number):
            raise invalid(f"{name} must be a positive number, not {number:g}")
        if number > allowed.get(name, math.inf):
            raise OnbriefError(
                Reason.OVER_LIMIT, f"the tenant's limit on a run's {name} is {allowed[name]:g}"
            )
    chosen = given or profile.budget.model_dump(exclude_none=True)
    if "max_cost" in chosen and profile.prices == Prices():
        raise invalid("max_cost needs prices; add [prices] to the profile, or limit images instead")
    ceilings = [*allowed.items(), *([] if seconds_left is None else [("deadline", seconds_left)])]
    for name, ceiling in ceilings:
        chosen[name] = min(chosen.get(name, math.inf), ceiling)
    seconds = chosen.pop("deadline", None)
    budget = Budget(**chosen)
    if seconds is not None:
        budget.deadline.FromMilliseconds(max(1, round(seconds * 1000)))
    return budget


def _numbers(budget: Budget) -> dict[str, Any]:
    numbers = {field.name: value for field, value in budget.ListFields()}
    if "deadline" in numbers:
        numbers["deadline"] = budget.deadline.ToNanoseconds() / 1e9
    return numbers
