"""A continuous process from a historian export and a lab export."""

from dataclasses import replace

import numpy as np

from softsensor.data import names
from softsensor.data.cleaning.leaks import copies, lab_values, untold
from softsensor.data.cleaning.selection import narrow_record
from softsensor.data.cleaning.shutdowns import with_shutdowns
from softsensor.data.clock import (
    format_duration,
    format_period,
    reading_gap,
    usual_gap,
)
from softsensor.data.knowledge.keys import check_lab_values, still_excluded
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.data.record import Readings, Record, Target
from softsensor.errors import SoftSensorError, unknown_name
from softsensor.io.grades import LIKE_GRADES, suggest_grade
from softsensor.io.historian.fragment import as_slice
from softsensor.io.historian.grades import describe_grades, with_a_grade, with_lab_grades
from softsensor.io.historian.process import Process, read_history, without_tags
from softsensor.io.lab.records import NoTargetError, choose_target, open_lab, remember_scale
from softsensor.io.lab.samples import Results, read_lab_tables
from softsensor.io.lab.timing import (
    choose_delay,
    layout_of,
    to_lab,
    without_lines,
    without_stretches,
)
from softsensor.io.tables.table import Source, given


def load(options: DataOptions, process: Source = None, lab: Source = None) -> Record:
    """`process` and `lab`, such as pandas frames, stand in for the paths in the options."""
    options.check("continuous", files=True)
    notes = Notes()
    process = options.process if process is None else process
    lab = lab_source(options, process, lab)
    return join(read_history(process, options, notes, lab is None), lab, options, notes, process)


def lab_source(options: DataOptions, process: Source, lab: Source) -> Source:
    """None if the results are just a column of the readings, with no times of their own."""
    lab = given(options.lab if lab is None else lab)
    own_times = options.lab_time or (options.reported and not names.is_none(options.reported))
    return process if lab is None and own_times else lab


def split_off(readings: Readings, target: str) -> tuple[Readings, Results]:
    """The readings without the target's column, and its values.

    A row that held only a result goes too, unless it keeps the spacing of the readings.
    """
    column = readings.values[:, readings.tags.index(target)]
    filled = np.isfinite(column)
    results = Results(readings.times[filled], column[filled], int(readings.times[0]))
    readings = without_tags(readings, [target])
    only_lab = filled & np.isnan(readings.values[:, 0])
    only_lab[only_lab] = np.isnan(readings.values[only_lab]).all(axis=1)
    if only_lab.any() and not only_lab.all():
        others = readings.times[~only_lab]
        before = others[np.maximum(others.searchsorted(readings.times[only_lab]) - 1, 0)]
        only_lab[only_lab] = (readings.times[only_lab] - before) % (usual_gap(others) or 1) != 0
    return readings[as_slice(~only_lab)] if not only_lab.all() else readings, results


def join(
    process: Process, lab: Source, options: DataOptions, notes: Notes, source: Source
) -> Record:
    """`source` is what `process` was read from."""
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
    else:
        tables = open_lab(lab, options.target, options, lab_notes)
        target = choose_target(tables, options, besides=options.grade)
        results = read_lab_tables(tables, target, clock, readings.times, options, lab_notes, source)
        if not options.grade:
            notes.name(LIKE_GRADES, suggest_grade(tables, [target], len(results.times) // 2))
        if (copy := names.find(target, readings.tags)) is not None:
            notes.name("The target's own column, not used as an input", [readings.tags[copy]])
            readings = split_off(readings, readings.tags[copy])[0]

    readings = with_lab_grades(readings, results.grades, options, notes)
    row = reading_gap(readings)
    layout = layout_of(results, row, options)
    results, held = without_lines(results, layout, lab_notes), layout.held
    delay = choose_delay(results, held, clock, row, options, lab_notes)
    results_lab = to_lab(results, held, delay, lab_notes)
    _check_overlap(readings, results_lab.sampled)
    results_lab = with_a_grade(results_lab, readings, lab_notes)
    other_lab = lab_values(readings, results_lab, options)
    if len(other_lab) < len(readings.tags):
        check_lab_values(other_lab, options)
        notes.name("Lab values, not used as inputs unless tags names them", other_lab)
        readings = without_tags(readings, other_lab)
    else:
        notes.add("Warning: every tag moves only with the lab results, and may be a lab value.")

    unsure = untold(readings, results_lab, options)
    options = still_excluded(options, [*process.readings.tags, target], readings.tags)
    quality = Target(target, results.unit)
    record = Record(
        readings, results_lab, quality, delay, 0, 0, process.units, process.descriptions
    )
    record = narrow_record(record, options, lab_notes, split=True)
    record = replace(record, lab=without_stretches(record.lab, layout, options, lab_notes))
    record, shutdowns = (record, ()) if options.running else with_shutdowns(record, lab_notes)
    remember_scale(record.lab.values[record.lab.sampled < record.test_start], notes)
    hints = notes.file_options(options) | {"layout": layout.value, "lab_file": lab is not None}
    sentences = (
        describe_readings(record.readings),
        *notes.sentences(),
        _describe_lab(record),
        *describe_grades(record),
        *lab_notes.sentences(),
        *copies(record),
        *unsure,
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
