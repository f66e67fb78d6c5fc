"""What is believed of some unknown numbers: a Kalman filter for each guess at the noise.

Nobody says how noisy a scorer is, or how far a proposer's rewrites stray. So the same joint
Gaussian is kept under each of several guesses, and each counts by how well it has predicted.
"""

from collections.abc import Hashable, Mapping
from itertools import product

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
# A weighted sum of unknowns. A weight may differ from guess to guess.
Terms = Mapping[Hashable, float | Array]

# The guesses: an image's deviation from its prompt's mean; a rewrite's from what was expected of
# it, as a multiple of that; and how much of its parent's merit a rewrite keeps.
NOISE, _RATIO, HEREDITY = np.array(
    list(product((0.015, 0.04, 0.09, 0.2, 0.42), (0.35, 0.8, 1.8), (0.55, 0.92)))
).T
SPREAD = np.minimum(NOISE * _RATIO, 0.3)
# Old predictions fade, since noise shrinks as scores near their ceiling.
MEMORY = 0.985


class Posterior:
    def __init__(self, capacity: int) -> None:
        self._slots: dict[Hashable, int] = {}
        self._free = list(range(capacity))
        self._mean = np.zeros((len(NOISE), capacity))
        self._covariance = np.zeros((len(NOISE), capacity, capacity))
        self._evidence = np.zeros(len(NOISE))
        self._weights = np.full(len(NOISE), 1 / len(NOISE))

    def __contains__(self, name: Hashable) -> bool:
        return name in self._slots

    def define(
        self, name: Hashable, terms: Terms, deviation: float | Array, mean: float = 0
    ) -> None:
        """`name` is `mean`, plus the terms, plus something of its own."""
        slot = self._slots[name] = self._slots[name] if name in self else self._free.pop()
        expected, shared, variance = self._predict(terms)
        self._mean[:, slot] = mean + expected
        self._covariance[:, slot] = self._covariance[:, :, slot] = shared
        self._covariance[:, slot, slot] = variance + np.square(deviation)

    def forget(self, name: Hashable) -> None:
        """What it taught about the others stays."""
        if name in self:
            self._free.append(self._slots.pop(name))

    def observe(self, terms: Terms, value: float | Array, noise: Array) -> None:
        """A `value` that itself depends on the guess says nothing of which guess is right."""
        expected, shared, variance = self._predict(terms)
        surprise, variance = value - expected, variance + noise**2
        gain = shared / variance[:, None]
        self._mean += gain * surprise[:, None]
        self._covariance -= gain[:, :, None] * shared[:, None, :]
        if np.isscalar(value):
            self._evidence = (
                MEMORY * self._evidence - (np.log(variance) + surprise**2 / variance) / 2
            )
            self._weights = np.exp(self._evidence - self._evidence.max())
            self._weights /= self._weights.sum()

    def typical(self, by_guess: Array) -> float:
        return float(self._weights @ by_guess)

    def means(self, names: list[Hashable]) -> Array:
        return np.asarray(self._weights @ self._mean[:, [self._slots[name] for name in names]])

    def covariance(self, names: list[Hashable]) -> Array:
        slots = [self._slots[name] for name in names]
        # Not through BLAS, whose threads then spin on every core for far longer than this takes.
        return np.asarray(np.einsum("g,gij->ij", self._weights, self._covariance)[slots][:, slots])

    def _predict(self, terms: Terms) -> tuple[Array, Array, Array]:
        """The sum's mean, its covariance with every unknown, and its variance."""
        expected, variance = np.zeros((2, len(NOISE)))
        shared = np.zeros_like(self._mean)
        for name, weight in terms.items():
            expected += weight * self._mean[:, self._slots[name]]
            shared += np.reshape(weight, (-1, 1)) * self._covariance[:, self._slots[name]]
        for name, weight in terms.items():
            variance += weight * shared[:, self._slots[name]]
        return expected, shared, variance
