"""Finds mistyped results among the training labels."""

import numpy as np

from softsensor.data.record import Target
from softsensor.models.linear.regression import fit_ridge
from softsensor.preprocessing.target import fit_target_scale

SLIPS = (0.001, 0.01, 0.1, 10, 100, 1000)  # of the decimal point

_NEIGHBOURS = 2  # on each side, so that three results in a row are a step
_COMMON, _RARE = 6, 2.5  # times the 85% and 98% quantiles of the distance from the neighbours
_UNEXPLAINED = 0.6  # the share of that distance which the readings must fail to explain
_SLIPPED = 1.5  # common distances within which a result comes to lie once its point is moved
_ALIKE = 3  # common distances within which results share a level
_LEVEL_RESULTS, _LEVEL_SHARE = 3, 0.2  # of those that stand out; typos seldom agree that well


def find_typos(results: np.ndarray, readings: np.ndarray, target: Target) -> np.ndarray:
    """Marks those of n results that stand far from their neighbours in time.

    A result is kept if its `readings`, (n, tags), explain it, or if it lies on a second level.
    """
    none = np.zeros(len(results), bool)
    if target.keep_typos or len(results) <= 2 * _NEIGHBOURS + 1:
        return none
    scale = fit_target_scale(target, results, standardise=False)
    labels = scale.forward(results)
    around = np.lib.stride_tricks.sliding_window_view(labels, 2 * _NEIGHBOURS + 1)
    usual = np.pad(np.median(around, axis=1), _NEIGHBOURS, mode="edge")
    away = np.abs(labels - usual)
    common, rare = np.quantile(away, [0.85, 0.98], method="lower")
    low, high = np.quantile(labels, [0.15, 0.85], method="nearest")
    typos = away > max(_COMMON * common, _RARE * rare, (high - low) / 2)
    if typos.any() and common > 0:
        moved = np.abs(scale.forward(np.outer(SLIPS, results)) - usual).min(axis=0)
        slipped = typos & (moved < _SLIPPED * common)
        least = max(_LEVEL_RESULTS, _LEVEL_SHARE * typos.sum())
        on_level = _on_a_level(labels, labels[~slipped], _ALIKE * common, least)
        expected = fit_ridge(readings[~typos], labels[~typos]).predict(readings[typos])
        typos[typos] = np.abs(labels[typos] - expected) > _UNEXPLAINED * away[typos]
        typos &= ~on_level
    return typos if labels[~typos].std() > 0 or typos.sum() == 1 else none


def _on_a_level(labels: np.ndarray, others: np.ndarray, reach: float, least: float) -> np.ndarray:
    """Whether `least` others lie within reach. One repeated value, such as 0 or 999, is a code."""
    others = np.sort(others)
    first, last = others.searchsorted([labels - reach, labels + reach])
    varied = others.take(last - 1, mode="clip") > others.take(first, mode="clip")
    return (last - first >= least) & varied
