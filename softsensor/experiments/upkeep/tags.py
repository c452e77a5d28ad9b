"""Finds the tags that have moved away from what the other tags say, or from their old range."""

from typing import NamedTuple

import numpy as np

LEAST_CASES = 12  # of training
_RIDGE = 0.02  # added to the correlations, since tags may be copies of each other
_FOLDS, _BLOCKS = 4, 12  # of the training cases: to regress on, and to see how far means wander
_STARTS = 200  # that are tried for an offset
_WILD = 30.0  # standard deviations, at which readings are clipped
_RANGE = (0.005, 0.995)  # of the training cases


class Offset(NamedTuple):
    """The best explanation of one tag's disagreement: a step, or a steady drift."""

    tag: int
    start: int  # a case
    drifts: bool
    offsets: np.ndarray  # by case, in the tag's unit
    score: float  # its mean size, over how far such a mean wandered in training


def find_offsets(training: np.ndarray, cases: np.ndarray, most: int) -> list[Offset]:
    """The `most` clearest, from cases x tags.

    With P the inverse of the training correlations and x in standard units, tag j differs from
    its regression on the others by e_j = (P x)_j / P_jj. A shape s(t) fits that with the size
    <e_j, s> / <s, s>.
    """
    training = training[np.isfinite(training).any(axis=1)]
    if len(training) < LEAST_CASES:
        return []
    used = np.flatnonzero(np.fmax.reduce(training) > np.fmin.reduce(training))
    if not len(used):
        return []
    centre, spread = np.nanmean(training[:, used], 0), np.nanstd(training[:, used], 0)
    old, new = (
        ((each[:, used] - centre) / spread).clip(-_WILD, _WILD) for each in (training, cases)
    )
    old, known = np.nan_to_num(old), np.isfinite(new)
    folds = np.arange(len(old)) * _FOLDS // len(old)
    usual = np.vstack([old[folds == at] @ _weights(old[folds != at]) for at in range(_FOLDS)])
    errors = np.nan_to_num(new) @ _weights(old) * known

    starts = np.unique(np.arange(_STARTS) * len(new) // _STARTS)
    sums, counts = np.add.reduceat(errors, starts), np.add.reduceat(known, starts, dtype=np.int32)
    middles = (starts + np.append(starts[1:], len(new))) / 2
    ramps = (middles - starts[:, None]).clip(0) / (len(new) - starts[:, None])
    shapes = np.vstack([ramps > 0, ramps])  # steps, then ramps: shapes x stretches
    fits, norms = shapes @ sums, np.maximum(shapes**2 @ counts, 1)
    best, tags = (fits**2 / norms).argmax(axis=0), np.arange(len(used))
    sizes, first = (fits / norms)[best, tags], starts[best % len(starts)]
    drifts, lengths = best >= len(starts), len(new) - first
    scores = np.abs(sizes) / np.sqrt(1 + 2 * drifts) / _wander(usual, lengths)

    found = []
    for at in np.argsort(-scores)[:most].tolist():
        ramp = (np.arange(len(new)) + 0.5 - first[at]).clip(0) / lengths[at]
        offsets = sizes[at] * spread[at] * (ramp if drifts[at] else ramp > 0)
        found.append(Offset(int(used[at]), int(first[at]), bool(drifts[at]), offsets, scores[at]))
    return found


def beyond_training(training: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """Cases x tags: 1 above the range of training, -1 below it, and else 0."""
    sides = np.zeros(cases.shape, np.int8)
    tags = np.flatnonzero(np.isfinite(training).sum(axis=0) >= LEAST_CASES)
    if len(tags):
        low, high = np.nanquantile(training[:, tags], _RANGE, axis=0)
        margin = 1e-5 * np.maximum(np.abs(low), np.abs(high))  # the sensor remembers in 32 bits
        values = cases[:, tags]
        sides[:, tags] = (values > high + margin).astype(np.int8) - (values < low - margin)
    return sides


def _weights(rows: np.ndarray) -> np.ndarray:
    """W, such that rows @ W is each tag's difference from its regression on the others."""
    count, tags = rows.shape
    precision = np.linalg.inv(rows.T @ rows / count + (_RIDGE + tags / count) * np.eye(tags))
    return precision / precision.diagonal()


def _wander(errors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each tag, the spread of the mean of so many errors. Slow drift never averages out."""
    starts = np.arange(_BLOCKS) * len(errors) // _BLOCKS
    means = np.add.reduceat(errors, starts) / np.diff(starts, append=len(errors))[:, None]
    variance = np.mean(means**2, axis=0) * np.maximum(len(errors) / _BLOCKS / lengths, 1)
    return np.sqrt(np.minimum(variance, np.mean(errors**2, axis=0))) + 1e-9
