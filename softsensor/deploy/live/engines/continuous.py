"""The live engine of a continuous sensor."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from softsensor.data.clock import DAY, MINUTE
from softsensor.data.grades import grade_name, grades_at
from softsensor.data.record import Lab
from softsensor.deploy.live.engines.base import Engine, Output, Receipt, Result, Sample, as_of
from softsensor.deploy.live.engines.timeline import Timeline
from softsensor.deploy.live.settings import LiveSettings
from softsensor.deploy.live.state import LiveState
from softsensor.io.values.streamed import as_readings
from softsensor.preprocessing.resampling import FOREVER, Grid, Resampler
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.sensor.explanation.ahead import AHEAD
from softsensor.sensor.explanation.extras import Extras
from softsensor.sensor.feedback.journal import JOURNAL
from softsensor.sensor.predictions import Predictions

_PAST_RESULTS = 200  # usual gaps between lab results that are looked back over after an outage
_COLD_RESULTS = 20  # and by a successor that cannot tell which of them it was trained on
_CLOCK_SKEW = 5 * MINUTE  # by which the lab's clock may be ahead of the plant's
_PAST_ROWS = 10  # of a step, at most, that are taken from the server's history


class ContinuousEngine(Engine):
    """Polls wait in a buffer until a prediction is due. The numbers do not depend on how long."""

    sensor: ContinuousSensor

    def __init__(self, state: LiveState, settings: LiveSettings) -> None:
        super().__init__(state, settings)
        sensor, grid = state.sensor, state.sensor.grid
        self.places = [sensor.tags.index(tag) for tag in self.tags]  # a formula reads only some
        self.step, hold = settings.step, grid.hold[self.places]
        self.lab_gap = int(
            (sensor.corrector.feedback.model.gap if sensor.corrector else 1) * self.step
        )
        rows = min(_PAST_ROWS, grid.step, self.step // settings.period)
        self.past_spacing = grid.step // rows * state.unit
        self.lab_delay = sensor.lab_delay * state.unit
        # Some servers give no time but that of the last change, so a set point is never stale.
        still = sensor.model.health.most_repeats[self.places] / 3 * self.step
        self.max_age = np.maximum(hold * float(state.unit), still)
        self.moves = self.max_age < FOREVER
        if settings.max_age:
            self.max_age[self.moves] = settings.max_age
        # A reading counts once towards its step's mean, as in a file. One that stands is renewed.
        self.renewed_after = np.minimum(hold * float(state.unit), 2 * self.step)
        self.counted = np.zeros(len(self.tags), np.int64)  # the source time of each tag's last
        self.buffer: list[tuple[np.ndarray, ...]] = []  # plant times, rows and their grades
        self.labels, self.grade = settings.labels, ""  # the last grade that was named
        self.predicted_at, self.ahead = 0, [np.nan] * len(AHEAD)
        self.extras = None if settings.ahead is None else Extras(ahead=settings.ahead // state.unit)
        # How much of the past warms the sensor up, and covers the samples now in the lab.
        self.look_back = (grid.window + 1) * self.step + self.lab_delay + 2 * self.lab_gap
        self.timeline = Timeline(state, settings.timezone, self.lab_gap)
        self.for_log = Resampler.start(Grid(grid.step, grid.origin, 1, hold))
        if sensor.corrector:  # a loaded one must replay its journal, which no poll should wait for
            sensor.corrector.feedback.state  # noqa: B018

    @property
    def line(self) -> int:
        return self.sensor.grid.floor(self.sensor.latest)

    @property
    def health(self) -> str:
        corrector = self.sensor.corrector
        if corrector is None or not self.state.inbox.seen:
            return "unknown"
        feedback = corrector.feedback.state
        if feedback.tracking.degraded:
            return "degraded"
        return "unknown" if self.line > feedback.step + corrector.overdue_after else "healthy"

    def unseen(self, now: int, samples: Sequence[Sample] = ()) -> tuple[int, int]:
        self.flush()
        self._anchor(now)
        outage = min(DAY, self.sensor.history.horizon * self.step) if self.state.said else 0
        readings = max(
            self.timeline.plant_time(self.sensor.latest), now - max(self.look_back, outage)
        )
        return readings, max(self.state.lab_from, now - _PAST_RESULTS * self.lab_gap)

    def catch_up(self, now: int, histories: Sequence[Sequence[Sample]]) -> None:
        since, grid = self.unseen(now)[0], self.sensor.grid
        end = self.timeline.plant_time(grid.times(grid.floor(self.timeline.sensor_time(now))))
        times = np.arange(end, since, -self.past_spacing)[::-1]
        values = np.empty((len(times), len(self.tags)))
        sources = np.empty(values.shape, np.int64)
        for tag, history in enumerate(histories[: len(self.tags)]):
            samples, newest = as_of(history, times)
            own_times, readings = self._arrays(samples, [self.tags[tag]] * len(samples))
            values[:, tag], sources[:, tag] = readings[newest], own_times[newest]
        # A history holds changes, so an old value stands, unless nothing at all was stored.
        is_recent = np.isfinite(values) & (times[:, None] - sources <= self.max_age)
        kept = self._is_enough(values) & is_recent[:, self._watched].any(axis=1)
        if kept.any():
            self.counted = np.where(sources[0] <= since, sources[0], 0)
            grades = np.full(len(times), "", object)
            if self.labels:  # before the first that is known, the sensor's last grade holds
                samples, newest = as_of(histories[-1], times)
                grades = np.array([self._grade_in(sample) for sample in samples], object)[newest]
            self._take_rows(times[kept], sources[kept], values[kept], grades[kept])
            self.flush()

    def logged_from(self, now: int) -> int:
        self._anchor(now, _COLD_RESULTS * self.lab_gap)
        return max(self.timeline.plant_time(self.sensor.latest), self.timeline.cold_from)

    def replay(self, now: int, readings: Iterable[pd.DataFrame], lab: pd.DataFrame | None) -> None:
        state, sensor = self.state, self.sensor
        if lab is not None:
            self._expect(sensor, lab)
        for frame in readings:
            times, rows = np.unique(self.timeline.sensor_time(frame.index.asi8), return_index=True)
            new = (times > sensor.latest) & (times <= self.timeline.sensor_time(now))
            if new.any():
                values = frame.reindex(columns=self.tags).to_numpy(float)[rows[new]]
                grades = frame.reindex(columns=["grade"], fill_value="").to_numpy(object)[
                    rows[new], 0
                ]
                grades[pd.isna(grades)] = ""  # where a file of that day had no such column
                self._keep(self._advance(sensor, times[new], values, grades))
                if not {*self.labels, *self.tags} <= set(frame):
                    state.warm_from = now + sensor.grid.window * self.step

    def take_result(self, result: Result, after_outage: bool) -> bool:
        value, inbox = self._number(result), self.state.inbox
        if np.isnan(value) or not inbox.is_new(result.time, value, self.lab_gap // 2, after_outage):
            return False
        self._queue(result.time - self.lab_delay * (self.settings.lab_time == "reported"), value)
        return True

    def take_listed(self, now: int, listed: Mapping[Any, float]) -> tuple[bool, bool]:
        """A result that has gone from between two others is withdrawn."""
        inbox, start = (
            self.state.inbox,
            max(self.state.lab_from, now - _PAST_RESULTS * self.lab_gap),
        )
        times = sorted(time for time in listed if start <= time <= now)[-JOURNAL:]
        new = [time for time in times if inbox.seen.get(str(time)) != listed[time]]
        for time in new:
            inbox.remember(time, listed[time])
            self._queue(time, listed[time])
        first, last = min(listed, default=0), max(listed, default=0)
        gone = [time for time in map(int, inbox.seen) if first < time < last and time not in listed]
        for time in gone:
            inbox.pending = [result for result in inbox.pending if result[0] != time]
            self.sensor.withdraw_lab(self.timeline.sensor_time(time))
            self.receipts.append(Receipt(time, inbox.seen.pop(str(time)), "withdrawn"))
        return bool(new or gone), now < last < now + DAY

    def take_other(self, target: str, result: Receipt) -> bool:
        sampled, sources = self.timeline.sensor_time(result.sampled), self._sources(target)
        for source in sources if self.state.origin is not None else ():
            if result.receipt == "withdrawn":
                source.withdraw_lab(sampled)
            elif result.receipt in ("used", "suspect"):
                source.add_lab(sampled, result.value)
        return bool(sources)

    def expect_other(self, target: str, lab: pd.DataFrame) -> None:
        for source in self._sources(target):
            self._expect(source, lab)

    def _sources(self, target: str) -> list[ContinuousSensor]:
        sensors = [source.sensor for source in getattr(self.sensor, "sources", ())]
        return [sensor for sensor in sensors if sensor.target.name == target]

    def _expect(self, sensor: ContinuousSensor, lab: pd.DataFrame) -> None:
        """Queues logged results, each for the time when it came."""
        lab = lab[lab["sampled"].array.asi8 >= self.state.lab_from]
        sampled, known = (lab[name].array.asi8 for name in ("sampled", "reported"))
        known = np.where(lab["reported"].isna(), sampled + self.lab_delay, known)
        values = lab["value"].to_numpy(float)
        results = Lab(self.timeline.sensor_time(sampled), self.timeline.sensor_time(known), values)
        if sensor.corrector:
            sensor.corrector.expect(results[sensor.target.admits(values)])

    def _queue(self, sampled: int, value: float) -> None:
        if sampled < self.state.lab_from:
            self.receipts.append(Receipt(sampled, value, "too_old"))
        elif not self.sensor.target.admits(value):
            self.receipts.append(Receipt(sampled, value, "out_of_bounds"))
        else:
            self.state.inbox.pending.append((sampled, value))

    def poll(self, now: int, samples: Sequence[Sample], stalled: int = 0) -> Output:
        self._anchor(now)
        if self.state.inbox.pending:
            future = self.state.inbox.drop_after(now + max(self.step, _CLOCK_SKEW))
            self.receipts += [Receipt(sampled, value, "future") for sampled, value in future]
        grade = self._grade_in(samples[-1]) if self.labels else ""
        samples = samples[: len(self.tags)]
        sources, values = self._arrays(samples, self.tags)
        bad, at = np.isnan(values), now + stalled
        ages = [min(abs(at - each.time), abs(at - each.confirmed)) for each in samples]
        stale = ~bad & (np.array(ages) > self.max_age)
        values[stale], failed = np.nan, bad | stale
        is_whole = not failed.any()
        if not (is_whole or self._is_enough(values)):
            self.flush()
            blamed = tuple(self.tags[tag] for tag in np.flatnonzero(failed))
            return Output(now, "input_missing" if bad.any() else "input_stuck", blame=blamed)
        if self.timeline.sensor_time(now) > self._latest:
            self._take_poll(now, sources, values, grade)
        if abs(now - self.predicted_at) >= self.settings.refresh:
            self.flush()
        if self.state.said is None:
            return Output(now, "warming_up")
        numbers, status, blame = self.state.said
        if status == "off":
            return Output(now, status)
        # At once, while the sensor itself still holds the last good reading.
        if not is_whole and (lost := failed & self.sensor.tags_that_matter()[self.places]).any():
            status = "input_missing" if bad[lost].any() else "input_stuck"
            blame = [self.tags[tag] for tag in np.flatnonzero(lost)]
        elif self.labels and not grade and status == "ok":
            status, blame = "input_missing", [self.sensor.grade]
        return self._output(now, status, numbers, blame)

    def _arrays(
        self, samples: Sequence[Sample], tags: Sequence[str] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """The samples' times and values. With no tags, they are lab results."""
        values = as_readings([sample.value for sample in samples], self.sensor.file_options, tags)
        return np.array([sample.time for sample in samples], np.int64), values

    @property
    def _latest(self) -> int:
        """The sensor's time of the last row, buffered or not."""
        return (
            self.timeline.sensor_time(int(self.buffer[-1][0][-1]))
            if self.buffer
            else self.sensor.latest
        )

    @property
    def _watched(self) -> np.ndarray:
        """The tags that move, if any do."""
        return self.moves | ~self.moves.any()

    def _is_enough(self, values: np.ndarray) -> np.ndarray:
        """Whether over half of the tags that move have a reading."""
        return np.isfinite(values[..., self._watched]).mean(axis=-1) > 0.5

    def _take_poll(self, now: int, sources: np.ndarray, values: np.ndarray, grade: str) -> None:
        """A reading from before the grid point that has just passed still counts towards it."""
        grid, time = self.sensor.grid, self.timeline.sensor_time(now)
        point = grid.times(grid.floor(time))
        if point - grid.step <= self._latest < point < time:
            early = sources <= self.timeline.plant_time(point)
            times = np.array([self.timeline.plant_time(point), now])
            sources = np.stack([np.where(early, sources, self.counted), sources])
            values = np.stack([np.where(early, values, np.nan), values])
            self._take_rows(
                times, sources, values, np.array([grade if early.all() else "", grade], object)
            )
        else:
            self._take_rows(np.array([now]), sources[None], values[None], np.array([grade], object))

    def _take_rows(
        self, plant_times: np.ndarray, sources: np.ndarray, values: np.ndarray, grades: np.ndarray
    ) -> None:
        """Buffers them. A grid point or a lab result calls for a prediction at once."""
        is_new = sources != np.concatenate([self.counted[None], sources[:-1]])
        stands = np.abs(plant_times[:, None] - sources) > self.renewed_after
        values, self.counted = np.where(is_new | stands, values, np.nan), sources[-1]
        # A poll is a row, as in a file, only if it brings a reading or passes a grid point.
        steps, rows = (
            self.sensor.grid.floor(self.timeline.sensor_time(plant_times)),
            is_new.any(axis=1),
        )
        if grades[-1] not in ("", self.grade):
            rows[-1], self.grade = True, grades[-1]
        if passes := steps[-1] > self.sensor.stream.step:
            rows |= np.diff(steps, prepend=self.sensor.stream.step) > 0
        if rows.any():
            self.buffer.append((plant_times[rows], values[rows], grades[rows]))
            if passes or self.state.inbox.pending:
                self.flush()

    def flush(self) -> None:
        """Lab results enter with the last row, where a twin without them shows their effect."""
        if not self.buffer:
            return
        state, sensor, twin = self.state, self.sensor, None
        plant_times, values, grades = map(np.concatenate, zip(*self.buffer, strict=True))
        self.buffer, self.predicted_at = [], int(plant_times[-1])
        times, grid = self.timeline.sensor_time(plant_times), sensor.grid
        # Formats 1 and 2 predict at grid points only.
        predicts = grid.last_row != "point" or grid.floor(times[-1]) > sensor.stream.step
        due = state.inbox.take(self.predicted_at) if predicts else []
        steps, means = self.for_log.push(times, values)
        named = grades_at(grid.times(steps), times, grades) if self.labels else steps
        if due:
            self._advance(sensor, times[:-1], values[:-1], grades[:-1])
            times, values, grades = times[-1:], values[-1:], grades[-1:]
            twin = sensor.copy() if self.settings.ramp and state.said else None
        receipts = [
            sensor.add_lab(self.timeline.sensor_time(sampled), value) for sampled, value in due
        ]
        said = self._advance(sensor, times, values, grades)
        for (sampled, value), receipt in zip(due, receipts, strict=True):
            fate = self._fate(sampled, value) if receipt == "waiting" else receipt
            self.receipts.append(Receipt(sampled, value, fate))
        if twin and said.status[-1] != "off":
            jump = said.prediction - self._advance(twin, times, values, grades).prediction
            state.ramps.append((self.predicted_at, jump.item(-1)))
        self._keep(said)
        for time, grade, row in zip(grid.times(steps), named, means.tolist(), strict=True):
            self.rows.append((self.timeline.plant_time(time), [grade] * len(self.labels) + row))

    def _advance(
        self, sensor: ContinuousSensor, times: np.ndarray, values: np.ndarray, grades: np.ndarray
    ) -> Predictions:
        own = grades if self.labels else None
        rows = np.full((len(times), len(sensor.tags)), np.nan)
        rows[:, self.places] = values
        return sensor.advance(times, rows, None, self.settings.level, own, self.extras)

    def _grade_in(self, sample: Sample) -> str:
        return grade_name(sample.value, self.sensor.file_options)

    def _keep(self, said: Predictions) -> None:
        numbers = [said.prediction.item(-1), said.std.item(-1), *said.bounds[-1, 0].tolist()]
        blame = [self.sensor.columns[tag] for tag in said.blame[-1] if tag >= 0]
        self.state.said = numbers, said.status[-1], blame
        if self.extras:
            self.ahead = [said.extras[name].item(-1) for name in AHEAD]

    def _output(
        self, now: int, status: str, numbers: Sequence[float], blame: Iterable[str], *batch: Any
    ) -> Output:
        """`ahead` is ramped as the prediction is."""
        output = super()._output(now, status, numbers, blame)
        if not self.extras:
            return output
        ahead, *ends = self.ahead
        ahead, _, *ends = super()._output(now, status, (ahead, 0, *ends), ()).numbers
        return replace(output, ahead=(ahead, *ends))

    def _fate(self, sampled: int, value: float) -> str:
        """Of a result that waited for the rows that have just been taken."""
        time = self.timeline.sensor_time(sampled)
        receipt = self.sensor.add_lab(time, value)
        if receipt != "repeat":
            return receipt
        return "suspect" if time in self.sensor.typos else "used"

    def _anchor(self, now: int, further_back: int = 0) -> None:
        if not self.timeline.continues_at(now):
            self.flush()
            self.timeline.start_cold(now - self.look_back - further_back)
