"""Trends cut into batches: by a batch column, or one file a batch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.clock import SECOND
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock
from softsensor.data.trajectories import TimeAxis
from softsensor.errors import SoftSensorError
from softsensor.io.grades import LIKE_GRADES, suggest_grade
from softsensor.io.historian.agreement import harmonise
from softsensor.io.historian.fragment import REPLICATES, Fragment, merge
from softsensor.io.historian.readings import NO_TIME, Request, read_parts, sound_times
from softsensor.io.once import shared
from softsensor.io.tables.folders import named_by_folder
from softsensor.io.tables.labels import factorize, groups
from softsensor.io.tables.sources import open_tables
from softsensor.io.tables.table import Source, Table, given
from softsensor.io.times.stamps import MISSING
from softsensor.io.times.zones import place

# A name is used twice if it has nearly a usual batch on each side of a pause, and is longer in all
# than the long batches.
_WHOLE, _LONGER = 0.75, 1.2
_IDLING = 5  # usual batches: rows that go on for longer are of a batch that waits, not of two


@dataclass(frozen=True, eq=False)
class Run:
    """One batch's trends."""

    name: str
    start: int
    times: np.ndarray
    values: np.ndarray
    phases: np.ndarray | None
    campaign: str
    grade: str
    end: float  # in seconds; NaN if the batches share no clock
    moments: np.ndarray  # the times as the file has them, pauses included
    axis: TimeAxis


@shared
def read_runs(
    source: Source, request: Request, options: DataOptions, notes: Notes
) -> tuple[list[Run], tuple[str, ...], dict[str, str]]:
    """The batches in production order, their tags, and the tags' units."""
    if given(source) is None:
        raise SoftSensorError("Name the file of trends, such as process=trends.csv.")
    tables = open_tables(source, options, notes, known=[*request.wanted, *options.batch_id])
    tables = named_by_folder(tables, notes, "process_folder")
    parts: list[Fragment] = []
    used: set[str] = set()
    for table in tables:
        if not table.rows and len(tables) > 1:
            notes.count("Batches with no readings, left out", 1, [table.stem])
            continue
        labels = _label_columns(table, len(tables) > 1, options, notes)
        used |= {table.names[at] for at in labels.values()}
        for part in read_parts(table, replace(request, labels=labels), options, notes):
            ids = [part.labels[role] for role in labels if role.startswith("batch")]
            own = joined(ids) if ids else np.full(len(part), table.stem or "batch", object)
            parts.append(replace(part, labels=part.labels | {"batch": own}))
    parts, tags = harmonise([part for part in parts if len(part)], request.target, options, notes)
    if not parts:
        raise SoftSensorError(f"{tables[0].source} has no rows of readings.")
    dated = all(part.stamps.kind == "date" for part in parts)
    notes.hints.setdefault("in_seconds", parts[0].stamps.kind in ("date", "elapsed"))
    if dated:
        times, clock = place(parts, options, notes)
    else:
        times, clock = [part.stamps.local("ymd") for part in parts], Clock()
    axis = TimeAxis(clock, parts[0].stamps.kind in ("date", "elapsed"), parts[0].stamps.unit)

    pieces: dict[str, list[tuple[Fragment, np.ndarray]]] = {}
    for part, own_times in zip(parts, times, strict=True):
        codes, found = factorize(pl.Series(part.labels["batch"], dtype=pl.String))
        blank = (found == "").to_numpy()[codes]
        if (
            blank.any() and (~blank).sum() == len(found) - 1
        ):  # each name stands once, above its rows
            codes = codes[np.maximum.accumulate(~blank * np.arange(len(codes)))]
            blank = (found == "").to_numpy()[codes]
        notes.count("Rows that name no batch, left out", blank.sum())
        notes.count(NO_TIME, (own_times == MISSING).sum())
        for rows in groups(codes, ~blank & (own_times != MISSING)):
            rows = rows[sound_times(own_times[rows], Clock(dated), notes)]
            pieces.setdefault(found[int(codes[rows[0]])], []).append((part[rows], own_times[rows]))
    runs = [_run(name, own, tags, axis, notes) for name, own in pieces.items()]
    if dated or (parts[0].stamps.kind != "row" and _share_a_clock(runs)):
        runs.sort(key=lambda run: run.start)
        runs = _without_pauses(runs, notes)
    else:
        runs = [replace(run, end=np.nan) for run in runs]
    if options.grade is None and not request.only_wanted:
        notes.name(LIKE_GRADES, suggest_grade(tables, used, len(runs)))
    return runs, tags, {tag: unit for part in parts for tag, unit in part.units.items()}


