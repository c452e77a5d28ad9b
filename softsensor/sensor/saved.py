"""Tells a saved sensor from a file that merely has the right form."""

from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from softsensor import storage
from softsensor.errors import SoftSensorError
from softsensor.sensor.batch.sensor import BatchSensor
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.sensor.targets import informed  # noqa: F401 (a file may hold its classes)
from softsensor.sensor.targets.several import MultiTargetSensor
from softsensor.sensor.trajectory import model  # noqa: F401 (likewise)
from softsensor.sensor.trajectory.sensor import TrajectorySensor

AnySensor = ContinuousSensor | BatchSensor | TrajectorySensor | MultiTargetSensor


def checked_sensor(saved: Any, file: Path) -> AnySensor:
    """What `file` held, once it has shown that it has a sensor's parts and that they work."""
    if not isinstance(saved, AnySensor):
        raise SoftSensorError(f"{file} holds no sensor. Name a run's folder, or its sensor file.")
    with storage.refusing(file):
        if isinstance(saved, MultiTargetSensor):
            first, *others = (checked_sensor(each, file) for each in saved.sensors.values())
            if not others or [each.target.name for each in (first, *others)] != [*saved.sensors]:
                raise TypeError("Its sensors are not those of its targets")
            return saved
        parts = [getattr(saved, name) for name in ("fitted", "state") if hasattr(saved, name)]
        for part in (saved, *parts):
            for name, hint in get_type_hints(type(part)).items():
                if name != "stored_id" and not _is_a(getattr(part, name), hint):
                    raise TypeError(f"Its {name} is no {hint}")
        if not all(
            isinstance(text, str) for text in (saved.target.name, *saved.tags, *saved.notes)
        ):
            raise TypeError("Its names are no text")
        if isinstance(saved, BatchSensor):
            saved.interval_factor(0.95)
        elif isinstance(saved, TrajectorySensor):
            saved.check()
        else:
            if bool(saved.grade) != (saved.state.grades is not None):
                raise TypeError("Its grade's column does not go with its state")
            row = np.full((1, len(saved.tags)), np.nan)
            saved.copy().advance(
                np.array([saved.latest + saved.grid.step]), row, grades=np.array([""])
            )
    return saved


def _is_a(value: Any, hint: Any) -> bool:
    """By the outer type alone. A hint that is no class admits anything."""
    kind = get_origin(hint) or hint
    if kind in (UnionType, Union):
        return any(_is_a(value, each) for each in get_args(hint))
    if kind is float:
        return isinstance(value, int | float)
    return kind is Any or not isinstance(kind, type) or isinstance(value, kind)
