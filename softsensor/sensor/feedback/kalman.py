"""The Kalman filter that turns lab results into a correction of any model.

The state x = (short residual, its slope, drift, level, weights on the basis b) has n entries.
Over a wait of w grid steps, a result y and the model's mean m follow

    x' = F(w) x + q,      q ~ N(0, Q(w))
    y - m = h'x + r,      r ~ N(0, R),      h = (1, 0, 1, 1, b)

`Residual` gives F, Q and R. The level moves only at a step that the results confirm.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from softsensor.models.gp.residual import Residual
from softsensor.storage import Stored

OFFSETS = 4  # states before the weights
_SHORT, _DRIFT, _LEVEL = 0, 2, 3
_OBSERVED = np.array([1.0, 0.0, 1.0, 1.0])  # h, for those states
_OWN_STEP = 0.75  # of a step's variance is the grade's own, until another grade shows it too
_CACHED_STEPS = 100  # forecasts of up to this many steps recur, as a lab keeps its rhythm


@dataclass(frozen=True, eq=False)
class KalmanState(Stored, id="kalman_state"):
    step: int  # of the last result
    mean: np.ndarray  # x: (n,)
    covariance: np.ndarray  # P: (n, n)

    @classmethod
    def prior(cls, residual: Residual, size: int, step: int) -> Self:
        """Before any result, for a basis of this size."""
        weights = [residual.gain] * residual.drivers + [*residual.grade_levels]
        weights += [1.0] * (size - len(weights))
        variances = np.array([residual.short, residual.short, residual.drift, 0.0, *weights])
        return cls(step, np.zeros(len(variances)), np.diag(variances))

    @property
    def offset(self) -> float:
        """What steps and excursions have added to the correction."""
        return self.mean.item(_SHORT) + self.mean.item(_LEVEL)

    def forecast(
        self, residual: Residual, waits: np.ndarray, basis: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """h'Fx and h'(FPF' + Q)h + R, each (k,), after k waits with a basis of (k, n - 4)."""
        offsets, gains, offset_noise, weight_noise = self.forecast_terms(residual, waits)
        loadings = np.concatenate([offsets, gains * basis], 1)
        variance = (
            np.maximum(np.vecdot(loadings.dot(self.covariance), loadings), 0.0) + offset_noise
        )
        return loadings.dot(self.mean), variance + np.vecdot(weight_noise * basis, basis)

    def waits(self, steps: np.ndarray) -> np.ndarray:
        """From the last result to these steps."""
        return np.maximum(steps - self.step, 0)

    def forecast_terms(self, residual: Residual, waits: np.ndarray) -> tuple[np.ndarray, ...]:
        """h'F for b = 1, as (k, 4) for the offsets and (k, n - 4) for the weights. R plus the
        offsets' h'Qh: (k,). The weights' Q: (k, n - 4)."""
        terms = _forecast_terms if len(waits) > _CACHED_STEPS else _cached_forecast_terms
        return terms(residual, len(self.mean), waits.tobytes())

    def predict(self, residual: Residual, step: int) -> "KalmanState":
        """The time update: x = Fx and P = FPF' + Q."""
        wait = max(step - self.step, 0)
        block, diagonal, outer, noise = _transition(residual, len(self.mean), wait)
        mean, covariance = self.mean * diagonal, self.covariance * outer
        mean[:2], rows = block.dot(mean[:2]), block.dot(covariance[:2])
        rows[:, :2] = rows[:, :2].dot(block.T)
        covariance[:2], covariance[:, :2] = rows, rows.T
        covariance += noise
        return KalmanState(step, mean, covariance)

    def innovation(self, error: float, basis: np.ndarray, noise: float) -> tuple[float, float]:
        """v = (y - m) - h'x and its variance S = h'Ph + R, for a result at this step."""
        h = np.concatenate([_OBSERVED, basis])
        return error - float(h.dot(self.mean)), max(float(h.dot(self.covariance).dot(h)), 0) + noise

    def update(self, innovation: float, variance: float, basis: np.ndarray) -> "KalmanState":
        """The measurement update: x += Kv and P -= KSK', with the gain K = Ph / S."""
        spread, h = math.sqrt(variance), np.concatenate([_OBSERVED, basis])
        gain = self.covariance.dot(h) / spread
        if gain.dot(h) <= 0:  # P is zero but for rounding errors, which an update would amplify
            return self
        mean = self.mean + gain * (innovation / spread)
        change = gain[:, None].dot(gain[None])
        return KalmanState(self.step, mean, np.subtract(self.covariance, change, out=change))

    def with_level(self, level: float, columns: slice, weights: np.ndarray) -> "KalmanState":
        """A state whose whole correction is this constant, and these weights on the basis."""
        mean = np.zeros(len(self.mean))
        mean[_LEVEL], mean[OFFSETS:][columns] = level, weights
        return KalmanState(self.step, mean, self.covariance)

    def inflate_covariance(self, variance: float) -> "KalmanState":
        """Allows for a passing excursion of this variance, in the short residual."""
        covariance = self.covariance.copy()
        covariance[_SHORT, _SHORT] += variance
        return KalmanState(self.step, self.mean, covariance)

    def allow_step(
        self, residual: Residual, variance: float, shares: np.ndarray | None = None
    ) -> "KalmanState":
        """Allows for a lasting step in the level, which takes over the short residual.

        With the grades' `shares` in the result, most of the step is in their own levels.
        """
        mean, covariance = self.mean.copy(), self.inflate_covariance(residual.short).covariance
        mean[_SHORT], mean[_LEVEL] = 0.0, self.offset
        if shares is not None and shares.any():
            own, along = OFFSETS + np.r_[residual.grades], shares / (shares @ shares)
            mean[own] += _OWN_STEP * self.mean[_SHORT] * along
            mean[_LEVEL] -= _OWN_STEP * self.mean[_SHORT]
            covariance[np.ix_(own, own)] += _OWN_STEP * variance * np.outer(along, along)
            variance *= 1 - _OWN_STEP
        covariance[_LEVEL, _LEVEL] += variance
        return KalmanState(self.step, mean, covariance)


@lru_cache(maxsize=64)
def _transition(residual: Residual, size: int, wait: int) -> tuple[np.ndarray, ...]:
    """F as its leading 2 x 2 block and the rest of its diagonal d; then dd', and Q."""
    near, far = wait / residual.short_time, wait / residual.drift_time
    block = math.exp(-near) * np.array([[1 + near, near], [-near, 1 - near]])  # Matérn 3/2
    gains, decay = slice(OFFSETS, OFFSETS + residual.drivers), math.exp(-wait / residual.gain_time)
    diagonal, variances = np.ones(size), np.zeros(size)
    diagonal[_DRIFT], variances[_DRIFT] = math.exp(-far), -residual.drift * math.expm1(-2 * far)
    diagonal[gains], variances[gains] = decay, residual.gain * (1 - decay * decay)
    variances[gains.stop :] = residual.wander * wait
    variances[OFFSETS:][residual.grades] = residual.grade_wander * wait
    noise = np.diag(variances)
    noise[:2, :2] = residual.short * (np.eye(2) - block @ block.T)
    return block, diagonal, np.outer(diagonal, diagonal), noise


def _forecast_terms(residual: Residual, size: int, packed_waits: bytes) -> tuple[np.ndarray, ...]:
    waits = np.frombuffer(packed_waits, np.int64)
    near, far = waits / residual.short_time, waits / residual.drift_time
    fade, decay = np.exp(-near), np.exp(waits / -residual.gain_time)[:, None]
    value, slope = fade * (1 + near), fade * near
    offsets = np.column_stack([value, slope, np.exp(-far), np.ones(len(waits))])
    gains = np.ones((len(waits), size - OFFSETS))
    gains[:, : residual.drivers] = decay
    short = residual.short * (1 - value * value - slope * slope)
    weight_noise = np.empty((len(waits), size - OFFSETS))
    weight_noise[:, : residual.drivers] = residual.gain * (1 - decay * decay)
    weight_noise[:, residual.drivers :] = residual.wander * waits[:, None]
    weight_noise[:, residual.grades] = residual.grade_wander * waits[:, None]
    offset_noise = residual.noise + short - residual.drift * np.expm1(-2 * far)
    return offsets, gains, offset_noise, weight_noise


_cached_forecast_terms = lru_cache(maxsize=256)(_forecast_terms)
