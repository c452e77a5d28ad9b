"""The live engine of a sensor for the quality during a batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from softsensor.data.clock import DAY, SECOND
from softsensor.data.record import Lab
from softsensor.data.trajectories import Trajectory
from softsensor.deploy.live.engines.base import Output, Receipt, Result
from softsensor.deploy.live.engines.batches import BatchEngine
from softsensor.deploy.live.state import LiveBatch
from softsensor.sensor.trajectory.sensor import TrajectorySensor


class TrajectoryEngine(BatchEngine):
    """Each prediction replays the batch so far. A result is for the batch that ran at its time."""

    sensor: TrajectorySensor
    kept = 3  # so that a late result is logged with its batch
    most_rows = 20_000

    def take_result(self, result: Result, after_outage: bool) -> bool:
        value, inbox = self._number(result), self.state.inbox
        if np.isnan(value) or not inbox.is_new(result.time, value, self.spacing, after_outage):
            return False
        delay = self._plant_length(self.sensor.lab_delay) * (self.settings.lab_time == "reported")
        self._enter(result.time - delay, value)
        return True

    def take_listed(self, now: int, listed: Mapping[Any, float]) -> tuple[bool, bool]:
        inbox = self.state.inbox
        new = [time for time in listed if time <= now and inbox.seen.get(str(time)) != listed[time]]
        for time in new:
            inbox.remember(time, listed[time])
            self._enter(time, listed[time])
        return bool(new), now < max(listed, default=0) < now + DAY

    def _take_logged(self, lab: pd.DataFrame) -> None:
        times = (lab[name].array.asi8.tolist() for name in ("sampled", "reported"))
        for sampled, known, value in zip(*times, lab["value"].tolist(), strict=True):
            self._enter(sampled, value, known)

    def _enter(self, sampled: int, value: float, known: int | None = None) -> None:
        """By default, it is known from the batch's next row on."""
        reach = self._plant_length(self.sensor.fitted.reach)
        ran = [
            one
            for one in self.state.batches
            if one.start - reach <= sampled
            and (not one.finished or sampled <= one.times[-1] + reach)
        ]
        batch = next(
            (one for one in reversed(ran) if one.start <= sampled), ran[-1] if ran else None
        )
        if batch is None or not self.sensor.target.admits(value):
            self.receipts.append(
                Receipt(sampled, value, "out_of_bounds" if batch else "no_readings")
            )
            return
        others = [result for result in batch.results if result[0] != sampled]
        known = max(known or int(batch.times[-1]) + 1, sampled)
        batch.results = sorted([*others, (sampled, known, value)])
        self.receipts.append(Receipt(sampled, value, "used", batch.name))

    def _is_row(self, batch: LiveBatch, time: int, values: np.ndarray) -> bool:
        """As in a file, a row is a new reading or a new step."""
        is_new = not np.array_equal(values, batch.values[-1], equal_nan=True)
        is_spaced = time - batch.times[-1] >= self.settings.row_gap
        return (is_new and is_spaced) or super()._is_row(batch, time, values)

    def _predict(self, now: int, batch: LiveBatch) -> Output:
        if batch.finished:
            return Output(now, "off")
        sensor, (times, values, _) = self.sensor, self._rows(batch)
        sampled, known, results = (
            np.array([each[at] for each in batch.results]) for at in range(3)
        )

        def ages(moments: np.ndarray) -> np.ndarray:
            return np.rint((moments - times[0]) * (SECOND / self.state.unit)).astype(np.int64)

        lab = Lab(ages(sampled), ages(known), results)
        rows = Trajectory(batch.name, ages(times), values, lab, grade=batch.grade)
        said = sensor.predict(rows, (self.settings.level, 0.95))
        if len(lab):
            lower, upper = said.bounds[
                (rows.times.searchsorted(lab.sampled, "right") - 1).clip(0), 1
            ].T
            self.misses = (results < lower) | (results > upper)
        return Output(
            now,
            "input_missing" if batch.partial else said.status[-1],
            numbers=(said.prediction.item(-1), said.std.item(-1), *said.bounds[-1, 0].tolist()),
            blame=tuple(sensor.blamed[tag] for tag in said.blame[-1] if tag >= 0),
            batch=batch.name,
        )

    def _plant_length(self, length: int) -> int:
        return length * self.state.unit // SECOND
