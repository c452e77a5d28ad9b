"""A batch process from files of trends and a table of results."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from softsensor.data import names
from softsensor.data.batches import Batch, BatchSet
from softsensor.data.cleaning.leaks import batch_lab_values
from softsensor.data.cleaning.selection import narrow_batches
from softsensor.data.knowledge.keys import still_excluded
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.data.record import Target
from softsensor.data.trajectories import TrajectorySet, check_predicts
from softsensor.errors import SoftSensorError, unknown_name
from softsensor.io import trajectories
from softsensor.io.grades import spelled_as_known
from softsensor.io.historian.batch_trends import Run, read_runs
from softsensor.io.historian.readings import Request
from softsensor.io.lab.batch_results import BatchResults, read_batch_results
from softsensor.io.lab.batch_samples import with_batch_column
from softsensor.io.lab.records import NoTargetError, choose_target, open_lab, remember_scale
from softsensor.io.tables.table import Source, given

MIN_RESULTS = 5


def load(
    options: DataOptions, process: Source = None, lab: Source = None, predicts: str = "auto"
) -> BatchSet | TrajectorySet:
    """`process` and `lab`, such as pandas frames, stand in for the paths in the options."""
    options.check("batch", files=True)
    batches = read(options, process, lab, predicts)
    if isinstance(batches, TrajectorySet):
        return trajectories.checked(batches)
    measured = sum(np.isfinite(batch.quality) for batch in batches.batches)
    if not batches.target.name:
        raise NoTargetError.among()
    if len(batches.batches) == 1:
        raise SoftSensorError(
            "process holds a single batch. Name its batch column with batch_id=NAME, "
            "or give one file for each batch."
        )
    if measured < MIN_RESULTS:
        raise SoftSensorError(
            f"Too few lab results: {measured} of {len(batches.batches)} batches have one, and "
            f"training needs {MIN_RESULTS}. Give more batches in process and lab."
        )
    return batches


def read(
    options: DataOptions, process: Source = None, lab: Source = None, predicts: str = "auto"
) -> BatchSet | TrajectorySet:
    """The batches, however few, and with a nameless target if none is given."""
    check_predicts(predicts)
    notes = Notes()
    lab = given(options.lab if lab is None else lab)
    tables = [] if lab is None else open_lab(lab, options.target, options, notes)
    target = (
        choose_target(tables, options, next(iter(options.lab_batch_id + options.batch_id), None))
        if tables
        else options.target
    )
    inside = target if lab is None else None
    request = Request([*options.tags, *options.conditions, *filter(None, [inside])], target=inside)
    runs, tags, units = read_runs(
        options.process if process is None else process, request, options, notes
    )
    if predicts != "final" and not options.time and (age := trajectories.age_tag(runs, tags)):
        by_age = read(replace(options, time=(age,)), process, lab, predicts)
        if isinstance(by_age, TrajectorySet):
            return by_age
    tables = with_batch_column(tables, runs, options, notes)
    if inside is not None and inside not in tags:
        raise SoftSensorError(
            f"{unknown_name('target', inside, tags)} If it is in another file, give lab=FILE."
        )
    if target and (
        sampled := trajectories.sampled_during(runs, tags, tables, target, predicts, options, notes)
    ):
        return trajectories.assemble(runs, tags, units, tables, target, sampled, options, notes)

    outcomes = read_batch_results(tables, str(target), [run.name for run in runs], options, notes)
    own_column = names.find(target, tags) if target else None
    candidates = [*outcomes.columns, *(tag for tag in tags if tag not in outcomes.columns)]
    candidates = [name for name in candidates if not target or names.find(target, [name]) is None]
    conditions = tuple(names.select("condition", options.conditions, candidates))
    notes.name(
        "Other lab columns, not used unless conditions names them",
        [name for name in outcomes.columns if name not in conditions],
    )
    quality = outcomes.quality
    if inside is not None:
        quality = np.array([_filled(run, tags.index(inside))[-1] for run in runs])
    remember_scale(quality, notes)
    unused = {*conditions, *([] if own_column is None else [tags[own_column]])}
    unused |= _unused_tags(runs, tags, unused, quality, own_column is not None, options, notes)
    inputs = tuple(tag for tag in tags if tag not in unused)
    if not inputs:
        raise SoftSensorError(
            "process has no column of readings to predict from. Check separator and header_row."
        )
    unit = outcomes.unit or units.get(str(target), "")
    batches = assemble(runs, tags, inputs, conditions, outcomes, inside, notes)
    for key in ("campaign", "grade"):
        if getattr(options, key) and not any(getattr(batch, key) for batch in batches):
            known = [name for table in tables for name in table.names]
            raise unknown_name(f"{key} column", getattr(options, key), [*known, *tags])
    if options.grade:
        notes.hints["grade"] = options.grade
        counts = Counter(batch.grade for batch in batches).most_common()
        notes.name("Grades", [f"{name or 'blank'} ({count:,} batches)" for name, count in counts])
    whole = BatchSet(batches, inputs, conditions, Target(target or "", unit), units=units)
    whole = narrow_batches(whole, still_excluded(options, tags, inputs), notes)
    lengths = [len(batch.times) for batch in whole.batches]
    summary = (
        f"Batches: {len(lengths):,} of {min(lengths):,} to {max(lengths):,} rows, with "
        f"{len(whole.tags)} tags and {len(conditions)} initial conditions; "
        f"{sum(np.isfinite(batch.quality) for batch in whole.batches):,} have a lab result."
    )
    hints = notes.file_options(options)
    return replace(whole, file_options=hints, notes=(summary, *notes.sentences()))


def _unused_tags(
    runs: Sequence[Run],
    tags: tuple[str, ...],
    taken: set[str],
    quality: np.ndarray,
    holds_lab: bool,
    options: DataOptions,
    notes: Notes,
) -> set[str]:
    lows = np.array([np.fmin.reduce(run.values) for run in runs])
    highs = np.array([np.fmax.reduce(run.values) for run in runs])
    empty = np.isnan(lows).all(axis=0)
    one_a_batch = ~(highs > lows).any(axis=0) & (np.fmax.reduce(lows) > np.fmin.reduce(lows))
    from_lab = batch_lab_values([run.values for run in runs], quality) | (one_a_batch & holds_lab)
    free = [(at, tag) for at, tag in enumerate(tags) if tag not in taken]
    blank = [tag for at, tag in free if empty[at]]
    notes.name("Columns that are empty or hold text, not used", blank)
    of_lab = [
        tag
        for at, tag in free
        if (names.LAB.search(tag) or from_lab[at]) and tag not in options.tags
    ]
    notes.name("Other lab columns, not used unless conditions names them", of_lab)
    return {*blank, *of_lab}


def _filled(run: Run, tag: int) -> np.ndarray:
    """A tag's readings, or NaN if it has none."""
    column = run.values[:, tag]
    return column[np.isfinite(column)] if np.isfinite(column).any() else column


