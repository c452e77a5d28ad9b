"""Prepares the training readings, and wraps a fitted predictor in their statistics."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from softsensor.data.grades import by_grade
from softsensor.data.record import Lab, Record
from softsensor.errors import SoftSensorError
from softsensor.models.task import Fit, Task
from softsensor.preprocessing.derived import Derivation
from softsensor.preprocessing.failures import FailureLimits
from softsensor.preprocessing.grid_choice import fit_grid
from softsensor.preprocessing.stream import StreamPreprocessor
from softsensor.preprocessing.target import TargetScale
from softsensor.sensor.history import History
from softsensor.sensor.influence import fault_effects, sensitivity
from softsensor.sensor.last_row import with_best_last_row
from softsensor.sensor.model import Model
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
    whole: History  # with nothing forgotten
    cache: dict[Any, Any] = field(default_factory=dict)

    def pair(self, lab: Lab) -> tuple[np.ndarray, np.ndarray]:
        """Each result's place in `readings`, and whether it has one.

        That is the place of the grid point which the readings at its sample time count towards.
        """
        grid, whole = self.stream.resampler.grid, self.whole
        rows = whole.find(lab.sampled, lab.sampled)
        ends = whole.grid_rows.take(whole.points_before(rows), mode="clip")
        wait, steps = whole["times"][ends] - whole["times"][rows], whole["steps"][ends]
        paired = (whole["steps"][rows] == grid.floor(lab.sampled)) & whole.usable(rows)
        paired &= (wait >= 0) & (wait < grid.step) & ~whole["idle"][ends]
        if grid.last_row == "newest":  # results of unlike rows are not averaged
            paired[paired] = np.diff(steps[paired], append=np.inf) > 0
        return self.steps.searchsorted(steps).clip(max=len(self.steps) - 1), paired

    def last_rows(self, lab: Lab, places: np.ndarray) -> torch.Tensor | None:
        """`readings` with each of these results' points as it stood at the sample time."""
        rows = self.whole.find(lab.sampled, lab.sampled)
        if not self.whole["provisional"][rows].any():
            return None
        seen, index = torch.from_numpy(self.whole["readings"][rows]), torch.from_numpy(places)
        index = index[:, None].expand_as(seen)
        return self.readings.scatter_reduce(0, index, seen, "mean", include_self=False)


def prepare_rows(
    record: Record, paper: bool, cache: dict[Any, Any], means_only: bool = False
) -> TrainingRows:
    """With `means_only`, a window never ends in the newest reading in place of the step's mean."""
    readings = record.readings
    if not len(readings):
        raise SoftSensorError("There are no readings to train on.")
    key: tuple[Any, ...] = ("grid", paper, len(readings), readings.clock.dated and len(record.lab))
    grid = cache[key] = cache.get(key) or fit_grid(record)
    grid = grid if means_only else with_best_last_row(grid, record)
    gauge = readings.tags.index(record.running.tag) if record.running else 0
    stream = StreamPreprocessor.start(grid, record.running, gauge)
    if record.knowledge.derived:
        stream.derivation = Derivation(readings.tags, record.knowledge.derived)
    # Provisional points are of use at the sample times, and where results are still to come.
    wanted = np.arange(len(readings)) >= len(readings) - HORIZON
    wanted[readings.times.searchsorted(record.lab.sampled, "right") - 1] = True
    wanted &= stream.needs_provisional(readings.times)
    key = ("prepared", paper, grid.step, grid.window, grid.last_row, np.packbits(wanted).tobytes())
    key += (len(readings),)
    if key not in cache:
        parts = [readings.values, *(readings.values[rows] for rows in by_grade(readings.grades))]
        stream.limits = None if paper else FailureLimits.of(*map(stream.while_running, parts))
        points = stream.push(readings.times, readings.values, wanted)
        if points is None or (points.idle | points.provisional).all():
            mend = "Check running." if record.running else "Give a later start, or other tags."
            raise SoftSensorError(f"No training row has readings while the unit runs. {mend}")
        skipped = points.idle | points.provisional
        ran = ~skipped if skipped.any() else slice(None)
        health = fit_health(points.values[ran], points.repeats[ran], standardise=not paper)
        if (restricted := record.knowledge.restricted(readings.tags)).any():
            health = replace(health, restricted=restricted)
        checked = health.check(points)
        whole = History(grid.window, 0 if paper else HORIZON, {})
        whole.append(points, checked.rows)
        history = replace(whole, columns=dict(whole.columns))
        if checked.errors is not None:
            history.with_errors(last := min(whole.count, HORIZON), checked.errors[-last:])
        history.forget()
        rows, fingerprints = (
            torch.from_numpy(checked.rows[ran]),
            RowFingerprints.of(readings),
        )
        cache[key] = TrainingRows(
            stream, health, fingerprints, history, points.steps[ran], rows, whole
        )
    return cache[key]


def wrap_predictor(fit: Fit, task: Task, health: Health, scale: TargetScale) -> Model:
    rows = np.linspace(0, len(task.steps) - 1, 256).astype(int)
    with torch.inference_mode():
        outputs = task.apply(lambda windows: torch.column_stack(fit.predictor(windows)), rows)
    if not np.isfinite(outputs).all():
        raise SoftSensorError("The fitted model gives no finite predictions. Try model=ridge.")
    squares = sensitivity(fit.predictor, task.windows(rows[8::16]), health.spreads)
    effects = fault_effects(fit.predictor, task.windows(rows[2::4]), health.spreads, squares)
    usual = max(float(np.quantile(outputs[:, 1], 0.98)), 1e-30)
    order = np.argsort(-squares, kind="stable")
    order = order if health.restricted is None else order[~health.restricted[order]]
    drivers = torch.from_numpy(order[:_DRIVERS].copy())
    return Model(fit.predictor, health, scale, usual, squares, drivers, effects)
