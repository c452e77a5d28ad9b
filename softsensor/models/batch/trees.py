"""Boosted trees on segment means, for plants with hundreds of batches."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from softsensor.models.task import BatchTask, Fit
from softsensor.models.trees import Forest, boost
from softsensor.preprocessing.batch.unfolding import Segments, even_segments
from softsensor.storage import Stored

SCALES = (1, 4)  # segments to a batch; finer ones were slower and no better
FOLDS, TREES = 4, 60
MOST_FEATURES = 200  # those that correlate most with the results, which bounds the time


@dataclass(frozen=True, eq=False)
class SegmentForests(Stored, id="segment_forests"):
    """The mean of the folds' forests, each of which sees the features as a window of one row."""

    segments: Segments
    forests: tuple[Forest, ...]
    variance: float

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        x = self.segments(rows).float()[:, None]
        mean = torch.stack([forest(x)[0] for forest in self.forests]).mean(dim=0).double()
        return mean, torch.full_like(mean, self.variance)


@dataclass(frozen=True)
class SegmentTrees:
    for_batches: ClassVar[bool] = True

    def fit(self, task: BatchTask) -> Fit:
        segments = even_segments(task.layout, *SCALES)
        x, forests = segments(torch.from_numpy(task.rows)).float(), []
        held_out = np.empty(len(x))
        for number, held in enumerate(task.folds(FOLDS)):
            used = np.setdiff1d(task.labelled, held)
            level, seen = float(task.labels[used].mean()), x[used].double().numpy()
            y = task.labels[used] - level
            strength = np.abs(y @ seen) / (seen.std(axis=0) + 1e-9)
            features = np.sort(np.argsort(-strength)[:MOST_FEATURES])
            grown = boost(seen[:, features], y, TREES, task.seed + number)
            columns, thresholds, leaves = map(torch.from_numpy, grown)
            parts = columns.flatten(), thresholds.float(), leaves.float()
            forests.append(Forest(torch.from_numpy(features), torch.ones(1, 1), *parts, level))
            held_out[held] = forests[-1](x[held, None])[0]
        held_out = held_out[task.labelled]
        return Fit(SegmentForests(segments, tuple(forests), task.error(held_out)), held_out)
