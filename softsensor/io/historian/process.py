"""The readings of a continuous process, from all its files, in time order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from softsensor.data.clock import (
    parse_duration,
)
from softsensor.data.notes import Notes, listed
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock, Readings
from softsensor.errors import SoftSensorError
from softsensor.io.historian.fragment import REPLICATES, Fragment, as_slice, merge, with_same_names
from softsensor.io.historian.layout import lone_value
from softsensor.io.historian.readings import Request, read_parts, sound_times
from softsensor.io.tables.sources import open_tables
from softsensor.io.tables.table import MAX_VALUES, Source, given
from softsensor.io.times.zones import place


@dataclass(frozen=True, eq=False)
class Process:
    """The readings, before any lab results are joined to them."""

    readings: Readings
    units: dict[str, str]
    descriptions: dict[str, str]


def read_history(source: Source, options: DataOptions, notes: Notes, holds_lab: bool) -> Process:
    """All the tags that have readings. With `holds_lab`, the target is among them."""
    target = options.target if holds_lab else None
    request = Request([*options.tags, *filter(None, [target])], target=target)
    process = read_process(source, request, options, notes)
    readings = process.readings
    empty = np.isnan(readings.values[:: len(readings) // 100 + 1]).all(axis=0)
    empty[empty] = np.isnan(readings.values[:, empty]).all(axis=0)
    unused = [tag for tag, flag in zip(readings.tags, empty, strict=True) if flag and tag != target]
    notes.name("Columns that are empty or hold text, not used", unused)
    return replace(process, readings=without_tags(readings, unused))


def read_process(
    source: Source, request: Request, options: DataOptions, notes: Notes, clock: Clock | None = None
) -> Process:
    if given(source) is None:
        raise SoftSensorError("Name the file of readings, such as process=historian.csv.")
    tables = open_tables(source, options, notes, known=request.wanted)
    parts: list[Fragment] = []
    for table in tables:
        if len(tables) > 1 and table.stem and (value := lone_value(table)) is not None:
            notes.add("Each file holds one tag, which is named after it.")
            table = replace(
                table, names=[*table.names[:value], table.stem, *table.names[value + 1 :]]
            )
        if table.rows or len(tables) == 1:
            parts += read_parts(table, request, options, notes)
    if not any(map(len, parts)):
        of_tag = f" of {request.wanted[0]!r}" if request.only_wanted else ""
        raise SoftSensorError(
            f"{tables[0].source} has no rows of readings{of_tag}. Check time and header_row."
        )
    return Process(
        _in_time(parts, options, notes, clock),
        {tag: unit for part in parts for tag, unit in part.units.items()},
        {tag: text for part in parts for tag, text in part.descriptions.items()},
    )


def _in_time(
    parts: list[Fragment], options: DataOptions, notes: Notes, clock: Clock | None
) -> Readings:
    parts, tags = with_same_names(parts)
    times, clock = place(parts, options, notes, clock)
    sound = sound_times(np.concatenate(times), clock, notes)
    for at, own in enumerate(np.split(sound, np.cumsum([len(part) for part in parts])[:-1])):
        parts[at], times[at] = parts[at][own], times[at][as_slice(own)]
    if not sound.any():
        raise SoftSensorError(
            f"{parts[0].source} has no readable times. Check time and date_order."
        )
    if not clock.dated:
        notes.add("The readings have no dates, so rows stand for time (see time).")
    elif options.step and sound.sum() * len(tags) > MAX_VALUES:  # each tag has times of its own
        step = max(1, parse_duration(options.step, clock, "step"))
        times = [-(-own // step) * step for own in times]
    readings = Readings(*merge(parts, times, tags, notes), tags, clock)
    _check_repeats(parts, times, readings, notes)
    return readings


def _check_repeats(
    parts: list[Fragment], times: list[np.ndarray], readings: Readings, notes: Notes
) -> None:
    """A few unlike values at one time are averaged. A great many come from separate things."""
    if 2 * notes.total(REPLICATES) <= readings.values.size or parts[0].keys is not None:
        return
    if all(len(np.unique(own)) == len(own) for own in times):
        raise SoftSensorError(
            f"{listed(part.source for part in parts)} give unlike values for the same tags at the "
            "same times. Choose among them with process or sheet, or rename the tags."
        )
    if parts[0].stamps.kind != "date" and any((np.diff(own) < 0).any() for own in times):
        raise SoftSensorError(
            f"The times in {parts[0].source} have no dates, and start again and again. For "
            "batches, give dataset=batch and batch_id=NAME. To go by row numbers, give time=none."
        )


def without_tags(readings: Readings, unused: Sequence[str]) -> Readings:
    columns = [at for at, tag in enumerate(readings.tags) if tag not in unused]
    if not columns:
        raise SoftSensorError(
            "process has no column of readings to predict from. If it should, check separator, "
            "header_row and sheet."
        )
    if len(columns) == len(readings.tags):
        return readings
    tags = tuple(readings.tags[at] for at in columns)
    return replace(readings, values=readings.values.take(columns, axis=1), tags=tags)
