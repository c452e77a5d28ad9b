"""The Kalman filter that turns lab results into a correction of any model.

Its state is the short residual, that residual's slope, the drift, a level that takes up confirmed
steps, and then the weights on the model's basis. States are never changed in place.
"""

import math
from dataclasses import dataclass

import numpy as np

from softsensor.models.residual import Residual
from softsensor.storage import Stored

OFFSETS = 4  # states before the weights
_LEVEL = 3


@dataclass(frozen=True, eq=False)
class Belief(Stored):
    step: int  # of the last result
    mean: np.ndarray
    covariance: np.ndarray

    def forecast(
        self, residual: Residual, steps: np.ndarray, basis: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The expected error of the model at later steps, and the variance of a result there."""
        offsets, unknown, wander = self.reach(residual, steps)
        loadings = np.concatenate([offsets, basis], axis=1)
        variance = np.einsum("ij,ij->i", loadings @ self.covariance, loadings).clip(0) + unknown
        return loadings @ self.mean, variance + wander * np.einsum("ij,ij->i", basis, basis)

    def reach(self, residual: Residual, steps: np.ndarray) -> tuple[np.ndarray, ...]:
        """How much of each offset lasts to these steps, and the variance that arises on the way.

        The third array is that variance for each weight.
        """
        waits = np.maximum(steps - self.step, 0)
        near, far = waits / residual.short_time, waits / residual.drift_time
        offsets, fade = np.ones((len(steps), OFFSETS)), np.exp(-near)
        offsets[:, 0], offsets[:, 1], offsets[:, 2] = fade * (1 + near), fade * near, np.exp(-far)
        short = residual.short * (1 - offsets[:, 0] ** 2 - offsets[:, 1] ** 2)
        unknown = residual.noise + short - residual.drift * np.expm1(-2 * far)
        return offsets, unknown, residual.wander * waits

    def moved(self, residual: Residual, step: int) -> "Belief":
        """The belief at a later step, with no new result."""
        wait = max(step - self.step, 0)
        near, far = wait / residual.short_time, wait / residual.drift_time
        fade, last = math.exp(-near), math.exp(-far)
        a, b, c = fade * (1 + near), fade * near, fade * (1 - near)
        move = np.array([[a, b, 0], [-b, c, 0], [0, 0, last]])
        short, cross = residual.short, residual.short * b * (a - c)
        mean, covariance = self.mean.copy(), self.covariance.copy()
        mean[:_LEVEL] = move @ mean[:_LEVEL]
        covariance[:_LEVEL] = move @ covariance[:_LEVEL]
        covariance[:, :_LEVEL] = covariance[:, :_LEVEL] @ move.T
        covariance[:_LEVEL, :_LEVEL] += [
            [short * (1 - a * a - b * b), cross, 0],
            [cross, short * (1 - b * b - c * c), 0],
            [0, 0, -residual.drift * math.expm1(-2 * far)],
        ]
        covariance.ravel()[OFFSETS * (len(mean) + 1) :: len(mean) + 1] += residual.wander * wait
        return Belief(step, mean, covariance)

    def surprise(self, error: float, basis: np.ndarray, noise: float) -> tuple[float, float]:
        """How far a result at this step is from what was expected, and the variance of that."""
        loadings = _loadings(basis)
        variance = max(float(loadings @ self.covariance @ loadings), 0.0) + noise
        return error - float(loadings @ self.mean), variance

    def updated(self, surprise: float, variance: float, basis: np.ndarray, jump: float) -> "Belief":
        """After such a result. `jump` is the variance of a step that the level may have taken."""
        gain = self.covariance @ _loadings(basis)
        gain[_LEVEL] += jump
        spread = math.sqrt(variance + jump)
        gain /= spread
        covariance = self.covariance - gain[:, None] * gain
        covariance[_LEVEL, _LEVEL] += jump
        return Belief(self.step, self.mean + gain * (surprise / spread), covariance)


def first_belief(residual: Residual, size: int, step: int) -> Belief:
    """Before any result, for a basis of this size."""
    variances = np.array([residual.short, residual.short, residual.drift, 0.0, *[1.0] * size])
    return Belief(step, np.zeros(len(variances)), np.diag(variances))


_SEEN = np.array([1.0, 0.0, 1.0, 1.0])


def _loadings(basis: np.ndarray) -> np.ndarray:
    return np.concatenate([_SEEN, basis])
