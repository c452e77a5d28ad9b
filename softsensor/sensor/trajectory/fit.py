"""Fits a sensor for the quality during a batch."""

from dataclasses import fields, replace

import numpy as np
import torch

from softsensor.data.record import Clock, Target
from softsensor.data.trajectories import TrajectorySet
from softsensor.models.narrowing import fit_narrowed, varying_tags
from softsensor.models.task import Fit, Method, Task
from softsensor.preprocessing.target import TargetScale, fit_target_scale
from softsensor.sensor.continuous import ContinuousSensor, FittedSensor
from softsensor.sensor.feedback.corrector import LabCorrector
from softsensor.sensor.history import History
from softsensor.sensor.monitoring.fingerprints import RowFingerprints
from softsensor.sensor.state import SensorState
from softsensor.sensor.training_rows import HORIZON, wrap_predictor
from softsensor.sensor.trajectory.feedback import BatchErrors, fit_batch_feedback
from softsensor.sensor.trajectory.model import Spread, TrajectoryModel
from softsensor.sensor.trajectory.sensor import FittedTrajectory, TrajectorySensor, signature
from softsensor.sensor.trajectory.training import Training

_NEAR_ZERO = 0.2  # of the largest result; a quality that comes this near zero is a concentration
_OLDEST = 1.25  # times the longest training batch; up to there, a course goes on much as it went
_LONG_WAIT = 0.98  # the quantile of the waits between samples; nights and weekends are among them


def fit_trajectory_sensor(
    method: Method[Task], data: TrajectorySet, seed: int = 0
) -> TrajectorySensor:
    return fit_to_training(method, Training.of(data), seed)


def fit_to_training(method: Method[Task], training: Training, seed: int) -> TrajectorySensor:
    data, task, inputs = training.data, training.task, training.inputs
    scale = fit_target_scale(_never_negative(data.target, task.labels), task.labels)
    task = replace(task, labels=scale.forward(task.labels), seed=seed)
    fit = fit_narrowed(method, task, varying_tags(task.readings), task.window)
    model, errors = _with_spread(fit, task, scale, training)
    notes = fit.notes
    if len(typos := training.typos):
        listed = ", ".join(f"{value:g}" for value in typos[:5])
        notes += (f"Lab results left out of training as likely typos: {len(typos)} ({listed}).",)
    by_age = FittedSensor(
        tags=inputs.names,
        units=data.units,
        lab_delay=data.lab_delay,
        training_period=(0, 0),
        file_options={},
        model=model,
        fingerprints=RowFingerprints(np.empty(0, np.int64), np.empty(0, np.uint64)),
        notes=notes,
        shares=fit.shares,
    )
    history, corrector = History(task.window, HORIZON, {}), _corrector(fit, errors, training)
    state = SensorState(training.stream.restarted(), history, corrector)
    example = ContinuousSensor(by_age, state, Clock(True))
    longest = max(data.batches, key=lambda batch: batch.ages[-1])
    some = slice(None, None, len(longest.times) // HORIZON + 1)
    example.advance(longest.ages[some], inputs.whole(longest)[some])
    fitted = FittedTrajectory(
        target=data.target,
        conditions=data.conditions,
        file_options=data.file_options,
        inputs=inputs,
        example=example,
        reach=training.reach,
        oldest=int(_OLDEST * longest.ages[-1]),
        trained_on=tuple(map(signature, data.batches)),
    )
    return TrajectorySensor(fitted, data.axis)


def _with_spread(
    fit: Fit, task: Task, scale: TargetScale, training: Training
) -> tuple[TrajectoryModel, BatchErrors]:
    """The model with the spread of its held-out errors, and those errors in that unit."""
    health, grid, fair = training.health, training.grid, np.isfinite(fit.held_out)
    values, held_out, lab = task.labels[fair], fit.held_out[fair], training.lab[fair]
    share = training.inputs.age_unit / (training.duration * grid.step)
    slope, offset = float(share * health.scale[-1]), float(share * health.centre[-1])
    spread = Spread(torch.eye(4)[0], float(task.labels.min()), slope, offset)
    mean, age = torch.from_numpy(held_out).float(), task.readings[task.rows[fair], -1]
    if fit.residual is None:
        spread = spread.fitted(mean, age, torch.from_numpy(values - held_out).float())
    unit = spread(mean, age).sqrt().double().numpy()
    times = np.column_stack([lab.sampled, grid.floor(lab.sampled), grid.ceil(lab.known)])
    errors = BatchErrors(training.batches[fair], times, values / unit, held_out / unit)

    plain = wrap_predictor(fit, task, health, scale)
    parts = {key.name: getattr(plain, key.name) for key in fields(plain)}
    # The model has learnt from the batches' first rows too, so it needs no warming up.
    parts["effects"] = replace(plain.effects, warm_up=0 * plain.effects.warm_up)
    return TrajectoryModel(**parts, spread=spread), errors


def _corrector(fit: Fit, errors: BatchErrors, training: Training) -> LabCorrector:
    keep_typos, grid = training.data.target.keep_typos, training.grid
    feedback = fit_batch_feedback(errors, training.duration, fit.residual, keep_typos)
    steps = grid.floor(training.lab.sampled)
    waits = np.where(np.diff(training.batches, prepend=-1), steps, np.diff(steps, prepend=0))
    overdue = int(2 * np.quantile(waits, _LONG_WAIT, method="higher")) + (training.task.delay or 0)
    return LabCorrector(grid, feedback, overdue + 1, scores=feedback.state.calibration.scores)


def _never_negative(target: Target, results: np.ndarray) -> Target:
    is_amount = 0 <= results.min() <= _NEAR_ZERO * results.max() > 0
    return replace(target, lower=0.0) if target.lower is None and is_amount else target
