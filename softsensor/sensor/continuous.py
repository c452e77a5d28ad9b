"""The soft sensor of a continuous process. Evaluation, files and the live loop all run this."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any, Self

import numpy as np

from softsensor.data.clock import SECOND, format_times
from softsensor.data.knowledge.derived import with_derived
from softsensor.data.knowledge.knowledge import Knowledge
from softsensor.data.record import Clock, Lab, Readings
from softsensor.errors import SoftSensorError
from softsensor.sensor.explanation.extras import Extras
from softsensor.sensor.feedback.corrector import Receipt
from softsensor.sensor.model import Model
from softsensor.sensor.monitoring.fingerprints import RowFingerprints, continuity
from softsensor.sensor.predictions import Predictions, Status
from softsensor.sensor.quantiles import check_level
from softsensor.sensor.snapshot import Snapshot, example_grades, example_windows
from softsensor.sensor.state import SensorState, step
from softsensor.storage import Stored

Levels = float | tuple[float, ...]

_ROWS = 8192  # of readings that are worked on at once


@dataclass(frozen=True, eq=False)
class FittedSensor(Stored, id="fitted_sensor"):
    """What training has learnt. Any number of running sensors may share one."""

    tags: tuple[str, ...]
    units: dict[str, str]
    lab_delay: int
    training_period: tuple[int, int]  # the times of the first and last training rows
    file_options: dict[str, Any]
    model: Model
    fingerprints: RowFingerprints
    notes: tuple[str, ...] = ()
    shares: dict[str, float] = field(default_factory=dict)  # of the members of a blend
    grade: str | None = None  # the name of the column that says what is being made
    knowledge: Knowledge = field(default_factory=Knowledge)


@dataclass(eq=False)
class ContinuousSensor(Stored, id="continuous_sensor"):
    """Takes readings and lab results in plant order. Times are integers, as in `Record`."""

    fitted: FittedSensor
    state: SensorState
    clock: Clock  # it gains the repeated autumn hours that the sensor meets
    metrics: dict[str, Any] = field(default_factory=dict)

    tags = property(attrgetter("fitted.tags"))
    grade = property(attrgetter("fitted.grade"))
    knowledge = property(attrgetter("fitted.knowledge"))
    units = property(attrgetter("fitted.units"))
    lab_delay = property(attrgetter("fitted.lab_delay"))
    file_options = property(attrgetter("fitted.file_options"))
    fingerprints = property(attrgetter("fitted.fingerprints"))
    notes = property(attrgetter("fitted.notes"))
    shares = property(attrgetter("fitted.shares"))
    model = property(attrgetter("fitted.model"))
    target = property(attrgetter("fitted.model.scale.target"))
    stream = property(attrgetter("state.stream"))
    history = property(attrgetter("state.history"))
    corrector = property(attrgetter("state.corrector"))
    grid = property(attrgetter("state.stream.resampler.grid"))
    latest = property(attrgetter("state.stream.resampler.latest"))  # the last row's time

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the model's columns: `tags`, and then the derived tags."""
        return self.knowledge.columns(self.tags)

    @property
    def explained(self) -> tuple[str, ...]:
        """The inputs that have an effect in an explanation: `columns`, and then the grade."""
        return (*self.columns, self.grade) if self.grade else self.columns

    @property
    def typos(self) -> list[int]:
        """The sample times of the lab results that were set aside, in training or since."""
        return self.corrector.typos if self.corrector else []

    def copy(self) -> Self:
        return replace(self, state=self.state.copy(), metrics=dict(self.metrics))

    def restarted(self, time: int) -> Self:
        return replace(self, state=self.state.restarted(time))

    def advance(
        self,
        times: np.ndarray,
        values: np.ndarray,
        lab: Lab | None = None,
        level: Levels = 0.95,
        grades: np.ndarray | None = None,
        extras: Extras | None = None,
    ) -> Predictions:
        """Predicts for rows later than `latest`. Each result in `lab` is used once it is known.

        A sensor with grades needs each row's, as in `Readings`. A blank one holds the last.
        """
        levels = checked_levels(level)
        if self.grade and (grades is None or len(grades) != len(times)):
            raise SoftSensorError(f"The sensor needs each row's grade, from {self.grade!r}.")
        times, values = np.asarray(times, np.int64), np.asarray(values, np.float64)
        if values.shape != (len(times), len(self.tags)):
            raise SoftSensorError(f"Give one time and {len(self.tags)} readings for each row.")
        is_shuffled = len(times) > 1 and np.count_nonzero(times[1:] <= times[:-1])
        if is_shuffled or (len(times) and times.item(0) <= self.latest):
            raise SoftSensorError("Readings must come in time order, each time once.")
        if lab and self.corrector:
            self.corrector.expect(lab)
        move = partial(extras.step, self.explained) if extras else step
        parts = [
            move(self.model, self.state, times[rows], values[rows], levels, _part(grades, rows))
            for rows in (slice(row, row + _ROWS) for row in range(0, len(times), _ROWS))
        ]
        if len(times) > _ROWS // 8:
            self.history.forget()
        said = Predictions.join(parts, len(levels))
        if extras and not parts:
            return replace(said, extras=extras.empty(self.explained))
        if lab and parts and self.typos:
            return replace(said, set_aside=np.flatnonzero(np.isin(lab.sampled, self.typos)))
        return said

    def predict(
        self,
        readings: Readings,
        lab: Lab | None = None,
        level: Levels = 0.95,
        extras: Extras | None = None,
    ) -> Predictions:
        """Predicts for any period, and leaves the sensor as it is.

        Rows up to `latest` are replayed from a cold start; later ones go on from its state.
        """
        shift = 0 if self.clock.dated else self.fingerprints.shift(readings, self.latest)
        times, values = readings.times + shift, readings.values
        lab = Lab(lab.sampled + shift, lab.known + shift, lab.values) if lab else None
        past = int(times.searchsorted(self.latest, "right"))
        parts = []

        def run(sensor: Self, rows: slice, lab: Lab | None) -> Predictions:
            return sensor.advance(
                times[rows], values[rows], lab, level, _part(readings.grades, rows), extras
            )

        if past:
            parts.append(run(self.restarted(times[0]), slice(past), lab))
            start, end = self.fitted.training_period
            seen = (times[:past] >= start) & (times[:past] <= end) & (parts[0].status != "off")
            parts[0].status[seen] = Status.in_sample.name
        unplaced = shift and not past  # a file without times that repeats no training row
        link = "sure"
        if unplaced:
            tags = self.fitted.tags  # these may go on beyond the plant's own
            row = np.pad(values[0], (0, len(tags) - len(self.tags)), constant_values=np.nan)
            row = with_derived(row, tags, self.knowledge.derived)
            link = continuity(self.history, self.model.health, row)
        sensor = self.restarted(times[0]) if link == "none" else self.copy()
        parts.append(run(sensor, slice(past, None), lab))
        if link == "possible":
            first = slice(self.grid.window * self.grid.step)
            cold = run(self.restarted(times[0]), first, None).status
            parts[0].status[first][cold == "warming_up"] = "warming_up"
        return Predictions.join(parts, len(checked_levels(level)))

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
        _, spread, inflation, _ = self.history["predicted"][-1]
        matter = self.model.effects.matter(spread * inflation)
        return (
            matter @ self.knowledge.sources(self.fitted.tags) if self.stream.derivation else matter
        )

    def snapshot(self) -> Snapshot:
        """The sensor as it stands, as a pure function of windows of grid rows."""
        feedback = self.corrector.feedback if self.corrector else None
        snapshot = Snapshot.of(self.model, feedback, self.stream.step + 1)
        return replace(snapshot, derivation=self.stream.derivation)

    def export_inputs(self) -> dict[str, np.ndarray]:
        """Examples of the snapshot's inputs, by name."""
        inputs = {"readings": example_windows(self.model.health, self.history, self.tags)}
        if grades := self.state.grades:
            inputs["grade"] = example_grades(len(grades.names), self.grid.window)
        return inputs

    def export_metadata(self) -> dict[str, Any]:
        """What a program needs to know to feed the snapshot, and to make an interval."""
        grid, factor = self.grid, abs(self.state.factors((0.95,))[0])
        return {
            "window": grid.window,
            **(
                {"step_seconds": grid.step / SECOND}
                if self.clock.dated
                else {"step_rows": grid.step}
            ),
            "as_of": str(format_times(np.array([self.latest]), self.clock)[0]),
            "factor95": float(factor),
            **self.knowledge.export_metadata,
            **({"grades": self.state.grades.names} if self.state.grades else {}),
        }

    @property
    def export_scope(self) -> str:
        return (
            "It holds the lab correction as it stands now. Later lab feedback, the averaging of "
            "readings onto the grid, the status and the interval's bounds stay outside it."
        )


def _part(grades: np.ndarray | None, rows: slice) -> np.ndarray | None:
    return None if grades is None else grades[rows]


def checked_levels(level: Levels) -> tuple[float, ...]:
    levels = level if isinstance(level, tuple) else (level,)
    for each in levels:
        check_level(each)
    return levels
