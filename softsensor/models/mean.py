"""The mean of the training results, whatever the readings and the later results."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from softsensor.models.gp.residual import Residual
from softsensor.models.task import LEAST_VARIANCE, BatchTask, Fit, Task
from softsensor.storage import Stored


@dataclass(frozen=True)
class Constant(Stored, id="constant"):
    value: float
    variance: float

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        zero = torch.zeros_like(inputs.flatten(1)[:, 0])
        return zero + self.value, zero + self.variance


def mean_of_others(values: np.ndarray) -> np.ndarray:
    return (values.sum() - values) / (len(values) - 1)


@dataclass(frozen=True)
class Mean:
    in_plant_units: ClassVar[bool] = True  # training chooses no logarithm for it
    ignores_readings: ClassVar[bool] = True

    def fit(self, task: Task | BatchTask) -> Fit:
        labels = task.labels[np.isfinite(task.labels)]
        variance = max(float(labels.var(ddof=1)), LEAST_VARIANCE)
        constant = Constant(float(labels.mean()), variance)
        return Fit(constant, mean_of_others(labels), Residual(noise=variance))
