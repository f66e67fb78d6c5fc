from functools import cache

import numpy as np
import pytest

from onbrief.orchestrator.engine.measurement import interval

TRIALS = 1500


def intervals(baseline, best, seeds):
    """Simulated all-or-nothing scores, the hardest case for few seeds."""
    rng = np.random.default_rng(1)
    differences = 1 * (rng.random((TRIALS, seeds)) < best) - (
        rng.random((TRIALS, seeds)) < baseline
    )
    return np.array([remembered(tuple(sorted(row))) for row in differences]).T


remembered = cache(interval)


@pytest.mark.parametrize("seeds", [4, 8, 32])
@pytest.mark.parametrize(("baseline", "best"), [(0, 0.1), (0.05, 0.95), (0.35, 0.65), (0.9, 1)])
def test_the_interval_holds_the_true_gain(baseline, best, seeds):
    low, high = intervals(baseline, best, seeds)
    assert np.mean((low <= best - baseline) & (best - baseline <= high)) >= 0.93


@pytest.mark.parametrize("seeds", [4, 8, 32])
@pytest.mark.parametrize("both", [0.1, 0.5])
def test_no_gain_is_rarely_claimed(both, seeds):
    assert np.mean(intervals(both, both, seeds)[0] > 0) <= 0.05


def test_a_large_gain_is_usually_claimed():
    assert np.mean(intervals(0.35, 0.65, 32)[0] > 0) >= 0.7


def test_on_wins_and_losses_it_is_the_mid_p_binomial_interval():
    # With 8 wins of 8, the mid-p bound on the chance of a win solves p**8 / 2 = 0.0425.
    assert interval([1] * 8) == pytest.approx((2 * 0.085 ** (1 / 8) - 1, 1), abs=0.02)


def test_missing_pairs_widen_both_ends():
    low, high = interval([0.3] * 16)
    wider_low, wider_high = interval([0.3] * 16, missing=2)
    assert wider_low < low < 0.3 < high < wider_high
