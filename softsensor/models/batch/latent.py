"""The batch paper's chain: screen the columns, encode them, and regress on the latent vector.

A few chains are fitted, each without its own share of the batches. Those batches stop its training
and measure its errors, so that a chain which has only memorised cannot pass for a sure one.
A single member is the paper's own recipe: one chain on all batches, trained to its last epoch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from softsensor.models.batch.screening import REGIONS, screen
from softsensor.models.checks import check_positive
from softsensor.models.neural.layers import mixture
from softsensor.models.task import LEAST_VARIANCE, BatchTask, Fit, Predictor
from softsensor.storage import Stored
from softsensor.training.member import Tensors

CHECKS = 5  # chains that only measure the errors of a single member
NONE_HELD = np.empty(0, int)


class Code(Protocol):
    def __call__(self, x: Tensor) -> Tensor:
        """Cases x latent variables, from cases x columns."""


@dataclass(frozen=True, eq=False)
class EncodingTask:
    x: np.ndarray  # cases x columns, centred
    labels: np.ndarray  # NaN where a batch has no lab result
    seed: int


class Encoder(Protocol):
    def fit_many(self, tasks: Sequence[EncodingTask]) -> Sequence[Code]: ...


@dataclass(frozen=True, eq=False)
class Examples:
    latent: Tensor  # cases x latent variables
    labels: Tensor

    def data(self) -> Tensors:
        """As the trainer takes them."""
        return {"x": self.latent.T.float(), "y": self.labels[None].float()}


@dataclass(frozen=True, eq=False)
class RegressionTask:
    train: Examples
    validation: Examples | None
    seed: int


class Regressor(Protocol):
    def fit_many(self, tasks: Sequence[RegressionTask]) -> Sequence[Predictor]:
        """Each result predicts from cases x latent variables."""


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
    regression: Predictor

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.regression(self.encoding(rows))


@dataclass(frozen=True, eq=False)
class ChainEnsemble(Stored, id="chain_ensemble"):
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

    def fit(self, task: BatchTask) -> Fit:
        return self.fit_many([task])[0]

    def fit_many(self, tasks: Sequence[BatchTask]) -> list[Fit]:
        """The encoders of all the tasks' chains train in one call, and then their regressors."""
        splits = []
        for task in tasks:
            folds = self._folds(task)
            seeds = np.random.SeedSequence(task.seed).generate_state(len(folds)).tolist()
            splits += [(replace(task, seed=s), held) for s, held in zip(seeds, folds, strict=True)]
        encodings = self._encodings(splits)
        regressions = self.regressor.fit_many(
            [self._examples(e, *split) for e, split in zip(encodings, splits, strict=True)]
        )
        chains = map(Chain, encodings, regressions)
        return [self._combine(task, [*islice(chains, len(self._folds(task)))]) for task in tasks]

    def with_fitted_encoder(self, task: BatchTask) -> Self:
        """The same model with one screening and encoder, which no later fit changes."""
        return replace(self, encoder=self._encodings([(task, NONE_HELD)])[0])

    def _folds(self, task: BatchTask) -> list[np.ndarray]:
        """The batches that each chain holds out."""
        return [*task.folds(CHECKS), NONE_HELD] if self.members == 1 else task.folds(self.members)

    def _encodings(self, splits: Sequence[tuple[BatchTask, np.ndarray]]) -> list[Encoding]:
        if isinstance(self.encoder, Encoding):
            return [self.encoder] * len(splits)
        selections, tasks = zip(*(_screened(t.without(held)) for t, held in splits), strict=True)
        encodings, codes = [], self.encoder.fit_many(tasks)
        for (columns, centre, weights), task, code in zip(selections, tasks, codes, strict=True):
            latent = code(torch.from_numpy(task.x))
            spread = float(latent.var(dim=0).mean().sqrt())
            encodings.append(
                Encoding(
                    columns, centre, weights, code, latent.mean(0), spread if spread > 1e-6 else 1
                )
            )
        return encodings

    def _examples(self, encoding: Encoding, task: BatchTask, held: np.ndarray) -> RegressionTask:
        latent, labels = encoding(torch.from_numpy(task.rows)), torch.from_numpy(task.labels)
        used = np.setdiff1d(task.labelled, held)
        validation = Examples(latent[held], labels[held]) if self.members > 1 else None
        return RegressionTask(Examples(latent[used], labels[used]), validation, task.seed)

    def _combine(self, task: BatchTask, chains: list[Chain]) -> Fit:
        mean, variance = np.empty((2, len(task.labels)))
        for chain, held in zip(chains, self._folds(task), strict=True):
            if len(held):
                mean[held], variance[held] = chain(torch.from_numpy(task.rows[held]))
        labels, mean, variance = (each[task.labelled] for each in (task.labels, mean, variance))
        slope = float(np.clip(mean @ labels / (mean @ mean or 1), 0, 1))
        noise = max(float(np.mean((labels - slope * mean) ** 2 - variance)), LEAST_VARIANCE)
        used = tuple(chains[-1:] if self.members == 1 else chains)
        return Fit(
            ChainEnsemble(used, slope, noise), slope * mean, held_out_variance=variance + noise
        )


def _screened(task: BatchTask) -> tuple[tuple[Tensor, Tensor, Tensor], EncodingTask]:
    """The columns that are kept with their centres and weights, and the encoder's task."""
    columns = screen(task).columns() if task.screening else np.arange(task.rows.shape[1])
    # An extra is one column, and would be lost among those of the trajectories.
    is_extra = columns >= task.rows.shape[1] - task.layout.extras
    weights = np.where(is_extra, np.sqrt(max(1, task.layout.steps / REGIONS)), 1)
    x = task.rows[:, columns]
    centre = x.mean(axis=0)
    parts = torch.from_numpy(columns), torch.from_numpy(centre), torch.from_numpy(weights)
    return parts, EncodingTask((x - centre) * weights, task.labels, task.seed)
