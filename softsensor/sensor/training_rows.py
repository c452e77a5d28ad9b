"""Prepares the training readings, and wraps a fitted predictor in their statistics."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from softsensor.data.record import Record
from softsensor.errors import SoftSensorError
from softsensor.models.task import Fit, Task
from softsensor.preprocessing.resampling import fit_grid
from softsensor.preprocessing.stream import StreamPreprocessor
from softsensor.preprocessing.target import TargetScale
from softsensor.sensor.history import History
from softsensor.sensor.influence import sensitivity
from softsensor.sensor.model import Model, history_columns
from softsensor.sensor.monitoring.fingerprints import RowFingerprints
from softsensor.sensor.monitoring.health import Health, fit_health

HORIZON = 10_000  # grid steps for which a late result can still be used, at the least

_DRIVERS = 12


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """All that depends on the readings alone."""

    stream: StreamPreprocessor
    health: Health
    fingerprints: RowFingerprints
    history: History
    steps: np.ndarray  # of the points at which the unit ran
    readings: torch.Tensor
    cache: dict[Any, Any] = field(default_factory=dict)


def prepare_rows(record: Record, paper: bool, cache: dict[Any, Any]) -> TrainingRows:
    readings = record.readings
    if not len(readings):
        raise SoftSensorError("There are no readings to train on.")
    key: tuple[Any, ...] = ("grid", paper, len(readings), readings.clock.dated and len(record.lab))
    grid = cache[key] = cache.get(key) or fit_grid(record)
    key = ("prepared", paper, len(readings), grid.step, grid.window)
    if key not in cache:
        stream = StreamPreprocessor.start(grid, readings.tags, record.running)
        points = stream.push(readings.times, readings.values)
        if points is None or points.idle.all():
            mend = "Check running." if record.running else "Give a later start, or other tags."
            raise SoftSensorError(f"No training row has readings while the unit runs. {mend}")
        ran = ~points.idle if points.idle.any() else slice(None)
        health = fit_health(points.values[ran], points.repeats[ran], standardise=not paper)
        columns = history_columns(points, grid.window, health, np.zeros(len(readings.tags)))
        history = History(grid.window, 0 if paper else HORIZON, columns, len(points.steps))
        rows = torch.from_numpy(columns["readings"][ran])
        history.forget()
        cache[key] = TrainingRows(
            stream, health, RowFingerprints.of(readings), history, points.steps[ran], rows
        )
    return cache[key]


def wrap_predictor(fit: Fit, task: Task, health: Health, scale: TargetScale) -> Model:
    rows = np.linspace(0, len(task.steps) - 1, 256).astype(int)
    with torch.inference_mode():
        outputs = task.apply(lambda windows: torch.column_stack(fit.predictor(windows)), rows)
    if not np.isfinite(outputs).all():
        raise SoftSensorError("The fitted model gives no finite predictions. Try model=ridge.")
    effects = sensitivity(fit.predictor, task.windows(rows[8::16]), health.spreads)
    usual = max(float(np.quantile(outputs[:, 1], 0.98)), 1e-30)
    drivers = torch.from_numpy(np.argsort(-effects, kind="stable")[:_DRIVERS].copy())
    return Model(fit.predictor, health, scale, usual, effects, drivers)
