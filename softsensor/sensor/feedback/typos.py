"""Finds mistyped results among the training labels."""

import numpy as np

from softsensor.models.linear.regression import fit_ridge

_NEIGHBOURS = 2  # on each side


def find_typos(labels: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """Marks results that stand far from their neighbours in time, unless the readings say why.

    Three results in a row at a new level are a step, not typos.
    """
    if len(labels) <= 2 * _NEIGHBOURS + 1:
        return np.zeros(len(labels), bool)
    around = np.lib.stride_tricks.sliding_window_view(labels, 2 * _NEIGHBOURS + 1)
    usual = np.pad(np.median(around, axis=1), _NEIGHBOURS, mode="edge")
    away = np.abs(labels - usual)
    common, rare = np.quantile(away, [0.85, 0.98], method="lower")
    low, high = np.quantile(labels, [0.15, 0.85], method="nearest")
    typos = away > max(6 * common, 2.5 * rare, (high - low) / 2)
    if typos.any() and common > 0:
        expected = fit_ridge(readings[~typos], labels[~typos]).predict(readings[typos])
        typos[typos] = np.abs(labels[typos] - expected) > 0.6 * away[typos]
    return typos if labels[~typos].std() > 0 or typos.sum() == 1 else np.zeros(len(labels), bool)
