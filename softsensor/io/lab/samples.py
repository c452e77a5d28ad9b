"""Lab results with the times at which they were sampled and became known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.clock import DAY, HOUR, SECOND, usual_gap
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock
from softsensor.errors import SoftSensorError
from softsensor.io.historian.fragment import Fragment, merge
from softsensor.io.lab import columns
from softsensor.io.lab.records import read_results, target_tables
from softsensor.io.lab.sample_ids import times_by_id
from softsensor.io.lab.streams import check_one_stream
from softsensor.io.lab.validity import rejected_rows
from softsensor.io.tables.labels import label_text
from softsensor.io.tables.table import Source, Table
from softsensor.io.times.stamps import (
    MISSING,
    Columns,
    Stamps,
    check_no_time_missed,
    read_stamps,
    row_column,
    time_columns,
)
from softsensor.io.times.zones import place
from softsensor.io.values.units import TARGET

_TIME_OF_DAY = r":|[ T_]0?0[.h-]?00"  # at midnight


@dataclass(frozen=True, eq=False)
class Results:
    """Results as the file has them, at ascending times."""

    times: np.ndarray
    values: np.ndarray
    start: int = MISSING  # a value that is held at this time is of unknown age
    reported: np.ndarray | None = None  # `MISSING` where the file does not say
    unit: str = ""
    latest: np.ndarray | None = None  # the end of its day, for a sample that has only a date
    grades: Sequence[tuple[np.ndarray, np.ndarray]] = ()  # sample times, and the grades named

    def __getitem__(self, rows: np.ndarray) -> Self:
        reported, latest = (
            None if one is None else one[rows] for one in (self.reported, self.latest)
        )
        times, values = self.times[rows], self.values[rows]
        return replace(self, times=times, values=values, reported=reported, latest=latest)


def read_lab_tables(
    tables: Sequence[Table],
    target: str,
    clock: Clock,
    readings: np.ndarray,
    options: DataOptions,
    notes: Notes,
    process: Source = None,
) -> Results:
    """`readings` holds the times of the readings, and `process` their files, where at hand."""
    sheets = []
    for table, column in target_tables(tables, target, options, notes):
        sheet = Sheet.read(table, column, target, clock, readings, process, options, notes)
        if len(sheet.part):
            sheets.append(sheet)
    if not sheets:
        return Results(np.empty(0, np.int64), np.empty(0))
    times, known = place_sheets(sheets, clock, readings, options, notes)
    values = np.concatenate([sheet.part.values for sheet in sheets])
    timed, measured = times != MISSING, np.isfinite(values[:, 0])
    if (measured & ~timed).sum() > max(2, (measured & timed).sum()):
        raise SoftSensorError(
            f"{sheets[0].table.source}: most results have no readable time. Write times like "
            "2024-03-29 14:30, or name another column with lab_time=NAME."
        )
    notes.count("Results with no readable time, left out", (measured & ~timed).sum())
    used = timed & measured
    labelled = [(sheet.table, sheet.used) for sheet in sheets]
    check_one_stream(labelled, times, np.where(used, values[:, 0], np.nan), options)
    whole = Fragment("", sheets[0].part.stamps, values[used], (target,))
    sample_times, means = merge([whole], [times[used]], (target,), notes)

    def last(moments: np.ndarray) -> np.ndarray:
        """A mean is known once its last replicate is."""
        latest = np.full(len(sample_times), MISSING)
        np.maximum.at(latest, np.searchsorted(sample_times, times[used]), moments[used])
        return latest

    day_only = np.concatenate([sheet.day_only for sheet in sheets]) & used
    if len(readings) > 1:
        notes.hints.setdefault("daily_readings", usual_gap(readings[:10_000]) >= DAY - HOUR)
    day_only &= not notes.hints.get("daily_readings")  # then a date is as exact as the readings
    notes.count(
        "Results with no time of day, placed at midnight and delayed from the day's end",
        day_only.sum(),
    )
    grades: list[Any] = [sheet.part.labels.get("grade") for sheet in sheets]
    repeats = (np.diff(means[:, 0]) == 0).any()  # else each row is a result, even if held
    return Results(
        sample_times,
        means[:, 0],
        start=int(times[timed].min()) if repeats else MISSING,
        reported=last(known) if (known[used] != MISSING).any() else None,
        unit=next((sheet.unit for sheet in reversed(sheets) if sheet.unit), ""),
        latest=last(times + DAY * day_only) if day_only.any() else None,
        grades=[(times, np.concatenate(grades))] if all(g is not None for g in grades) else (),
    )


@dataclass(frozen=True, eq=False)
class Sheet:
    """One table's valid results, a row each."""

    table: Table
    used: Columns  # the columns of the results and their times
    part: Fragment
    day_only: np.ndarray
    reported: Stamps | None
    by_id: np.ndarray | None  # times that are taken from the readings
    unit: str

    @classmethod
    def read(
        cls,
        table: Table,
        column: int,
        target: str,
        clock: Clock,
        readings: np.ndarray,
        process: Source,
        options: DataOptions,
        notes: Notes,
    ) -> Self:
        sampled, reported = _time_columns(table, column, options, notes) if table.rows else ((), ())
        whole, valid = table.collect(), ~rejected_rows(table, column, options, notes)
        stamps = read_stamps(table, sampled, whole, len(whole))
        by_id = None
        if stamps.kind == "row" and not options.lab_time and len(whole):
            by_id = times_by_id(table, column, process, clock, options, notes)
            if by_id is None and not clock.dated:
                stamps = _by_position(table.source, stamps, readings, numbered=bool(sampled))
        day_only = _lacks_time_of_day(table, sampled, stamps, "sampled", notes)
        known = read_stamps(table, reported, whole, len(whole)) if reported else None
        if known is not None:
            late = _lacks_time_of_day(table, reported, known, "reported", notes)
            notes.count("Results reported with no time of day, known at the day's end", late.sum())
            known = replace(known, nanos=known.nanos + DAY * late)[valid]
        table = table.with_rows(whole.filter(valid))
        values = read_results(table, column, options, notes, TARGET) if table.rows else np.empty(0)
        grade = table.find(options.grade) if options.grade else None
        labels = {} if grade is None else {"grade": label_text(table.collect()[str(grade)])}
        return cls(
            table,
            (column, *sampled, *reported, *([] if grade is None else [grade])),
            Fragment(table.source, stamps[valid], values[:, None], (target,), labels=labels),
            day_only[valid],
            known,
            None if by_id is None else by_id[valid],
            notes.hints.get("units", {}).get(TARGET, ""),
        )


