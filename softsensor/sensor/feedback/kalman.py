"""The Kalman filter that turns lab results into a correction of any model.

Its state is the short residual, that residual's slope, the drift, a level that takes up confirmed
steps, and then the weights on the basis. States are never changed in place.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from softsensor.models.gp.residual import Residual
from softsensor.storage import Stored

OFFSETS = 4  # states before the weights
_LEVEL = 3
_REMEMBERED = 100  # steps in one forecast, at most


@dataclass(frozen=True, eq=False)
class KalmanState(Stored, id="kalman_state"):
    step: int  # of the last result
    mean: np.ndarray
    covariance: np.ndarray

    @property
    def level(self) -> float:
        """What steps and excursions have added to the correction."""
        return self.mean.item(0) + self.mean.item(_LEVEL)

    def forecast(
        self, residual: Residual, steps: np.ndarray, basis: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The expected error of the model at later steps, and the variance of a result there."""
        lasting, unknown, arising = self.reach(residual, steps)
        lasting = lasting.copy()
        lasting[:, OFFSETS:] *= basis
        variance = np.maximum(np.vecdot(lasting @ self.covariance, lasting), 0) + unknown
        return lasting @ self.mean, variance + np.vecdot(arising * basis, basis)

    def reach(self, residual: Residual, steps: np.ndarray) -> tuple[np.ndarray, ...]:
        """How much of each state still shows at these steps, and the variance that arises on the
        way: in a result, and in each weight."""
        waits = np.maximum(steps - self.step, 0)
        reach = _reach if len(waits) > _REMEMBERED else _remembered_reach
        return reach(residual, len(self.mean), waits.tobytes())

    def moved(self, residual: Residual, step: int) -> "KalmanState":
        """The belief at a later step, with no new result."""
        move, kept, kept_pairs, arising = _transition(
            residual, len(self.mean), max(step - self.step, 0)
        )
        mean, covariance = self.mean * kept, self.covariance * kept_pairs
        mean[:2] = move @ mean[:2]
        covariance[:2] = move @ covariance[:2]
        covariance[:, :2] = covariance[:, :2] @ move.T
        covariance += arising
        return KalmanState(step, mean, covariance)

    def surprise(self, error: float, basis: np.ndarray, noise: float) -> tuple[float, float]:
        """How far a result at this step is from what was expected, and the variance of that."""
        loadings = _loadings(basis)
        variance = max(float(loadings @ self.covariance @ loadings), 0.0) + noise
        return error - float(loadings @ self.mean), variance

    def updated(self, surprise: float, variance: float, basis: np.ndarray) -> "KalmanState":
        """After such a result."""
        spread, loadings = math.sqrt(variance), _loadings(basis)
        gain = self.covariance @ loadings / spread
        if gain @ loadings <= 0:  # nothing is left to learn but rounding, which would explode
            return self
        mean = self.mean + gain * (surprise / spread)
        return KalmanState(self.step, mean, self.covariance - np.dot(gain[:, None], gain[None]))

    def jolted(self, variance: float) -> "KalmanState":
        """Allows for a passing excursion of this variance."""
        covariance = self.covariance.copy()
        covariance[0, 0] += variance
        return KalmanState(self.step, self.mean, covariance)

    def stepped(self, residual: Residual, variance: float) -> "KalmanState":
        """Allows for a lasting step, part of which the short residual has carried so far."""
        mean, covariance = self.mean.copy(), self.jolted(residual.short).covariance
        mean[0], mean[_LEVEL] = 0.0, mean[_LEVEL] + mean[0]
        covariance[_LEVEL, _LEVEL] += variance
        return KalmanState(self.step, mean, covariance)


def novelty(residual: Residual, wait: int) -> float:
    """From 0 to 1: about how much of an independent result one is after this wait."""
    share = residual.short / (residual.short + residual.noise)
    return 1 - share * math.exp(-max(wait, 0) / (3 * residual.short_time))


@lru_cache(maxsize=64)  # a lab keeps its rhythm, so waits recur
def _transition(residual: Residual, size: int, wait: int) -> tuple[np.ndarray, ...]:
    """Over this wait: how the short residual and its slope turn, what is kept of the other states
    and of their covariances, and the covariance that arises."""
    near, far = wait / residual.short_time, wait / residual.drift_time
    fade, last = math.exp(-near), math.exp(-wait / residual.gain_time)
    move = fade * np.array([[1 + near, near], [-near, 1 - near]])
    gains = slice(OFFSETS, OFFSETS + residual.drivers)
    kept, variances = np.ones(size), np.zeros(size)
    kept[2], variances[2] = math.exp(-far), -residual.drift * math.expm1(-2 * far)
    kept[gains], variances[gains] = last, residual.gain * (1 - last * last)
    variances[gains.stop :] = residual.wander * wait
    arising = np.diag(variances)
    arising[:2, :2] = residual.short * (np.eye(2) - move @ move.T)
    return move, kept, np.outer(kept, kept), arising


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


_remembered_reach = lru_cache(maxsize=256)(_reach)


def first_belief(residual: Residual, size: int, step: int) -> KalmanState:
    """Before any result, for a basis of this size."""
    weights = [residual.gain] * residual.drivers + [1.0] * (size - residual.drivers)
    variances = np.array([residual.short, residual.short, residual.drift, 0.0, *weights])
    return KalmanState(step, np.zeros(len(variances)), np.diag(variances))


_SEEN = np.array([1.0, 0.0, 1.0, 1.0])


def _loadings(basis: np.ndarray) -> np.ndarray:
    return np.concatenate([_SEEN, basis])
