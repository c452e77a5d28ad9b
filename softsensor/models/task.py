"""What a model of a continuous process is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from softsensor.models.network import Fitting

Shared = TypeVar("Shared")


@dataclass(frozen=True, eq=False)
class Task:
    """Training and validation data on the grid. It holds no hidden or held-out label.

    Readings and labels are standardised, except under the paper's protocol.
    """

    readings: Tensor  # rows x tags, float32, gaps filled
    steps: np.ndarray  # each row's number on the grid; it jumps over shutdowns and long gaps
    window: int  # rows that a prediction may look at, its own included
    usable: np.ndarray  # ascending rows that a model may train on: their windows cross no jump
    rows: np.ndarray  # the usable row of each label, ascending
    labels: np.ndarray  # float64
    validation_start: int  # a row
    seed: int
    paper: bool = False
    cache: dict[Any, Any] = field(default_factory=dict)  # common to tasks with these readings

    def windows(self, rows: np.ndarray) -> Tensor:
        """Cases x window x tags, oldest row first."""
        every = self.readings.unfold(0, self.window, 1).transpose(1, 2)
        return every[torch.from_numpy(rows - self.window + 1)]

    def shared(self, key: Any, compute: Callable[[], Shared]) -> Shared:
        """Computes what depends on no label and no seed once for all the jobs of a stack."""
        if key not in self.cache:
            self.cache[key] = compute()
        return self.cache[key]


class Predictor(Protocol):
    """A fitted model: a `Stored` dataclass of plain tensor operations, which ONNX can export."""

    def __call__(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the model's own variance, each (cases,), from cases x window x tags."""


@dataclass(frozen=True, eq=False)
class Fit:
    predictor: Predictor
    held_out: np.ndarray  # each label's prediction by weights not trained on it; NaN if none


class Method(Protocol):
    """A model's settings, as its YAML file gives them."""

    def fit(self, task: Task) -> Fit | Fitting[Fit]: ...
