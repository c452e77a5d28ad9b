"""Looks for a lasting rise in a series whose usual level is 1, such as the size of the errors."""

from typing import NamedTuple

import numpy as np

LEAST_SINCE = 6  # results behind a rise
# Standard errors. It is high, since every start is tried and a check is repeated.
_ALARM = 3.0
_STILL = 0.25  # the last share of a rise, which must show it too


class Rise(NamedTuple):
    start: int
    level: float  # the mean since then
    score: float  # standard errors above the allowed level


def correlation_length(series: np.ndarray) -> float:
    """How many neighbours are worth one independent value: τ = 1 + 2 Σ ρ(k).

    The sum stops at the first lag whose autocorrelation ρ could be chance.
    """
    centred = series - series.mean() if len(series) else series
    if len(series) < 4 or not centred.any():
        return 1.0
    power = np.abs(np.fft.rfft(centred, 2 * len(series))) ** 2
    covariances = np.fft.irfft(power)[: len(series) // 2]
    correlations = covariances[1:] / covariances[0]
    lags = np.argmax(np.append(correlations, -1) < 1 / np.sqrt(len(series)))
    return float(1 + 2 * correlations[:lags].sum())


def find_rise(series: np.ndarray, allowed: float, spread: float, length: float) -> Rise | None:
    """The rise above the `allowed` level that lasts to the end, if it is beyond chance.

    The last m values score (their mean − allowed) / (spread sqrt(length / m)), where `spread` is
    that of one value at the allowed level, and `length` is the series' `correlation_length`.
    """
    counts = np.arange(len(series), 0, -1)
    means = series[::-1].cumsum()[::-1] / counts
    scores = (means - allowed) / (spread * np.sqrt(np.maximum(length / counts, 1 / counts)))
    scores[counts < max(LEAST_SINCE, length)] = -np.inf
    if not len(series) or scores.max() < _ALARM:
        return None
    best = int(scores.argmax())
    # It began where the sum of the excess over the midway level is largest.
    start = int(np.argmax((counts * (means - (1 + means[best]) / 2))[: 1 - LEAST_SINCE]))
    if means[-max(int(_STILL * counts[start]), LEAST_SINCE)] < allowed:
        return None
    return Rise(start, float(means[start]), float(scores[best]))
