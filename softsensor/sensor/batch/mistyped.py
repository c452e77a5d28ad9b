"""Finds lab results that neither the other results nor the batch's own readings can explain."""

import numpy as np

from softsensor.features.batch.unfolding import Layout, even_segments
from softsensor.models.linear import fit_ridge

UNUSUAL = 4  # robust standard deviations from the median result
UNEXPLAINED = 8  # robust standard deviations of the error of a ridge regression on the others


def find_mistyped(
    rows: np.ndarray, layout: Layout, distances: np.ndarray, results: np.ndarray
) -> np.ndarray:
    """A mask. A real upset shows in the readings, so its result is kept."""
    known = np.isfinite(results)
    offset = np.abs(results - np.median(results[known]))
    spread = _robust_spread(offset[known])
    doubtful = offset > UNUSUAL * spread
    trusted = known & ~doubtful
    if not 0 < doubtful.sum() <= max(1, known.sum() / 10):  # many are a second grade, not slips
        return np.zeros_like(known)
    features = even_segments(layout, 10).standardised(rows).of(rows)
    fit = fit_ridge(features[trusted], results[trusted])
    usual_error = max(np.sqrt(fit.error), spread / 2) * np.sqrt(np.maximum(distances, 1))
    return doubtful & (np.abs(results - fit.predict(features)) > UNEXPLAINED * usual_error)


def _robust_spread(offsets: np.ndarray) -> float:
    """From a high quantile, as a lab that rounds coarsely repeats its median result."""
    return float(np.quantile(offsets, 0.8, method="lower") / 1.28)
