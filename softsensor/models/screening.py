"""Finds the tags and lags that matter, by forward selection.

The candidates are each tag's averages around a few lags, and their squares. Each pick is the one
that explains most of what the earlier picks left.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from softsensor.models.task import Task
from softsensor.preprocessing.lags import averaged, lag_averages, lag_knots

_KNOTS, _LABELS = 8, 2000  # these bound the time
_SQUARE_WEIGHT = 0.5  # a square must explain twice as much as a plain average, to be picked
_RIDGE = 0.05  # of a candidate's length: near copies of earlier picks would only fit noise
_LEAST_PICKS, _MOST_SIGNIFICANT = 2, 8  # of a selection that stops by itself
_MOST_PERSISTENCE = 0.9  # pure differences would lose the slow responses


class Picks(NamedTuple):
    tags: np.ndarray
    lags: np.ndarray  # in rows
    explained: np.ndarray  # the share of the variance that the earlier picks left
    evidence: np.ndarray  # about χ² with one degree of freedom, for a pick that is mere chance


def spread_out(items: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` of them, evenly spaced."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def screen(task: Task, labels: np.ndarray, most: int) -> np.ndarray:
    """The `most` tags that best explain the labels with these numbers, and the required ones."""
    if task.readings.shape[1] <= most:
        return np.arange(task.readings.shape[1])
    return with_required(task, _select(task, *_candidates(task, labels), most).tags)


def with_required(task: Task, tags: np.ndarray) -> np.ndarray:
    """These tags and those that `include` names, in order."""
    return np.union1d(tags, np.array(task.constraints.required, tags.dtype))


def significant(task: Task, labels: np.ndarray) -> Picks:
    """The picks that chance does not explain, for the labels and for their changes.

    Slow drift makes idle tags look relevant to the level. It hardly shows in the changes
    y(t) - ρ y(t - 1), where ρ is the labels' autocorrelation.
    """
    x, y = _candidates(task, labels)
    persistence = min(_autocorrelation(y), _MOST_PERSISTENCE)
    changes = x[1:] - persistence * x[:-1], y[1:] - persistence * y[:-1]
    kept = []
    for picks in (_select(task, *data, _MOST_SIGNIFICANT) for data in ((x, y), changes)):
        # The best of p chance candidates has a χ² of about 2 log p. A tag's further lags cost less.
        is_new = np.isin(np.arange(len(picks.tags)), np.unique(picks.tags, return_index=True)[1])
        rivals = 2 * np.where(is_new, max(task.readings.shape[1], _KNOTS), _KNOTS)
        count = np.cumsum(np.r_[0, picks.evidence - 2 * np.log(rivals)]).argmax()
        kept.append([column[: max(count, _LEAST_PICKS)] for column in picks])
    return Picks(*map(np.concatenate, zip(*kept, strict=True)))


def _candidates(task: Task, labels: np.ndarray) -> tuple[Tensor, Tensor]:
    """Labels x (2 x knots x tags), and the centred labels."""
    labels = spread_out(labels, _LABELS)
    averages = lag_averages(task.window, _KNOTS)[0]
    lagged = task.apply(lambda windows: averaged(windows, averages).flatten(1), task.rows[labels])
    x, y = torch.from_numpy(lagged).float(), task.labels[labels]
    return torch.cat([x, (x - x.mean(dim=0)) ** 2], dim=1), torch.from_numpy(y - y.mean()).float()


def _select(task: Task, x: Tensor, y: Tensor, most: int) -> Picks:
    """Goes on until it has `most` tags, or twice as many picks."""
    tags, lags = task.readings.shape[1], lag_knots(task.window, _KNOTS)
    x, residual, lengths = x - x.mean(dim=0), y - y.mean(), torch.ones(x.shape[1])
    x /= x.norm(dim=0).clamp(min=1e-6)
    weights = torch.tensor([1.0, _SQUARE_WEIGHT]).repeat_interleave(x.shape[1] // 2)
    columns: list[int] = []
    explained, counts = [], []
    for _ in range(max(min(2 * most, len(y) // 2), 1)):
        gains = (residual @ x) ** 2 / (lengths + _RIDGE) * weights
        best = int(gains.argmax())
        # Bartlett's formula: what autocorrelated series are worth in independent values.
        both = _autocorrelation(residual) * _autocorrelation(x[:, best])
        counts.append((len(y) - len(columns)) * (1 - both) / (1 + both))
        explained.append(float(gains[best] / (residual @ residual + 1e-20)))
        columns.append(best)
        if len({column % tags for column in columns}) == most:
            break
        direction = x[:, best] / x[:, best].norm().clamp(min=1e-6)
        overlap = direction @ x
        x.addr_(direction, overlap, alpha=-1)
        residual, lengths = residual - direction * (direction @ residual), lengths - overlap**2
    knots, picked = np.divmod(columns, tags)
    evidence = np.multiply(explained, counts)
    return Picks(picked, lags[knots % len(lags)], np.array(explained), evidence)


def _autocorrelation(centred: Tensor) -> float:
    return min(max(float(centred[1:] @ centred[:-1] / (centred @ centred + 1e-20)), 0.0), 0.99)
