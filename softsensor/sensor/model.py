"""A fitted model with its scales: the part of a fitted sensor that predicts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from softsensor.models.task import CHUNK, Predictor, expand
from softsensor.preprocessing.arrays import Array, columns, library
from softsensor.preprocessing.target import TargetScale
from softsensor.sensor.history import History
from softsensor.sensor.monitoring.effects import Effects
from softsensor.sensor.monitoring.health import Health
from softsensor.storage import Stored

_MOST_STRETCH = 25.0  # so that the model's own variance widens an interval five times at most


class Outputs(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray  # the model's own
    stretch: np.ndarray  # that over its usual size, and at least 1
    basis: np.ndarray
    failed: np.ndarray  # the variance that missing and stuck tags add
    beyond: np.ndarray  # and that of tags beyond the range of training
    unit: np.ndarray | None = None  # in which feedback counts errors, where their size varies


@dataclass(frozen=True, eq=False)
class Model(Stored, id="continuous_model"):
    predictor: Predictor
    health: Health
    scale: TargetScale
    usual_variance: float  # the predictor's own variance seldom passes this in training
    sensitivity: np.ndarray  # for each tag: the mean square effect of an error of one spread
    drivers: Tensor  # the tags whose gains the lab feedback follows
    effects: Effects

    @cached_property
    def _driver_array(self) -> np.ndarray:
        return self.drivers.numpy()

    def expand(self, windows: Array) -> tuple[Array, Array, Array, Array]:
        """From cases x window x tags: the mean, the model's own variance and how many times the
        usual that is, each (cases,), and the basis of the lab feedback (cases x size)."""
        xp = library(windows)
        mean, variance, basis = expand(self.predictor, windows)
        drivers = columns(windows[:, -1], self._driver_array if xp is np else self.drivers)
        basis = xp.concatenate([drivers, basis], 1)
        return mean, variance, (variance / self.usual_variance).clip(1.0, _MOST_STRETCH), basis

    def at(self, history: History, rows: np.ndarray) -> Outputs:
        cases = max(1, CHUNK // (history.window * len(self.sensitivity)))
        parts = [
            self.expand(history.windows(rows[start : start + cases]))
            for start in range(0, len(rows), cases)
        ]
        joined = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        mean, variance, stretch, basis = [each.astype(np.float64) for each in joined]
        faults = history["fault_variance"].take(rows, axis=0)
        return Outputs(mean, variance, stretch, basis, faults[:, 0], faults[:, 1])
