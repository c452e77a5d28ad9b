"""New readings, lab results and batches, for a sensor that is already trained."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from softsensor.data import names
from softsensor.data.batches import BatchSet
from softsensor.data.cleaning.selection import while_running, with_lab_delay, within_bounds
from softsensor.data.clock import parse_duration, reading_gap
from softsensor.data.notes import Notes, listed, needed_tags, recall
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock, Lab, Readings, Running, Target
from softsensor.data.trajectories import TrajectorySet
from softsensor.errors import SoftSensorError
from softsensor.io import trajectories
from softsensor.io.batch import assemble
from softsensor.io.continuous import split_off
from softsensor.io.historian.batch_trends import read_runs
from softsensor.io.historian.grades import with_lab_grades
from softsensor.io.historian.process import read_process
from softsensor.io.historian.readings import Request
from softsensor.io.lab.batch_results import read_batch_results
from softsensor.io.lab.batch_samples import with_batch_column
from softsensor.io.lab.records import open_lab, target_rows
from softsensor.io.lab.samples import Results, read_lab_tables
from softsensor.io.lab.timing import Layout, layout_of, to_lab, without_lines, without_stretches
from softsensor.io.tables.table import Source, given

_NO_KEYS = DataOptions()


@dataclass(frozen=True, eq=False)
class NewData:
    readings: Readings  # its clock is the sensor's, with any further repeated autumn hour
    lab: Lab
    notes: tuple[str, ...]
    row_times: np.ndarray  # ascending; one for each row of the input that has a readable time


def read_continuous(
    process: Source,
    lab: Source = None,
    *,
    tags: Sequence[str],
    clock: Clock,
    target: Target,
    lab_delay: int,
    file_options: Mapping[str, Any],
    options: DataOptions = _NO_KEYS,
    running: Running | None = None,
) -> NewData:
    options, notes = recall(options, file_options)
    options = replace(
        options, grade=file_options.get("grade") and (options.grade or file_options["grade"])
    )
    lab = given(lab)
    inside = [target.name] if lab is None and target.name not in tags else []
    request = Request([*tags, *inside], only_wanted=True, target=inside[0] if inside else None)
    read = read_process(process, request, options, notes, clock)
    readings = read.readings
    _check_present("tag", needed_tags(tags, file_options), readings.tags)
    results = Results(np.empty(0, np.int64), np.empty(0))
    if lab is not None:
        tables = open_lab(lab, target.name, options, notes)
        results = read_lab_tables(
            tables, target.name, readings.clock, readings.times, options, notes, process
        )
    elif inside and target.name in readings.tags:
        readings, results = split_off(readings, target.name)
    if readings.tags != tuple(tags):
        columns = np.array([readings.tags.index(t) if t in readings.tags else -1 for t in tags])
        values = readings.values.take(columns, axis=1)
        values[:, columns < 0] = np.nan
        readings = replace(readings, values=values, tags=tuple(tags))
    readings = with_lab_grades(readings, results.grades, options, notes)
    new_lab = _lab(results, lab is None, readings, lab_delay, options, notes)
    new_lab = new_lab[np.isfinite(within_bounds(new_lab.values, target, notes, training=False))]
    if running:
        new_lab = while_running(new_lab, readings, running, notes)
    return NewData(readings, new_lab, notes.sentences(), read.row_times)


def read_batches(
    process: Source,
    lab: Source = None,
    *,
    tags: Sequence[str],
    conditions: Sequence[str],
    target: Target,
    file_options: Mapping[str, Any],
    options: DataOptions = _NO_KEYS,
) -> BatchSet:
    """Finished or not. Initial conditions come from `lab` or from columns of `process`."""
    options, notes = recall(options, file_options)
    options = replace(options, grade=options.grade or file_options.get("grade"))
    lab = given(lab)
    inside = target.name if lab is None else None
    request = Request(
        [*tags, *conditions, *filter(None, [inside])], only_wanted=True, target=inside
    )
    runs, found, units = read_runs(process, request, options, notes)
    _check_present("tag", tags, found)
    tables = [] if lab is None else open_lab(lab, target.name, options, notes)
    tables = with_batch_column(tables, runs, options, notes)
    outcomes = read_batch_results(
        tables, target.name, [run.name for run in runs], options, notes, training=False
    )
    known = list(outcomes.columns)
    columns = {
        name: outcomes.columns[known[at]]
        for name in conditions
        if (at := names.find(name, known)) is not None
    }
    _check_present("initial condition", conditions, [*found, *columns], "process or lab")
    outcomes = replace(outcomes, columns=columns)
    batches = assemble(
        runs, found, tags, conditions, outcomes, inside if inside in found else None, notes
    )
    if options.grade and not any(one.grade for one in batches):
        raise SoftSensorError(
            f"The sensor needs each batch's grade. Add the column {options.grade!r} to process "
            "or lab."
        )
    qualities = within_bounds(
        np.array([one.quality for one in batches]), target, notes, training=False
    )
    new = BatchSet(
        tuple(
            replace(one, quality=float(value))
            for one, value in zip(batches, qualities, strict=True)
        ),
        tuple(tags),
        tuple(conditions),
        target,
        units=units,
        file_options=dict(file_options),
        notes=notes.sentences(),
    )
    return with_lab_delay(new, options)


def read_trajectories(
    process: Source, lab: Source, known: TrajectorySet, options: DataOptions = _NO_KEYS
) -> TrajectorySet:
    """Batches so far, with their results. `known` describes those of training, and holds none."""
    options, notes = recall(options, known.file_options)
    options = replace(options, grade=options.grade or notes.hints.get("grade"))
    lab, target, conditions = given(lab), known.target, known.conditions
    inside, tags = target.name if lab is None else None, known.tags[: -len(conditions) or None]
    request = Request([*known.tags, *filter(None, [inside])], only_wanted=True, target=inside)
    runs, found, units = read_runs(process, request, options, notes)
    _check_present("tag", tags, found)
    if runs[0].axis.timed != known.axis.timed:
        has = "times with a unit" if known.axis.timed else "no times, or times without a unit"
        raise SoftSensorError(
            f"The sensor was trained on batches with {has}, and these differ, so their age is "
            "unknown. Give the same time column as in training, or name it with time=NAME."
        )
    tables = [] if lab is None else open_lab(lab, target.name, options, notes)
    tables = with_batch_column(tables, runs, options, notes)
    measured = [table for table in tables if target_rows(table, target.name) or not conditions]
    results = trajectories.results_of(runs, found, measured, target.name, options, notes)
    labs, _ = trajectories.with_delay(results, runs, lab is None, options, notes, known.lab_delay)
    labs = [own[np.isfinite(within_bounds(own.values, target, notes, False))] for own in labs]
    batches = trajectories.make_batches(runs, found, tags, conditions, tables, labs, options, notes)
    return replace(known, batches=batches, axis=runs[0].axis, units=units, notes=notes.sentences())


def read_lab(
    lab: Source,
    readings: Readings,
    target: Target,
    lab_delay: int,
    file_options: Mapping[str, Any],
    options: DataOptions,
) -> Lab:
    """Results alone. Of `readings`, only the times and the clock count."""
    options, notes = recall(options, file_options)
    tables = open_lab(lab, target.name, options, notes)
    results = read_lab_tables(tables, target.name, readings.clock, readings.times, options, notes)
    return _lab(results, False, readings, lab_delay, options, notes)


def read_batch_lab(
    lab: Source,
    batches: Sequence[str],
    target: Target,
    file_options: Mapping[str, Any],
    options: DataOptions,
) -> np.ndarray:
    """The result of each of these batches, or NaN."""
    options, notes = recall(options, file_options)
    tables = open_lab(lab, target.name, options, notes)
    return read_batch_results(tables, target.name, batches, options, notes, training=False).quality


def _check_present(
    kind: str, needed: Sequence[str], found: Sequence[str], where: str = "process"
) -> None:
    if missing := [name for name in needed if name not in found]:
        raise SoftSensorError(
            f"The sensor needs the {kind} {listed(missing, 10)}, which is missing from {where}. "
            "Add a column of that name; its cells may be empty."
        )


def _lab(
    results: Results,
    inside: bool,
    readings: Readings,
    delay: int,
    options: DataOptions,
    notes: Notes,
) -> Lab:
    """`inside`: the results are a column of the readings."""
    row = reading_gap(readings)
    if options.lab_delay is not None:
        delay = parse_duration(options.lab_delay, readings.clock, "lab_delay", row)
    layout = layout_of(results, row, options)
    trained = Layout(notes.hints.get("layout", Layout.SPARSE))
    if options.lab_column is not None or not len(results.times):
        return to_lab(results, layout.held, delay, notes)
    # A short file cannot show whether its values are held, so training tells.
    at_end = inside and results.times[-1] == readings.times[-1]
    if layout in (Layout.DENSE, Layout.HELD) and (len(results.times) > 1 or at_end):
        if trained in (Layout.DENSE, Layout.HELD, Layout.LINES):
            layout = trained
        elif len(results.times) > 1 and not np.ptp(results.values):
            layout = Layout.HELD
    if trained == Layout.CHANGES and inside != notes.hints["lab_file"]:
        layout = trained
    lab = to_lab(without_lines(results, layout, notes), layout.held, delay, notes)
    return without_stretches(lab, layout, options, notes)
