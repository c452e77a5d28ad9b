"""What a running sensor remembers, and the one function that moves it on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from softsensor.preprocessing.stream import StreamPreprocessor
from softsensor.sensor.feedback.corrector import NO_LAB, LabCorrector, Watcher
from softsensor.sensor.grades.model import GradedModel
from softsensor.sensor.grades.tracker import GradeTracker
from softsensor.sensor.history import History
from softsensor.sensor.model import Model
from softsensor.sensor.monitoring.effects import chosen_status
from softsensor.sensor.predictions import STATUS_NAMES, Predictions, Status
from softsensor.sensor.quantiles import student_t
from softsensor.storage import Stored


@dataclass(eq=False)
class SensorState(Stored, id="sensor_state"):
    """`stream` depends on the readings alone, and the rest on the target too."""

    stream: StreamPreprocessor
    history: History
    corrector: LabCorrector | None  # None: no lab feedback, and the spread is the model's own
    grades: GradeTracker | None = None

    def copy(self) -> Self:
        corrector = self.corrector and self.corrector.copy()
        grades = self.grades and self.grades.copy()
        return type(self)(self.stream.copy(), self.history.copy(), corrector, grades)

    def restarted(self, time: int) -> Self:
        """A cold start at this time, which keeps only the intervals' calibration."""
        corrector = self.corrector
        if corrector:
            feedback = corrector.feedback.restarted(corrector.grid.floor(int(time)))
            corrector = replace(corrector, feedback=feedback, waiting=NO_LAB)
        history = History(self.history.window, self.history.horizon, {})
        grades = self.grades and self.grades.restarted()
        return type(self)(self.stream.restarted(), history, corrector, grades)

    def factors(self, levels: tuple[float, ...]) -> list[float]:
        """Half widths of intervals, in stds; negative where too few results stand behind one."""
        if self.corrector:
            return self.corrector.factors(levels)
        return [student_t(level, 1e9) for level in levels]


def step(
    model: Model,
    state: SensorState,
    times: np.ndarray,
    values: np.ndarray,
    levels: tuple[float, ...],
    grades: np.ndarray | None = None,
    watchers: Sequence[Watcher] = (),
) -> Predictions:
    """Moves the state over rows of readings (rows x tags), and predicts for each.

    On the model's scale, the prediction is f(window) + the lab correction, and the interval is
    that ± factor(level) x std. The lab results that fall due on the way are used.
    """
    stream, history, factors = state.stream, state.history, np.empty((0, len(levels)))
    grid = stream.resampler.grid
    if grid.last_row == "point" and grid.floor(times[0]) == stream.step:
        is_new = np.isnan(history["predicted"][-1, 0])  # training predicts nothing
        factors = _predict(model, state, 1, levels) if is_new else np.array([state.factors(levels)])
        for watcher in watchers:
            watcher(1, slice(0, 1))
    if isinstance(model, GradedModel) and state.grades and grades is not None:
        taken = model.push(stream, times, values, state.grades.push(times, grades))
    else:
        taken = (new, model.health.check(new)) if (new := stream.push(times, values)) else None
    if taken:
        points, checked = taken
        history.append(points, checked.rows)
        model.effects.weigh(history, len(points.times), checked.errors)
        added = _predict(model, state, len(points.times), levels, watchers)
        factors = np.concatenate([factors, added]) if len(factors) else added
    rows, columns = history["times"].searchsorted(times, "right") - 1, history.columns
    factor, status = factors.take(rows - history.count, axis=0), columns["status"][rows]
    if np.count_nonzero(too_few := factor[:, 0] < 0):
        status[too_few & (status == Status.ok.value)] = Status.few_labels.value
    mean, spread, inflation, raw_std = columns["predicted"].take(rows, axis=0).T
    std, scale = spread * inflation, model.scale
    reach = np.abs(factor.T) * std
    ends = scale.back(np.concatenate([mean[None], mean - reach, mean + reach]))
    return Predictions(
        prediction=ends[0],
        std=scale.back_std(mean, std),
        bounds=ends[1:].reshape(2, -1, len(rows)).T,
        raw_std=scale.back_std(mean, raw_std),
        status=STATUS_NAMES[status],
        blame=columns["blame"].take(rows, axis=0),
    )


def _predict(
    model: Model,
    state: SensorState,
    count: int,
    levels: tuple[float, ...],
    watchers: Sequence[Watcher] = (),
) -> np.ndarray:
    """Predicts at the history's last points, and returns their factors (count x levels)."""
    history = state.history
    outputs = model.at(history, np.arange(history.count - count, history.count))
    names, last = ("predicted", "status", "blame", "effect", "off"), history.last(count)
    predicted, status, blame, effect, off = [history.columns[name][last] for name in names]
    predicted[:, 3] = np.sqrt(outputs.variance)
    if state.corrector:
        factors, of_lab = state.corrector.correct(outputs, model, history, levels, watchers)
    else:
        predicted[:, 0], predicted[:, 1], predicted[:, 2] = outputs.mean, predicted[:, 3], 1.0
        factors, of_lab = np.tile(state.factors(levels), (count, 1)), np.zeros(count, np.int8)
        for watcher in watchers:
            watcher(count, slice(0, count))
    chosen = chosen_status(status, effect, predicted[:, 1] * predicted[:, 2], of_lab)
    blame[chosen != status] = -1
    status[:] = chosen
    if np.count_nonzero(off):
        status[off], blame[off], predicted[off] = Status.off.value, -1, np.nan
    return factors
