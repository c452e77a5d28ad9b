"""Chooses whether models see the target as it is or through a logarithm, and which one."""

from dataclasses import replace

import numpy as np

from softsensor.data.record import Target
from softsensor.models.gp.residual import unforeseen
from softsensor.models.linear.regression import fit_ridge
from softsensor.models.screening import screen, spread_out
from softsensor.models.task import Task, time_folds
from softsensor.preprocessing.lags import averaged, lag_averages
from softsensor.preprocessing.target import Logarithm, requested_logarithm

# Where the logarithm's zero lies below the least result, in units of the mean's distance from
# that result. The first bends about as a square root does, and the second nearly as a plain log.
_OFFSETS = (1.5, 0.25)
_NEARLY_STRAIGHT = 10.0  # a further offset, for log=true on results that suit no logarithm
_LEAST_GAIN = 0.02  # of the RMSE, for each step along those: a stronger bend costs more when wrong
# The evidence must stand so many standard errors above zero, over so many stretches of time. A few
# large results, or one upset, otherwise pass for a lasting skew.
_LEAST_T, _STRETCHES = 3.0, 10
_LEAST_SKEWNESS, _LEAST_LABELS = 0.5, 30  # under these, no logarithm is tried
_MOST_LABELS, _MOST_TAGS, _KNOTS = 2000, 16, 6  # these keep the trial far cheaper than a fit


def choose_logarithm(task: Task, target: Target) -> Logarithm | None:
    """For a task whose labels are in plant units. None leaves the target as the user gave it."""
    y = task.labels
    if target.log is False or len(y) < _LEAST_LABELS or np.ptp(y) == 0:
        return None
    if target.log:  # only results at or near zero leave a choice: that of the offset
        requested = requested_logarithm(target, y)
        if not requested.offset:
            return None
        others = [_shifted(y, 1.0, offset) for offset in (*_OFFSETS, _NEARLY_STRAIGHT)]
        return min([requested, *others], key=_Trial(task).rmse)
    skewness = np.mean(((y - y.mean()) / y.std()) ** 3)
    if abs(skewness) < _LEAST_SKEWNESS:
        return None
    if target.presume_log:
        return _shifted(y, float(np.sign(skewness)), _OFFSETS[-1])
    trial, chosen = _Trial(task), None
    for offset in _OFFSETS:
        logarithm = _shifted(y, float(np.sign(skewness)), offset)
        errs_less = trial.rmse(logarithm) < (1 - _LEAST_GAIN) * trial.rmse(chosen)
        if errs_less and trial.is_clearly_likelier(logarithm):
            chosen = logarithm
    return chosen


def _shifted(y: np.ndarray, sign: float, offset: float) -> Logarithm:
    least, mean, most = (float(of(sign * y)) for of in (np.min, np.mean, np.max))
    distance = offset * (mean - least)
    return Logarithm(distance - least, distance, distance + most - least, sign)


class _Trial:
    """Judges a scale by the out-of-sample errors of a ridge regression, after lab feedback."""

    def __init__(self, task: Task) -> None:
        few = spread_out(np.arange(len(task.labels)), _MOST_LABELS)
        rows, averages = task.rows[few], lag_averages(task.window, _KNOTS)[0]
        tags = screen(replace(task, labels=task.labels / task.labels.std()), few, _MOST_TAGS)
        self.x = task.apply(lambda w: averaged(w, averages)[:, :, tags].flatten(1), rows)
        self.y, self.steps, self.delay = task.labels[few], task.steps[rows], task.delay
        self._errors: dict[Logarithm | None, np.ndarray] = {}

    def errors(self, logarithm: Logarithm | None) -> np.ndarray:
        """On that scale."""
        if logarithm not in self._errors:
            z = logarithm.forward(self.y) if logarithm else self.y
            errors = z - fit_ridge(self.x, z, time_folds(len(z))).held_out
            self._errors[logarithm] = unforeseen(errors[:, None], self.steps, self.delay)[:, 0]
        return self._errors[logarithm]

    def rmse(self, logarithm: Logarithm | None) -> float:
        """In plant units."""
        errors = self.errors(logarithm)
        if logarithm:
            errors = self.y - logarithm.back(logarithm.forward(self.y) - errors)
        return float(np.sqrt(np.mean(errors**2)))

    def is_clearly_likelier(self, logarithm: Logarithm) -> bool:
        """Than no logarithm, as in Box and Cox's test: log p(y) = log p(z) + log dz/dy."""
        log_slopes = -logarithm.sign * logarithm.forward(self.y)
        gains = _log_density(self.errors(logarithm)) + log_slopes - _log_density(self.errors(None))
        means = np.array([stretch.mean() for stretch in np.array_split(gains, _STRETCHES)])
        return bool(means.mean() > _LEAST_T * means.std(ddof=1) / np.sqrt(_STRETCHES))


def _log_density(errors: np.ndarray) -> np.ndarray:
    """Of each error, under the Laplace distribution that fits them best."""
    scale = max(float(np.abs(errors).mean()), 1e-300)
    return -np.abs(errors) / scale - np.log(2 * scale)
