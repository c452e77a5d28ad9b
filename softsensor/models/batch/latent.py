"""The batch paper's chain: screen the columns, encode them, and regress on the latent vector.

A few chains are fitted, each without its own share of the batches. Those batches stop its training
and measure its errors, so that a chain which has only memorised cannot pass for a sure one.
A single member is the paper's own recipe: one chain on all batches, trained to its last epoch.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from softsensor.models.batch.baselines import LEAST_VARIANCE
from softsensor.models.batch.screening import REGIONS, screen
from softsensor.models.batch.task import BatchFit, BatchPredictor, BatchTask
from softsensor.models.checks import check_positive
from softsensor.models.neural.layers import mixture
from softsensor.storage import Stored
from softsensor.training.member import Tensors
from softsensor.training.together import fit_together

CHECKS = 5  # chains that only measure the errors of a single member
NONE_HELD = np.empty(0, int)


class Code(Protocol):
    def __call__(self, x: Tensor) -> Tensor:
        """Cases x latent variables, from cases x columns."""


class Encoder(Protocol):
    def fit(self, x: np.ndarray, labels: np.ndarray, seed: int) -> Code:
        """`x` is centred. A batch with no lab result has the label NaN."""


@dataclass(frozen=True, eq=False)
class Examples:
    latent: Tensor  # cases x latent variables
    labels: Tensor

    def data(self) -> Tensors:
        """As the trainer takes them."""
        return {"x": self.latent.T.float(), "y": self.labels[None].float()}


class Regressor(Protocol):
    def fit(self, train: Examples, validation: Examples | None, seed: int) -> BatchPredictor:
        """Its result predicts from cases x latent variables."""


@dataclass(frozen=True, eq=False)
class Encoding(Stored, id="encoding"):
    """From unfolded rows to latent vectors, which are centred and have a mean square of 1."""

    columns: Tensor
    centre: Tensor
    weights: Tensor
    code: Code
    latent_centre: Tensor
    latent_scale: float

    def __call__(self, rows: Tensor) -> Tensor:
        x = (rows[:, self.columns] - self.centre) * self.weights
        return (self.code(x) - self.latent_centre) / self.latent_scale


@dataclass(frozen=True, eq=False)
class Chain(Stored, id="chain"):
    encoding: Encoding
    regression: BatchPredictor

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.regression(self.encoding(rows))


@dataclass(frozen=True, eq=False)
class Ensemble(Stored, id="chain_ensemble"):
    chains: tuple[Chain, ...]
    slope: float  # below 1 where held-out results do not bear the predictions out
    noise: float  # the part of the held-out errors that the chains' own variances miss

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        means, variances = zip(*(chain(rows) for chain in self.chains), strict=True)
        mean, variance = mixture(self.slope * torch.stack(means), torch.stack(variances))
        return mean, variance + self.noise


@dataclass(frozen=True)
class LatentModel:
    encoder: Encoder | Encoding
    regressor: Regressor
    members: int = 5
    for_batches: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_positive(members=self.members)

    def fit(self, task: BatchTask) -> BatchFit:
        single = self.members == 1
        folds = [*task.folds(CHECKS), NONE_HELD] if single else task.folds(self.members)
        seeds = np.random.SeedSequence(task.seed).generate_state(len(folds)).tolist()
        chains = fit_together(
            partial(self._fit_chain, replace(task, seed=seed), held)
            for seed, held in zip(seeds, folds, strict=True)
        )
        mean, variance = np.empty((2, len(task.labels)))
        for chain, held in zip(chains, folds, strict=True):
            if len(held):
                mean[held], variance[held] = chain(torch.from_numpy(task.rows[held]))
        labels, mean, variance = (each[task.labelled] for each in (task.labels, mean, variance))
        slope = float(np.clip(mean @ labels / (mean @ mean or 1), 0, 1))
        noise = max(float(np.mean((labels - slope * mean) ** 2 - variance)), LEAST_VARIANCE)
        return BatchFit(
            Ensemble(tuple(chains[-1:] if single else chains), slope, noise),
            slope * mean,
            variance + noise,
        )

    def with_fitted_encoder(self, task: BatchTask) -> Self:
        """The same model with one screening and encoder, which no later fit changes."""
        return replace(self, encoder=(self._encode(task, NONE_HELD)))

    def _fit_chain(self, task: BatchTask, held: np.ndarray) -> Chain:
        encoding = self._encode(task, held)
        latent, labels = encoding(torch.from_numpy(task.rows)), torch.from_numpy(task.labels)
        used = np.setdiff1d(task.labelled, held)
        validation = Examples(latent[held], labels[held]) if self.members > 1 else None
        fit = self.regressor.fit(Examples(latent[used], labels[used]), validation, task.seed)
        return Chain(encoding, fit)

    def _encode(self, task: BatchTask, held: np.ndarray) -> Encoding:
        if isinstance(self.encoder, Encoding):
            return self.encoder
        columns, x, labels = _screened(task.without(held))
        # An extra is one column, and would be lost among those of the trajectories.
        is_extra = columns >= task.rows.shape[1] - task.layout.extras
        weights = np.where(is_extra, np.sqrt(max(1, task.layout.steps / REGIONS)), 1)
        centre = x.mean(axis=0)
        x = (x - centre) * weights
        code = self.encoder.fit(x, labels, task.seed)
        latent = code(torch.from_numpy(x))
        spread = float(latent.var(dim=0).mean().sqrt())
        parts = torch.from_numpy(columns), torch.from_numpy(centre), torch.from_numpy(weights)
        return Encoding(*parts, code, latent.mean(dim=0), spread if spread > 1e-6 else 1.0)


def _screened(task: BatchTask) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    columns = screen(task).columns() if task.screening else np.arange(task.rows.shape[1])
    return columns, task.rows[:, columns], task.labels
