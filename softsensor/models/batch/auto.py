"""The default model of a batch process: a blend of three, by their held-out errors."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch

from softsensor.models.batch.relevance import Relevance
from softsensor.models.batch.similarity import Similarity
from softsensor.models.blend import Blend
from softsensor.models.checks import check_positive
from softsensor.models.task import BatchTask, Fit

TEMPERING = 0.3  # of the held-out likelihood: errors on few batches are weak evidence


@dataclass(frozen=True)
class BatchAuto:
    """A member's share is proportional to (its held-out error) ^ (-TEMPERING × batches / 2)."""

    draws: int = 16
    for_batches: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_positive(draws=self.draws)

    def fit(self, task: BatchTask) -> Fit:
        fits = {
            "similar batches": Similarity().fit(task),
            "linear relevance": Relevance(False, self.draws).fit(task),
            "curved relevance": Relevance(True, self.draws).fit(task),
        }
        means = np.column_stack([fit.held_out for fit in fits.values()])
        errors = np.array([task.error(mean) for mean in means.T])
        shares = (errors / errors.min()) ** (-TEMPERING * len(means) / 2)
        shares /= shares.sum()
        held_out = means @ shares
        error = task.error(held_out)
        # Together they err less than each does alone.
        members = tuple(replace(fit.predictor, variance=error) for fit in fits.values())  # type: ignore[type-var]
        return Fit(
            Blend(members, torch.from_numpy(shares)),
            held_out,
            shares=dict(zip(fits, shares.tolist(), strict=True)),
            held_out_variance=error + (means - held_out[:, None]) ** 2 @ shares,
        )
