"""Ties a continuous sensor's time to the plant's: at first, and again if the clock is set back."""

import numpy as np

from softsensor.data.clock import HOUR, to_pandas
from softsensor.data.record import Clock
from softsensor.deploy.live.state import LiveState
from softsensor.preprocessing.resampling import Ints

# In the file options of a sensor that was retrained on a live folder's logs: the origin of their
# times. With it, the sensor knows which of the logs it has learnt from.
LIVE_ORIGIN = "live_origin"


class Timeline:
    def __init__(self, state: LiveState, zone: str | None, lab_gap: int) -> None:
        self.state, self.zone, self.lab_gap = state, zone, lab_gap
        grid = state.sensor.grid
        self.bridged = min(grid.gap, 100 * grid.step)  # by how much the clock may go back
        self.cold_from = 0  # the plant's time of the last cold start

    def sensor_time(self, time: Ints) -> Ints:
        return (time - (self.state.origin or 0)) // self.state.unit

    def plant_time(self, time: int) -> int:
        return int(time) * self.state.unit + (self.state.origin or 0)

    def continues_at(self, now: int) -> bool:
        """Whether the sensor can go on at this time. If not, it must `start_cold`."""
        state, sensor, continues = self.state, self.state.sensor, True
        if state.origin is None:
            state.origin, continues = self._first_origin(now)
            if corrector := sensor.corrector:  # training's results may stand on the server too
                known = max(corrector.feedback.state.sampled, *corrector.waiting.sampled, 0)
                state.lab_from = self.plant_time(known) + self.lab_gap // 2
        return continues and self.sensor_time(now) >= sensor.latest - self.bridged

    def start_cold(self, since: int) -> None:
        """Places the plant's times from `since` on after all that the sensor has seen."""
        state, sensor = self.state, self.state.sensor
        state.lab_from, self.cold_from, step = since, since, sensor.grid.step * state.unit
        overlap = self.plant_time(sensor.latest + self.bridged) + 2 * step - since
        if overlap > 0 or not sensor.clock.dated:
            state.origin = (state.origin or 0) - -(-overlap // step) * step
        state.said, state.ramps, state.inbox.pending = None, [], []

    def _first_origin(self, now: int) -> tuple[int, bool]:
        """And whether the plant's times are known to continue those of training."""
        clock, zone = self.state.sensor.clock, self.zone
        if (origin := self.state.sensor.file_options.get(LIVE_ORIGIN)) is not None:
            return origin, True
        if clock.zone is not None or zone is None or not clock.dated:
            return 0, clock.zone is not None
        local = to_pandas(np.array([now]), Clock(True, zone)).tz_localize(None)[0].value
        return now - local - HOUR * len(clock.folds), True
