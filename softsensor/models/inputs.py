"""The inputs of the semi-supervised models, for every usable row of a task."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softsensor.errors import SoftSensorError
from softsensor.features.window_inputs import WindowInputs
from softsensor.models.task import Task

CHUNK = 4_000_000  # values of windows in memory at a time


@dataclass(frozen=True)
class Inputs:
    """Under the paper's protocol, the inputs are the paper's and these settings have no part."""

    spans: int = 8
    most: int = 32
    whitening: float = 0.5

    def of(self, task: Task) -> tuple[WindowInputs, Tensor]:
        """The fitted transform, and its values as inputs x usable rows."""
        return task.shared(self, lambda: self._fit(task))

    def _fit(self, task: Task) -> tuple[WindowInputs, Tensor]:
        if self.spans < 1 or self.most < 1:
            raise SoftSensorError("model.inputs.spans and model.inputs.most must be 1 or more.")
        tags = task.readings.shape[1]
        cases = max(1000, CHUNK // (task.window * tags))
        chunks = -(-len(task.usable) // cases)
        if task.paper:
            transform = WindowInputs.identity(tags)
        else:
            sample = task.windows(task.usable[::chunks])
            transform = WindowInputs.fit(sample, self.spans, self.most, self.whitening)
        values = [transform(task.windows(rows)) for rows in np.array_split(task.usable, chunks)]
        return transform, torch.cat(values).T.contiguous()
