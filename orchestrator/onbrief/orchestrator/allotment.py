"""Divides a budget between the search and the measurement, or says what would be enough."""

import math
from dataclasses import replace

from onbrief.rpc.errors import OnbriefError, Reason
from onbrief.v1.common_pb2 import CheckScore, Score

from . import gain
from .calls import Calls
from .grader import Grader
from .ledger import Exhausted, times
from .plan import Plan
from .strategies.base import Standing
from .worker import rewrite_request, trial_cost


async def allot(plan: Plan, calls: Calls, grader: Grader) -> tuple[Plan, int]:
    """The plan, fitted to its budget, and the number of seeds to keep for the measurement."""
    ledger, trial, each = calls.ledger, trial_cost(grader), plan.settings.images_per_rewrite
    overhead = await grader.quote()
    if plan.rewrites:
        wanted = plan.settings.rewrites_per_round
        overhead += await calls.quote(rewrite_request(plan, [_likely_standing(plan)], wanted))
    # The least that is a search: the start prompt and one rewrite.
    fewest = (2 if plan.flexible else 2 * each) if plan.rewrites else 1
    try:
        ledger.require(overhead + times(trial, fewest))
    except Exhausted as short:
        raise OnbriefError(
            Reason.BUDGET_TOO_SMALL,
            f"max_{short.resource} is too small for {plan.strategy_name} to search at all; "
            f"raise it to {short.needed.normalize():f} or more",
        ) from None
    if not plan.rewrites:
        return plan, 0
    with ledger.hold(overhead):
        trials = ledger.affordable(trial, math.ceil(2 * gain.MAX_SEEDS / gain.SHARE) + fewest)
    seeds = min(gain.MAX_SEEDS, int(trials * gain.SHARE / 2), (trials - fewest) // 2)
    seeds = seeds if seeds >= gain.MIN_SEEDS else 0
    settings = replace(plan.settings, images_per_rewrite=min(each, (trials - 2 * seeds) // 2))
    return replace(plan, settings=settings), seeds


def _likely_standing(plan: Plan) -> Standing:
    """The first round's history, before the checks are known: generously, one for every word."""
    brief = plan.rubric.brief
    questions = [check.question for check in brief.checks] or [
        f"Is there {word} in the picture?" for word in brief.text.split()
    ]
    checks = [CheckScore(question=text, probability=1) for text in [brief.text, *questions]]
    return Standing(plan.start, Score(score=1, checks=checks))
