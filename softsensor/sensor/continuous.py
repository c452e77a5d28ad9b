"""The soft sensor of a continuous process. Evaluation, files and the live loop all run this."""

import math
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from softsensor.data.clock import SECOND, format_times
from softsensor.data.record import Clock, Lab, Readings, Target
from softsensor.errors import SoftSensorError
from softsensor.preprocessing.resampling import Grid
from softsensor.preprocessing.stream import StreamPreprocessor
from softsensor.sensor.feedback.corrector import NO_LAB, LabCorrector, Receipt
from softsensor.sensor.history import History
from softsensor.sensor.model import Model, history_columns
from softsensor.sensor.monitoring.effects import chosen_status
from softsensor.sensor.monitoring.fingerprints import RowFingerprints, continuity
from softsensor.sensor.predictions import STATUS_NAMES, Predictions, Status
from softsensor.sensor.quantiles import check_level, student_t
from softsensor.sensor.snapshot import Snapshot, example_windows
from softsensor.storage import Stored

Levels = float | tuple[float, ...]

_SIDES = np.array([-1.0, 1.0])
_ROWS = 8192  # of readings that are worked on at once


@dataclass(eq=False)
class ContinuousSensor(Stored, id="continuous_sensor"):
    """Takes readings and lab results in plant order. Times are integers, as in `Record`."""

    tags: tuple[str, ...]
    units: dict[str, str]
    clock: Clock
    lab_delay: int
    training_period: tuple[int, int]  # the times of the first and last training rows
    file_options: dict[str, Any]
    model: Model
    fingerprints: RowFingerprints
    stream: StreamPreprocessor
    history: History
    corrector: LabCorrector | None  # None: no lab feedback, and the spread is the model's own
    notes: tuple[str, ...] = ()
    shares: dict[str, float] = field(default_factory=dict)  # of the members of a blend
    metrics: dict[str, Any] = field(default_factory=dict)

    @property
    def target(self) -> Target:
        return self.model.scale.target

    @property
    def grid(self) -> Grid:
        return self.stream.resampler.grid

    @property
    def latest(self) -> int:
        """The time of the last row of readings."""
        return self.stream.resampler.latest

    @property
    def suspects(self) -> list[int]:
        """The sample times of the lab results that were set aside, in training or since."""
        return self.corrector.suspects if self.corrector else []

    def copy(self) -> Self:
        corrector = self.corrector.copy() if self.corrector else None
        stream, history = self.stream.copy(), self.history.copy()
        return replace(
            self, stream=stream, history=history, corrector=corrector, metrics=dict(self.metrics)
        )

    def advance(
        self, times: np.ndarray, values: np.ndarray, lab: Lab | None = None, level: Levels = 0.95
    ) -> Predictions:
        """Predicts for rows later than `latest`. Each result in `lab` is used once it is known."""
        levels = _levels(level)
        times, values = np.asarray(times, np.int64), np.asarray(values, np.float64)
        if values.shape != (len(times), len(self.tags)):
            raise SoftSensorError(f"Give one time and {len(self.tags)} readings for each row.")
        if len(times) and (times[0] <= self.latest or (times[1:] <= times[:-1]).any()):
            raise SoftSensorError("Readings must come in time order, each time once.")
        if lab and self.corrector:
            self.corrector.expect(lab)
        parts = [
            self._advance(times[start : start + _ROWS], values[start : start + _ROWS], levels)
            for start in range(0, len(times), _ROWS)
        ]
        if len(times) > _ROWS // 8:
            self.history.forget()
        said = Predictions.join(parts, len(levels))
        if lab and parts and self.suspects:
            return replace(said, set_aside=np.flatnonzero(np.isin(lab.sampled, self.suspects)))
        return said

    def predict(
        self, readings: Readings, lab: Lab | None = None, level: Levels = 0.95
    ) -> Predictions:
        """Predicts for any period, and leaves the sensor as it is.

        Rows up to `latest` are replayed from a cold start; later ones go on from its state.
        """
        shift = 0 if self.clock.dated else self.fingerprints.shift(readings, self.latest)
        times, values = readings.times + shift, readings.values
        lab = Lab(lab.sampled + shift, lab.known + shift, lab.values) if lab else None
        past = int(times.searchsorted(self.latest, "right"))
        parts = []
        if past:
            parts.append(self._restarted(times[0]).advance(times[:past], values[:past], lab, level))
            start, end = self.training_period
            seen = (times[:past] >= start) & (times[:past] <= end) & (parts[0].status != "off")
            parts[0].status[seen] = Status.in_sample.name
        unplaced = shift and not past  # a file without times that repeats no training row
        link = continuity(self.history, self.model.health, values[0]) if unplaced else "sure"
        sensor = self._restarted(times[0]) if link == "none" else self.copy()
        parts.append(sensor.advance(times[past:], values[past:], lab, level))
        if link == "possible":
            first = slice(self.grid.window * self.grid.step)
            cold = self._restarted(times[0]).advance(times[first], values[first]).status
            parts[0].status[first][cold == "warming_up"] = "warming_up"
        return Predictions.join(parts, len(_levels(level)))

    def add_lab(self, sampled: int, value: float, known: int | None = None) -> Receipt:
        """Enters a result, or corrects the one of that sample. By default it is known now.

        It takes effect at the next row. The receipt says what became of it.
        """
        if not math.isfinite(value):
            raise SoftSensorError(f"A lab result must be a finite number, not {value}.")
        if self.corrector is None:
            return "no_feedback"
        times = np.array([sampled, max(sampled, self.latest if known is None else known)], np.int64)
        lab = Lab(times[:1], times[1:], np.array([value], float))
        if times[1] > self.latest:
            self.corrector.expect(lab)
            return "waiting"
        return self.corrector.enter(lab, self.model, self.history)

    def withdraw_lab(self, sampled: int) -> bool:
        """Forgets the result of that sample, and says whether there was one to forget."""
        return self.corrector is not None and self.corrector.withdraw(sampled)

    def tags_that_matter(self) -> np.ndarray:
        """Whether the loss of each tag would show beside the last prediction's own error."""
        _, spread, inflation, _ = self.history["issued"][-1]
        return self.model.effects.matter(spread * inflation)

    def snapshot(self) -> Snapshot:
        """The sensor as it stands, as a pure function of windows of grid rows."""
        return Snapshot.of(
            self.model, self.corrector.feedback if self.corrector else None, self.stream.step + 1
        )

    def export_inputs(self) -> dict[str, np.ndarray]:
        """Examples of the snapshot's inputs, by name."""
        return {"readings": example_windows(self.model.health, self.history, self.tags)}

    def export_metadata(self) -> dict[str, Any]:
        """What a program needs to know to feed the snapshot, and to make an interval."""
        grid, factor = self.grid, NormalDist().inv_cdf(0.975)
        if self.corrector:
            factor = abs(self.corrector.factors((0.95,))[0])
        return {
            "window": grid.window,
            **(
                {"step_seconds": grid.step / SECOND}
                if self.clock.dated
                else {"step_rows": grid.step}
            ),
            "as_of": str(format_times(np.array([self.latest]), self.clock)[0]),
            "factor95": float(factor),
        }

    @property
    def export_scope(self) -> str:
        return (
            "It holds the lab correction as it stands now. Later lab feedback, the averaging of "
            "readings onto the grid, the status and the interval's bounds stay outside it."
        )

    def _restarted(self, time: int) -> Self:
        corrector = self.corrector
        if corrector:
            feedback = corrector.feedback.restarted(self.grid.floor(int(time)))
            corrector = replace(corrector, feedback=feedback, waiting=NO_LAB)
        stream = StreamPreprocessor.start(
            self.grid, self.tags, self.stream.running, self.stream.limits
        )
        history = replace(self.history, columns={}, count=0, errors=None)
        return replace(self, stream=stream, history=history, corrector=corrector)

    def _advance(
        self, times: np.ndarray, values: np.ndarray, levels: tuple[float, ...]
    ) -> Predictions:
        history, factors = self.history, np.empty((0, len(levels)))
        if self.grid.last_row == "point" and self.grid.floor(times[0]) == self.stream.step:
            is_issued = not np.isnan(history["issued"][-1, 0])  # training issues nothing
            factors = np.array([self._factors(levels)]) if is_issued else self._issue(1, levels)
        if points := self.stream.push(times, values):
            checked = self.model.health.check(points)
            history.append(**history_columns(points, checked.rows))
            self.model.effects.weigh(history, len(points.steps), checked.errors)
            factors = np.concatenate([factors, self._issue(len(points.steps), levels)])
        rows = history["times"].searchsorted(times, "right") - 1
        factor, status = factors[rows - history.count], history["status"][rows]
        status[(factor[:, 0] < 0) & (status == Status.ok.value)] = Status.few_labels.value
        mean, spread, inflation, raw_std = history["issued"][rows].T
        std, scale = spread * inflation, self.model.scale
        reach = (np.abs(factor) * std[:, None])[:, :, None] * _SIDES
        return Predictions(
            prediction=scale.back(mean),
            std=scale.back_std(mean, std),
            bounds=scale.back(mean[:, None, None] + reach),
            raw_std=scale.back_std(mean, raw_std),
            status=STATUS_NAMES[status],
            blame=history["blame"][rows],
        )

    def _factors(self, levels: tuple[float, ...]) -> list[float]:
        return (
            self.corrector.factors(levels)
            if self.corrector
            else [student_t(p, 1e9) for p in levels]
        )

    def _issue(self, count: int, levels: tuple[float, ...]) -> np.ndarray:
        """Predicts at the history's last points, and returns the interval's factor for each."""
        added = slice(self.history.count - count, self.history.count)
        outputs = self.model.at(self.history, np.arange(added.start, added.stop))
        issued, status = self.history["issued"][added], self.history["status"][added]
        issued[:, 3] = np.sqrt(outputs.variance)
        if self.corrector:
            factors, of_lab = self.corrector.correct(outputs, self.model, self.history, levels)
        else:
            issued[:, 0], issued[:, 1], issued[:, 2] = outputs.mean, issued[:, 3], 1.0
            factors = np.tile(self._factors(levels), (len(issued), 1))
            of_lab = np.zeros(count, np.int8)
        std, off = issued[:, 1] * issued[:, 2], self.history["off"][added]
        chosen = chosen_status(status, self.history["effect"][added], std, of_lab)
        self.history["blame"][added][off | (chosen != status)] = -1
        status[:], issued[off] = np.where(off, Status.off.value, chosen), np.nan
        return factors


def _levels(level: Levels) -> tuple[float, ...]:
    levels = level if isinstance(level, tuple) else (level,)
    for each in levels:
        check_level(each)
    return levels
