"""Fits a formula to a plant with grades: the same gains for all, and a level for each."""

from dataclasses import fields, replace
from typing import cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from softsensor.data.record import Lab
from softsensor.models.formula.equation import Equation
from softsensor.models.grades.fit import SPARE, transition_share, unseen_variance
from softsensor.models.grades.predictor import GradedPredictor, OperatingPoints, transition_spread
from softsensor.models.task import Fit, Method, Task
from softsensor.preprocessing.target import fit_target_scale
from softsensor.sensor.formula.fit import fit_formula
from softsensor.sensor.grades.model import GradedModel
from softsensor.sensor.grades.training import TrainingGrades
from softsensor.sensor.training_rows import TrainingRows, wrap_predictor

_NO_LIMIT = 1e30


class FormulaGrades(TrainingGrades):
    def fit_formula(
        self, method: Method, plain: Task, tags: Tensor, lab: Lab, places: np.ndarray
    ) -> tuple[Fit, Task, TrainingRows, GradedModel]:
        """For a task in plant units that has these results. The model's unit is the spread of
        the results within a grade."""
        task, rows = self._numbered(plain, lab, places), plain.rows
        numbers = task.readings[:, -1].long().numpy()
        numbers[rows] = (task.readings if task.last_rows is None else task.last_rows)[rows, -1]
        scale = fit_target_scale(self.record.target, plain.labels, True, None)
        results = pd.Series(plain.labels).groupby(numbers[rows])
        within = (plain.labels - results.transform("median")).std(ddof=0)
        scale = replace(scale, scale=float(within) or scale.scale)
        labels = scale.forward(plain.labels)
        plain = replace(plain, labels=labels, grades=numbers)
        fit, plain, data = fit_formula(method, plain, tags, self.data)
        task = replace(task, labels=labels, window=plain.window, cache={})
        usual = scale.forward(results.median().to_numpy())
        equation = cast(Equation, fit.predictor)
        predictor = _with_levels(equation, task, usual, labels - fit.held_out)
        fit = replace(fit, predictor=predictor)
        model = wrap_predictor(fit, task, data.health, scale)
        variances = equation.variance / results.size()
        self.model = GradedModel(
            **{field.name: getattr(model, field.name) for field in fields(model)},
            level_variances=(*variances.tolist(), *[predictor.unseen_variance] * SPARE),
            rests=self._rests(task),
        )
        return fit, task, data, self.model


def _with_levels(
    equation: Equation, task: Task, usual: np.ndarray, errors: np.ndarray
) -> GradedPredictor:
    """No grade has an operating point or a gain of its own. `usual` is each one's median result."""
    assert equation.transition
    window, tags, count = task.window, len(equation.zeros), len(usual)
    response, nothing = equation.transition.weights(window).float(), torch.empty(0).long()
    means = torch.from_numpy(np.r_[usual, np.full(SPARE + 1, usual.mean())]).float()
    coming = task.apply(
        lambda windows: transition_spread(means[windows[..., -1].long()], response), task.rows
    )
    ones = torch.ones(tags)
    return GradedPredictor(
        shared=equation,
        points=OperatingPoints(
            torch.zeros(count + 1, tags), ones, -_NO_LIMIT * ones, _NO_LIMIT * ones
        ),
        linear=torch.zeros(window, tags),
        response=response,
        filters=torch.empty(window, 0),
        filtered_tags=nothing,
        levels=torch.tensor([*equation.levels, *[0.0] * SPARE]),
        gains=torch.zeros(count + SPARE, 1),
        bends=torch.zeros(window, count + 1),
        learnt_places=nothing,
        learnt_features=nothing,
        learnt_spreads=torch.empty(0),
        means=means,
        unseen_variance=unseen_variance(usual),
        transition_share=transition_share(errors, coming),
    )
