"""Says at which batches the sensor had stopped tracking the lab."""

import numpy as np

from softsensor.sensor.feedback.tracking import Tracking


def degraded(
    ends: np.ndarray,
    delay: float,
    groups: np.ndarray,
    results: np.ndarray,
    issued: np.ndarray,
    std: np.ndarray,
    factor: float,
) -> np.ndarray:
    """For each batch, by the results that were known when it ended. NaN results are passed over.

    `results` and the `issued` predictions are standardised, and count from their group's level.
    `factor` is the half-width of the 95% interval in standard deviations.
    """
    judged = np.flatnonzero(np.isfinite(results))
    judged = judged[np.argsort(ends[judged], kind="stable")]
    tracking, last, found = Tracking(), dict[int, float](), [False]
    for case in judged:
        value, baselines = results[case], (0.0, last.get(groups[case], 0.0))
        missed = abs(value - issued[case]) > factor * std[case]
        tracking = tracking.update(value, issued[case], std[case], missed, baselines, 1.0)
        last[groups[case]] = value
        found.append(tracking.degraded)
    due = (ends[judged] + delay).searchsorted(ends, "right")
    return np.array(found)[np.minimum(due, ends[judged].searchsorted(ends))]
