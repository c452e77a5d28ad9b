"""The Kalman filter that turns lab results into a correction of any model.

Its state is the short residual, that residual's slope, the drift, a level that takes up confirmed
steps, and then the weights on the basis. States are never changed in place.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from softsensor.models.residual import Residual
from softsensor.storage import Stored

OFFSETS = 4  # states before the weights
_LEVEL = 3
_REMEMBERED = 100  # steps in one forecast, at most


@dataclass(frozen=True, eq=False)
class Belief(Stored):
    step: int  # of the last result
    mean: np.ndarray
    covariance: np.ndarray

    def forecast(
        self, residual: Residual, steps: np.ndarray, basis: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The expected error of the model at later steps, and the variance of a result there."""
        lasting, unknown, arising = self.reach(residual, steps)
        lasting = lasting.copy()
        lasting[:, OFFSETS:] *= basis
        variance = np.einsum("ij,ij->i", lasting @ self.covariance, lasting).clip(0) + unknown
        return lasting @ self.mean, variance + np.einsum("ij,ij,ij->i", arising, basis, basis)

    def reach(self, residual: Residual, steps: np.ndarray) -> tuple[np.ndarray, ...]:
        """How much of each state still shows at these steps, and the variance that arises on the
        way: in a result, and in each weight."""
        waits = np.maximum(steps - self.step, 0)
        reach = _reach if len(waits) > _REMEMBERED else _remembered_reach
        return reach(residual, len(self.mean), waits.tobytes())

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
        weights, last = OFFSETS + residual.drivers, math.exp(-wait / residual.gain_time)
        mean[OFFSETS:weights] *= last
        covariance[OFFSETS:weights] *= last
        covariance[:, OFFSETS:weights] *= last
        diagonal = covariance.ravel()[:: len(mean) + 1]
        diagonal[OFFSETS:weights] += residual.gain * (1 - last * last)
        diagonal[weights:] += residual.wander * wait
        return Belief(step, mean, covariance)

    def surprise(self, error: float, basis: np.ndarray, noise: float) -> tuple[float, float]:
        """How far a result at this step is from what was expected, and the variance of that."""
        loadings = _loadings(basis)
        variance = max(float(loadings @ self.covariance @ loadings), 0.0) + noise
        return error - float(loadings @ self.mean), variance

    def updated(self, surprise: float, variance: float, basis: np.ndarray) -> "Belief":
        """After such a result."""
        spread = math.sqrt(variance)
        gain = self.covariance @ _loadings(basis) / spread
        mean = self.mean + gain * (surprise / spread)
        return Belief(self.step, mean, self.covariance - gain[:, None] * gain)

    def jolted(self, variance: float) -> "Belief":
        """Allows for a passing excursion of this variance."""
        covariance = self.covariance.copy()
        covariance[0, 0] += variance
        return Belief(self.step, self.mean, covariance)

    def stepped(self, residual: Residual, variance: float) -> "Belief":
        """Allows for a lasting step, part of which the short residual has carried so far."""
        mean, covariance = self.mean.copy(), self.jolted(residual.short).covariance
        mean[0], mean[_LEVEL] = 0.0, mean[_LEVEL] + mean[0]
        covariance[_LEVEL, _LEVEL] += variance
        return Belief(self.step, mean, covariance)


def novelty(residual: Residual, wait: int) -> float:
    """From 0 to 1: about how much of an independent result one is after this wait."""
    share = residual.short / (residual.short + residual.noise)
    return 1 - share * math.exp(-max(wait, 0) / (3 * residual.short_time))


def _reach(residual: Residual, size: int, packed: bytes) -> tuple[np.ndarray, ...]:
    waits = np.frombuffer(packed, np.int64)
    near, far = waits / residual.short_time, waits / residual.drift_time
    fade, last = np.exp(-near), np.exp(waits / -residual.gain_time)[:, None]
    value, slope = fade * (1 + near), fade * near
    lasting = np.ones((len(waits), size))
    lasting[:, 0], lasting[:, 1], lasting[:, 2] = value, slope, np.exp(-far)
    lasting[:, OFFSETS : OFFSETS + residual.drivers] = last
    short = residual.short * (1 - value * value - slope * slope)
    arising = np.empty((len(waits), size - OFFSETS))
    arising[:, : residual.drivers] = residual.gain * (1 - last * last)
    arising[:, residual.drivers :] = residual.wander * waits[:, None]
    return lasting, residual.noise + short - residual.drift * np.expm1(-2 * far), arising


_remembered_reach = lru_cache(maxsize=256)(_reach)  # a lab keeps its rhythm, so waits recur


def first_belief(residual: Residual, size: int, step: int) -> Belief:
    """Before any result, for a basis of this size."""
    weights = [residual.gain] * residual.drivers + [1.0] * (size - residual.drivers)
    variances = np.array([residual.short, residual.short, residual.drift, 0.0, *weights])
    return Belief(step, np.zeros(len(variances)), np.diag(variances))


_SEEN = np.array([1.0, 0.0, 1.0, 1.0])


def _loadings(basis: np.ndarray) -> np.ndarray:
    return np.concatenate([_SEEN, basis])
