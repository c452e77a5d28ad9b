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
        labels, level = task.labels, float(task.labels[-1])
        changes, waits = np.diff(labels), np.diff(task.steps[task.rows])
        if task.batches is not None:  # each batch starts from the usual first result
            first = np.diff(task.batches, prepend=-1) > 0
            level, within = float(np.median(labels[first])), ~first[1:] | first.all()
            changes, waits = changes[within], waits[within]
        rate = max(float(np.mean(changes**2)), 1e-12) / max(float(np.mean(waits)), 1.0)
        walk = Residual(noise=1e-9 * rate, drift=rate * _FOREVER / 2, drift_time=_FOREVER)
        constant = Constant(level, 2 * max(float(labels.var()), 1e-12))
        return Fit(constant, np.full(len(labels), level), walk)
