"""Results that were sampled during batches, matched to their batch and its time axis."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.clock import DAY, SECOND
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock
from softsensor.errors import SoftSensorError
from softsensor.io.historian.batch_trends import Run
from softsensor.io.lab.batch_results import id_columns, match_names, row_labels
from softsensor.io.lab.records import target_tables
from softsensor.io.lab.samples import Results, Sheet, place_sheets
from softsensor.io.lab.streams import check_one_stream
from softsensor.io.tables.folders import named_by_folder
from softsensor.io.tables.labels import groups
from softsensor.io.tables.table import Table
from softsensor.io.times.stamps import MISSING, time_columns
from softsensor.io.values.units import TARGET, known_unit

_MARGIN = 0.02  # of a batch's duration: a sample from just before or after its rows is its own


def read_samples(
    tables: Sequence[Table], target: str, runs: Sequence[Run], options: DataOptions, notes: Notes
) -> list[Results]:
    """Each batch's results, at times like those of its rows."""
    found = [
        (sheet, *_place(sheet, runs, options, notes))
        for table, column in target_tables(tables, target, options, notes)
        if table.rows and len((sheet := _sheet(table, column, target, options, notes)).part)
    ]
    unit = known_unit(TARGET, notes.hints)
    results = [Results(np.empty(0, np.int64), np.empty(0), unit=unit)] * len(runs)
    if not found:
        return results
    sheets = [one[0] for one in found]
    batches, times, reported = (np.concatenate([one[at] for one in found]) for at in (1, 2, 3))
    values = np.concatenate([sheet.part.values[:, 0] for sheet in sheets])
    latest = times + DAY * np.concatenate([sheet.day_only for sheet in sheets])
    measured, timed = np.isfinite(values), times != MISSING
    notes.count("Results with no readable time, left out", (measured & ~timed).sum())
    notes.count(
        "Results of no batch in process, left out", (measured & timed & (batches < 0)).sum()
    )
    used = measured & timed & (batches >= 0)
    samples = np.unique(np.column_stack([batches, times]), axis=0, return_inverse=True)[1]
    labelled = [(sheet.table, sheet.used) for sheet in sheets]
    check_one_stream(labelled, samples, np.where(used, values, np.nan), options, alternate=False)
    for rows in groups(batches, used):
        own, slots, counts = np.unique(times[rows], return_inverse=True, return_counts=True)
        notes.count("Samples with several results, averaged", (counts > 1).sum())
        last = np.full((len(own), 2), MISSING)  # a mean is known once its last replicate is
        np.maximum.at(last, slots, np.column_stack([reported[rows], latest[rows]]))
        means = np.bincount(slots, values[rows]) / counts
        known = last[:, 0] if (reported != MISSING).any() else None
        results[batches[rows[0]]] = Results(own, means, MISSING, known, unit, last[:, 1])
    return results


def named_batches(
    table: Table, runs: Sequence[Run], options: DataOptions, notes: Notes
) -> np.ndarray | None:
    """Each row's batch, or -1; None if no column names the batches."""
    known, unsaid = [run.name for run in runs], Notes(notes.hints)
    ids = id_columns(table, known, options, unsaid, training=False)
    rows = match_names(row_labels(table, *ids), known)
    given = (*options.batch_id, *options.lab_batch_id, *notes.hints.get("lab_batch_id", ()))
    is_named = ids[0] in [*table.named(names.BATCH), *map(table.find, given)]
    is_time = any(ids[0] in time for time in time_columns(table))
    if not is_named and (is_time or 2 * (rows >= 0).sum() < len(rows)):
        return None
    notes.hints.setdefault("lab_batch_id", tuple(table.names[at] for at in ids))
    notes.entries |= unsaid.entries
    return rows


def with_batch_column(
    tables: Sequence[Table], runs: Sequence[Run], options: DataOptions, notes: Notes
) -> list[Table]:
    """A lab file that is named after its batch, or lies in its folder, gets a batch column."""
    tables, known = named_by_folder(tables, notes, "lab_folder"), [run.name for run in runs]
    stems = [table.stem for table in tables]
    places = match_names(np.array(stems), known)
    if len(stems) > 1 and (places < 0).all():  # such as F1_offline beside F1_online
        places = match_names(np.array(_own_parts(stems)), _own_parts(known))
    found = []
    for table, at in zip(tables, places.tolist(), strict=True):
        unnamed = (places >= 0).any() and table.rows
        if unnamed and named_batches(table, runs, options, Notes(dict(notes.hints))) is None:
            name = pl.lit(table.stem if at < 0 else known[at]).alias(str(len(table.names)))
            table = table.with_rows(table.collect().with_columns(name))
            table = replace(table, names=[*table.names, "batch"])
        found.append(table)
    return found


