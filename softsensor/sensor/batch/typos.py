"""Finds lab results that neither the other results nor the batch's own readings can explain."""

import numpy as np

from softsensor.models.linear.regression import fit_ridge
from softsensor.preprocessing.batch.unfolding import even_segments
from softsensor.preprocessing.target import TargetScale
from softsensor.sensor.batch.stage import Prepared
from softsensor.sensor.feedback.typos import SLIPS

# In standard deviations of the results, or of the errors of a ridge regression.
UNUSUAL = 4
UNEXPLAINED = 5
ABSURD = 8


def find_batch_typos(prepared: Prepared, results: np.ndarray, scale: TargetScale) -> np.ndarray:
    """A mask of results that are absurd, or far off but right with the decimal point moved.

    A real upset shows in the readings, so its result is kept.
    """
    known = np.flatnonzero(np.isfinite(results))
    layout, labels = prepared.inputs.scaling.layout, scale.forward(results[known])
    features = even_segments(layout, 10).standardised(prepared.rows).of(prepared.rows[known])
    offsets = np.abs(labels - np.median(labels))
    doubtful = offsets > UNUSUAL * _robust_spread(offsets)
    if (~doubtful).sum() > 2:
        errors = np.abs(
            labels[~doubtful] - fit_ridge(features[~doubtful], labels[~doubtful]).held_out
        )
        doubtful[~doubtful] = errors > UNUSUAL * _robust_spread(errors)

    typos = np.zeros(len(results), bool)
    if doubtful.any() and (~doubtful).sum() > 2:
        fit = fit_ridge(features[~doubtful], labels[~doubtful])
        expected = fit.predict(features)
        leeway = np.sqrt(np.maximum(prepared.distances[known], 1))
        error, usual = np.abs(labels - expected), np.sqrt(fit.error) * leeway
        moved = np.abs(scale.forward(np.outer(SLIPS, results[known])) - expected).min(axis=0)
        slipped = (error > UNEXPLAINED * usual) & (moved < np.minimum(UNUSUAL * usual, error / 2))
        absurd = error > ABSURD * np.maximum(usual, leeway * _robust_spread(offsets) / 2)
        typos[known] = doubtful & (slipped | absurd)
    # Many of them are a second grade, not slips.
    return typos & (typos.sum() <= max(1, len(known) / 10))


def _robust_spread(offsets: np.ndarray) -> float:
    """From a high quantile, as a lab that rounds coarsely repeats its median result."""
    return float(np.quantile(offsets, 0.8, method="lower") / 1.28)
