"""Ridge regression on segment means, and multiway PLS."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from softsensor.models.checks import check_positive
from softsensor.models.linear.predictor import Linear
from softsensor.models.linear.regression import LinearFit, fit_pls, fit_ridge
from softsensor.models.task import BatchTask, Fit
from softsensor.preprocessing.axes import principal_axes
from softsensor.preprocessing.batch.unfolding import even_segments


def linear_fit(task: BatchTask, weights: np.ndarray, fit: LinearFit) -> Fit:
    """`weights` are those of `fit`, spread over the unfolded columns."""
    error = task.error(fit.held_out)
    return Fit(Linear(torch.from_numpy(weights), float(fit.intercept), error), fit.held_out)


@dataclass(frozen=True)
class SegmentRidge:
    """On each tag's mean over equal stretches of the batch."""

    segments: int = 10
    for_batches: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_positive(segments=self.segments)

    def fit(self, task: BatchTask) -> Fit:
        segments = even_segments(task.layout, self.segments).standardised(task.rows)
        fit = fit_ridge(segments.of(task.rows[task.labelled]), task.labels[task.labelled])
        return linear_fit(task, segments.spread(fit.weights), fit)


@dataclass(frozen=True)
class MultiwayPls:
    """On all the unfolded columns."""

    most_components: int = 10
    for_batches: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_positive(most_components=self.most_components)

    def fit(self, task: BatchTask) -> Fit:
        rows = task.rows[task.labelled]
        axes = principal_axes(rows, len(rows))  # PLS is the same in the span of the batches
        fit = fit_pls(rows @ axes, task.labels[task.labelled], most=self.most_components)
        return linear_fit(task, axes @ fit.weights, fit)