def place_sheets(
    sheets: Sequence[Sheet], clock: Clock, readings: np.ndarray, options: DataOptions, notes: Notes
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the time of its sample and that of its report."""
    samples = [sheet.part for sheet in sheets if sheet.by_id is None]
    reports = [replace(one.part, stamps=one.reported) for one in sheets if one.reported is not None]
    placed = iter(place(samples + reports, options, notes, clock, readings)[0] if samples else ())
    times = [next(placed) if sheet.by_id is None else sheet.by_id for sheet in sheets]
    known = [
        np.full(len(sheet.part), MISSING) if sheet.reported is None else next(placed)
        for sheet in sheets
    ]
    return np.concatenate(times), np.concatenate(known)


def _lacks_time_of_day(
    table: Table, time: Columns, stamps: Stamps, role: str, notes: Notes
) -> np.ndarray:
    """Which rows have a date alone. Only a text file tells that from a sample taken at midnight."""
    if stamps.kind != "date" or len(time) not in (1, 3):
        return np.zeros(len(stamps.nanos), bool)
    timed = stamps.nanos != MISSING
    midnight = timed & (stamps.nanos % DAY == 0)
    cells = table.collect()[str(time[0])]
    if cells.dtype == pl.String and table.separator and table.kinds[time[0]] == "date":
        return midnight & ~cells.str.contains(_TIME_OF_DAY).fill_null(False).to_numpy()
    if timed.sum() >= 3:
        notes.hints[f"{role}_by_day"] = bool(midnight.sum() > 0.8 * timed.sum())
    return midnight & notes.hints.get(f"{role}_by_day", False)


def _time_columns(
    table: Table, target: int, options: DataOptions, notes: Notes
) -> tuple[Columns, Columns]:
    """The columns of the sample time, and those of the time of reporting."""
    times = time_columns(table, [target])
    sampled, reported = (table.chosen(key, options, notes) for key in ("lab_time", "reported"))
    if (
        sampled is None
        and options.time
        and all(table.find(name) is not None for name in options.time)
    ):
        sampled = table.chosen("time", options, notes)
    late = [time for time in times if time[0] in table.named(names.REPORTED) and time != sampled]
    if sampled is None:
        if not times:
            check_no_time_missed(table, "lab_time")
        ranked = sorted(
            (time for time in times if time != reported),
            key=lambda time: (
                time in late,
                time[0] in table.named(columns.RECEIVED),
                time[0] in table.named(names.PLANNED),
                time[0] not in table.named(names.SAMPLED),
            ),
        )
        sampled = ranked[0] if ranked else row_column(table, [target])
    late = [time for time in late if time != sampled]
    if reported is None and late and options.lab_delay is not None:
        notes.add(f"lab_delay is used in place of the times in {table.names[late[-1][0]]!r}.")
    elif reported is None and late:
        reported = late[-1]
    for what, time in (("Sample times from", sampled), ("Known at the times in", reported)):
        notes.name(what, [" + ".join(table.names[at] for at in time)] if time else [])
    return sampled, reported or ()


def _by_position(source: str, stamps: Stamps, readings: np.ndarray, numbered: bool) -> Stamps:
    """With no times, results belong to rows by a column of row numbers, or one to one."""
    rows = stamps.nanos // SECOND
    counts_itself = len(rows) > 2 and rows[0] <= 1 and (np.diff(rows) == 1).all()
    if numbered and not (counts_itself and 2 * len(rows) < len(readings)):
        return stamps
    if len(rows) != len(readings):
        raise SoftSensorError(
            f"{source} has no times, and has not one row for each row of readings. "
            "Add a column of the readings' row numbers, and name it with lab_time=NAME."
        )
    return Stamps("row", readings * SECOND)
