"""What the live sensor makes of each poll of the server. It does no input or output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from softsensor.data.clock import DAY, HOUR, MINUTE, to_pandas
from softsensor.data.record import Clock
from softsensor.deploy.live.settings import LiveSettings
from softsensor.deploy.live.state import LiveState
from softsensor.io.values.streamed import as_readings
from softsensor.preprocessing.resampling import FOREVER, Ints

# A numeric status node gets the place in this list.
STATUSES = (
    *("ok", "warming_up", "off", "input_missing", "input_stuck", "outside_training"),
    *("lab_overdue", "few_labels", "stopped", "lab_disagrees", "degraded"),
)
_PAST_RESULTS = 200  # usual gaps between lab results that are looked back over after an outage
_CLOCK_SKEW = 5 * MINUTE  # by which the lab's clock may be ahead of the plant's
_PAST_ROWS = 10  # of a step, at most, that are taken from the server's history


class Sample(NamedTuple):
    time: int  # the source time
    value: object  # None unless its status is Good


@dataclass(frozen=True)
class Output:
    time: int
    status: str
    quality: str = "bad"  # good, uncertain or bad
    numbers: tuple[float, ...] = (np.nan,) * 4  # prediction, std, lower, upper
    blame: tuple[str, ...] = ()


class Engine:
    def __init__(self, state: LiveState, settings: LiveSettings) -> None:
        self.state, self.settings, self.sensor = state, settings, state.sensor
        self.receipts: list[tuple[int, float, str]] = []  # for the caller to take away
        sensor, grid = state.sensor, state.sensor.grid
        self.step = grid.step * state.unit
        self.lab_gap = int(
            (sensor.corrector.feedback.model.gap if sensor.corrector else 1) * self.step
        )
        rows = min(_PAST_ROWS, grid.step, self.step // settings.period)
        self.past_spacing = grid.step // rows * state.unit
        self.lab_delay = sensor.lab_delay * state.unit
        # A source time moves only when the value does, so a set point is never stale.
        still = sensor.model.health.most_repeats / 3 * self.step
        self.max_age = np.maximum(grid.hold * float(state.unit), still)
        self.moves = self.max_age < FOREVER
        if settings.max_age:
            self.max_age[self.moves] = settings.max_age
        # A reading counts once towards its step's mean, as in a file. One that stands is renewed.
        self.renewed_after = np.minimum(grid.hold * float(state.unit), 2 * self.step)
        self.counted = np.zeros(len(sensor.tags), np.int64)  # the source time of each tag's last

    @property
    def look_back(self) -> int:
        """How much of the past warms the sensor up, and covers the samples now in the lab."""
        return (self.sensor.grid.window + 1) * self.step + self.lab_delay + 2 * self.lab_gap

    def unseen(self, now: int) -> tuple[int, int]:
        """From when on past readings and past lab results are of use."""
        self._anchor(now)
        outage = min(DAY, self.sensor.history.horizon * self.step) if self.state.said else 0
        readings = max(self._plant_time(self.sensor.latest), now - max(self.look_back, outage))
        return readings, max(self.state.lab_from, now - _PAST_RESULTS * self.lab_gap)

    def catch_up(self, now: int, histories: Sequence[Sequence[Sample]]) -> None:
        """Takes each tag's past samples, as if they had been polled."""
        since, grid = self.unseen(now)[0], self.sensor.grid
        end = self._plant_time(grid.times(grid.floor(self._sensor_time(now))))
        times = np.arange(end, since, -self.past_spacing)[::-1]
        values = np.empty((len(times), len(histories)))
        sources = np.empty(values.shape, np.int64)
        for tag, samples in enumerate(histories):
            samples = [Sample(0, None), *sorted(samples, key=lambda sample: sample.time)]
            own_times, readings = self._arrays(samples, [self.sensor.tags[tag]] * len(samples))
            newest = own_times.searchsorted(times, "right") - 1
            values[:, tag], sources[:, tag] = readings[newest], own_times[newest]
        values[times[:, None] - sources > self.max_age] = np.nan
        kept = self._is_enough(values)
        if kept.any():
            self.counted = np.where(sources[0] <= since, sources[0], 0)
            self._take_rows(times[kept], sources[kept], values[kept])

    def take_result(self, sample: Sample, after_outage: bool) -> bool:
        """Takes what stands on the lab's node, and says whether that is a new result."""
        (value,) = self._arrays([sample])[1].tolist()
        inbox, least_gap = self.state.inbox, self.lab_gap // 2
        if np.isnan(value) or not inbox.is_new(sample.time, value, least_gap, after_outage):
            return False
        sampled = sample.time - self.lab_delay * (self.settings.lab_time == "reported")
        if sampled < self.state.lab_from:
            self.receipts.append((sampled, value, "too_old"))
        elif not self.sensor.target.admits(value):
            self.receipts.append((sampled, value, "out_of_bounds"))
        else:
            inbox.pending.append((sampled, value))
        return True

    def poll(self, now: int, samples: Sequence[Sample], stalled: int = 0) -> Output:
        """`stalled` is for how long the plant's clock has stood at `now`."""
        self._anchor(now)
        future = self.state.inbox.drop_after(now + max(self.step, _CLOCK_SKEW))
        self.receipts += [(sampled, value, "future") for sampled, value in future]
        sources, values = self._arrays(samples, self.sensor.tags)
        bad = np.isnan(values)
        stale = ~bad & (np.abs(now + stalled - sources) > self.max_age)
        values[stale] = np.nan
        if not self._is_enough(values):
            failed = tuple(self.sensor.tags[tag] for tag in np.flatnonzero(bad | stale))
            return Output(now, "input_missing" if bad.any() else "input_stuck", blame=failed)
        if self._sensor_time(now) > self.sensor.latest:
            self._take_poll(now, sources, values)
        if self.state.said is None:
            return Output(now, "warming_up")
        numbers, status, blame = self.state.said
        if status == "off":
            return Output(now, status)
        # At once, while the sensor itself still holds the last good reading.
        if (lost := (bad | stale) & self.sensor.tags_that_matter()).any():
            status = "input_missing" if bad[lost].any() else "input_stuck"
            blame = [self.sensor.tags[tag] for tag in np.flatnonzero(lost)]
        quality = "good" if status == "ok" else "uncertain"
        return Output(now, status, quality, self._ramped(now, *numbers), tuple(blame))

    def _arrays(
        self, samples: Sequence[Sample], tags: Sequence[str] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """The samples' times and values. With no tags, they are lab results."""
        values = as_readings([sample.value for sample in samples], self.sensor.file_options, tags)
        return np.array([sample.time for sample in samples], np.int64), values

    def _is_enough(self, values: np.ndarray) -> np.ndarray:
        """Whether over half of the tags that move have a reading."""
        usable = np.isfinite(values[..., self.moves] if self.moves.any() else values)
        return usable.mean(axis=-1) > 0.5

    def _take_poll(self, now: int, sources: np.ndarray, values: np.ndarray) -> None:
        """A reading from before the grid point that has just passed still counts towards it."""
        grid, time = self.sensor.grid, self._sensor_time(now)
        point = grid.times(grid.floor(time))
        if point - grid.step <= self.sensor.latest < point < time:
            early = sources <= self._plant_time(point)
            times = np.array([self._plant_time(point), now])
            sources = np.stack([np.where(early, sources, self.counted), sources])
            self._take_rows(times, sources, np.stack([np.where(early, values, np.nan), values]))
        else:
            self._take_rows(np.array([now]), sources[None], values[None])

    def _take_rows(self, plant_times: np.ndarray, sources: np.ndarray, values: np.ndarray) -> None:
        """Lab results enter with the last row, where a twin without them shows their effect."""
        state, sensor, grid = self.state, self.sensor, self.sensor.grid
        is_new = sources != np.vstack([self.counted, sources[:-1]])
        stands = plant_times[:, None] - sources > self.renewed_after
        values, self.counted = np.where(is_new | stands, values, np.nan), sources[-1]
        times, twin = self._sensor_time(plant_times), None
        # A poll is a row, as in a file, only if it brings a reading or passes a grid point.
        rows = is_new.any(axis=1) | (np.diff(grid.floor(times), prepend=sensor.stream.step) > 0)
        if not rows.any():
            return
        plant_times, times, values = plant_times[rows], times[rows], values[rows]
        sensor.advance(times[:-1], values[:-1])
        times, values, due = times[-1:], values[-1:], state.inbox.take(int(plant_times[-1]))
        if due and self.settings.ramp and state.said:
            twin = sensor.copy()
        receipts = [sensor.add_lab(self._sensor_time(sampled), value) for sampled, value in due]
        said = sensor.advance(times, values, level=self.settings.level)
        for (sampled, value), receipt in zip(due, receipts, strict=True):
            fate = self._fate(sampled, value) if receipt == "waiting" else receipt
            self.receipts.append((sampled, value, fate))
        if twin and said.status[-1] != "off":
            jump = said.prediction - twin.advance(times, values).prediction
            state.ramps.append((int(plant_times[-1]), jump.item(-1)))
        numbers = [said.prediction.item(-1), said.std.item(-1), *said.bounds[-1, 0].tolist()]
        blame = [sensor.tags[tag] for tag in said.blame[-1] if tag >= 0]
        state.said = numbers, said.status[-1], blame

    def _fate(self, sampled: int, value: float) -> str:
        """Of a result that waited for the rows that have just been taken."""
        time = self._sensor_time(sampled)
        receipt = self.sensor.add_lab(time, value)
        if receipt != "repeat":
            return receipt
        return "suspect" if time in self.sensor.typos else "used"

    def _ramped(
        self, now: int, prediction: float, std: float, lower: float, upper: float
    ) -> tuple[float, ...]:
        """The interval takes a correction at once, and widens to hold the ramped prediction."""
        state, length, target = self.state, self.settings.ramp, self.sensor.target
        state.ramps = [(start, size) for start, size in state.ramps if abs(now - start) < length]
        if state.ramps:
            prediction -= sum(size * (1 - abs(now - start) / length) for start, size in state.ramps)
            least = 0.0 if target.log and target.lower is None else target.lower
            prediction = float(np.clip(prediction, least, target.upper))
        return prediction, std, min(lower, prediction), max(upper, prediction)

    def _sensor_time(self, time: Ints) -> Ints:
        return (time - (self.state.origin or 0)) // self.state.unit

    def _plant_time(self, time: int) -> int:
        return int(time) * self.state.unit + (self.state.origin or 0)

    def _anchor(self, now: int) -> None:
        """Ties the sensor's time to the plant's: at first, and again if the clock is set back."""
        state, sensor = self.state, self.sensor
        continues = True
        if state.origin is None:
            state.origin, continues = self._first_origin(now)
            if sensor.corrector:  # the results that training has seen may stand on the server too
                known = max(
                    sensor.corrector.feedback.state.sampled, *sensor.corrector.waiting.sampled, 0
                )
                state.lab_from = self._plant_time(known) + self.lab_gap // 2
        bridged = min(sensor.grid.gap, 100 * sensor.grid.step)
        if continues and self._sensor_time(now) >= sensor.latest - bridged:
            return
        # Start cold, after all that the sensor has seen.
        state.lab_from = now - self.look_back
        overlap = self._plant_time(sensor.latest + bridged) + 2 * self.step - state.lab_from
        if overlap > 0 or not sensor.clock.dated:
            state.origin -= -(-overlap // self.step) * self.step
        state.said, state.ramps, state.inbox.pending = None, [], []

    def _first_origin(self, now: int) -> tuple[int, bool]:
        """And whether the plant's times are known to continue those of training."""
        clock, zone = self.sensor.clock, self.settings.timezone
        if clock.zone is not None or zone is None or not clock.dated:
            return 0, clock.zone is not None
        local = to_pandas(np.array([now]), Clock(True, zone)).tz_localize(None)[0].value
        return now - local - HOUR * len(clock.folds), True
