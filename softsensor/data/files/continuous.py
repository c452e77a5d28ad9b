"""A continuous process from a historian export and a lab export."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from softsensor.data.files import names
from softsensor.data.files.apply import narrow_record
from softsensor.data.files.clock import (
    format_duration,
    format_period,
    parse_duration,
    reading_gap,
    usual_gap,
)
from softsensor.data.files.lab import (
    Results,
    choose_delay,
    layout_of,
    read_lab_tables,
    to_lab,
    without_lines,
)
from softsensor.data.files.layout import lone_value
from softsensor.data.files.leaks import copies, other_lab_columns
from softsensor.data.files.notes import Notes, listed
from softsensor.data.files.part import REPLICATES, Part, as_slice, merge, with_same_names
from softsensor.data.files.results import NoTargetError, choose_target, open_lab, quantities
from softsensor.data.files.shutdowns import with_shutdowns
from softsensor.data.files.sources import open_tables
from softsensor.data.files.table import MAX_VALUES, Source, given
from softsensor.data.files.trends import Request, read_parts, sound_times
from softsensor.data.files.zones import place
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock, Readings, Record, Target
from softsensor.errors import SoftSensorError, unknown_name


@dataclass(frozen=True, eq=False)
class Process:
    """The readings, before any lab results are joined to them."""

    readings: Readings
    units: dict[str, str]
    descriptions: dict[str, str]


def load(options: DataOptions, process: Source = None, lab: Source = None) -> Record:
    """`process` and `lab`, such as pandas frames, stand in for the paths in the options."""
    options.check("continuous", files=True)
    notes = Notes()
    process = options.process if process is None else process
    lab = lab_source(options, process, lab)
    return join(read_history(process, options, notes, lab is None), lab, options, notes)


def lab_source(options: DataOptions, process: Source, lab: Source) -> Source:
    """None if the results are just a column of the readings, with no times of their own."""
    lab = given(options.lab if lab is None else lab)
    own_times = options.lab_time or (options.reported and not names.is_none(options.reported))
    return process if lab is None and own_times else lab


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
    parts: list[Part] = []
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
    parts: list[Part], options: DataOptions, notes: Notes, clock: Clock | None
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
    parts: list[Part], times: list[np.ndarray], readings: Readings, notes: Notes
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


def split_off(readings: Readings, target: str) -> tuple[Readings, Results]:
    """The readings without the target's column, or the rows that held only that; and its values."""
    column = readings.values[:, readings.tags.index(target)]
    filled = np.isfinite(column)
    results = Results(readings.times[filled], column[filled], int(readings.times[0]))
    readings = without_tags(readings, [target])
    only_lab = filled & np.isnan(readings.values[:, 0])
    only_lab[only_lab] = np.isnan(readings.values[only_lab]).all(axis=1)
    return readings[as_slice(~only_lab)] if not only_lab.all() else readings, results


def join(process: Process, lab: Source, options: DataOptions, notes: Notes) -> Record:
    readings, clock = process.readings, process.readings.clock
    lab_notes = Notes(notes.hints)
    if lab is None:
        if options.target is None:
            raise NoTargetError.among()
        if options.target not in readings.tags:
            error = unknown_name("target", options.target, readings.tags)
            raise SoftSensorError(f"{error} If it is in another file, give lab=FILE.")
        target = options.target
        readings, results = split_off(readings, target)
        results = replace(results, unit=process.units.get(target, ""))
        suspects = list(readings.tags)
    else:
        tables = open_lab(lab, options.target, options, lab_notes)
        target = choose_target(tables, options)
        results = read_lab_tables(tables, target, clock, readings.times, options, lab_notes)
        in_lab = [name for table in tables for name in quantities(table)]
        suspects = [tag for tag in readings.tags if names.find(tag, in_lab) is not None]
        if (copy := names.find(target, readings.tags)) is not None:
            notes.name("The target's own column, not used as an input", [readings.tags[copy]])
            readings = split_off(readings, readings.tags[copy])[0]

    row = reading_gap(readings)
    layout = layout_of(results, row, options)
    results, held = without_lines(results, layout, lab_notes), layout.held
    delay = choose_delay(results, held, clock, row, options, lab_notes)
    results_lab = to_lab(results, held, delay, lab_notes)
    _check_overlap(readings, results_lab.sampled)
    other_lab = other_lab_columns(readings, results_lab, suspects, options)
    if len(other_lab) < len(readings.tags):
        notes.name("Other lab columns, not used as inputs unless tags names them", other_lab)
        readings = without_tags(readings, other_lab)

    known = [*process.readings.tags, target]
    excluded = names.select("tag", options.exclude, known)  # some may be gone already
    options = replace(options, exclude=tuple(tag for tag in excluded if tag in readings.tags))
    quality = Target(target, results.unit)
    record = Record(
        readings, results_lab, quality, delay, 0, 0, process.units, process.descriptions
    )
    record = narrow_record(record, options, lab_notes, split=True)
    record, shutdowns = (record, ()) if options.running else with_shutdowns(record, lab_notes)
    hints = notes.file_options(options) | {"layout": layout.value, "lab_file": lab is not None}
    sentences = (
        describe_readings(record.readings),
        *notes.sentences(),
        _describe_lab(record),
        *lab_notes.sentences(),
        *copies(record),
        *shutdowns,
    )
    return replace(record, file_options=hints, notes=sentences)


def _check_overlap(readings: Readings, sampled: np.ndarray) -> None:
    times, clock = readings.times, readings.clock
    if len(sampled) and not ((sampled >= times[0]) & (sampled <= times[-1])).any():
        raise SoftSensorError(
            "The lab results and the readings share no common period: the readings run from "
            f"{format_period(times, clock)}, and the lab results from "
            f"{format_period(sampled, clock)}. "
            "Give files that overlap in time, or check date_order and lab_time."
        )


def describe_readings(readings: Readings) -> str:
    clock = readings.clock
    every = f", one every {format_duration(reading_gap(readings), clock)}" if clock.dated else ""
    return (
        f"Readings: {len(readings):,} rows of {len(readings.tags)} tags{every}, "
        f"from {format_period(readings.times, clock)}."
    )


def _describe_lab(record: Record) -> str:
    lab, clock = record.lab, record.readings.clock
    validation, test = np.searchsorted(lab.sampled, [record.validation_start, record.test_start])
    return (
        f"Lab: {len(lab):,} results of {record.target.name!r} used, one every "
        f"{format_duration(usual_gap(lab.sampled), clock)}, known after "
        f"{format_duration(record.lab_delay, clock)}: {validation:,} to train, "
        f"{test - validation:,} to validate and {len(lab) - test:,} held out."
    )
