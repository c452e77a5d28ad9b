"""A Gaussian process with a Matérn 5/2 kernel. GPyTorch fits it, and plain tensors predict."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from softsensor.models.batch.latent import Examples, RegressionTask
from softsensor.models.checks import check_positive
from softsensor.models.gp.matern import matern
from softsensor.storage import Stored

# The cost grows with the cube of the number of batches, so only the latest ones are used:
MOST_TUNING = 128  # to fit the hyperparameters
MOST_KEPT = 1000  # to condition the process


@dataclass(frozen=True, eq=False)
class ExactGpPredictor(Stored, id="exact_gp"):
    """mean = kᵀ K⁻¹ y and variance = signal - kᵀ K⁻¹ k + noise.

    K is the covariance of the training results, and k that of a new case with each of them.
    """

    length: Tensor
    signal: float
    noise: float
    points: Tensor  # the training inputs over their lengths
    weights: Tensor
    whitening: Tensor  # the inverse of the covariance's Cholesky factor

    def __call__(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        covariance = self.signal * matern(latent / self.length, self.points)
        explained = (covariance @ self.whitening.T).square().sum(dim=1)
        return covariance @ self.weights, (self.signal - explained).clamp(min=0) + self.noise


def condition(train: Examples, length: Tensor, signal: float, noise: float) -> ExactGpPredictor:
    x, y = train.latent[-MOST_KEPT:], train.labels[-MOST_KEPT:]
    points, identity = x / length, torch.eye(len(x), dtype=x.dtype)
    factor = torch.linalg.cholesky(signal * matern(points, points) + noise * identity)
    whitening = torch.linalg.solve_triangular(factor, identity, upper=False)
    return ExactGpPredictor(length, signal, noise, points, whitening.T @ (whitening @ y), whitening)


@dataclass(frozen=True)
class Gp:
    rate: float
    epochs: int

    def __post_init__(self) -> None:
        check_positive(rate=self.rate, epochs=self.epochs)

    def fit_many(self, tasks: Sequence[RegressionTask]) -> list[ExactGpPredictor]:
        """Processes of one size are fitted as one GPyTorch batch."""
        from softsensor.models.gp._exact_fit import fit_hyperparameters

        by_size, fitted = defaultdict(list), {}
        for task in tasks:
            by_size[task.train.latent[-MOST_TUNING:].shape].append(task.train)
        for group in by_size.values():
            x = torch.stack([train.latent[-MOST_TUNING:] for train in group])
            y = torch.stack([train.labels[-MOST_TUNING:] for train in group])
            found = fit_hyperparameters(x, y, self.rate, self.epochs)
            for train, length, signal, noise in zip(group, *found, strict=True):
                fitted[train] = condition(train, length, float(signal), float(noise))
        return [fitted[task.train] for task in tasks]
