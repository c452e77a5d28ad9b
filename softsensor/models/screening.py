"""Picks the tags that a costly model looks at, where there are too many."""

import numpy as np
import torch

from softsensor.models.task import Task
from softsensor.preprocessing.lags import averaged, lag_averages

_KNOTS, _LABELS = 8, 2000


def spread_out(items: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` of them, evenly spaced."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def screen(task: Task, labels: np.ndarray, most: int) -> np.ndarray:
    """Forward selection on the labels with these numbers: each pick explains most of what is left.

    A tag enters through its averages at several lags, and through their squares.
    """
    tags = task.readings.shape[1]
    if tags <= most:
        return np.arange(tags)
    labels = spread_out(labels, _LABELS)
    averages = lag_averages(task.window, _KNOTS)[0]
    lagged = task.apply(lambda windows: averaged(windows, averages).flatten(1), task.rows[labels])
    x = torch.from_numpy(lagged).float()
    x = torch.cat([x, (x - x.mean(dim=0)) ** 2], dim=1)
    x -= x.mean(dim=0)
    x /= x.norm(dim=0).clamp(min=1e-6)
    left = torch.from_numpy(task.labels[labels] - task.labels[labels].mean()).float()
    lengths = torch.ones(x.shape[1])
    handicap = torch.tensor([1.0, 0.5]).repeat_interleave(x.shape[1] // 2)
    chosen: dict[int, None] = {}
    for _ in range(min(2 * most, len(labels) // 2)):
        best = int(((left @ x) ** 2 / (lengths + 0.05) * handicap).argmax())
        chosen[best % tags] = None
        if len(chosen) == most:
            break
        direction = x[:, best] / x[:, best].norm().clamp(min=1e-6)
        overlap = direction @ x
        x.addr_(direction, overlap, alpha=-1)
        left, lengths = left - direction * (direction @ left), lengths - overlap**2
    return np.sort(list(chosen))
