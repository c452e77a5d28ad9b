"""What the live sensor makes of each poll of the server. It does no input or output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from softsensor.data.files.clock import HOUR, to_pandas
from softsensor.data.record import Clock
from softsensor.deploy.live.settings import LiveSettings
from softsensor.deploy.live.state import LiveState
from softsensor.deploy.readings import as_readings
from softsensor.features.grid import FOREVER

# A numeric status node gets the place in this list.
STATUSES = (
    *("ok", "warming_up", "off", "input_missing", "input_stuck", "outside_training"),
    *("lab_overdue", "few_labels", "stopped"),
)
_PAST_RESULTS = 200  # usual gaps between lab results that are looked back over after an outage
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
        self.lab_gap = int((sensor.desk.feedback.gap if sensor.desk else 1) * self.step)
        self.lab_delay = sensor.lab_delay * state.unit
        # A source time moves only when the value does, so a set point is never stale.
        still = sensor.model.health.most_repeats / 3 * self.step
        self.max_age = np.maximum(grid.hold * float(state.unit), still)
        self.moves = self.max_age < FOREVER
        if settings.max_age:
            self.max_age[self.moves] = settings.max_age

    @property
    def look_back(self) -> int:
        """How much of the past warms the sensor up, and covers the samples now in the lab."""
        return (self.sensor.grid.window + 1) * self.step + self.lab_delay + 2 * self.lab_gap

    def unseen(self, now: int) -> tuple[int, int]:
        """From when on past readings and past lab results are of use."""
        self._anchor(now)
        readings = max(self._plant_time(self.sensor.latest), now - self.look_back)
        return readings, max(self.state.lab_from, now - _PAST_RESULTS * self.lab_gap)

    def catch_up(self, now: int, histories: Sequence[Sequence[Sample]]) -> None:
        """Takes each tag's past samples, as if they had been polled."""
        since, grid = self.unseen(now)[0], self.sensor.grid
        end = self._plant_time(grid.times(grid.floor(self._sensor_time(now))))
        rows = min(_PAST_ROWS, grid.step, self.step // self.settings.period)
        times = np.arange(end, since, -(grid.step // rows) * self.state.unit)[::-1]
        values, ages = np.empty((2, len(times), len(histories)))
        for tag, samples in enumerate(histories):
            samples = [Sample(0, None), *sorted(samples, key=lambda sample: sample.time)]
            sources, readings = self._arrays(samples)
            newest = sources.searchsorted(times, "right") - 1
            values[:, tag], ages[:, tag] = readings[newest], times - sources[newest]
        values[ages > self.max_age] = np.nan
        kept = self._is_enough(values)
        times, values = times[kept], values[kept]
        if len(times):
            self.sensor.advance(self._sensor_time(times[:-1]), values[:-1])
            self._take_row(int(times[-1]), values[-1])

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
        sources, values = self._arrays(samples)
        bad = np.isnan(values)
        stale = ~bad & (np.abs(now + stalled - sources) > self.max_age)
        values[stale] = np.nan
        failed = tuple(self.sensor.tags[tag] for tag in np.flatnonzero(bad | stale))
        failure = "input_missing" if bad.any() else "input_stuck"
        if not self._is_enough(values):
            return Output(now, failure, blame=failed)
        if self._sensor_time(now) > self.sensor.latest:
            self._take_row(now, values)
        if self.state.said is None:
            return Output(now, "warming_up")
        numbers, status, blame = self.state.said
        if status == "off":
            return Output(now, status)
        if failed:  # at once, while the sensor itself still holds the last good reading
            status, blame = failure, list(failed)
        quality = "good" if status == "ok" else "uncertain"
        return Output(now, status, quality, self._ramped(now, *numbers), tuple(blame))

    def _arrays(self, samples: Sequence[Sample]) -> tuple[np.ndarray, np.ndarray]:
        values = as_readings([sample.value for sample in samples], self.sensor.file_options)
        return np.array([sample.time for sample in samples], np.int64), values

    def _is_enough(self, values: np.ndarray) -> np.ndarray:
        """Whether over half of the tags that move have a reading."""
        usable = np.isfinite(values[..., self.moves] if self.moves.any() else values)
        return usable.mean(axis=-1) > 0.5

    def _take_row(self, now: int, values: np.ndarray) -> None:
        """Lab results enter with a new grid point, where a twin without them shows their effect."""
        state, sensor, grid = self.state, self.sensor, self.sensor.grid
        times = np.array([self._sensor_time(now)])
        point, twin = grid.times(grid.floor(int(times[0]))), None
        due = state.inbox.take(self._plant_time(point)) if point > sensor.latest else []
        if due and self.settings.ramp and state.said:
            twin = sensor.copy()
        for sampled, value in due:
            receipt = sensor.add_lab(self._sensor_time(sampled), value)
            self.receipts.append((sampled, value, receipt))
        said = sensor.advance(times, values[None], level=self.settings.level)
        if twin and said.status[0] != "off":
            jump = said.prediction - twin.advance(times, values[None]).prediction
            state.ramps.append((now, jump.item()))
        numbers = [said.prediction.item(), said.std.item(), *said.bounds[0, 0].tolist()]
        state.said = numbers, said.status[0], [sensor.tags[at] for at in said.blame[0] if at >= 0]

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

    def _sensor_time(self, time: int | np.ndarray) -> int:
        return (time - self.state.origin) // self.state.unit  # type: ignore[operator,return-value]

    def _plant_time(self, time: int) -> int:
        return int(time) * self.state.unit + (self.state.origin or 0)

    def _anchor(self, now: int) -> None:
        """Ties the sensor's time to the plant's: at first, and again if the clock is set back."""
        state, sensor = self.state, self.sensor
        continues = True
        if state.origin is None:
            state.origin, continues = self._first_origin(now)
            if sensor.desk:  # the results that training has seen may stand on the server too
                known = max(sensor.desk.feedback.state.sampled, *sensor.desk.waiting.sampled, 0)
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
