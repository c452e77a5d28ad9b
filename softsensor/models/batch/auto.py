"""The default model of a batch process: a blend of three, by their held-out errors."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from softsensor.models.batch.baselines import held_out_error
from softsensor.models.batch.relevance import Relevance
from softsensor.models.batch.similarity import Similarity
from softsensor.models.batch.task import BatchFit, BatchPredictor, BatchTask
from softsensor.models.checks import check_positive
from softsensor.storage import Stored

TEMPERING = 0.3  # of the held-out likelihood: errors on few batches are weak evidence


@dataclass(frozen=True, eq=False)
class Blend(Stored, id="batch_blend"):
    members: tuple[BatchPredictor, ...]
    shares: Tensor
    variance: float

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        means = torch.stack([member(rows)[0] for member in self.members], dim=1)
        mean = means @ self.shares
        return mean, self.variance + (means - mean[:, None]).square() @ self.shares


@dataclass(frozen=True)
class Auto:
    draws: int = 16
    for_batches: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_positive(draws=self.draws)

    def fit(self, task: BatchTask) -> BatchFit:
        fits = {
            "similar batches": Similarity().fit(task),
            "linear relevance": Relevance(False, self.draws).fit(task),
            "curved relevance": Relevance(True, self.draws).fit(task),
        }
        means = np.column_stack([fit.held_out for fit in fits.values()])
        errors = np.array([held_out_error(task, mean) for mean in means.T])
        shares = (errors / errors.min()) ** (-TEMPERING * len(means) / 2)
        shares /= shares.sum()
        held_out = means @ shares
        error = held_out_error(task, held_out)
        return BatchFit(
            Blend(tuple(fit.predictor for fit in fits.values()), torch.from_numpy(shares), error),
            held_out,
            error + (means - held_out[:, None]) ** 2 @ shares,
            dict(zip(fits, shares.tolist(), strict=True)),
        )
