"""The predictor of every linear model."""

from dataclasses import dataclass

import torch
from torch import Tensor

from softsensor.storage import Stored


@dataclass(frozen=True, eq=False)
class Linear(Stored, id="linear"):
    """mean = Σ weights × inputs + intercept, with a constant variance."""

    weights: Tensor  # shaped as one case: window x tags, or a batch's columns
    intercept: float
    variance: float

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        mean = inputs.flatten(1) @ self.weights.flatten() + self.intercept
        return mean, torch.full_like(mean, self.variance)
