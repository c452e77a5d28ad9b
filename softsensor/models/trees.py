"""Boosted oblivious trees, the member of `auto` for thresholds and regimes."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from softsensor.models.checks import check_positive
from softsensor.models.screening import screen, spread_out
from softsensor.models.task import LEAST_VARIANCE, Fit, Task
from softsensor.preprocessing.arrays import Array, filled, in_both, library
from softsensor.preprocessing.lags import averaged, flattened, lag_averages
from softsensor.storage import Stored

_BINS, _KNOTS, _MOST_TAGS, _MOST_LABELS = 32, 5, 16, 5000  # these bound the time of a fit
_RATE, _PRIOR = 0.15, 3.0  # a leaf's mean is shrunk as if by this many more labels of 0


@dataclass(frozen=True, eq=False)
class Forest(Stored, id="forest"):
    """mean = level + Σ leaves[tree, Σ 2^d (x[column] > threshold)], one split at each depth d."""

    tags: Tensor
    averages: Tensor  # lags x window
    columns: Tensor  # of the split on each level of each tree
    thresholds: Tensor  # trees x depth
    leaves: Tensor  # trees x 2^depth
    level: float
    variance: float = 1.0
    _prepared: dict = field(init=False, repr=False)

    takes_arrays = True

    def __post_init__(self) -> None:
        (trees, depth), splits = self.thresholds.shape, (self.columns, self.thresholds.view(-1, 1))
        table = self.leaves.flatten(), 2**depth * torch.arange(trees)[:, None]
        given = *table, self.tags, self.averages, *splits, 2.0 ** torch.arange(depth)
        object.__setattr__(self, "_prepared", in_both(*given))

    def __call__(self, windows: Array) -> tuple[Array, Array]:
        leaves, starts = self._prepared[library(windows)][:2]
        mean = leaves[self.leaf(windows) + starts].sum(0) + self.level
        return mean, filled(mean, self.variance)

    def leaf(self, windows: Array) -> Array:
        """The one that each case reaches in each tree: trees x cases."""
        xp = library(windows)
        _, starts, tags, averages, columns, thresholds, bits = self._prepared[xp]
        above = flattened(averaged(windows, averages, tags)).T[columns] > thresholds
        above = xp.asarray(above, dtype=xp.float32).reshape(len(starts), len(bits), -1)
        return xp.asarray(bits @ above, dtype=xp.int64)


@dataclass(frozen=True)
class Trees:
    count: int = 100

    def __post_init__(self) -> None:
        check_positive(count=self.count)

    def fit(self, task: Task) -> Fit:
        folds, held_out = task.folds, np.empty(len(task.labels))
        for fold in np.unique(folds):
            forest = self._grow(task, np.flatnonzero(folds != fold), _MOST_LABELS // 3)
            held_out[folds == fold] = task.means(forest, folds == fold)
        forest = self._grow(task, np.arange(len(folds)), _MOST_LABELS)
        variance = max(float(np.mean((task.labels - held_out) ** 2)), LEAST_VARIANCE)
        return Fit(replace(forest, variance=variance), held_out)

    def _grow(self, task: Task, labels: np.ndarray, most: int) -> Forest:
        labels = spread_out(labels, most)
        tags = torch.from_numpy(screen(task, labels, _MOST_TAGS))
        averages = lag_averages(task.window, 1)[0]
        if task.window > 1:
            averages = torch.cat([averages, lag_averages(task.window, _KNOTS)[0]])
        x = task.apply(lambda w: averaged(w, averages, tags).flatten(1), task.rows[labels])
        level = float(task.labels[labels].mean())
        columns, thresholds, leaves = boost(x, task.labels[labels] - level, self.count, task.seed)
        as_tensors = torch.from_numpy(thresholds).float(), torch.from_numpy(leaves).float()
        return Forest(tags, averages, torch.from_numpy(columns).flatten(), *as_tensors, level)


def boost(x: np.ndarray, y: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, ...]:
    """Each tree's columns, thresholds and leaves. Each tree sees a random half of the columns."""
    random, depth = np.random.default_rng(seed), int(np.clip(np.log2(len(y) / 16), 2, 5))
    # A cut lies between two values, so that rounding cannot move a repeated value across it.
    cuts = np.quantile(x, np.arange(1, _BINS + 1) / _BINS, axis=0, method="lower").T
    cuts = cuts + 1e-4 * (x.std(axis=0) + 0.1 * np.abs(x).max(axis=0))[:, None]
    bins = np.array([own.searchsorted(column) for own, column in zip(cuts, x.T, strict=True)])
    columns, splits = np.zeros((2, count, depth), np.int64)
    leaves, residuals, width = np.zeros((count, 2**depth)), y.copy(), -(-len(bins) // 2)
    for tree in range(count):
        seen, leaf = random.permutation(len(bins))[:width], np.zeros(len(y), np.int64)
        cells, weights = bins[seen] + _BINS * np.arange(width)[:, None], np.tile(residuals, width)
        for level in range(depth):
            size, keys = width * _BINS * 2**level, (cells + leaf * (width * _BINS)).ravel()
            sums, counts = (
                np.bincount(keys, each, size).reshape(-1, width, _BINS).cumsum(axis=2)
                for each in (weights, None)
            )
            above = (sums[..., -1:] - sums) ** 2 / (counts[..., -1:] - counts + _PRIOR)
            gains = (sums**2 / (counts + _PRIOR) + above).sum(axis=0)
            column, split = divmod(int(gains.argmax()), _BINS)
            columns[tree, level], splits[tree, level] = seen[column], split
            leaf += (bins[seen[column]] > split) << level
        sums, counts = (np.bincount(leaf, each, 2**depth) for each in (residuals, None))
        leaves[tree] = _RATE * sums / (counts + _PRIOR)
        residuals -= leaves[tree, leaf]
    return columns, cuts[columns, splits], leaves