def joined(ids: Sequence[np.ndarray]) -> np.ndarray:
    """The names made of these parts, with a slash between; blank where any part is."""
    if len(ids) == 1:
        return ids[0]
    complete = np.all([part != "" for part in ids], axis=0)
    return np.where(complete, reduce(lambda name, part: name + "/" + part, ids), "")


def _share_a_clock(runs: Sequence[Run]) -> bool:
    """Whether times that are bare numbers run on from batch to batch, and do not start anew."""
    starts, usual = [run.start / SECOND for run in runs], np.median([r.times[-1] for r in runs])
    return max(starts) > 2 * usual and (len(runs) == 1 or len(set(starts)) > len(runs) / 2)


def _label_columns(
    table: Table, one_of_many: bool, options: DataOptions, notes: Notes
) -> dict[str, int]:
    """By role. The parts of a batch's id are `batch 0`, `batch 1` and so on."""
    if one_of_many and options.batch_id and table.find(options.batch_id[0].split(",")[0]) is None:
        options = replace(options, batch_id=())  # it names the lab's column
    ids = table.chosen("batch_id", options, notes)
    ids = tuple(table.named(names.BATCH)[:1]) if ids is None else ids
    labels = {f"batch {number}": at for number, at in enumerate(ids)}
    for role, name in (("campaign", options.campaign), ("grade", options.grade)):
        if name and (at := table.find(name)) is not None:  # or else the lab has it
            labels[role] = at
    phase = table.chosen("phase", options, notes)
    usual = [at for at in table.named(names.PHASE) if at not in labels.values()]
    for at in (usual if phase is None else phase)[:1]:
        labels["phase"] = at
    for role, at in labels.items():
        notes.name(f"Each row's {role.split()[0]} from", [table.names[at]])
    return labels


def _run(
    name: str,
    pieces: list[tuple[Fragment, np.ndarray]],
    tags: tuple[str, ...],
    axis: TimeAxis,
    notes: Notes,
) -> Run:
    parts, own_times = [part for part, _ in pieces], [times for _, times in pieces]
    all_times = np.concatenate(own_times)
    before = notes.total(REPLICATES)
    times, values = merge(parts, own_times, tags, notes)
    disputed = notes.total(REPLICATES) - before
    restarts = (
        parts[0].keys is None and (np.diff(all_times) < 0).any() and (np.diff(all_times) > 0).any()
    )
    scattered = parts[0].stamps.kind == "row" and (np.diff(times) > 5 * SECOND).any()
    if scattered or (restarts and 4 * disputed > np.isfinite(values).sum()):
        raise _repeated(name)
    phases = None
    if all("phase" in part.labels for part in parts):
        phases = np.full(len(times), "", object)
        written = np.concatenate([part.labels["phase"] for part in parts])
        phases[np.searchsorted(times, all_times[written != ""])] = written[written != ""]
        named = np.flatnonzero(phases != "")  # a phase lasts until the next is named
        last = np.maximum(np.searchsorted(named, np.arange(len(times)), "right") - 1, 0)
        phases = phases[named[last]].astype(str) if len(named) else None
    campaign = next(filter(None, parts[0].labels.get("campaign", ())), "")
    grades = Counter(grade for part in parts for grade in part.labels.get("grade", ()) if grade)
    grade = max(grades, key=grades.__getitem__, default="")  # its first rows may lag behind
    start, elapsed = int(times[0]), (times - times[0]) / SECOND
    return Run(
        name, start, elapsed, values, phases, campaign, grade, times[-1] / SECOND, times, axis
    )


def _without_pauses(runs: Sequence[Run], notes: Notes) -> list[Run]:
    """Closes each pause in a batch's rows that is longer than a usual batch."""
    usual = np.median([run.times[-1] for run in runs])
    usual = notes.hints.setdefault("batch_seconds", float(usual))
    closed = []
    for run in runs:
        gaps = np.diff(run.times)
        step = np.median(gaps) if len(gaps) > 2 else np.inf
        pauses = gaps > max(usual, 10 * step)
        if pauses.any():
            before, after = run.times[gaps.argmax()], run.times[-1] - run.times[gaps.argmax() + 1]
            others = [one.times[-1] for one in runs if one is not run] or [usual]
            too_long = before + after > _LONGER * min(np.quantile(others, 0.9), 1.5 * usual)
            logged = gaps[~pauses].sum() / (pauses.sum() + 1)
            if too_long and min(before, after) >= _WHOLE * usual and logged < _IDLING * usual:
                raise _repeated(run.name)
            notes.count("Batches that pause for long, read without the pause", 1, [run.name])
            run = replace(run, times=np.append(0, np.cumsum(np.where(pauses, step, gaps))))
        closed.append(run)
    return closed


def _repeated(name: str) -> SoftSensorError:
    return SoftSensorError(
        f"The batch id {name!r} is repeated: it names two separate runs. Give each its own id, "
        "or name another column with batch_id."
    )
