"""The constant, ridge regression on segment means, and multiway PLS."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from softsensor.models.batch.task import BatchFit, BatchTask
from softsensor.models.checks import check_positive
from softsensor.models.linear.regression import fit_pls, fit_ridge
from softsensor.preprocessing.axes import principal_axes
from softsensor.preprocessing.batch.unfolding import even_segments
from softsensor.storage import Stored

LEAST_VARIANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Linear(Stored, id="linear"):
    weights: Tensor  # of the unfolded columns
    intercept: float
    variance: float

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        mean = rows @ self.weights + self.intercept
        return mean, torch.full_like(mean, self.variance)


def held_out_error(task: BatchTask, held_out: np.ndarray) -> float:
    return max(float(np.mean((task.labels[task.labelled] - held_out) ** 2)), LEAST_VARIANCE)


def linear_fit(
    task: BatchTask, weights: np.ndarray, intercept: float, held_out: np.ndarray
) -> BatchFit:
    """Its variance is the mean square of its held-out errors."""
    error = held_out_error(task, held_out)
    predictor = Linear(torch.from_numpy(weights), float(intercept), error)
    return BatchFit(predictor, held_out, np.full(len(held_out), error))


def mean_of_others(values: np.ndarray) -> np.ndarray:
    return (values.sum() - values) / (len(values) - 1)


@dataclass(frozen=True)
class Mean:
    for_batches: ClassVar[bool] = True

    def fit(self, task: BatchTask) -> BatchFit:
        labels = task.labels[task.labelled]
        return linear_fit(task, np.zeros(task.rows.shape[1]), labels.mean(), mean_of_others(labels))


@dataclass(frozen=True)
class Ridge:
    """On each tag's mean over equal stretches of the batch."""

    segments: int = 10
    for_batches: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_positive(segments=self.segments)

    def fit(self, task: BatchTask) -> BatchFit:
        segments = even_segments(task.layout, self.segments).standardised(task.rows)
        fit = fit_ridge(segments.of(task.rows[task.labelled]), task.labels[task.labelled])
        return linear_fit(task, segments.spread(fit.weights), fit.intercept, fit.held_out)


@dataclass(frozen=True)
class MultiwayPls:
    """On all the unfolded columns."""

    most_components: int = 10
    for_batches: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_positive(most_components=self.most_components)

    def fit(self, task: BatchTask) -> BatchFit:
        rows = task.rows[task.labelled]
        axes = principal_axes(rows, len(rows))  # PLS is the same in the span of the batches
        fit = fit_pls(rows @ axes, task.labels[task.labelled], most=self.most_components)
        return linear_fit(task, axes @ fit.weights, fit.intercept, fit.held_out)
