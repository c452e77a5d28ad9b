"""Fits the lab feedback to a model's out-of-sample errors."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from softsensor.data.record import Lab
from softsensor.models.formula.bias import BiasRule
from softsensor.models.gp.residual import Residual, fit_residual
from softsensor.models.task import Fit, Task
from softsensor.preprocessing.resampling import Grid
from softsensor.sensor.feedback.corrector import NO_LAB, LabCorrector
from softsensor.sensor.feedback.grades import GradeRecord
from softsensor.sensor.feedback.journal import JOURNAL, Feedback
from softsensor.sensor.feedback.model import (
    BASIS,
    EXTRA_VARIANCE,
    ISSUED,
    MODEL,
    VALUE,
    FeedbackModel,
)
from softsensor.sensor.feedback.steps import find_steps, usual_change
from softsensor.sensor.grades.model import GradedModel
from softsensor.sensor.model import Model

_FEEDBACK_LABELS = 20_000  # the last ones, which the feedback is fitted to
_SETTLING = 20  # results before the journal, in which the filter forgets its prior
_ENOUGH_SCORES = 100  # with fewer, the 95% quantile rests on the 5 largest errors or fewer
_MOST_VARIANCE = 1.25  # times the model's mean squared error: feedback seldom makes it worse
_DENSE_TYPO = 2.0  # of the target's spread; among dense results, a smaller change starts an upset
_SPARSE = 4  # results within the lab delay; with more, waiting for the next one costs little
_STEP_LOSS = 1.05  # following steps at once is given up if it multiplies the error by this


@dataclass(frozen=True, eq=False)
class TrainingErrors:
    """The n training results beside the model's means, all on the model's scale."""

    times: np.ndarray  # (n, 3), as in the journal
    values: np.ndarray
    fitted: np.ndarray  # by the final model
    held_out: np.ndarray  # by one that did not see the result; NaN if none
    typos: np.ndarray
    drivers: np.ndarray  # (n, drivers), and then the shares of the grades' places
    basis: np.ndarray  # (n, the model's own)
    window: int
    grades: GradeRecord | None = None
    grade_levels: tuple[float, ...] = ()  # the variance of each place's level


def fit_corrector(
    fit: Fit, task: Task, model: Model, grid: Grid, lab: Lab, rows: np.ndarray, typos: np.ndarray
) -> LabCorrector:
    """Fits the lab feedback to the out-of-sample errors, and runs it up to the end of training."""
    typo_times, last = lab.sampled[typos].tolist(), slice(-_FEEDBACK_LABELS, None)
    lab, rows, typos, steps = lab[last], rows[last], typos[last], task.steps[rows[last]]
    with torch.inference_mode():
        outputs = task.apply(lambda windows: torch.column_stack(model.expand(windows)), rows)
    grades, levels = None, tuple[float, ...]()
    if isinstance(model, GradedModel):
        means, levels = model.predictor.means[:-1].double().numpy(), model.level_variances
        grades = GradeRecord.start(model.predictor.trained, means)
    fitted = outputs[:, 0]
    drivers, basis = np.hsplit(outputs[:, 3:], [len(model.drivers) + len(levels)])
    held_out = fit.held_out[task.rows.searchsorted(rows).clip(max=len(task.rows) - 1)]
    if np.isfinite(held_out[~typos]).sum() < 2:
        held_out = fitted
    times = np.column_stack([lab.sampled, steps, grid.ceil(lab.known)])
    errors = TrainingErrors(times, lab.values, fitted, held_out, typos, drivers, basis, task.window)
    errors = replace(errors, grades=grades, grade_levels=levels)
    gap, long_gap = np.quantile(np.diff(task.steps[task.rows]), [0.5, 0.9]).tolist()
    feedback = fit_feedback(errors, gap, fit.residual, model.scale.target.keep_typos, fit.bias)
    overdue_after = int(2 * long_gap) + (task.delay or 0) + 1
    return LabCorrector(
        grid, feedback, overdue_after, NO_LAB, typo_times, feedback.state.calibration.scores
    )


def fit_feedback(
    data: TrainingErrors,
    gap: float,
    residual: Residual | None,
    keep_typos: bool,
    bias: BiasRule | None = None,
) -> Feedback:
    """Where steps are usual, it follows them at once, unless that clearly fails in training.

    A model that gives its own `residual` gets the plain filter. A `bias` rule takes every result.
    """
    fair = np.isfinite(data.held_out) & ~data.typos
    steps, errors = data.times[fair, 1], (data.values - data.held_out)[fair]
    count = data.drivers.shape[1] - len(data.grade_levels)

    def residual_of(errors: np.ndarray) -> Residual:
        shares = data.drivers[fair, count:] if data.grades else None
        drivers, basis = data.drivers[fair, :count], data.basis[fair]
        found = fit_residual(steps, errors, drivers, basis, data.window, shares=shares)
        return replace(found, grade_levels=data.grade_levels)

    def issued_error(feedback: Feedback) -> float:
        errors = feedback.journal[:, VALUE] - feedback.journal[:, ISSUED.start]
        return math.sqrt(np.nansum(errors**2) / max(np.isfinite(errors).sum(), 1))

    if residual:
        residual = replace(residual, drivers=count, grade_levels=data.grade_levels)
        plain = FeedbackModel(residual, False, gap, _ENOUGH_SCORES, grades=data.grades)
        return warm_start(plain, data, fair)
    residual = residual_of(errors)
    model = FeedbackModel(
        residual,
        guarded=True,
        gap=gap,
        enough_scores=_ENOUGH_SCORES,
        most_variance=_MOST_VARIANCE * max(float(np.mean(errors**2)), 1e-8),
        trained_until=int(data.times[-1, 1]),
        typo_size=max(usual_change(errors), _DENSE_TYPO * (1 - residual.independence(int(gap)))),
        keep_typos=keep_typos,
        provisional=True,
        grades=data.grades,
    )
    if bias:
        return warm_start(replace(model, keep_typos=True, provisional=False, bias=bias), data, fair)
    feedback = warm_start(model, data, fair)
    jumps = find_steps(errors, (data.values - data.fitted)[fair], issued_error(feedback))
    if jumps.any() and np.median(data.times[:, 2] - data.times[:, 1]) <= _SPARSE * gap:
        stepping = replace(
            model,
            residual=residual_of(errors - jumps.cumsum()),
            typo_size=max(model.typo_size, 2 * float(np.quantile(np.abs(jumps[jumps != 0]), 0.9))),
            step_variance=jumps @ jumps / max(np.ptp(steps), 1),
        )
        follower = warm_start(stepping, data, fair)
        if issued_error(follower) < _STEP_LOSS * issued_error(feedback):
            return follower
    return feedback


def warm_start(model: FeedbackModel, data: TrainingErrors, fair: np.ndarray) -> Feedback:
    """Runs the feedback over the last training results, so that a new sensor starts calibrated.

    The calibration comes from the `fair` held-out predictions, corrected as they would have been
    live; the correction itself from the final model's. That model has learnt from these results
    already, so they do not move its own weights again.
    """
    times, (count, drivers) = data.times, data.drivers.shape
    width = BASIS.start + drivers
    entries = np.zeros((count, width + data.basis.shape[1]))
    entries[:, VALUE], entries[:, MODEL], entries[:, ISSUED] = data.values, data.held_out, np.nan
    entries[:, BASIS.start : width] = data.drivers

    rows = np.flatnonzero(fair)[-JOURNAL - _SETTLING :]
    replay, entered = Feedback.start(model, drivers, int(times[rows[0], 1])), 0
    # Results are entered in the order of their samples, each once it and those before are known.
    known = np.maximum.accumulate(np.maximum(times[rows, 2], times[rows, 1] + 1))
    for row, ready in zip(rows, known.searchsorted(times[rows, 1], "right"), strict=True):
        for earlier in rows[entered:ready]:
            replay.add(times[earlier, None], entries[earlier, None, :width])
        if entered := ready:
            (shift,), (variance,), (inflation,) = replay.forecast(
                times[row, 1:2], data.drivers[row, None]
            )
            entries[row, ISSUED] = data.held_out[row] + shift, np.sqrt(variance), inflation

    entries[:, MODEL], entries[data.typos, EXTRA_VARIANCE] = data.fitted, np.inf
    kept = np.union1d(rows, np.arange(count)[-JOURNAL:])
    feedback = Feedback.start(model, entries.shape[1] - BASIS.start, int(times[0, 1]))
    feedback.add(times[kept], entries[kept])
    return feedback
