"""Chooses which points of a long series to draw, so that nothing that stands out is lost."""

from collections.abc import Sequence

import numpy as np


def extremes(highest: Sequence[np.ndarray], most: int) -> np.ndarray:
    """At most `most` places: both ends, and in each stretch the peak of each series in `highest`.

    Negate a series to keep its troughs. A short series keeps every place.
    """
    length = len(highest[0])
    if length <= most:
        return np.arange(length)
    width = -(-length // ((most - 2) // len(highest)))
    starts = np.arange(0, length, width)
    kept = [np.array([0, length - 1])]
    for series in highest:
        padded = np.full(len(starts) * width, -np.inf)
        np.copyto(padded[:length], series, where=~np.isnan(series))
        kept.append(starts + padded.reshape(-1, width).argmax(axis=1))
    return np.unique(np.concatenate(kept))


def stretches(
    rows: np.ndarray, times: np.ndarray, gap: float, most: int, kinds: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The first and last of each unbroken run of `rows`, which must not be empty.

    A run is broken by a row that is left out, by more than `gap` between two times, or where
    `kinds` changes. Of more than `most` runs, the closest are joined, so that every row stays
    inside one.
    """
    pauses = np.diff(times[rows])
    changes = False if kinds is None else np.diff(kinds[rows]) != 0
    breaks = np.flatnonzero((np.diff(rows) > 1) | (pauses > gap) | changes)
    if len(breaks) >= most:
        span = float(times[rows].max() - times[rows].min())
        breaks = breaks[pauses[breaks] > span / most][: most - 1]
    return rows[np.r_[0, breaks + 1]], rows[np.r_[breaks, len(rows) - 1]]
