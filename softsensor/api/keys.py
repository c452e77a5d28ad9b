"""Checks the keys of the data that a Python caller gives."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any

from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError, unknown_name

ALL_KEYS = tuple(key.name for key in fields(DataOptions))
# Those that say how to read a file. The rest shape a sensor, and are fixed once it is trained.
READING_KEYS = tuple(
    key.name
    for key in fields(DataOptions)
    if (key.metadata["files"] or key.name == "lab_delay") and key.name != "conditions"
)


def data_options(keys: Mapping[str, Any], allowed: Collection[str] = ALL_KEYS) -> DataOptions:
    for key in keys:
        if key not in ALL_KEYS:
            raise unknown_name("key", key, allowed)
        if key not in allowed:
            raise SoftSensorError(f"{key}= was fixed when the sensor was trained. Leave it out.")
    return DataOptions(**keys)
