"""A fitted model with its scales: the part of a continuous sensor that never changes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softsensor.features.target import TargetScale
from softsensor.models.task import CHUNK, Predictor, expand
from softsensor.sensor.health import Health
from softsensor.sensor.history import History
from softsensor.sensor.intake import Points
from softsensor.sensor.predictions import Status
from softsensor.storage import Stored


@dataclass(frozen=True, eq=False)
class Model(Stored):
    predictor: Predictor
    health: Health
    scale: TargetScale
    usual_variance: float  # the predictor's own variance seldom passes this in training
    sensitivity: np.ndarray  # for each tag: the mean square effect of an error of one spread

    def expand(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The mean, the model's own variance, the part of it that is unusual, and the basis."""
        mean, variance, basis = expand(self.predictor, windows)
        return mean, variance, (variance - self.usual_variance).clamp(min=0), basis

    def at(self, history: History, rows: np.ndarray) -> np.ndarray:
        """Those four side by side, for rows of the history. The third includes unhealthy tags."""
        cases = max(1, CHUNK // (history.window * len(self.sensitivity)))
        parts = []
        with torch.inference_mode():
            for start in range(0, len(rows), cases):
                parts.append(torch.column_stack(self.expand(history.windows(rows[start:][:cases]))))
        outputs = np.concatenate([part.numpy() for part in parts], dtype=np.float64)
        doubts = history.windows(rows, "doubt").numpy()  # a failed tag lingers in the window
        outputs[:, 2] += np.maximum(doubts[:, -1], doubts.mean(axis=1))
        return outputs


def history_columns(
    points: Points, window: int, health: Health, sensitivity: np.ndarray
) -> dict[str, np.ndarray]:
    """New rows for the history, with nothing issued yet."""
    checked, count = health.check(points), len(points.steps)
    status = np.maximum(checked.status, (points.ages < window - 1) * np.int8(Status.warming_up))
    status[points.off], checked.blame[points.off] = Status.off.value, -1
    return {
        "steps": points.steps,
        "ages": points.ages,
        "idle": points.idle,
        "readings": checked.rows,
        "doubt": np.zeros(count) if checked.unsure is None else checked.unsure @ sensitivity,
        "status": status,
        "blame": checked.blame,
        "issued": np.full((count, 4), np.nan),  # mean, spread, inflation, the model's own spread
    }
