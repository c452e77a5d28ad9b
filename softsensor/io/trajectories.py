"""Batches with the results that were sampled as they ran."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from softsensor.data import names
from softsensor.data.cleaning.leaks import copies, lab_values, untold
from softsensor.data.cleaning.selection import narrow_trajectories
from softsensor.data.clock import usual_gap
from softsensor.data.knowledge.keys import still_excluded
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock, Lab, Record, Target
from softsensor.data.trajectories import Trajectory, TrajectorySet, end_to_end
from softsensor.errors import SoftSensorError, unknown_name
from softsensor.io.grades import spelled_as_known
from softsensor.io.historian.batch_trends import Run
from softsensor.io.lab.batch_results import row_labels
from softsensor.io.lab.batch_samples import named_batches, read_samples
from softsensor.io.lab.records import quantities, read_results, remember_scale, target_rows
from softsensor.io.lab.samples import Results
from softsensor.io.lab.timing import Layout, choose_delay, layout_of, to_lab, without_lines
from softsensor.io.tables.table import Table
from softsensor.io.times.stamps import MISSING

LEAST_BATCHES = 3  # with results: one to hold out, and two that calibrate each other's intervals

# A usual batch has so many different results, over this share of its time. Fewer are a final
# result, its retests, or the previous batch's result followed by its own.
_SPREAD_RESULTS, _SPREAD_SHARE = 3, 0.25


def age_tag(runs: Sequence[Run], tags: tuple[str, ...]) -> str | None:
    """In batches with no times, a column such as `Age (h)` or `Day` that rises from row to row."""
    for at, tag in enumerate(() if runs[0].axis.timed else tags):
        is_named = names.AGE.search(names.split_unit(tag)[0])
        if is_named and all((np.diff(run.values[:, at]) > 0).all() for run in runs):
            return tag
    return None


def sampled_during(
    runs: Sequence[Run],
    tags: tuple[str, ...],
    tables: Sequence[Table],
    target: str,
    predicts: str,
    options: DataOptions,
    notes: Notes,
) -> list[Results] | None:
    """Each batch's results, if the quality is to be predicted on every row."""
    if predicts == "trajectory":
        return results_of(runs, tags, tables, target, options, notes)
    if predicts == "final" or (tables and not _several_each(tables, runs, target, options, notes)):
        return None
    trial = Notes(dict(notes.hints), dict(notes.entries))
    try:
        results = results_of(runs, tags, tables, target, options, trial)
    except SoftSensorError as error:
        notes.add(f"Each batch gets one final result, and not a value for every row: {error}")
        return None
    if not _are_spread(results, runs):
        return None
    notes.hints, notes.entries = trial.hints, trial.entries
    return results


def _several_each(
    tables: Sequence[Table], runs: Sequence[Run], target: str, options: DataOptions, notes: Notes
) -> bool:
    """A quick look at whether the lab has enough rows for a batch to follow its course."""
    own = [found[0] for table in tables if table.rows and (found := target_rows(table, target))]
    rows = [named_batches(table, runs, options, Notes(dict(notes.hints))) for table in own]
    if any(each is None for each in rows):
        return sum(table.rows for table in own) > len(runs)
    counts = np.bincount(np.concatenate([[-1], *rows]) + 1)[1:]
    return bool(counts.any() and np.median(counts[counts > 0]) >= _SPREAD_RESULTS - 0.5)


def results_of(
    runs: Sequence[Run],
    tags: tuple[str, ...],
    tables: Sequence[Table],
    target: str,
    options: DataOptions,
    notes: Notes,
) -> list[Results]:
    """For each batch: from the lab's tables, or else from a column of its rows."""
    if tables or target not in tags:
        return read_samples(tables, target, runs, options, notes)
    columns = [(run.moments, run.values[:, tags.index(target)]) for run in runs]
    return [
        Results(times[np.isfinite(values)], values[np.isfinite(values)], int(times[0]))
        for times, values in columns
    ]