def _own_parts(stems: Sequence[str]) -> list[str]:
    """Without the words that all of them have."""
    words = [re.split(r"[ _.-]+", stem) for stem in stems]
    common = set.intersection(*map(set, words))
    return ["_".join(word for word in own if word not in common) for own in words]


def _sheet(table: Table, column: int, target: str, options: DataOptions, notes: Notes) -> Sheet:
    if not (table.chosen("lab_time", options, notes) or time_columns(table, [column])):
        # Ages start anew with each batch, so they may not have passed for a time.
        ages = [*table.named(names.NUMERIC_TIME), *table.named(names.AGE)]
        if not (ages := [at for at in ages if table.kinds[at] == "number"]):
            raise SoftSensorError(
                f"{table.source} does not say when each sample was drawn. Add a column of times "
                "or of the batch's age, and name it with lab_time=NAME."
            )
        options = replace(options, lab_time=(table.names[ages[0]],))
    return Sheet.read(table, column, target, Clock(True), np.empty(0), None, options, notes)


def _place(
    sheet: Sheet, runs: Sequence[Run], options: DataOptions, notes: Notes
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row: its batch, the time of its sample, and that of its report."""
    axis, stamps, source = runs[0].axis, sheet.part.stamps, sheet.table.source
    firsts, lasts = np.array([run.moments[[0, -1]] for run in runs]).T
    batches = named_batches(sheet.table, runs, options, notes)
    if axis.clock.dated and stamps.kind == "date":
        period = np.array([firsts.min(), lasts.max()])
        times, reported = place_sheets([sheet], axis.clock, period, options, notes)
        return (
            _running(times, firsts, lasts, source) if batches is None else batches,
            times,
            reported,
        )
    if stamps.kind == "date" or (axis.clock.dated and stamps.kind != "elapsed"):
        raise SoftSensorError(
            f"The sample times in {source} are not of the kind that process has. Give both as "
            "dates with times, or as ages with a unit, such as 'Time (h)'; see time and lab_time."
        )
    if batches is None and len(runs) > 1:
        raise _unnamed(source)
    batches = np.zeros(len(stamps.nanos), int) if batches is None else batches
    # A bare number is in the unit of the other file's ages.
    factor = 1.0 if axis.timed == (stamps.kind == "elapsed") else axis.unit / stamps.unit
    ages = np.rint(np.where(stamps.nanos == MISSING, 0, stamps.nanos) * factor / 1000) * 1000
    times = ages.astype(np.int64) + firsts[batches] * axis.clock.dated
    nearest = _on_rows(times, batches, runs)
    return (
        batches,
        np.where(stamps.nanos == MISSING, MISSING, nearest),
        np.full(len(times), MISSING),
    )


def _on_rows(times: np.ndarray, batches: np.ndarray, runs: Sequence[Run]) -> np.ndarray:
    """An age that misses a row's only by rounding is that row's."""
    for rows in groups(batches, batches >= 0):
        moments = runs[batches[rows[0]]].moments
        after = moments.take(moments.searchsorted(times[rows]), mode="clip")
        times[rows] = np.where(np.abs(after - times[rows]) < SECOND // 1000, after, times[rows])
    return times


def _running(times: np.ndarray, firsts: np.ndarray, lasts: np.ndarray, source: str) -> np.ndarray:
    """The batch that ran at each time, or -1."""
    if (firsts[1:] < lasts[:-1]).any():
        raise _unnamed(source)
    margin = (_MARGIN * (lasts - firsts)).astype(np.int64)
    starts = np.maximum(firsts - margin, np.r_[MISSING + 1, lasts[:-1] + 1])
    batches = starts.searchsorted(times, "right") - 1
    return np.where(times <= (lasts + margin)[batches], batches, -1)


def _unnamed(source: str) -> SoftSensorError:
    return SoftSensorError(
        f"{source} does not say which batch each sample is from. Name that column with "
        "lab_batch_id=NAME, or give one lab file for each batch, named as its readings are."
    )
