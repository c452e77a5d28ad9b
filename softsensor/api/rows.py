"""One streamed row or time, as a Python caller gives it, in the sensor's terms."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from softsensor.data import names
from softsensor.data.clock import HOUR, MINUTE, format_time, parse_time
from softsensor.data.notes import listed
from softsensor.data.record import Clock
from softsensor.errors import SoftSensorError
from softsensor.io.times.zones import may_repeat
from softsensor.sensor.continuous import ContinuousSensor


def row_values(readings: Any, tags: tuple[str, ...]) -> list[Any]:
    """From a mapping or a series, by name; or from a sequence, in the order of the tags."""
    if isinstance(readings, pd.Series):
        keys, values = readings.index.tolist(), readings.tolist()
    elif isinstance(readings, Mapping):
        keys, values = readings.keys(), list(readings.values())
    elif isinstance(readings, Sequence | np.ndarray) and np.shape(readings) == (len(tags),):
        return list(readings)
    else:
        raise SoftSensorError(
            f"Give one row: a dictionary or a series by tag, or {len(tags)} numbers in the order "
            "of the sensor's tags. For a frame, use add_rows."
        )
    return [values[place] for place in _places(tuple(keys), tags)]


@lru_cache(maxsize=64)
def _places(keys: tuple[Hashable, ...], tags: tuple[str, ...]) -> list[Any]:
    given = [str(key) for key in keys]
    places = [names.find(tag, given) for tag in tags]
    if missing := [tag for tag, place in zip(tags, places, strict=True) if place is None]:
        raise SoftSensorError(
            f"The sensor needs the tag {listed(missing, 10)}, which is missing from the row. "
            "Give None for a tag that has no reading."
        )
    return places


def time_of(value: Any, sensor: ContinuousSensor) -> int:
    return parse_time(value, sensor.clock, assume_zone="timezone" in sensor.file_options)


def next_time(value: Any, sensor: ContinuousSensor) -> tuple[int, Clock]:
    """The time of a new row, and the clock, which may have gained a repeated autumn hour."""
    clock, latest = sensor.clock, sensor.latest
    if value is None and not clock.dated:
        return latest + 1, clock
    time = time_of(value, sensor)
    if time <= latest and clock.dated:
        time, clock = _second_pass(value, time, sensor)
    if time <= latest:
        mend = "Rows must come in time order, each once; predict takes any period."
        raise SoftSensorError(
            f"The row at {value} is not after the sensor's last one, at "
            f"{format_time(latest, sensor.clock)}. "
            + (mend if clock.dated else "Give time=None for the next row.")
        )
    return time, clock


def _second_pass(value: Any, time: int, sensor: ContinuousSensor) -> tuple[int, Clock]:
    """Local times step back as summer time ends. As in files, row order tells the passes apart."""
    clock, written = sensor.clock, pd.Timestamp(value)
    hour = written.value // HOUR
    if written.tzinfo or not may_repeat(hour):
        return time, clock
    end = (hour + 1) * HOUR
    if clock.zone is not None:
        return time_of(written.to_pydatetime().replace(fold=1), sensor), clock
    if end not in clock.folds and 20 * MINUTE <= sensor.latest - time < end - written.value:
        clock = replace(clock, folds=(*clock.folds, end))
    return time + HOUR * (end in clock.folds), clock
