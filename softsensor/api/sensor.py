"""A trained sensor, on pandas frames and plant times."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from softsensor import storage
from softsensor.api.extras import checked_explain, extras_of
from softsensor.api.keys import READING_KEYS, data_options
from softsensor.api.lines import lines_of
from softsensor.api.prediction import Prediction
from softsensor.api.rows import next_time, result_value, row_grade, row_values, time_of
from softsensor.data.batches import BatchSet
from softsensor.data.clock import DAY, format_duration, format_time, to_pandas
from softsensor.deploy.live.state import LiveState
from softsensor.errors import SoftSensorError
from softsensor.evaluation.run_folder import sensor_path
from softsensor.evaluation.verdict.answers import verdict_lines
from softsensor.io.for_prediction import NewData, read_batches, read_continuous
from softsensor.io.tables.table import Source
from softsensor.io.values.units import TARGET
from softsensor.sensor.batch.sensor import BatchSensor
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.sensor.feedback.corrector import Receipt
from softsensor.sensor.saved import checked_sensor
from softsensor.sensor.targets.several import MultiTargetSensor
from softsensor.sensor.trajectory.sensor import TrajectorySensor
from softsensor.training.threads import one_thread, one_torch_thread

PathLike = str | os.PathLike[str]


class Sensor:
    """A trained sensor, from `softsensor.fit` or `softsensor.load`.

    `predict` leaves it as it is. `add_row`, `add_rows`, `add_lab` and `withdraw_lab` move a
    continuous one on. Use each sensor from one thread at a time.

    Attributes:
        notes: What `fit` did with the data and what it found, in sentences.
        held_out: The held-out predictions that `fit` scored, as a frame. They are not saved.
    """

    def __init__(
        self, core: Any, notes: tuple[str, ...] = (), held_out: pd.DataFrame | None = None
    ) -> None:
        self.core: ContinuousSensor | BatchSensor = core
        self.notes = tuple(dict.fromkeys(notes))
        self.held_out = held_out

    @property
    def tags(self) -> tuple[str, ...]:
        """The measured tags that the sensor needs, in order."""
        return self.core.tags

    @property
    def target(self) -> str:
        """The name of the quality that it predicts."""
        return self.core.target.name

    @property
    def targets(self) -> tuple[str, ...]:
        """The names of all the qualities that it predicts."""
        return (self.target,)

    @property
    def units(self) -> dict[str, str]:
        """The units of the tags and the target, by name, where they are known."""
        units = self.core.units | {self.target: self.core.target.unit}
        return {name: units[name] for name in (*self.tags, self.target) if units.get(name)}

    @property
    def metrics(self) -> dict[str, Any]:
        """The held-out scores, as in a run's metrics.json."""
        return self.core.metrics

    @property
    def verdict(self) -> str:
        """The verdict as `train` prints it. For a program, `metrics["verdict"]` has its parts."""
        return "\n".join(verdict_lines(self.metrics))

    @property
    def latest(self) -> pd.Timestamp | int:
        """The time, or the number, of the last row that a continuous sensor has taken."""
        core = self._continuous("latest")
        return to_pandas(np.array([core.latest]), core.clock).tolist()[0]

    def __repr__(self) -> str:
        core, extent = self.core, "for batches"
        if isinstance(core, ContinuousSensor):
            step = format_duration(core.grid.step, core.clock)
            extent = f"in steps of {step}, up to {format_time(core.latest, core.clock)}"
        return f"<Sensor of {self.target!r} from {len(self.tags)} tags, {extent}>"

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
        """Returns a frame with a prediction for each row or batch. The sensor stays as it is.

        The frame has the columns of predictions.csv. Its `attrs["notes"]` says how the data was
        read, and `attrs["set_aside"]` has the lab results that a continuous sensor did not believe.

        Args:
            process: The readings, in any form that `fit` takes.
            lab: New lab results. Each corrects the predictions from the time when it was known.
            level: The level of the interval.
            finished: Whether the batches have ended. By default, the sensor works that out.
            explain: Adds the columns `usual`, `effect:TAG` and `lab_correction`, which add up to
                the prediction.
            ahead: A time such as "30min". Adds the quality at that later time if the readings stay
                as they are, with its interval.
            keys: The keys that say how to read the data, where that differs from training.
        """
        core = self.core
        if isinstance(core, BatchSensor):
            if ahead is not None:
                raise SoftSensorError(
                    "This sensor predicts each batch's final quality, also while the batch runs. "
                    "Leave ahead out."
                )
            batches = read_batch_set(core, process, lab, keys)
            table = core.predict(batches, level, finished, checked_explain(explain))
            table.attrs["notes"] = batches.notes
            return table
        if finished is not None:
            raise SoftSensorError("finished= is for batches, and this sensor is continuous.")
        extras, new = extras_of(explain, ahead, core.clock), read_rows(core, process, lab, keys)
        said = core.predict(new.readings, new.lab, level, extras)
        return lines_of(said, new, core.grid, core.columns)

    @one_torch_thread()
    def add_row(
        self,
        time: Any,
        readings: Any,
        *,
        level: float = 0.95,
        explain: bool = False,
        ahead: Any = None,
    ) -> Prediction:
        """Takes the next row of readings, and returns its `Prediction`.

        Args:
            time: The row's time, which must be after `latest`. For data without times, None is the
                next row.
            readings: A dictionary or a series by tag, or a sequence in the order of `tags`. None,
                NaN and status words are missing readings. A sensor with grades also takes the row's
                grade, by its column's name or after the tags; None keeps the last one.
            level, explain, ahead: As for `predict`. With `explain` or `ahead`, the answer is a
                `DetailedPrediction`.
        """
        core = self._continuous("add_row")
        readings, grades = row_grade(readings, core)
        values = row_values(readings, core)
        moment, clock = next_time(time, core)
        extras = extras_of(explain, ahead, core.clock)
        said = core.advance(np.array([moment]), values[None], None, level, grades, extras)
        core.clock = clock
        return Prediction.of(said, moment if time is None else time, core.columns)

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
        core = self._continuous("add_rows")
        extras, new = extras_of(explain, ahead, core.clock), read_rows(core, process, lab, keys)
        readings, results, row_times = new.readings, new.lab, new.row_times
        if not core.clock.dated:
            shift = core.fingerprints.shift(readings, core.latest)
            readings, row_times = replace(readings, times=readings.times + shift), row_times + shift
            results = replace(results, sampled=results.sampled + shift, known=results.known + shift)
        readings = readings[int(readings.times.searchsorted(core.latest, "right")) :]
        new = NewData(readings, results, new.notes, row_times[row_times > core.latest])
        said = core.advance(
            readings.times, readings.values, results, level, readings.grades, extras
        )
        core.clock = readings.clock
        return lines_of(said, new, core.grid, core.columns)

    @one_torch_thread()
    def add_lab(self, sampled: Any, value: float, known: Any = None) -> Receipt:
        """Takes a lab result or corrects one, and returns a receipt such as "used".

        Results may come in any order. Each acts from the next row.

        Args:
            sampled: The time at which the sample was drawn.
            value: The result. Another value for the same sample is a correction.
            known: The time from which it may act, if that is later than the next row.
        """
        core = self._continuous("add_lab")
        number, drawn = result_value(value, core), time_of(sampled, core)
        receipt = core.add_lab(drawn, number, None if known is None else time_of(known, core))
        is_future = core.clock.dated and drawn > core.latest + max(DAY, core.grid.gap)
        return "future" if receipt == "waiting" and is_future else receipt

    def withdraw_lab(self, sampled: Any) -> bool:
        """Forgets the result of that sample, and says whether there was one to forget."""
        core = self._continuous("withdraw_lab")
        return core.withdraw_lab(time_of(sampled, core))

    def save(self, path: PathLike) -> None:
        """Writes the sensor to one file, atomically. After `load`, it goes on from here."""
        storage.save(self.core, _file(path, "sensor.safetensors"))

    def export(self, path: PathLike) -> float | None:
        """Writes the sensor as it stands, in the form that the file's ending names.

        Any sensor can be `.onnx`, once onnxruntime agrees with it. That returns the largest
        difference between the two, as a share of the prediction's `std`. One of model=formula can
        also be `.json`, `.st` (IEC 61131-3 Structured Text) or `.xlsx`.
        """
        file = _file(path, "sensor.onnx")
        if file.suffix.lower() == ".onnx":
            from softsensor.deploy.export import export

            return export(self.core, file)
        from softsensor.deploy.formula.export import export_formula

        export_formula(self.core, file)
        return None

    def aligned(self, process: Source, lab: Source = None, **keys: Any) -> dict[str, np.ndarray]:
        """Returns finished batches as the inputs of a batch sensor's ONNX file, by name."""
        core = self.core
        if not isinstance(core, BatchSensor):
            raise SoftSensorError("aligned is for batches, and this sensor is continuous.")
        return core.aligned(read_batch_set(core, process, lab, keys))

    def _continuous(self, what: str) -> ContinuousSensor:
        if not isinstance(self.core, ContinuousSensor):
            raise SoftSensorError(
                f"{what} is for continuous sensors. Give predict a running batch's rows so far."
            )
        return self.core


