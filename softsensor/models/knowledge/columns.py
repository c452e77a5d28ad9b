"""The regressors beside which a tag's dead time or gain is estimated."""

import numpy as np
import torch
from torch import Tensor

from softsensor.models.task import Task
from softsensor.preprocessing.lags import averaged, lag_averages

_MOST_COLUMNS = 400  # the time of a fit grows with their cube


def lagged_columns(task: Task, tags: list[int], knots: int) -> tuple[np.ndarray, Tensor]:
    """Labels x (knots x tags), and the averages (knots x window) that give them. `tags` ascend."""
    count = min(knots, max(2, _MOST_COLUMNS // max(len(tags), 1)))
    averages, widths = lag_averages(task.window, count)
    averages = averages * (widths / widths.mean()).sqrt()[:, None]  # as if each lag were a column
    if not tags:
        return np.empty((len(task.rows), 0)), averages
    chosen = torch.tensor(tags)
    return task.apply(lambda w: averaged(w, averages, chosen).flatten(1), task.rows), averages


def changes(values: np.ndarray, persistence: float) -> np.ndarray:
    """v(t) - ρ v(t - 1) of each column, in which errors that persist by ρ become independent."""
    return np.concatenate([values[:1] * (1 - persistence), values[1:] - persistence * values[:-1]])
