"""Chooses whether models see the target as it is or through a logarithm."""

from dataclasses import replace

import numpy as np

from softsensor.models.gp.residual import unforeseen
from softsensor.models.linear.lagged import time_folds
from softsensor.models.linear.regression import fit_ridge
from softsensor.models.screening import screen, spread_out
from softsensor.models.task import Task
from softsensor.preprocessing.lags import averaged, lag_averages
from softsensor.preprocessing.target import Logarithm

# Where the logarithm's zero lies below the least result, in units of the mean's distance from
# that result. The first bends about as a square root does, and the second nearly as a plain log.
_OFFSETS = (1.5, 0.25)
_LEAST_GAIN = 0.02  # of the RMSE, for each step along those: a stronger bend costs more when wrong
# The evidence must stand so many standard errors above zero, over so many stretches of time. A few
# large results, or one upset, otherwise pass for a lasting skew.
_LEAST_T, _STRETCHES = 3.0, 10
_LEAST_SKEWNESS, _LEAST_LABELS = 0.5, 30  # under these, no logarithm is tried
_MOST_LABELS, _MOST_TAGS, _KNOTS = 2000, 16, 6  # these keep the trial far cheaper than a fit


def choose_logarithm(task: Task) -> Logarithm | None:
    """For a task whose labels are in plant units, by the out-of-sample errors of a ridge.

    A logarithm z must lower their RMSE in plant units. It must also make the labels clearly
    likelier, as in Box and Cox's test: log p(y) = log Laplace(z's error) + log dz/dy.
    """
    y = task.labels
    skewness = np.mean((y - y.mean()) ** 3) / max(y.std() ** 3, 1e-300)
    if len(y) < _LEAST_LABELS or abs(skewness) < _LEAST_SKEWNESS or np.ptp(y) == 0:
        return None
    sign = float(np.sign(skewness))
    least, mean, most = (float(of(sign * y)) for of in (np.min, np.mean, np.max))
    few = spread_out(np.arange(len(y)), _MOST_LABELS)
    y, rows, averages = y[few], task.rows[few], lag_averages(task.window, _KNOTS)[0]
    tags = screen(replace(task, labels=task.labels / task.labels.std()), few, _MOST_TAGS)
    x = task.apply(lambda windows: averaged(windows, averages)[:, :, tags].flatten(1), rows)

    def errors(z: np.ndarray) -> np.ndarray:
        held_out = fit_ridge(x, z, time_folds(len(z))).held_out
        return unforeseen((z - held_out)[:, None], task.steps[rows], task.delay)[:, 0]

    plain = errors(y)
    chosen, least_rmse = None, np.sqrt(np.mean(plain**2))
    for distance in np.multiply(_OFFSETS, mean - least).tolist():
        logarithm = Logarithm(distance - least, distance, distance + most - least, sign)
        z = logarithm.forward(y)
        z_errors = errors(z)
        rmse = np.sqrt(np.mean((y - logarithm.back(z - z_errors)) ** 2))
        evidence = _log_density(z_errors) - sign * z - _log_density(plain)
        means = np.array([stretch.mean() for stretch in np.array_split(evidence, _STRETCHES)])
        is_clear = means.mean() > _LEAST_T * means.std(ddof=1) / np.sqrt(_STRETCHES)
        if is_clear and rmse < (1 - _LEAST_GAIN) * least_rmse:
            chosen, least_rmse = logarithm, rmse
    return chosen


def _log_density(errors: np.ndarray) -> np.ndarray:
    """Of each error, under the Laplace distribution that fits them best."""
    scale = max(float(np.abs(errors).mean()), 1e-300)
    return -np.abs(errors) / scale - np.log(2 * scale)
