"""How much an observation is expected to improve the final answer."""

import numpy as np

from .posterior import Array

# One noisy look seldom changes a choice that several would, so runs of looks are weighed too.
RUNS = np.array([1, 2, 4, 8, 16])[:, None]


def excess(shortfall: Array, deviation: Array) -> Array:
    """The expected amount by which something that is `shortfall` below a bar will clear it.

    It is the Gaussian formula with a logistic's heavier tails, which suit lumpy scores.
    """
    scale = np.maximum(deviation, 1e-9) / 1.7
    return np.asarray(scale * np.logaddexp(0, -shortfall / scale))


def knowledge_gradient(
    means: Array,
    leader: int,
    bearing: Array,
    variance: Array,
    noise: float,
    pending: Array,
    remaining: int,
) -> Array:
    """For each candidate, the gain a look from looking at some quantity, at the best run of looks.

    The quantity has a `variance`, and a covariance of `bearing` with the candidate's lead over the
    leader. Looks already `pending` are counted as taken.
    """

    def gain(looks: Array) -> Array:
        swing = np.abs(bearing) * np.sqrt(looks / (looks * variance + noise**2))
        # No score is above 1.
        return excess(means[leader] - means, swing) - excess(
            np.maximum(1, means[leader]) - means, swing
        )

    runs = RUNS[RUNS[:, 0] <= max(remaining / 2, 1)]
    return np.asarray(((gain(pending + runs) - gain(pending)) / runs).max(0))
