"""One streamed row or time, as a Python caller gives it, in the sensor's terms."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import pandas as pd

from softsensor.data import names
from softsensor.data.clock import HOUR, MINUTE, format_time, parse_time
from softsensor.data.grades import grade_name
from softsensor.data.notes import SPARE_TAGS, listed
from softsensor.data.record import Clock
from softsensor.errors import SoftSensorError
from softsensor.io.times.zones import may_repeat
from softsensor.io.values.streamed import as_readings
from softsensor.io.values.units import conversion, disagreement, find_in_any_unit


class Timed(Protocol):
    """A continuous sensor, or one running batch."""

    @property
    def clock(self) -> Clock: ...
    @property
    def latest(self) -> int: ...
    @property
    def file_options(self) -> dict[str, Any]: ...


def result_value(value: Any, sensor: Any) -> float:
    (number,) = as_readings([value], sensor.file_options).tolist()
    if not sensor.target.admits(number):
        raise SoftSensorError(
            f"{value!r} is no result of {sensor.target.name}: it must be a number within its "
            "bounds."
        )
    return number


def row_values(readings: Any, sensor: Any) -> np.ndarray:
    """From a mapping or a series, by name; or from a sequence, in the order of the tags."""
    tags, hints = sensor.tags, sensor.file_options
    if isinstance(readings, pd.Series):
        keys, values = readings.index.tolist(), readings.tolist()
    elif isinstance(readings, Mapping):
        keys, values = readings.keys(), list(readings.values())
    elif isinstance(readings, Sequence | np.ndarray) and np.shape(readings) == (len(tags),):
        return as_readings(list(readings), hints, tags)
    else:
        raise SoftSensorError(
            f"Give one row: a dictionary or a series by tag, or {len(tags)} numbers in the order "
            "of the sensor's tags. For a frame, use add_rows."
        )
    if spare := hints.get(SPARE_TAGS):  # a formula does without these
        absent = [tag for tag in spare if tag not in keys]
        keys, values = [*keys, *absent], [*values, *[None] * len(absent)]
    places, units = _places(tuple(keys), tags)
    conversions = {}
    for at, unit in units.items():
        known = sensor.units.get(tags[at]) or names.split_unit(tags[at])[1] or unit
        if (change := conversion(unit, known)) is None:
            raise disagreement(f"The row's {tags[at]!r}", unit, known)
        conversions[at] = change
    return as_readings([values[place] for place in places], hints, tags, conversions)


def row_grade(readings: Any, sensor: Any) -> tuple[Any, np.ndarray | None]:
    """The row's readings, and its grade as `advance` takes it. In a sequence, that comes last."""
    if not sensor.grade:
        return readings, None
    if isinstance(readings, pd.Series | Mapping):
        keys = list(readings.keys())
        if (at := names.find(sensor.grade, [str(key) for key in keys])) is not None:
            return readings, np.array([grade_name(readings[keys[at]], sensor.file_options)], object)
    elif isinstance(readings, Sequence | np.ndarray) and len(readings) == len(sensor.tags) + 1:
        return readings[:-1], np.array([grade_name(readings[-1], sensor.file_options)], object)
    raise SoftSensorError(
        f"The sensor needs the grade, {sensor.grade!r}: by that name, or after the readings of a "
        "sequence. Give None if it has not changed."
    )


@lru_cache(maxsize=64)
def _places(keys: tuple[Hashable, ...], tags: tuple[str, ...]) -> tuple[list[int], dict[int, str]]:
    """Each tag's place among the keys; and by tag number, a unit that only the key has."""
    given = [str(key) for key in keys]
    places = [find_in_any_unit(tag, given) for tag in tags]
    if missing := [tag for tag, place in zip(tags, places, strict=True) if place is None]:
        raise SoftSensorError(
            f"The sensor needs the tag {listed(missing, 10)}, which is missing from the row. "
            "Give None for a tag that has no reading."
        )
    found = [place for place in places if place is not None]
    renamed = {at: given[place] for at, place in enumerate(found) if given[place] != tags[at]}
    return found, {at: unit for at, key in renamed.items() if (unit := names.split_unit(key)[1])}


def time_of(value: Any, sensor: Timed) -> int:
    return parse_time(value, sensor.clock, assume_zone="timezone" in sensor.file_options)


def next_time(value: Any, sensor: Timed) -> tuple[int, Clock]:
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


def _second_pass(value: Any, time: int, sensor: Timed) -> tuple[int, Clock]:
    """Local times step back as summer time ends. As in files, row order tells the passes apart."""
    clock, written = sensor.clock, pd.Timestamp(value)
    hour = written.value // HOUR
    if written.tzinfo or not may_repeat(hour, clock.zone):
        return time, clock
    end = (hour + 1) * HOUR
    if clock.zone is not None:
        return time_of(written.to_pydatetime().replace(fold=1), sensor), clock
    if end not in clock.folds and 20 * MINUTE <= sensor.latest - time < end - written.value:
        clock = replace(clock, folds=(*clock.folds, end))
    return time + HOUR * (end in clock.folds), clock
