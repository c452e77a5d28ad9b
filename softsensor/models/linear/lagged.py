"""A linear response to averages of the recent readings, which ridge and PLS both fit."""

from collections.abc import Callable

import numpy as np
import torch

from softsensor.models.linear.predictor import Linear
from softsensor.models.linear.regression import LinearFit
from softsensor.models.task import LEAST_VARIANCE, Fit, Task
from softsensor.preprocessing.lags import averaged, lag_averages

Regress = Callable[[np.ndarray, np.ndarray, np.ndarray], LinearFit]  # of x, y and the folds

_MOST_COLUMNS = 600  # the time of a fit grows with their cube


def fit_lagged(task: Task, regress: Regress, knots: int) -> Fit:
    """Regresses the labels on each tag's averages around `knots` lags; 1 is the current row."""
    tags = task.readings.shape[1]
    averages, widths = lag_averages(task.window, min(knots, max(2, _MOST_COLUMNS // tags)))
    averages = averages * (widths / widths.mean()).sqrt()[:, None]  # as if each lag were a column
    columns = task.apply(lambda windows: averaged(windows, averages).flatten(1), task.rows)
    fit = regress(columns, task.labels, task.folds)
    response = averages.T @ torch.from_numpy(fit.weights).float().view(-1, tags)
    return Fit(Linear(response, fit.intercept, max(fit.error, LEAST_VARIANCE)), fit.held_out)


def best_lagged(task: Task, regress: Regress, knots: int) -> Fit:
    """On the current row or on the whole window, whichever errs less out of sample."""
    fits = [fit_lagged(task, regress, count) for count in sorted({1, min(knots, task.window)})]
    return min(fits, key=lambda fit: float(np.mean((task.labels - fit.held_out) ** 2)))
