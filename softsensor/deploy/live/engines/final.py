"""The live engine of a sensor for each batch's final quality."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from softsensor.data.batches import Batch, BatchSet
from softsensor.data.clock import SECOND
from softsensor.data.notes import Notes
from softsensor.deploy.live.engines.base import NUMBERS, Output, Receipt, Result
from softsensor.deploy.live.engines.batches import GAP, BatchEngine, label_of
from softsensor.deploy.live.state import LiveBatch
from softsensor.io.grades import spelled_as_known
from softsensor.io.lab.batch_results import match_names
from softsensor.sensor.batch.sensor import BatchSensor


class FinalEngine(BatchEngine):
    """A batch's final prediction stands until the next batch has one."""

    sensor: BatchSensor
    kept = 50  # their results correct the next batch, and the feedback uses the nearest 40
    most_rows = 2000

    def take_result(self, result: Result, after_outage: bool) -> bool:
        value = self._number(result)
        if np.isnan(value):
            return False
        if self.settings.lab_key:
            return self._enter(label_of(result.batch) or "", value, result.time)
        if not self.state.inbox.is_new(result.time, value, self.spacing * GAP, after_outage):
            return False
        ended = [one for one in self.state.batches if one.finished and one.times[-1] <= result.time]
        return self._enter(ended[-1].name if ended else "", value, result.time)

    def take_listed(self, now: int, listed: Mapping[Any, float]) -> tuple[bool, bool]:
        return sum(self._enter(name, value, now) for name, value in listed.items()) > 0, False

    def _take_logged(self, lab: pd.DataFrame) -> None:
        lab = lab[lab["receipt"] != "no_readings"]  # the logs hold only a part of such a batch
        self.take_listed(0, dict(zip(lab["batch"], lab["value"], strict=True)))

    def _enter(self, name: str, value: float, time: int) -> bool:
        """Says whether the result is new."""
        batches, inbox = self.state.batches, self.state.inbox
        (at,) = match_names(np.array([name], object), [one.name for one in batches]).tolist()
        if at < 0 or not self.sensor.target.admits(value):
            receipt = Receipt(time, value, "no_readings" if at < 0 else "out_of_bounds", name)
            if inbox.seen.get(f"batch {name}") == value:
                return False
            inbox.remember(f"batch {name}", value)
        elif batches[at].quality == value:
            return False
        else:
            batch = batches[at]
            batch.quality, self.is_outdated = value, True
            fate = "no_readings" if batch.partial else "used"
            receipt = Receipt(batch.start, value, fate, batch.name)
        self.receipts.append(receipt)
        return True

    def _predict(self, now: int, batch: LiveBatch) -> Output:
        sensor, live = self.sensor, self.state.batches[: self.state.batches.index(batch) + 1]
        if sensor.alignment.phases:  # the sensor before a hand-over may have logged none
            if not any(batch.phases):
                return Output(now, "input_missing", batch=batch.name)
            live = [one for one in live if any(one.phases)]
        grades = spelled_as_known([one.grade for one in live], Notes(dict(sensor.file_options)))
        batches = tuple(map(self._batch, live, grades))
        table = sensor.predict(
            BatchSet(batches, sensor.tags, sensor.conditions, sensor.target),
            self.settings.level,
            [one.finished for one in live],
        )
        errors = ((table["measured"] - table["prediction"]).abs() / table["std"]).dropna()
        self.misses = errors.to_numpy() > sensor.interval_factor(0.95)[0]
        said = table.iloc[-1]
        return Output(
            now,
            "input_missing" if batch.partial else said["status"],
            numbers=tuple(float(said[name]) for name in NUMBERS),
            blame=tuple(filter(None, said["suspects"].split("; "))),
            batch=batch.name,
            progress=float(said["progress"]),
        )

    def _batch(self, live: LiveBatch, grade: str) -> Batch:
        """Each initial condition is its first good reading."""
        (times, values, phases), count = self._rows(live), len(self.sensor.tags)
        values, later = values[:, :count], values[:, count:]
        return Batch(
            live.name,
            (times - times[0]) / self.state.unit,
            values,
            later[np.isfinite(later).argmax(axis=0), np.arange(later.shape[1])],
            np.nan if live.partial else live.quality,
            np.array(phases, object) if "phase" in self.settings.labels else None,
            grade=grade,
            end=times[-1] / SECOND,
        )
