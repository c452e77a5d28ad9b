"""Fits the lab feedback to a model's out-of-sample errors."""

from dataclasses import replace

import numpy as np
import torch

from softsensor.data.record import Lab
from softsensor.models.gp.residual import fit_residual
from softsensor.models.task import Fit, Task
from softsensor.preprocessing.resampling import Grid
from softsensor.sensor.feedback.corrector import NO_LAB, LabCorrector
from softsensor.sensor.feedback.journal import Feedback
from softsensor.sensor.feedback.model import FeedbackModel
from softsensor.sensor.feedback.warm_start import warm_start
from softsensor.sensor.model import Model

_FEEDBACK_LABELS = 20_000  # the last ones, which the feedback is fitted to
_ENOUGH_SCORES = 100  # with fewer, the 95% quantile rests on the 5 largest errors or fewer


def fit_corrector(
    fit: Fit, task: Task, model: Model, grid: Grid, lab: Lab, rows: np.ndarray, typos: np.ndarray
) -> LabCorrector:
    """Fits the lab feedback to the out-of-sample errors, and runs it up to the end of training."""
    suspects, last = lab.sampled[typos].tolist(), slice(-_FEEDBACK_LABELS, None)
    lab, rows, typos, steps = lab[last], rows[last], typos[last], task.steps[rows[last]]
    with torch.inference_mode():
        outputs = task.apply(lambda windows: torch.column_stack(model.expand(windows)), rows)
    fitted, (drivers, basis) = outputs[:, 0], np.hsplit(outputs[:, 3:], [len(model.drivers)])
    held_out = fit.held_out[task.rows.searchsorted(rows).clip(max=len(task.rows) - 1)]
    if np.isfinite(held_out[~typos]).sum() < 2:
        held_out = fitted
    fair = np.isfinite(held_out) & ~typos
    residual = fit.residual or fit_residual(
        steps[fair], (lab.values - held_out)[fair], drivers[fair], basis[fair], task.window
    )
    residual = replace(residual, drivers=len(model.drivers))
    gap, long_gap = np.quantile(np.diff(task.steps[task.rows]), [0.5, 0.9]).tolist()
    fitted_model = FeedbackModel(residual, fit.residual is None, gap, _ENOUGH_SCORES)
    empty = Feedback.start(fitted_model, outputs.shape[1] - 3, int(steps[0]))
    feedback = warm_start(
        empty, grid, lab, fitted, np.where(fair, held_out, np.nan), typos, drivers
    )
    overdue_after = int(2 * long_gap) + (task.delay or 0) + 1
    return LabCorrector(
        grid, feedback, overdue_after, NO_LAB, suspects, feedback.state.calibration.scores
    )
