"""What a model of a batch process is given, and what it gives back."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol, Self

import numpy as np
from torch import Tensor

from softsensor.preprocessing.batch.unfolding import Layout


@dataclass(frozen=True, eq=False)
class BatchTask:
    """Training batches, aligned, unfolded and scaled. It holds no held-out label."""

    rows: np.ndarray  # batches x columns, float64, gaps filled
    labels: np.ndarray  # standardised; NaN where a batch has no lab result
    layout: Layout
    seed: int = 0
    screening: bool = True  # whether an encoder is to see only the columns that matter

    @property
    def labelled(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self.labels))

    def folds(self, count: int) -> list[np.ndarray]:
        """The labelled batches, dealt out in turn."""
        labelled = self.labelled
        return [labelled[first::count] for first in range(min(count, len(labelled)))]

    def without(self, batches: np.ndarray) -> Self:
        rows, labels = np.delete(self.rows, batches, axis=0), np.delete(self.labels, batches)
        return replace(self, rows=rows, labels=labels)


class BatchPredictor(Protocol):
    """A fitted model: a `Stored` dataclass of plain tensor operations, which ONNX can export."""

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the model's own variance, each (cases,), from cases x columns; float64."""


@dataclass(frozen=True, eq=False)
class BatchFit:
    predictor: BatchPredictor
    held_out: np.ndarray  # each labelled batch's prediction by a fit that did not see its label
    held_out_variance: np.ndarray
    reliance: dict[str, float] = field(default_factory=dict)  # the shares of a blend's members


class BatchMethod(Protocol):
    """A model's settings, as its YAML file gives them."""

    for_batches: ClassVar[bool]

    def fit(self, task: BatchTask) -> BatchFit: ...
