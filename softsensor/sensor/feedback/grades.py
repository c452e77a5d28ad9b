"""What the lab results have shown of each grade, beside its correction in the Kalman state."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from softsensor.storage import Stored

_LEARNT = 2.5  # results of a new grade; one from a transition counts by its share
_PRESENT, _SETTLED = 0.05, 0.9  # shares of the product
_NOISE_PRIOR, _MEMORY = 12, 100  # results that the other grades count for, and that are remembered
_LARGEST = 9.0  # times the grade's variance: the most that one error counts for


@dataclass(frozen=True, eq=False)
class GradeRecord(Stored, id="grade_record"):
    """Each array has an entry for each grade's place. `shares` is (places,) or (k, places)."""

    trained: int  # the first places
    results: np.ndarray  # how many there have been
    means: np.ndarray  # their running mean
    noise: np.ndarray  # the variance of their errors, over that of all grades

    @classmethod
    def start(cls, trained: int, means: np.ndarray) -> Self:
        return cls(trained, np.zeros(len(means)), means, np.ones(len(means)))

    def restarted(self) -> Self:
        """New grades have to be learnt again, as their corrections are forgotten."""
        return replace(self, results=self.results * (np.arange(len(self.means)) < self.trained))

    def unknown(self, least: float = _LEARNT) -> np.ndarray:
        """Whether each grade is new since training, and has fewer results than this."""
        return (np.arange(len(self.means)) >= self.trained) & (self.results < least)

    def holds_unknown(self, shares: np.ndarray, least: float = _LEARNT) -> np.ndarray:
        return shares @ self.unknown(least) > _PRESENT

    def is_settled(self, shares: np.ndarray) -> bool:
        """Whether the product is all one known grade."""
        return bool(shares.max() > _SETTLED and not self.holds_unknown(shares))

    def noise_of(self, shares: np.ndarray) -> np.ndarray:
        return 1 + shares @ (self.noise - 1)

    def updated(self, shares: np.ndarray, value: float, square: float, weight: float) -> Self:
        """After a result that was believed. `square` is its error's, in all grades' spreads.

        `weight`, from 0 to 1, is how much of an independent result it is.
        """
        results = self.results + shares
        means = self.means + shares * (value - shares @ self.means) / results.clip(1, _MEMORY)
        noise = self.noise
        if np.isfinite(square) and self.is_settled(shares):
            rates = weight * shares / np.minimum(weight * results + _NOISE_PRIOR, _MEMORY)
            noise = noise + rates * (np.minimum(square, _LARGEST * noise) - noise)
        return type(self)(self.trained, results, means, noise)