def _are_spread(results: Sequence[Results], runs: Sequence[Run]) -> bool:
    """Whether most of the batches that have results have them spread over their time."""
    spread = []
    for own, run in zip(results, runs, strict=True):
        if len(own.times):
            first, last = run.moments[[0, -1]].tolist()
            span = np.ptp(own.times.clip(first, last))
            varied = len(np.unique(own.values)) >= _SPREAD_RESULTS
            spread.append(varied and span >= _SPREAD_SHARE * (last - first) > 0)
    return 2 * sum(spread) >= len(spread) > 0


def assemble(
    runs: Sequence[Run],
    tags: tuple[str, ...],
    units: dict[str, str],
    tables: Sequence[Table],
    target: str,
    results: Sequence[Results],
    options: DataOptions,
    notes: Notes,
) -> TrajectorySet:
    """For training. The runs' columns are `tags`, which may hold the target and conditions."""
    own_column = [tags[at] for at in [names.find(target, tags)] if at is not None]
    others = [name for table in tables for name in quantities(table)]
    others = [name for name in dict.fromkeys(others) if names.find(target, [name]) is None]
    candidates = [*others, *(tag for tag in tags if tag not in (*others, *own_column))]
    conditions = tuple(names.select("condition", options.conditions, candidates))
    notes.name("Other lab columns, not used", [name for name in others if name not in conditions])
    read = np.any([np.isfinite(run.values).any(axis=0) for run in runs], axis=0)
    free = [(tag, has) for tag, has in zip(tags, read, strict=True) if tag not in conditions]
    notes.name("Columns that are empty or hold text, not used", [t for t, has in free if not has])
    inputs = tuple(tag for tag, has in free if has and tag not in own_column)
    if not inputs:
        raise SoftSensorError(
            "process has no column of readings to predict from. Check separator and header_row."
        )
    labs, delay = with_delay(results, runs, not tables, options, notes)
    batches = make_batches(runs, tags, inputs, conditions, tables, labs, options, notes)
    readings, lab = end_to_end(batches, (*inputs, *conditions))
    remember_scale(lab.values, notes)
    of_lab = [tag for tag in lab_values(readings, lab, options) if tag not in conditions]
    notes.name("Lab values, not used as inputs unless tags names them", of_lab)

    quality = Target(target, results[0].unit or units.get(target, ""))
    data = TrajectorySet(batches, readings.tags, quality, runs[0].axis, delay, conditions, units)
    data = narrow_trajectories(data, still_excluded(options, tags, inputs), notes, of_lab)
    readings, lab = end_to_end(data.batches, data.tags)
    if options.grade:
        notes.hints["grade"] = options.grade
    lengths, counts = zip(*((len(one.times), len(one.lab)) for one in data.batches), strict=True)
    summary = (
        f"Batches: {len(lengths):,} of {min(lengths):,} to {max(lengths):,} rows, with "
        f"{len(data.tags) - len(conditions)} tags and {len(conditions)} initial conditions.",
        f"Lab: {sum(counts):,} results of {target!r} sampled during "
        f"{np.count_nonzero(counts):,} batches, known after {data.axis.describe(delay)}. Every row "
        "gets a prediction; batch.predicts=final would predict one result for each batch.",
    )
    copied = copies(Record(readings, lab, quality, delay, 0, 0)) + untold(readings, lab, options)
    hints = notes.file_options(options) | {"lab_file": bool(tables)}
    return replace(data, file_options=hints, notes=(*summary, *notes.sentences(), *copied))


def checked(data: TrajectorySet) -> TrajectorySet:
    if (sampled := sum(len(one.lab) > 0 for one in data.batches)) < LEAST_BATCHES:
        raise SoftSensorError(
            f"Too few batches: {sampled} of {len(data.batches)} have lab results, and training "
            f"needs {LEAST_BATCHES}. Give more batches, or check batch_id and lab_batch_id."
        )
    return data