def load(path: PathLike, state: str = "final") -> Sensor:
    """Opens a saved sensor, and returns a `Sensor`.

    Args:
        path: A sensor's file, a run's folder or a live folder.
        state: "final", or "split" for a run's sensor at the start of its held-out period.
    """
    file = sensor_path(Path(path).expanduser(), state)
    saved = storage.load(file)
    core = checked_sensor(saved.sensor if isinstance(saved, LiveState) else saved, file)
    return sensor_of(core, core.notes)


def sensor_of(core: Any, notes: tuple[str, ...], held_out: pd.DataFrame | None = None) -> Sensor:
    from softsensor.api.targets import SeveralQualities  # here, as they build on this module
    from softsensor.api.trajectory import DuringBatch

    if isinstance(core, MultiTargetSensor):
        return SeveralQualities(core, notes, held_out)
    return (DuringBatch if isinstance(core, TrajectorySensor) else Sensor)(core, notes, held_out)


def known_options(core: Any) -> dict[str, Any]:
    """With the units that new data must agree with, also for a sensor not trained on files."""
    units = core.file_options.get("units", {}) | core.units | {TARGET: core.target.unit}
    return core.file_options | {"units": units}


def read_rows(core: ContinuousSensor, process: Source, lab: Source, keys: dict) -> NewData:
    options = data_options(keys, READING_KEYS)
    options.check("continuous", files=True)
    return read_continuous(
        process,
        lab,
        tags=core.tags,
        clock=core.clock,
        target=core.target,
        lab_delay=core.lab_delay,
        file_options=known_options(core),
        options=options,
        running=core.stream.running,
    )


def read_batch_set(core: BatchSensor, process: Source, lab: Source, keys: dict) -> BatchSet:
    options = data_options(keys, READING_KEYS)
    options.check("batch", files=True)
    return read_batches(
        process,
        lab,
        tags=core.tags,
        conditions=core.conditions,
        target=core.target,
        file_options=known_options(core),
        options=options,
    )


def _file(path: PathLike, example: str) -> Path:
    file = Path(path).expanduser()
    if file.is_dir():
        raise SoftSensorError(f"{file} is a folder. Name a file, such as {file / example}.")
    return file
