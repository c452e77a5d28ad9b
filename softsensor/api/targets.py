"""A trained sensor of several qualities, made of the sensors of each."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from softsensor.api.keys import READING_KEYS, data_options
from softsensor.api.sensor import PathLike, Sensor, known_options, read_rows, sensor_of
from softsensor.data import names
from softsensor.data.notes import listed
from softsensor.data.record import Lab
from softsensor.data.targets import notes_by_target, values_by_target
from softsensor.errors import SoftSensorError
from softsensor.io.lab.records import NotInLabError
from softsensor.io.once import reading_once
from softsensor.io.tables.table import Source
from softsensor.sensor.explanation.ahead import AHEAD
from softsensor.sensor.explanation.columns import EFFECT
from softsensor.sensor.feedback.corrector import Receipt
from softsensor.sensor.targets.several import MultiTargetSensor, numbered, stacked


class SeveralQualities(Sensor):
    """The `Sensor` for a list of targets. Its frames gain the column `target`."""

    core: MultiTargetSensor  # type: ignore[assignment]

    def __init__(
        self, core: Any, notes: tuple[str, ...] = (), held_out: pd.DataFrame | None = None
    ) -> None:
        super().__init__(core, notes, held_out)
        self._parts = {name: sensor_of(each, ()) for name, each in self.core.sensors.items()}

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(self._parts)

    @property
    def units(self) -> dict[str, str]:
        return {name: unit for part in self._parts.values() for name, unit in part.units.items()}

    @property
    def verdict(self) -> str:
        said = [f"{name}\n{part.verdict}" for name, part in self._parts.items() if part.verdict]
        return "\n\n".join(said)

    @property
    def latest(self) -> pd.Timestamp | int:
        return max(part.latest for part in self._parts.values())

    def __repr__(self) -> str:
        return f"<Sensor of {listed(self.targets, 10)} from {len(self.tags)} tags>"

    def predict(self, process: Source, lab: Source = None, **keys: Any) -> pd.DataFrame:
        """As for one target. `lab` need not have results of each, and `lab_delay` may be a list."""
        return self._table(process, lab, keys, moves=False)

    def add_rows(self, process: Source, lab: Source = None, **keys: Any) -> pd.DataFrame:
        return self._table(process, lab, keys, moves=True)

    def add_row(self, time: Any, readings: Any, **keys: Any) -> dict[str, Any]:  # type: ignore[override]
        """Takes the next row, and returns a dictionary with a `Prediction` for each target."""
        return {name: part.add_row(time, readings, **keys) for name, part in self._parts.items()}

    def add_lab(
        self, sampled: Any, value: float, known: Any = None, *, target: Any = None, **keys: Any
    ) -> Receipt:
        """Takes or corrects a result of the quality that `target` names."""
        return self._tell(target, lambda part: part.add_lab(sampled, value, known, **keys))

    def withdraw_lab(self, sampled: Any, *, target: Any = None, **keys: Any) -> bool:
        """Forgets a result of the quality that `target` names."""
        return self._tell(target, lambda part: part.withdraw_lab(sampled, **keys))

    def end_batch(self, batch: Any) -> bool:
        """Forgets a running batch, where the qualities are predicted during a batch."""
        return max(part.end_batch(batch) for part in self._parts.values())  # type: ignore[attr-defined]

    def aligned(self, process: Source, lab: Source = None, **keys: Any) -> dict[str, np.ndarray]:
        with self._reading_once():
            return numbered([part.aligned(process, lab, **keys) for part in self._parts.values()])

    def export(self, path: PathLike) -> float | None:
        """Writes one ONNX file. Formulas get a file each, with the target's number in its name."""
        file = Path(path).expanduser()
        if file.suffix.lower() == ".onnx" or file.is_dir():
            return super().export(file)
        for at, part in enumerate(self._parts.values()):
            part.export(file.with_stem(f"{file.stem}_{at}"))
        return None

    def _reading_once(self) -> AbstractContextManager[None]:
        return reading_once({name: known_options(one) for name, one in self.core.sensors.items()})

    def _tell(self, target: Any, call: Callable[[Sensor], Any]) -> Any:
        if target is None:
            raise SoftSensorError(
                f"This sensor predicts {listed(self.targets, 10)}. Say which, with target=NAME."
            )
        name = self.targets[names.require("target", str(target), self.targets)]
        answer = call(self._parts[name])
        for listener in self.core.listeners(name):
            listener.clock = self.core.sensors[name].clock
            call(Sensor(listener))
        return answer

    def _table(self, process: Source, lab: Source, keys: dict, moves: bool) -> pd.DataFrame:
        asked = ("level", "finished", "explain", "ahead")
        reading = {key: keys.pop(key) for key in list(keys) if key not in asked}
        given = data_options(reading, READING_KEYS)
        keys_of = {
            key: values_by_target(key, getattr(given, key), self.targets)
            for key in ("lab_delay", "lab_column")
        }
        own = {
            name: reading | {key: values[at] for key, values in keys_of.items()}
            for at, name in enumerate(self.targets)
        }
        with self._reading_once():
            if moves and lab is not None:  # so that a refusal leaves every target as it was
                self._table(process, lab, keys | reading, moves=False)
            tables, absent = {}, {}
            for name, core in self.core.sensors.items():
                if sources := getattr(core, "sources", ()):
                    core = core if moves else core.copy()
                    for source in core.sources:
                        _queue(source.sensor, core, process, lab, own[source.sensor.target.name])
                part = sensor_of(core, ()) if sources else self._parts[name]
                call = part.add_rows if moves else part.predict
                try:
                    tables[name] = call(process, lab, **keys, **own[name])
                except NotInLabError as error:
                    tables[name], absent[name] = call(process, None, **keys, **own[name]), error
        if len(absent) == len(tables):
            raise absent[self.targets[0]]
        notes = notes_by_target({name: each.attrs["notes"] for name, each in tables.items()})
        table = stacked(tables)
        for name in table.columns[table.columns.str.startswith(EFFECT)]:  # not every target's input
            table[name] = table[name].fillna(0.0).where(table["prediction"].notna())
        table = table[sorted(table, key=lambda name: name in ("lab_correction", *AHEAD))]
        table.attrs = {
            "notes": (*notes, *(f"lab has no results of {name!r}." for name in absent)),
            "set_aside": {name: each.attrs.get("set_aside", {}) for name, each in tables.items()},
        }
        return table


def _queue(source: Any, core: Any, process: Source, lab: Source, keys: dict[str, Any]) -> None:
    """Hands a source its results, on the row numbers that `core` will give these rows."""
    source.clock = core.clock
    try:
        new = read_rows(source, process, lab, keys)
    except NotInLabError:
        new = read_rows(source, process, None, keys)
    shift = 0 if core.clock.dated else core.fingerprints.shift(new.readings, core.latest)
    source.corrector.expect(Lab(new.lab.sampled + shift, new.lab.known + shift, new.lab.values))