def with_delay(
    results: Sequence[Results],
    runs: Sequence[Run],
    inside: bool,
    options: DataOptions,
    notes: Notes,
    trained_delay: int | None = None,
) -> tuple[list[Lab], int]:
    """When each result became known, and the usual delay. `inside`: they are a column of rows."""
    row = int(np.median([usual_gap(run.moments) for run in runs])) or 1
    notes.hints.setdefault("row_gap", row)
    stacked = []
    for own, run in zip(results, runs, strict=True):
        reported = own.times - 1 if own.reported is None else own.reported.clip(own.times - 1)
        lab = Lab(own.times, reported, own.values)
        stacked.append(Trajectory(run.name, run.moments, run.values[:, :0], lab))
    lab = end_to_end(stacked, ())[1]
    is_reported = any(own.reported is not None for own in results)
    every = Results(lab.sampled, lab.values, MISSING, lab.known if is_reported else None)
    layout = layout_of(every, row, options) if inside or options.lab_column else Layout.SPARSE
    if inside and options.lab_column is None:  # a short file cannot show that its values are held
        layout = Layout(notes.hints.setdefault("layout", layout.value))
    delay = trained_delay
    if delay is None or options.lab_delay is not None:
        timed = runs[0].axis.timed
        size = 1 if timed else row  # without a unit, the delay counts rows
        every = replace(every, times=every.times // size)
        delay = size * choose_delay(every, layout.held, Clock(timed), row, options, notes)
    labs = [to_lab(without_lines(one, layout, notes), layout.held, delay, notes) for one in results]
    return labs, delay


def make_batches(
    runs: Sequence[Run],
    tags: tuple[str, ...],
    inputs: Sequence[str],
    conditions: Sequence[str],
    tables: Sequence[Table],
    labs: Sequence[Lab],
    options: DataOptions,
    notes: Notes,
) -> tuple[Trajectory, ...]:
    """Each has the columns `inputs`, and then one for each condition."""
    columns = [tags.index(tag) for tag in inputs]
    initial = [_condition(name, runs, tags, tables, options, notes) for name in conditions]
    campaigns = _labels("campaign", runs, tables, options, notes)
    grades = spelled_as_known(_labels("grade", runs, tables, options, notes), notes)
    batches = []
    for at, run in enumerate(runs):
        values = run.values.take(columns, axis=1)
        if np.isnan(values).all():
            notes.count("Batches with no readings, left out", 1, [run.name])
            continue
        values = np.hstack([values, np.tile([one[at] for one in initial], (len(values), 1))])
        batches.append(
            Trajectory(run.name, run.moments, values, labs[at], campaigns[at], grades[at])
        )
    if not batches:
        raise SoftSensorError("No batch in process has any readings.")
    return tuple(batches)


def _condition(
    name: str,
    runs: Sequence[Run],
    tags: tuple[str, ...],
    tables: Sequence[Table],
    options: DataOptions,
    notes: Notes,
) -> np.ndarray:
    """Its value for each batch. One that changes would bring later samples into earlier rows."""
    found = [own for table in tables if table.rows and (own := target_rows(table, name))]
    if not found and name in tags:
        columns = [run.values[:, tags.index(name)] for run in runs]
        return np.array([column[np.isfinite(column).argmax()] for column in columns])
    if not found:
        raise SoftSensorError(
            f"The sensor needs the initial condition {name!r}, which is missing from process and "
            "lab. Add a column of that name; its cells may be empty."
        )
    low, high = np.full((2, len(runs) + 1), np.nan)  # the last takes the rows of no batch
    for table, column in found:
        if (rows := named_batches(table, runs, options, notes)) is not None:
            values = read_results(table, column, options, Notes(dict(notes.hints)), name)
            np.fmin.at(low, rows, values)
            np.fmax.at(high, rows, values)
    if (changes := np.flatnonzero(high[:-1] > low[:-1])).size:
        raise SoftSensorError(
            f"{name!r} changes during batch {runs[changes[0]].name}, so it is no initial "
            "condition. Give conditions a column that has one value for each batch."
        )
    return low[:-1]


def _labels(
    key: str, runs: Sequence[Run], tables: Sequence[Table], options: DataOptions, notes: Notes
) -> list[str]:
    """Each batch's campaign or grade, from the lab or else from its rows."""
    name, texts = getattr(options, key), [getattr(run, key) for run in runs]
    for table in tables if name else ():
        at = table.find(name)
        if at is not None and (rows := named_batches(table, runs, options, notes)) is not None:
            for row, text in zip(rows[rows >= 0], row_labels(table, at)[rows >= 0], strict=True):
                texts[row] = text or texts[row]
    if name and not any(texts):
        raise unknown_name(f"{key} column", name, [one for table in tables for one in table.names])
    return texts
