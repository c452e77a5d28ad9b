"""The mean of the training results, whatever the readings and the later results."""

from dataclasses import dataclass

import torch
from torch import Tensor

from softsensor.models.gp.residual import Residual
from softsensor.models.task import Fit, Task
from softsensor.storage import Stored


@dataclass(frozen=True)
class Constant(Stored, id="constant"):
    value: float
    variance: float

    def __call__(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        zero = torch.zeros_like(windows[:, 0, 0])
        return zero + self.value, zero + self.variance


@dataclass(frozen=True)
class Mean:
    def fit(self, task: Task) -> Fit:
        labels = task.labels
        variance = max(float(labels.var(ddof=1)), 1e-12)
        others = (labels.sum() - labels) / (len(labels) - 1)
        return Fit(Constant(float(labels.mean()), variance), others, Residual(noise=variance))
