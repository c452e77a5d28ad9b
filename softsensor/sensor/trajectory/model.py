"""A model whose errors have a size that changes over the batch."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from softsensor.models.gp.likelihood import minimise
from softsensor.preprocessing.arrays import needs_tensors
from softsensor.sensor.history import History
from softsensor.sensor.model import Model, Outputs
from softsensor.storage import Stored

_FREEDOM = 4  # of the errors' Student's t, so that one faulty batch does not shape the spread
_PRIOR_CENTRE, _PRIOR_SPREAD = -2.0, 2.0  # of the logarithm of each term's share
_LEAST_SHARE = 0.003  # of the mean square error; the spread never falls below its root


@dataclass(frozen=True, eq=False)
class Spread(Stored, id="trajectory_spread"):
    """s² = w · (1, a², max(1 - a, 0)², (m - least)²), for the model's mean m and the age a as a
    share of the usual duration. Errors mostly grow with one of these, often tenfold."""

    weights: Tensor  # w, (4,)
    least: float  # the lowest training result
    age_slope: float  # a = slope x + offset, for the scaled input x
    age_offset: float

    def __call__(self, mean: Tensor, age: Tensor) -> Tensor:
        """s², (cases,)."""
        return self.terms(mean, age) @ self.weights

    def terms(self, mean: Tensor, age: Tensor) -> Tensor:
        share = age * self.age_slope + self.age_offset
        parts = [torch.ones_like(mean), share, (1 - share).clamp(min=0), mean - self.least]
        return torch.stack(parts, dim=1) ** 2

    def fitted(self, mean: Tensor, age: Tensor, errors: Tensor) -> Self:
        """With the most probable weights, scaled so that errors / s has the mean square 1."""
        terms, size = self.terms(mean, age), errors.square().mean().clamp(min=1e-12)
        units = size / terms.mean(dim=0).clamp(min=1e-6)
        floor = torch.tensor([_LEAST_SHARE, 0, 0, 0])

        def weights(point: Tensor) -> Tensor:
            return units * ((_PRIOR_CENTRE + _PRIOR_SPREAD * point).exp() + floor)

        def loss(point: Tensor) -> Tensor:
            variance = terms @ weights(point)
            misfit = (_FREEDOM + 1) * (errors**2 / (_FREEDOM * variance)).log1p() + variance.log()
            return (misfit.sum() + point @ point) / 2

        found = weights(minimise(loss, torch.zeros(len(units)), steps=40))
        found *= (errors**2 / (terms @ found)).mean().clamp(min=1e-6)
        return type(self)(found, self.least, self.age_slope, self.age_offset)


@dataclass(frozen=True, eq=False)
class TrajectoryModel(Model, id="trajectory_model"):
    """Its variance is that of its held-out errors at such a point of a batch. The lab feedback
    counts errors in that unit, so a correction grows with the batch as the errors do."""

    spread: Spread

    @needs_tensors
    def expand(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        mean, _, stretch, basis = super().expand(windows)
        variance = self.spread(mean, windows[:, -1, -1]) * stretch
        return mean, variance, torch.ones_like(mean), basis[:, :0]

    def at(self, history: History, rows: np.ndarray) -> Outputs:
        outputs = super().at(history, rows)
        return outputs._replace(unit=np.sqrt(outputs.variance))
