"""A fitted model with its scales: the part of a fitted sensor that predicts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from softsensor.models.task import CHUNK, Predictor, expand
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

    def expand(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """From cases x window x tags: the mean, the model's own variance and how many times the
        usual that is, each (cases,), and the basis of the lab feedback (cases x size)."""
        mean, variance, basis = expand(self.predictor, windows)
        basis = torch.cat([windows[:, -1].index_select(1, self.drivers), basis], dim=1)
        return mean, variance, (variance / self.usual_variance).clamp(1, _MOST_STRETCH), basis

    def at(self, history: History, rows: np.ndarray) -> Outputs:
        cases = max(1, CHUNK // (history.window * len(self.sensitivity)))
        parts = []
        with torch.inference_mode():
            for start in range(0, len(rows), cases):
                found = self.expand(history.windows(rows[start : start + cases]))
                parts.append([each.numpy() for each in found])
        mean, variance, stretch, basis = [
            np.concatenate(each, dtype=np.float64) for each in zip(*parts, strict=True)
        ]
        faults = history["fault_variance"].take(rows, axis=0)
        return Outputs(mean, variance, stretch, basis, faults[:, 0], faults[:, 1])
