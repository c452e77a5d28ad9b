"""Windows of past readings, and averages over their lags."""

import numpy as np
import torch
from torch import Tensor

from softsensor.preprocessing.arrays import Array, columns, library


def run_ages(starts: np.ndarray, previous: np.ndarray | int) -> np.ndarray:
    """For each row, the number of rows since the last one marked in `starts`.

    `previous` is the age of the row before the first. Columns, if any, count separately.
    """
    if len(starts) == 1:
        return np.where(starts, 0, previous + 1)
    rows = np.arange(len(starts)).reshape(-1, *[1] * (starts.ndim - 1))
    return rows - np.maximum.accumulate(np.where(starts, rows, -1 - previous), axis=0)


def cut_windows(
    readings: np.ndarray, rows: np.ndarray, ages: np.ndarray, window: int
) -> np.ndarray:
    """Cases x window x tags, oldest row first.

    Where a row's run is younger than the window, the plant is taken to have stood still before
    the run's first row.
    """
    if len(rows) == 1 and min(ages.item(), row := rows.item()) >= window - 1:
        return readings[None, row - window + 1 : row + 1].copy()
    if len(rows) > window and ages.min() >= window - 1:  # each window is one block of memory
        blocks = np.lib.stride_tricks.sliding_window_view(readings, (window, readings.shape[1]))
        return blocks[rows - window + 1, 0]
    lags = np.minimum(np.arange(window - 1, -1, -1), ages[:, None])
    return readings.take(rows[:, None] - lags, axis=0)


def lag_knots(window: int, count: int) -> np.ndarray:
    """Up to `count` lags from 0 to the window's end, further apart as they go back."""
    count = min(count, window)
    place = np.linspace(0, 1, count)
    return (count - 1) * place + (window - count) * place**2


def lag_averages(window: int, count: int) -> tuple[Tensor, Tensor]:
    """Triangular averages around the knots (knots x window), and the rows that each stands for.

    A single knot is the current row.
    """
    knots, lags = lag_knots(window, count), np.arange(window - 1, -1, -1)
    if len(knots) == 1:
        return torch.tensor(lags == 0).float()[None], torch.ones(1)
    hats = torch.tensor(np.array([np.interp(lags, knots, one) for one in np.eye(len(knots))]))
    widths = hats.sum(dim=1)
    return (hats / widths[:, None]).float(), widths.float()


def averaged(windows: Array, averages: Array, tags: Array | None = None) -> Array:
    """Cases x knots x tags; with `tags`, which ascend, for those only."""
    if tags is not None and len(tags) < windows.shape[2]:
        windows = columns(windows, tags)
    if library(windows) is np:
        return averages @ windows
    product = averages @ windows.transpose(0, 1).flatten(1)  # torch is slow on many small ones
    return product.view(len(averages), -1, windows.shape[2]).transpose(0, 1)


def flattened(values: Array) -> Array:
    """Cases x all the rest."""
    return values.reshape(values.shape[0], -1)
