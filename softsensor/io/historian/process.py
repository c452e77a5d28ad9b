"""The readings of a continuous process, from all its files, in time order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.clock import parse_duration
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock, Readings
from softsensor.errors import SoftSensorError
from softsensor.io.grades import LIKE_GRADES
from softsensor.io.historian.agreement import harmonise
from softsensor.io.historian.collisions import check_replicates
from softsensor.io.historian.fragment import REPLICATES, Fragment, as_slice, merge
from softsensor.io.historian.grades import like_grades, with_grades
from softsensor.io.historian.layout import lone_value
from softsensor.io.historian.readings import Request, read_parts, sound_times
from softsensor.io.once import shared
from softsensor.io.tables.sources import open_tables
from softsensor.io.tables.table import MAX_VALUES, Source, given
from softsensor.io.times.stamps import MISSING
from softsensor.io.times.zones import place

_FEWEST_ROWS = 20  # to tell a column that counts time


@dataclass(frozen=True, eq=False)
class Process:
    """The readings, before any lab results are joined to them."""

    readings: Readings
    units: dict[str, str]
    descriptions: dict[str, str]
    row_times: np.ndarray  # ascending; one for each row of the input that has a readable time


def read_history(source: Source, options: DataOptions, notes: Notes, holds_lab: bool) -> Process:
    """All the tags that have readings. With `holds_lab`, the target is among them."""
    target = options.target if holds_lab else None
    request = Request([*options.tags, *options.include, *filter(None, [target])], target=target)
    process = read_process(source, request, options, notes)
    readings = process.readings
    empty = np.isnan(readings.values[:: len(readings) // 100 + 1]).all(axis=0)
    empty[empty] = np.isnan(readings.values[:, empty]).all(axis=0)
    unused = [tag for tag, flag in zip(readings.tags, empty, strict=True) if flag and tag != target]
    notes.name("Columns that are empty or hold text, not used", unused)
    clocks = [
        tag
        for tag, values in zip(readings.tags, readings.values.T, strict=True)
        if tag not in request.wanted
        and names.ELAPSED.search(tag)
        and _counts_time(readings.times, values)
    ]
    notes.name("Columns that only count time, not used", clocks)
    return replace(process, readings=without_tags(readings, unused + clocks))


@shared
def read_process(
    source: Source, request: Request, options: DataOptions, notes: Notes, clock: Clock | None = None
) -> Process:
    if given(source) is None:
        raise SoftSensorError("Name the file of readings, such as process=historian.csv.")
    tables = open_tables(source, options, notes, known=request.wanted)
    parts: list[Fragment] = []
    for table in tables:
        if (
            tables[0].stem != tables[-1].stem
            and table.stem
            and (value := lone_value(table)) is not None
        ):
            notes.add("Each file holds one tag, which is named after it.")
            table = replace(
                table, names=[*table.names[:value], table.stem, *table.names[value + 1 :]]
            )
        if table.rows or len(tables) == 1:
            at = table.find(options.grade) if options.grade else None
            own = replace(request, labels={} if at is None else {"grade": at}, grade=options.grade)
            parts += read_parts(table, own, options, notes)
    if not options.grade and not request.only_wanted:
        notes.name(LIKE_GRADES, like_grades(tables, parts, request.wanted))
    if not any(len(part) and (part.tags or not part.labels) for part in parts):
        of_tag = f" of {request.wanted[0]!r}" if request.only_wanted else ""
        raise SoftSensorError(
            f"{tables[0].source} has no rows of readings{of_tag}. Check time and header_row."
        )
    parts, tags = harmonise(parts, request.target, options, notes)
    readings, row_times = _in_time(parts, tags, options, notes, clock)
    return Process(
        readings,
        {tag: unit for part in parts for tag, unit in part.units.items()},
        {tag: text for part in parts for tag, text in part.descriptions.items()},
        row_times,
    )


def _in_time(
    parts: list[Fragment],
    tags: tuple[str, ...],
    options: DataOptions,
    notes: Notes,
    clock: Clock | None,
) -> tuple[Readings, np.ndarray]:
    parts = list(parts)
    times, clock = place(parts, options, notes, clock)
    named = [(own, p.labels["grade"]) for p, own in zip(parts, times, strict=True) if p.labels]
    if named:  # a table of grades alone makes no rows
        times = [own for part, own in zip(parts, times, strict=True) if part.tags]
        parts = [part for part in parts if part.tags]
    row_times = _row_times(parts, times)
    sound = sound_times(np.concatenate(times), clock, notes)
    for at, own in enumerate(np.split(sound, np.cumsum([len(part) for part in parts])[:-1])):
        parts[at], times[at] = parts[at][own], times[at][as_slice(own)]
    if not sound.any():
        raise SoftSensorError(
            f"{parts[0].source} has no readable times. Check time and date_order."
        )
    if not clock.dated:
        notes.add("The readings have no dates, so rows stand for time (see time).")
    # Where each tag has times of its own, only a common step keeps the matrix small.
    coarsen = clock.dated and options.step and sound.sum() * len(tags) > MAX_VALUES
    if coarsen:
        step = max(1, parse_duration(options.step, clock, "step"))
        times = [-(-own // step) * step for own in times]
    readings = Readings(*merge(parts, times, tags, notes), tags, clock)
    if notes.total(REPLICATES) and not coarsen:
        check_replicates(parts, times, readings, options)
    return with_grades(readings, named, notes), row_times


def _row_times(parts: list[Fragment], times: list[np.ndarray]) -> np.ndarray:
    """Each time as often as any one table has a row for it. A long table has one row a time."""
    ordered = []
    for part, own in zip(parts, times, strict=True):
        readable = pl.Series(own[own != MISSING])
        ordered.append((readable if part.keys is None else readable.unique()).sort())
    if len(ordered) == 1:
        return ordered[0].to_numpy()
    copy = pl.int_range(pl.len()).over("time")
    rows = pl.concat(own.to_frame("time").with_columns(copy=copy) for own in ordered)
    return rows.unique()["time"].sort().to_numpy()


def _counts_time(times: np.ndarray, values: np.ndarray) -> bool:
    """Whether a column is the time since the first row, in some unit."""
    if len(values) < _FEWEST_ROWS or values[0] != 0 or not values[-1] > 0:
        return False
    share = (times - times[0]) / (times[-1] - times[0])
    return bool((np.abs(values / values[-1] - share) < 0.1 / len(values) + 1e-6).all())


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
