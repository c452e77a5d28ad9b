"""Fits a continuous sensor to a record."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from softsensor.data.record import Lab, Record
from softsensor.errors import SoftSensorError
from softsensor.features.grid import Grid, fit_grid
from softsensor.features.target import TargetScale, fit_target_scale
from softsensor.models.network import Fitting, fitting
from softsensor.models.residual import fit_residual
from softsensor.models.task import Fit, Method, Task
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.sensor.desk import NO_LAB, Desk
from softsensor.sensor.feedback import Feedback
from softsensor.sensor.health import Health, fit_health
from softsensor.sensor.history import History
from softsensor.sensor.influence import sensitivity
from softsensor.sensor.intake import Intake
from softsensor.sensor.landmarks import Landmarks
from softsensor.sensor.model import Model, history_columns
from softsensor.sensor.priming import primed
from softsensor.sensor.typos import find_typos

LEAST_LABELS = 5
HORIZON = 10_000  # grid steps for which a late result can still be used, at the least
_DRIVERS = 12
_FEEDBACK_LABELS = 20_000  # the last ones, which the feedback is fitted to


@dataclass(frozen=True, eq=False)
class _Prepared:
    """All that depends on the readings alone."""

    intake: Intake
    health: Health
    landmarks: Landmarks
    history: History
    steps: np.ndarray  # of the points at which the unit ran
    readings: torch.Tensor
    cache: dict[Any, Any] = field(default_factory=dict)


def fit_sensor(
    method: Method,
    record: Record,
    seed: int = 0,
    paper: bool = False,
    cache: dict[Any, Any] | None = None,
) -> Fitting[ContinuousSensor]:
    """Learns from all the readings and lab results of the record.

    With `paper` there is no scaling, no search for typos and no lab feedback. Jobs that differ
    only in their lab results, method or seed may share a `cache`.
    """
    data = _prepared(record, paper, {} if cache is None else cache)
    grid, lab = data.intake.gridder.grid, record.lab[np.isfinite(record.lab.values)]
    places = data.steps.searchsorted(grid.floor(lab.sampled)).clip(max=len(data.steps) - 1)
    matched = data.steps[places] == grid.floor(lab.sampled)
    later = lab[~matched & (lab.sampled > record.readings.times[-1])]
    lab, places = lab[matched], places[matched]
    typos = np.zeros(len(lab), bool)
    if len(lab) >= LEAST_LABELS and not paper:
        values = fit_target_scale(record.target, lab.values, standardise=False).forward(lab.values)
        typos = find_typos(values, data.readings.numpy()[places])
    good = lab.values[~typos]
    rows, slots = np.unique(places[~typos], return_inverse=True)  # averaged at each point
    if len(rows) < LEAST_LABELS:
        raise SoftSensorError(
            f"Too few lab results to train on: {len(rows)} have readings at their sample time, and "
            f"{LEAST_LABELS} are needed. Give a longer record or a larger label_fraction."
        )
    scale = fit_target_scale(record.target, good, standardise=not paper)
    task = Task(
        readings=data.readings,
        steps=data.steps,
        window=grid.window,
        rows=rows,
        labels=np.bincount(slots, scale.forward(good)) / np.bincount(slots),
        validation_start=int(data.steps.searchsorted(grid.ceil(record.validation_start))),
        seed=seed,
        paper=paper,
        cache=data.cache,
        delay=None if paper else -(-record.lab_delay // grid.step),
    )
    fit = yield from fitting(method.fit(task))
    model = _model(fit, task, data.health, scale)
    history, desk, notes = data.history.copy(), None, fit.notes
    if not paper:
        scaled = replace(lab, values=scale.forward(lab.values))
        desk = _desk(fit, task, model, grid, scaled, places, typos)
        desk.expect(later)
        history.horizon = max(HORIZON, 4 * desk.overdue_after)
    if typos.any():
        listed = ", ".join(f"{value:g}" for value in lab.values[typos][:5])
        notes += (f"Lab results left out of training as likely typos: {typos.sum()} ({listed}).",)
    return ContinuousSensor(
        tags=record.readings.tags,
        units=record.units,
        clock=record.readings.clock,
        lab_delay=record.lab_delay,
        training_period=(int(record.readings.times[0]), int(record.readings.times[-1])),
        file_options=record.file_options,
        model=model,
        landmarks=data.landmarks,
        intake=data.intake.copy(),
        history=history,
        desk=desk,
        notes=notes,
        shares=fit.shares,
    )


def _prepared(record: Record, paper: bool, cache: dict[Any, Any]) -> _Prepared:
    readings = record.readings
    if not len(readings):
        raise SoftSensorError("There are no readings to train on.")
    key: tuple[Any, ...] = ("grid", paper, len(readings), readings.clock.dated and len(record.lab))
    grid = cache[key] = cache.get(key) or fit_grid(record)
    key = ("prepared", paper, len(readings), grid.step, grid.window)
    if key not in cache:
        intake = Intake.start(grid, readings.tags, record.running)
        points = intake.push(readings.times, readings.values)
        if points is None or points.idle.all():
            mend = "Check running." if record.running else "Give a later start, or other tags."
            raise SoftSensorError(f"No training row has readings while the unit runs. {mend}")
        ran = ~points.idle if points.idle.any() else slice(None)
        health = fit_health(points.values[ran], points.repeats[ran], standardise=not paper)
        columns = history_columns(points, grid.window, health, np.zeros(len(readings.tags)))
        history = History(grid.window, 0 if paper else HORIZON, columns, len(points.steps))
        rows = torch.from_numpy(columns["readings"][ran])
        history.forget()
        cache[key] = _Prepared(
            intake, health, Landmarks.of(readings), history, points.steps[ran], rows
        )
    return cache[key]


def _model(fit: Fit, task: Task, health: Health, scale: TargetScale) -> Model:
    rows = np.linspace(0, len(task.steps) - 1, 256).astype(int)
    with torch.inference_mode():
        outputs = task.apply(lambda windows: torch.column_stack(fit.predictor(windows)), rows)
    if not np.isfinite(outputs).all():
        raise SoftSensorError("The fitted model gives no finite predictions. Try model=ridge.")
    effects = sensitivity(fit.predictor, task.windows(rows[8::16]), health.spreads)
    usual = max(float(np.quantile(outputs[:, 1], 0.98)), 1e-30)
    drivers = torch.from_numpy(np.argsort(-effects, kind="stable")[:_DRIVERS].copy())
    return Model(fit.predictor, health, scale, usual, effects, drivers)


def _desk(
    fit: Fit, task: Task, model: Model, grid: Grid, lab: Lab, rows: np.ndarray, typos: np.ndarray
) -> Desk:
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
    size, guarded = outputs.shape[1] - 3, fit.residual is None
    empty = Feedback.start(residual, guarded, gap, size, int(steps[0]))
    feedback = primed(empty, grid, lab, fitted, np.where(fair, held_out, np.nan), typos, drivers)
    overdue_after = int(2 * long_gap) + (task.delay or 0) + 1
    return Desk(grid, feedback, overdue_after, NO_LAB, suspects, feedback.state.calibration.scores)