def assemble(
    runs: Sequence[Run],
    tags: tuple[str, ...],
    inputs: Sequence[str],
    conditions: Sequence[str],
    outcomes: BatchResults,
    target: str | None,
    notes: Notes,
) -> tuple[Batch, ...]:
    """The runs' columns are `tags`. `target` is one of those, if no lab table has the results."""
    columns = [tags.index(tag) for tag in inputs]
    grades = [given or run.grade for given, run in zip(outcomes.grades, runs, strict=True)]
    batches, grades = [], spelled_as_known(grades, notes)
    for at, run in enumerate(runs):
        values = run.values.take(columns, axis=1)
        if np.isnan(values).all():
            notes.count("Batches with no readings, left out", 1, [run.name])
            continue
        initial = [
            outcomes.columns[name][at]
            if name in outcomes.columns
            else _filled(run, tags.index(name))[0]
            for name in conditions
        ]
        quality = outcomes.quality[at] if target is None else _filled(run, tags.index(target))[-1]
        campaign = outcomes.campaigns[at] or run.campaign
        batches.append(
            Batch(
                run.name,
                run.times,
                values,
                np.array(initial, float),
                float(quality),
                run.phases,
                campaign,
                grades[at],
                run.end,
            )
        )
    if not batches:
        raise SoftSensorError("No batch in process has any readings.")
    return tuple(batches)
