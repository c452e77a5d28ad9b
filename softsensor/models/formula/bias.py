"""The plain bias update. With m the model's mean at the sample time, a result y gives

b = clip(b + gain clip(y - m - b, ±error_limit), ±limit)
"""

from dataclasses import dataclass

import numpy as np

from softsensor.storage import Stored


@dataclass(frozen=True)
class BiasRule(Stored, id="bias_rule"):
    gain: float
    error_limit: float  # a larger error counts as this one, so a typo does little harm
    limit: float

    def update(self, bias: float, residual: float) -> float:
        """The bias after a result that lies `residual` above the model's mean."""
        error = min(max(residual - bias, -self.error_limit), self.error_limit)
        return min(max(bias + self.gain * error, -self.limit), self.limit)

    def final(self, residuals: np.ndarray) -> float:
        """The bias after these results, from zero."""
        bias = 0.0
        for residual in residuals.tolist():
            bias = self.update(bias, residual)
        return bias


def smoothed(series: np.ndarray, factor: float) -> np.ndarray:
    """s(t) = factor s(t - 1) + (1 - factor) x(t) along the last axis, from s = 0."""
    from scipy.signal import lfilter  # a slow import, which a saved sensor does not need

    numerator, denominator = (np.array(c, series.dtype) for c in ([1 - factor], [1, -factor]))
    return lfilter(numerator, denominator, series)


def after_bias(series: np.ndarray, gain: float, known: np.ndarray) -> np.ndarray:
    """What the update, without its limits, leaves of errors (... x labels).

    `known` counts the labels that are known when each one is sampled. This is linear in the
    errors, so least squares on columns treated alike gives the gains that suit the update.
    """
    biases = smoothed(series, 1 - gain).take(known - 1, axis=-1)
    biases[..., known == 0] = 0
    return series - biases
