"""The plain bias update. With m the model's mean at the sample time, a result y gives

b = clip(b + gain clip(y - m - b, ±error_limit), ±limit)

With grades, each also has a bias b_g, and the whole correction is b + Σ s_g b_g for the grades'
shares s in the product. Of each step, b_g takes own_share × s_g, and b takes 1 - own_share.
"""

from dataclasses import dataclass

import numpy as np

from softsensor.storage import Stored


@dataclass(frozen=True)
class BiasRule(Stored, id="bias_rule"):
    gain: float
    error_limit: float  # a larger error counts as this one, so a typo does little harm
    limit: float
    own_share: float = 0.0

    def step(self, error: float) -> float:
        return self.gain * min(max(error, -self.error_limit), self.error_limit)

    def update(self, bias: float, residual: float) -> float:
        """The bias after a result that lies `residual` above the model's mean."""
        moved = bias + (1 - self.own_share) * self.step(residual - bias)
        return min(max(moved, -self.limit), self.limit)

    def update_grades(
        self,
        bias: float,
        own: np.ndarray,
        shares: np.ndarray,
        residual: float,
        limited: np.ndarray | bool = True,
    ) -> tuple[float, np.ndarray]:
        """The common bias and the grades' own. The limit holds for those that are `limited`."""
        residual -= float(own @ shares)
        own = own + self.own_share * self.step(residual - bias) * shares
        limits = np.where(limited, self.limit, np.inf)
        return self.update(bias, residual), own.clip(-limits, limits)

    def course(self, residuals: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """b + b_g from zero and after each result, (1 + results) x grades like `shares`."""
        bias, own = 0.0, np.zeros(shares.shape[1])
        sums = [own]
        for residual, its_shares in zip(residuals.tolist(), shares, strict=True):
            bias, own = self.update_grades(bias, own, its_shares, residual)
            sums.append(bias + own)
        return np.array(sums)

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
