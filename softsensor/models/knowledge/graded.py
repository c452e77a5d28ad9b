"""Keeps dead times and signs on a plant with grades, whose own gains must not undo them."""

from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor

from softsensor.models.grades.predictor import GradedPredictor
from softsensor.models.knowledge.shaping import ShapedTask, Shaping
from softsensor.models.narrowing import varying_tags
from softsensor.models.task import Fit, Task
from softsensor.preprocessing.lags import lag_averages

_KNOTS = 10  # lags of the grade; with fewer, an abrupt change between far levels spoils the gains
_WEIGHT = 10.0  # of a grade's column, so that the penalty leaves its level alone


@dataclass(frozen=True, eq=False, kw_only=True)
class ShapedGrades(GradedPredictor, id="shaped_grades"):
    """The shared model and the grades' levels and gains together are the f of `Shaping`."""

    shaping: Shaping

    def expand(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shown, response = self.shaping.split(windows)
        mean, variance, basis = super().expand(shown)
        return mean + response, variance, basis

    def shares(self, windows: Tensor) -> Tensor:
        return super().shares(windows[:, -self.shaping.window :])

    def change_variance(self, windows: Tensor) -> Tensor:
        return super().change_variance(windows[:, -self.shaping.window :])


def shaped_by_grade(task: Task, grades: int) -> ShapedTask:
    """For a task whose last column numbers so many grades."""
    averages, numbers = lag_averages(task.window, _KNOTS)[0], torch.arange(grades)
    shares = task.apply(lambda w: averages @ (w[..., -1:] == numbers).float(), task.rows)
    levels = _WEIGHT * np.reshape(shares, (len(task.rows), -1))
    return ShapedTask.of(task, varying_tags(task.readings[:, :-1]), curved=False, levels=levels)


def with_shaping(fit: Fit, shaped: ShapedTask, unit: float) -> Fit:
    """`fit` is a graded one to the shaped task, whose labels were divided by `unit`."""
    parts = {field.name: getattr(fit.predictor, field.name) for field in fields(GradedPredictor)}
    shaping = shaped.shaping
    if response := shaping.response:
        shaping = replace(shaping, response=replace(response, weights=response.weights / unit))
    predictor = ShapedGrades(**parts, shaping=shaping)
    return replace(fit, predictor=predictor, held_out=fit.held_out + shaped.held_out / unit)
