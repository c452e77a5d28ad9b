"""The default model of a batch process: a blend of unlike ones, by their held-out errors."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch

from softsensor.models.batch.baselines import SegmentRidge
from softsensor.models.batch.relevance import Relevance
from softsensor.models.batch.similarity import Similarity
from softsensor.models.batch.trees import SegmentTrees
from softsensor.models.blend import Blend
from softsensor.models.checks import check_positive
from softsensor.models.task import BatchTask, Fit

TEMPERING = 0.3  # of the held-out likelihood: errors on few batches are weak evidence
MANY = 150  # results. With fewer, trees only add noise; with more, the linear member adds nothing


@dataclass(frozen=True)
class BatchAuto:
    draws: int = 16
    for_batches: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_positive(draws=self.draws)

    def fit(self, task: BatchTask) -> Fit:
        fits = {"similar batches": Similarity().fit(task)}
        if len(task.labelled) < MANY:
            fits["linear relevance"] = Relevance(False, self.draws).fit(task)
        else:
            fits["trees"] = SegmentTrees().fit(task)
        fits["curved relevance"] = Relevance(True, self.draws).fit(task)
        return blend_batches(task, fits)


@dataclass(frozen=True)
class QuickBlend:
    """For the early stages of a plant with so many batches that simple models do well."""

    def fit(self, task: BatchTask) -> Fit:
        fits = {"similar batches": Similarity().fit(task), "ridge": SegmentRidge().fit(task)}
        return blend_batches(task, fits)


def blend_batches(task: BatchTask, fits: dict[str, Fit]) -> Fit:
    """A member's share is proportional to (its held-out error) ^ (-TEMPERING × batches / 2)."""
    means = np.column_stack([fit.held_out for fit in fits.values()])
    errors = np.array([task.error(mean) for mean in means.T])
    shares = (errors / errors.min()) ** (-TEMPERING * len(means) / 2)
    shares /= shares.sum()
    held_out = means @ shares
    error = task.error(held_out)
    predictors: list[Any] = [fit.predictor for fit in fits.values()]
    members = tuple(replace(each, variance=error) for each in predictors)  # together they err less
    return Fit(
        Blend(members, torch.from_numpy(shares)),
        held_out,
        shares=dict(zip(fits, shares.tolist(), strict=True)),
        held_out_variance=error + (means - held_out[:, None]) ** 2 @ shares,
    )
