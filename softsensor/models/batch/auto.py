"""The default model of a batch process."""

from dataclasses import dataclass
from typing import ClassVar

from softsensor.models.batch.baselines import Ridge
from softsensor.models.batch.task import BatchFit, BatchTask


@dataclass(frozen=True)
class Auto:
    for_batches: ClassVar[bool] = True

    def fit(self, task: BatchTask) -> BatchFit:
        return Ridge().fit(task)
