"""The last lab result that is known: what a plant does without a soft sensor."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from softsensor.models.gp.residual import Residual
from softsensor.models.mean import Constant
from softsensor.models.task import Fit, Task

_FOREVER = 1e12  # steps


@dataclass(frozen=True)
class LastLab:
    in_plant_units: ClassVar[bool] = True  # training chooses no logarithm for it
    ignores_readings: ClassVar[bool] = True

    def fit(self, task: Task) -> Fit:
        """A constant under lab feedback of gain 1, which is the filter of a pure random walk."""
        labels = task.labels
        change = max(float(np.mean(np.diff(labels) ** 2)), 1e-12)
        rate = change / max(float(np.mean(np.diff(task.steps[task.rows]))), 1.0)
        walk = Residual(noise=1e-9 * rate, drift=rate * _FOREVER / 2, drift_time=_FOREVER)
        constant = Constant(float(labels[-1]), 2 * max(float(labels.var()), 1e-12))
        return Fit(constant, np.full(len(labels), labels[-1]), walk)
