"""The inputs of the semi-supervised models, for every row of a task."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softsensor.models.checks import check_from_zero, check_positive
from softsensor.models.task import Task
from softsensor.preprocessing.window_inputs import WindowInputs

SAMPLE = 4_000_000  # values of windows to find the principal components from


@dataclass(frozen=True)
class Inputs:
    """Under the paper's protocol, the inputs are the paper's and these settings have no part."""

    spans: int = 12
    most: int = 40
    whitening: float = 0.25

    def __post_init__(self) -> None:
        check_positive(spans=self.spans, most=self.most)
        check_from_zero(1, whitening=self.whitening)

    def of(self, task: Task) -> tuple[WindowInputs, Tensor]:
        """The fitted transform, and its values as inputs x rows."""
        return task.shared(self, lambda: self._fit(task))

    def _fit(self, task: Task) -> tuple[WindowInputs, Tensor]:
        rows, tags = np.arange(len(task.steps)), task.readings.shape[1]
        if task.paper:
            transform = WindowInputs.identity(tags)
        else:
            cases = max(500, SAMPLE // (task.window * tags))
            sample = task.windows(rows[:: len(rows) // cases + 1])
            transform = WindowInputs.fit(sample, self.spans, self.most, self.whitening)
        return transform, torch.from_numpy(task.apply(transform, rows)).T.float().contiguous()
