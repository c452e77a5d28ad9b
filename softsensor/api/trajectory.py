"""A trained sensor for the quality during a batch, on pandas frames and plant times."""

import numbers
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from softsensor.api.extras import checked_explain, duration_of
from softsensor.api.keys import READING_KEYS, data_options
from softsensor.api.prediction import Prediction
from softsensor.api.rows import Timed, next_time, result_value, row_values, time_of
from softsensor.api.sensor import Sensor, known_options
from softsensor.data.clock import parse_duration, to_pandas
from softsensor.data.record import Clock
from softsensor.data.trajectories import Trajectory, TrajectorySet
from softsensor.errors import SoftSensorError
from softsensor.io.for_prediction import read_trajectories
from softsensor.io.tables.labels import tidy_name
from softsensor.io.tables.table import Source
from softsensor.preprocessing.resampling import NEVER
from softsensor.sensor.explanation.extras import Extras
from softsensor.sensor.feedback.corrector import NO_LAB, Receipt
from softsensor.sensor.predictions import Predictions
from softsensor.sensor.trajectory.sensor import TrajectorySensor
from softsensor.training.threads import one_thread, one_torch_thread


class DuringBatch(Sensor):
    """The `Sensor` for the quality during a batch.

    Each streamed row and result comes with `batch=NAME`, and several batches may run at once. The
    sensor keeps the 200 batches that it heard of last.
    """

    core: TrajectorySensor  # type: ignore[assignment]

    @property
    def running(self) -> dict[str, Any]:
        """The batches that have had rows, each with the time of its last one."""
        core, axis = self.core, self.core.axis
        latest = {name: core.latest(name) for name in core.running if core.latest(name) != NEVER}
        times = np.array([*latest.values()], np.int64)
        shown = to_pandas(times, axis.clock) if axis.clock.dated else times / axis.unit
        return dict(zip(latest, shown.tolist(), strict=True))

    def __repr__(self) -> str:
        return f"<Sensor of {self.target!r} from {len(self.tags)} tags, during batches>"

    @one_thread()
    def predict(
        self,
        process: Source,
        lab: Source = None,
        *,
        level: float = 0.95,
        finished: bool | None = None,
        explain: bool = False,
        ahead: Any = None,
        **keys: Any,
    ) -> pd.DataFrame:
        """Returns a line for each row of each batch, finished or not, as for any sensor."""
        extras, data = (
            self._extras(explain, ahead),
            read_trajectory_set(self.core, process, lab, keys),
        )
        return self._lines(data, [self.core.predict(one, level, extras) for one in data.batches])

    @one_torch_thread()
    def add_row(
        self,
        time: Any,
        readings: Any,
        *,
        level: float = 0.95,
        batch: Any = None,
        explain: bool = False,
        ahead: Any = None,
    ) -> Prediction:
        """Takes the batch's next row, and predicts for it. A new name starts a new batch.

        For data without dates, `time` is the batch's age. Initial conditions and the grade are
        entries of `readings`, and are needed on the first row only.
        """
        core, name, grade = self.core, _name(batch, "add_row"), ""
        if isinstance(readings, Mapping | pd.Series):
            readings = dict(readings.items())
            grade = _label(readings.get(core.file_options.get("grade")))
            if core.latest(name) != NEVER:
                readings = dict.fromkeys(core.conditions) | readings
        values, (moment, clock) = row_values(readings, core), self._next_time(time, name)
        row = Trajectory(name, np.array([moment]), values[None], NO_LAB, grade=grade)
        said = core.advance(row, level, self._extras(explain, ahead))
        core.axis = replace(core.axis, clock=clock)
        return Prediction.of(said, time, core.blamed)

    @one_thread()
    def add_rows(
        self,
        process: Source,
        lab: Source = None,
        *,
        level: float = 0.95,
        explain: bool = False,
        ahead: Any = None,
        **keys: Any,
    ) -> pd.DataFrame:
        """Like `predict`, but the sensor moves on. Rows that it has had already are left out."""
        core, data = self.core, read_trajectory_set(self.core, process, lab, keys)
        batches, extras = [], self._extras(explain, ahead)
        for one in data.batches:
            if (new := one.times > core.latest(one.name)).any():
                batches.append(replace(one, times=one.times[new], values=one.values[new]))
                continue
            for result in zip(one.lab.sampled, one.lab.values, one.lab.known, strict=True):
                core.add_lab(one.name, *(each.item() for each in result))
        if not batches:
            return self.predict(process, lab, explain=explain, ahead=ahead, **keys)[:0]
        said = [core.advance(one, level, extras) for one in batches]
        return self._lines(replace(data, batches=tuple(batches)), said)

    @one_torch_thread()
    def add_lab(
        self, sampled: Any, value: float, known: Any = None, *, batch: Any = None
    ) -> Receipt:
        """Takes the result of that batch's sample, in any order, or corrects it."""
        name, number = _name(batch, "add_lab"), result_value(value, self.core)
        due = None if known is None else self._time(known)
        return self.core.add_lab(name, self._time(sampled), number, due)

    def withdraw_lab(self, sampled: Any, *, batch: Any = None) -> bool:
        """Forgets the result of that batch's sample, and says whether there was one."""
        return self.core.withdraw_lab(_name(batch, "withdraw_lab"), self._time(sampled))

    def end_batch(self, batch: Any) -> bool:
        """Forgets the batch, so that its name is free again. Says whether it was running."""
        return self.core.end_batch(_name(batch, "end_batch"))

    def aligned(self, process: Source, lab: Source = None, **keys: Any) -> dict[str, np.ndarray]:
        """Returns the input of the ONNX file for each row of these batches."""
        return self.core.aligned(read_trajectory_set(self.core, process, lab, keys))

    def _continuous(self, what: str) -> Any:
        raise SoftSensorError(f"{what} is for continuous sensors. For each batch, see running.")

    def _lines(self, data: TrajectorySet, said: list[Predictions]) -> pd.DataFrame:
        pairs, core = list(zip(data.batches, said, strict=True)), self.core
        table = pd.concat([core.table(*pair, data.axis) for pair in pairs], ignore_index=True)
        aside = {
            f"{one.name} at {data.axis.describe(one.lab.sampled[at] - core.start(one))}": value
            for one, own in pairs
            for at, value in zip(own.set_aside, one.lab.values[own.set_aside].tolist(), strict=True)
        }
        listed = "; ".join(f"{value:.10g} in {where}" for where, value in [*aside.items()][:20])
        note = f"Lab results set aside, since the readings cannot explain them: {len(aside):,}"
        notes = (*data.notes, *[f"{note} ({listed})."] * bool(aside))
        table.attrs |= {"notes": notes, "set_aside": aside}
        return table

    def _extras(self, explain: Any, ahead: Any) -> Extras | None:
        """Without dates, `ahead` may be a bare number, in the unit of the files' ages."""
        axis, explain = self.core.axis, checked_explain(explain)
        if ahead is None:
            return Extras(explain) if explain else None
        if not axis.clock.dated and re.fullmatch(r"\d{1,9}(\.\d*)?", str(ahead)):
            return Extras(explain, self._time(float(ahead)))
        return Extras(explain, duration_of(ahead, Clock(axis.timed)))

    def _time(self, value: Any) -> int:
        """A plant time; or an age, as a duration or as a number in the unit of the files' ages."""
        axis = self.core.axis
        if axis.clock.dated:
            return time_of(value, self._view(""))
        if isinstance(value, numbers.Real) and abs(float(value)) * axis.unit < 2**60:
            return round(float(value) * axis.unit)
        if axis.timed and isinstance(value, timedelta | np.timedelta64):
            return int(pd.Timedelta(value).value)
        if axis.timed and isinstance(value, str):
            return parse_duration(value, Clock(True), "time")
        raise SoftSensorError(f"These batches have no dates, so {value!r} must be the batch's age.")

    def _view(self, batch: str) -> Timed:
        core = self.core
        return SimpleNamespace(
            clock=core.clock, latest=core.latest(batch), file_options=core.file_options
        )

    def _next_time(self, value: Any, batch: str) -> tuple[int, Clock]:
        core, latest = self.core, self.core.latest(batch)
        if core.clock.dated:
            return next_time(value, self._view(batch))
        if value is None and not core.axis.timed:
            gap = core.file_options.get("row_gap", core.axis.unit)
            return (0 if latest == NEVER else latest + gap), core.clock
        if (time := self._time(value)) <= latest:
            raise SoftSensorError(
                f"The row at {value} is not after the last one of batch {batch}. Rows must come "
                "in time order, each once; end_batch frees a name for another batch."
            )
        return time, core.clock


def read_trajectory_set(
    core: TrajectorySensor, process: Source, lab: Source, keys: dict[str, Any]
) -> TrajectorySet:
    options = data_options(keys, READING_KEYS)
    options.check("batch", files=True)
    known = TrajectorySet((), core.tags, core.target, core.axis, core.lab_delay, core.conditions)
    known = replace(known, file_options=known_options(core))
    return read_trajectories(process, lab, known, options)


def _label(value: Any) -> str:
    return "" if value is None or pd.isna(value) else tidy_name(str(value))


def _name(batch: Any, call: str) -> str:
    parts = [_label(part) for part in (batch if isinstance(batch, tuple) else (batch,))]
    if not all(parts):
        raise SoftSensorError(f"This sensor follows batches. Give {call} batch=NAME.")
    return "/".join(parts)
