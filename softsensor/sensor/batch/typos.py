"""Finds lab results that neither the other results nor the batch's own readings can explain."""

import numpy as np

from softsensor.models.linear.regression import fit_ridge
from softsensor.preprocessing.batch.unfolding import even_segments
from softsensor.preprocessing.target import TargetScale
from softsensor.sensor.batch.inputs import Prepared
from softsensor.sensor.feedback.typos import SLIPS

# In standard deviations of the results, or of the errors of a ridge regression.
UNUSUAL = 4
UNEXPLAINED = 5
ABSURD = 8
SECOND_LEVEL = 5  # results that agree with each other; so many are no slips


def find_batch_typos(prepared: Prepared, results: np.ndarray, scale: TargetScale) -> np.ndarray:
    """A mask of results that are absurd, or far off but right with the decimal point moved.

    Each is judged within its own group. A real upset shows in the readings, so its result is kept.
    """
    if scale.target.keep_typos:
        return np.zeros(len(results), bool)
    known = np.flatnonzero(np.isfinite(results))
    layout, labels = prepared.inputs.scaling.layout, scale.forward(results[known])
    features = even_segments(layout, 10).standardised(prepared.rows).of(prepared.rows[known])
    groups, (levels, spreads) = prepared.groups[known], np.zeros((2, len(known)))
    for own in (groups == group for group in np.unique(groups)):
        levels[own] = np.median(labels[own])
        spreads[own] = _robust_spread(np.abs(labels[own] - levels[own]))
    labels = labels - levels
    offsets = np.abs(labels)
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
        leeway *= np.maximum(spreads / (_robust_spread(offsets) or 1), 1)
        error, usual = np.abs(labels - expected), np.sqrt(fit.error) * leeway
        moved = np.abs(scale.forward(np.outer(SLIPS, results[known])) - levels - expected).min(
            axis=0
        )
        slipped = (error > UNEXPLAINED * usual) & (moved < np.minimum(UNUSUAL * usual, error / 2))
        absurd = error > ABSURD * np.maximum(usual, leeway * _robust_spread(offsets) / 2)
        suspects = np.flatnonzero(doubtful & (slipped | absurd))
        values = (labels + levels)[suspects]
        alike = np.abs(values[:, None] - values) <= UNUSUAL * max(np.sqrt(fit.error), spreads.max())
        typos[known[suspects]] = ~(alike & (alike.sum(axis=1) >= SECOND_LEVEL)).any(axis=1)
    # Many of them are a second grade, not slips.
    return typos & (typos.sum() <= max(1, len(known) / 10))


def _robust_spread(offsets: np.ndarray) -> float:
    """From a high quantile, as a lab that rounds coarsely repeats its median result."""
    return float(np.quantile(offsets, 0.8, method="lower") / 1.28)
