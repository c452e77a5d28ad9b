"""A Gaussian process on segment means: a batch is like the batches that ran like it.

It finds interactions and grades that an additive model misses, and never extrapolates.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from softsensor.models.gp.exact import MOST_KEPT
from softsensor.models.gp.matern import matern
from softsensor.models.task import BatchTask, Fit
from softsensor.preprocessing.batch.unfolding import Segments, even_segments
from softsensor.storage import Stored

LENGTHS = (1.0, 2.0, 4.0)  # times a usual batch's distance from the mean batch
SIGNAL_SHARES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.97)  # of the variance of the labels


@dataclass(frozen=True, eq=False)
class KernelSum(Stored, id="kernel_sum"):
    segments: Segments
    points: Tensor
    lengths: tuple[float, ...]
    weights: Tensor  # lengths x points
    variance: float

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        x = self.segments(rows)
        parts = [
            matern(x / length, self.points / length) @ self.weights[index]
            for index, length in enumerate(self.lengths)
        ]
        mean = torch.stack(parts).sum(dim=0)
        return mean, torch.full_like(mean, self.variance)


@dataclass(frozen=True)
class Similarity:
    """Averages over a grid of lengths and noise levels, by their marginal likelihood."""

    for_batches: ClassVar[bool] = True

    def fit(self, task: BatchTask) -> Fit:
        older, kept = task.labelled[:-MOST_KEPT], task.labelled[-MOST_KEPT:]
        segments = even_segments(task.layout, 10).standardised(task.rows)
        points, y = segments(torch.from_numpy(task.rows[kept])), task.labels[kept]
        usual = float(points.norm(dim=1).median().clamp(min=1e-3))
        lengths = tuple(usual * length for length in LENGTHS)

        grid = (len(lengths), len(SIGNAL_SHARES))
        evidence, (weights, errors) = np.empty(grid), np.empty((2, *grid, len(y)))
        for row, length in enumerate(lengths):
            kernel = matern(points / length, points / length).numpy()
            squares, vectors = np.linalg.eigh(kernel)
            for column, share in enumerate(SIGNAL_SHARES):
                signal = share / max(1 - kernel.mean(), 1e-3)
                spectrum = signal * squares + 1 - share
                dual = vectors @ (y @ vectors / spectrum)
                misfit = len(y) * np.log(y @ dual + 1e-12)  # with the overall scale at its best
                evidence[row, column] = -(misfit + np.log(spectrum).sum()) / 2
                weights[row, column] = signal * dual
                errors[row, column] = dual / (vectors**2 @ (1 / spectrum))
        shares = np.exp(evidence - evidence.max())[..., None]
        shares /= shares.sum()

        parts = (segments, points, lengths, torch.from_numpy((shares * weights).sum(axis=1)))
        unseen, _ = KernelSum(*parts, 1.0)(torch.from_numpy(task.rows[older]))
        held_out = np.r_[unseen.numpy(), y - (shares * errors).sum(axis=(0, 1))]
        error = task.error(held_out)
        return Fit(KernelSum(*parts, error), held_out)
