"""A continuous sensor with the readings and lab results since its training."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from softsensor.data.cleaning.selection import narrow_record
from softsensor.data.clock import format_time, to_pandas
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.data.record import Lab, Readings, Record
from softsensor.deploy.live.engines.timeline import LIVE_ORIGIN
from softsensor.errors import SoftSensorError
from softsensor.evaluation.replay import newest_of_grade
from softsensor.experiments.upkeep.replay import Change, Replay, Scatter, fewer_old, last_result
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.sensor.feedback.model import EXTRA_VARIANCE, MODEL, VALUE

_VALIDATION = 0.2  # of the training results, as in `train`


@dataclass(eq=False)
class ContinuousReplay(Replay):
    """Rows up to `trained_until` are left out, whatever the files hold."""

    core: ContinuousSensor
    given: Readings
    given_lab: Lab
    trained_until: int
    notes: tuple[str, ...] = ()
    other_labs: Mapping[str, Lab] = field(default_factory=dict)  # of the sensor's other targets
    published: pd.DataFrame | None = None  # by row of `given`: what a live sensor really said
    origin: int | None = None  # of the live sensor whose logs these are

    def __post_init__(self) -> None:
        core, given = self.core, self.given
        self.shift = 0 if core.clock.dated else core.fingerprints.shift(given, core.latest)
        self.first = int(given.times.searchsorted(self.trained_until - self.shift, "right"))
        self.readings = given[self.first :]
        if not len(self.readings):
            raise SoftSensorError(
                "The sensor was trained on this whole period, up to "
                f"{format_time(self.trained_until, core.clock)}. Give the readings since then."
            )
        if self.first:
            self.notes += (f"Rows from the training period or before, not scored: {self.first:,}.",)
        self.lab = self.given_lab[self._has_readings(self.given_lab, self.readings)]
        self.rows = self.readings.times.searchsorted(self.lab.sampled, "right") - 1
        steps = core.grid.floor(self.readings.times)
        self.starts, self.case = np.unique(steps, return_index=True, return_inverse=True)[1:]

    def predict(self, fed: np.ndarray | None = None) -> pd.DataFrame:
        core = self.core.copy()
        for source in getattr(core, "sources", ()):
            if lab := self.other_labs.get(source.sensor.target.name):
                source.sensor.corrector.expect(_shifted(lab, self.shift))
        said = core.predict(self.readings, self.lab if fed is None else self.lab[fed[self.rows]])
        return said.table(self.readings, self.lab, core.columns)

    @cached_property
    def lines(self) -> pd.DataFrame:
        if self.published is None:
            return self.predict()
        measured, times = np.full(len(self.readings), np.nan), self.readings.times
        measured[self.rows] = self.lab.values
        index = to_pandas(times, self.readings.clock)
        lines = self.published[self.first :].reset_index(drop=True)
        return pd.DataFrame({index.name: index, "measured": measured}).join(lines)

    def uncorrected(self, tag: int = 0, offsets: np.ndarray | None = None) -> np.ndarray:
        readings, values = self.readings, self.readings.values
        if offsets is not None:
            values = values.copy()
            values[:, tag] -= offsets[self.case]
        sensor = self.core.restarted(readings.times[0])
        return sensor.advance(readings.times, values, grades=readings.grades).prediction

    def context(self) -> pd.DataFrame:
        readings, grid = self.readings, self.core.grid
        times, last = readings.times, np.full(len(readings), np.nan)
        if len(self.lab):
            last = last_result(self.lab, times, newest_of_grade(self.lab, readings, 0))
        local = pd.NaT
        if readings.clock.dated:
            local = to_pandas(times, readings.clock).tz_localize(None)
        duration = np.diff(times, append=times[-1] + 1).clip(max=max(grid.gap, grid.step))
        columns = {"case": self.case, "duration": duration, "time": local, "last_lab": last}
        return pd.DataFrame(columns)

    def cases(self) -> np.ndarray:
        off = (self.lines["status"] == "off").to_numpy()
        known = np.isfinite(self.readings.values) & ~off[:, None]
        sums = np.add.reduceat(np.where(known, self.readings.values, 0), self.starts)
        with np.errstate(invalid="ignore"):
            return sums / np.add.reduceat(known, self.starts, dtype=np.int32)

    def training_cases(self) -> np.ndarray:
        """The sensor's own memory of its last training rows, so that any saved sensor has them."""
        history, health, tags = self.core.history, self.core.model.health, len(self.core.tags)
        rows = history.grid_rows
        if not len(rows):
            return np.empty((0, tags))
        rows = rows[(history["times"][rows] <= self.trained_until) & ~history["idle"][rows]]
        values = history["readings"][rows, :tags].astype(float)
        return values * health.scale[:tags] + health.centre[:tags] if health.standardise else values

    def name(self, case: int) -> str:
        time, clock = int(self.readings.times[self.starts[case]]), self.readings.clock
        return format_time(time, clock)

    def scatter(self, rmse: float) -> Scatter:
        """The feedback keeps the last training results, and a bound on their held-out errors."""
        core = self.core
        sizes, errors = [], np.empty(0)
        if core.corrector:
            feedback = core.corrector.feedback
            entries = feedback.journal[feedback.times[:, 0] <= self.trained_until]
            entries = entries[np.isfinite(entries[:, EXTRA_VARIANCE])]
            errors = entries[:, VALUE] - entries[:, MODEL]
            sizes = [np.sqrt(np.mean(errors**2))] if len(errors) else []
            if np.isfinite(feedback.model.most_variance):
                sizes.append(np.sqrt(feedback.model.most_variance))
        if len(sizes) < 2:
            sizes.append(rmse / core.model.scale.back_std(np.zeros(1), np.ones(1)).item())
        return Scatter(float(max(sizes)), errors)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return self.core.model.scale.forward(values)

    @property
    def may_correct_tags(self) -> bool:
        return self.core.clock.dated

    def reliance(self) -> np.ndarray:
        squares = self.core.model.sensitivity
        if len(squares) > len(self.core.tags) + bool(self.core.grade):  # it has derived inputs
            return super().reliance()
        return squares[: len(self.core.tags)] / max(squares.sum(), 1e-300)

    def joined(self, held: int, change: Change | None) -> Record:
        old: Record = self.trained_on
        new, last = replace(self.readings, times=self.readings.times + self.shift), old.readings
        readings = replace(
            new,
            times=np.concatenate([last.times, new.times]),
            values=np.concatenate([last.values, new.values]),
            grades=None if new.grades is None else np.concatenate([last.grades, new.grades]),
        )
        lab = _shifted(self.given_lab, self.shift)
        lab = lab[(lab.sampled > old.lab.sampled[-1]) & self._has_readings(lab, readings)]
        parts = [(one.sampled, one.known, one.values) for one in (old.lab, lab)]
        lab = Lab(*map(np.concatenate, zip(*parts, strict=True)))
        test_start = int(new.times[self.starts[held]])
        if change:
            began = new.times[self.starts[change.case]]
            before = lab.sampled < began
            if change.tag is not None:
                readings.values[readings.times < began, change.tag] += change.size
            elif change.moves_results:
                lab.values[before] = change.results(lab.values[before], old.target)
            else:
                lab = lab[fewer_old(before, lab.sampled < test_start)]
        trained = lab.sampled[lab.sampled < test_start]
        hints = {key: value for key, value in old.file_options.items() if key != LIVE_ORIGIN}
        if self.origin is not None and readings.clock.dated:
            hints[LIVE_ORIGIN] = self.origin
        return replace(
            old,
            file_options=hints,
            readings=readings,
            lab=lab,
            validation_start=int(trained[-max(round(_VALIDATION * len(trained)), 2)]),
            test_start=test_start,
            running=old.running or old.late_running,
            late_running=None,
        )

    def described(self, options: DataOptions) -> Any:
        core, given = self.core, self.given[: self.first]
        readings, lab = replace(given, times=given.times + self.shift), self.given_lab
        start, end = core.fitted.training_period
        if not len(given) or readings.times[0] > (start + end) // 2:
            return None
        lab = _shifted(lab, self.shift)
        lab = lab[self._has_readings(lab, readings)]
        record = Record(readings, lab, core.target, core.lab_delay, 0, 0, core.units)
        record = replace(record, running=core.stream.running, file_options=core.file_options)
        options = replace(options, tags=(), exclude=(), running=None)  # the sensor has those
        return narrow_record(record, options, Notes(), split=False) if len(lab) > 1 else None

    def _has_readings(self, lab: Lab, readings: Readings) -> np.ndarray:
        times, grid = readings.times, self.core.grid
        rows = times.searchsorted(lab.sampled, "right") - 1
        near = lab.sampled - times[rows] <= max(grid.gap, grid.step)
        return (rows >= 0) & near & (lab.sampled <= times[-1])


def _shifted(lab: Lab, shift: int) -> Lab:
    return Lab(lab.sampled + shift, lab.known + shift, lab.values)
