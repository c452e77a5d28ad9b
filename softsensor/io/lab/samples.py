"""Lab results with the times at which they were sampled and became known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from softsensor.data import names
from softsensor.data.clock import DAY, SECOND, format_duration, parse_duration, usual_gap
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock, Lab
from softsensor.errors import SoftSensorError
from softsensor.io.historian.fragment import Fragment, merge
from softsensor.io.lab.records import read_results, target_tables, unit_of, without_rejected
from softsensor.io.tables.table import Table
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


class Layout(StrEnum):
    SPARSE = "sparse"  # each result at its sample time
    DENSE = "dense"  # the same, on nearly every row
    HELD = "held"  # on every row, from when it was reported until the next
    CHANGES = "changes"  # the same, on fewer rows
    LINES = "lines"  # a historian's straight lines from each result to the next

    @property
    def held(self) -> bool:
        return self in (Layout.HELD, Layout.CHANGES)


@dataclass(frozen=True, eq=False)
class Results:
    """Results as the file has them, at ascending times."""

    times: np.ndarray
    values: np.ndarray
    start: int = MISSING  # a value that is held at this time is of unknown age
    reported: np.ndarray | None = None  # `MISSING` where the file does not say
    unit: str = ""


def read_lab_tables(
    tables: Sequence[Table],
    target: str,
    clock: Clock,
    readings: np.ndarray,
    options: DataOptions,
    notes: Notes,
) -> Results:
    """`readings` holds the times of the readings, where they are at hand."""
    parts: list[Fragment] = []
    reports: list[Fragment | None] = []
    unit = ""
    for table, column in target_tables(tables, target, options, notes):
        table = without_rejected(table, column, options, notes)
        if not table.rows:
            continue
        unit = unit_of(table, column) or unit
        sampled, reported = _time_columns(table, column, options, notes)
        cells, values = table.collect(), read_results(table, column, options, notes)
        part = Fragment(
            table.source,
            read_stamps(table, sampled, cells, len(values)),
            values[:, None],
            (target,),
        )
        if part.stamps.kind == "row" and not (options.lab_time or clock.dated):
            part = _by_position(part, readings, numbered=bool(sampled))
        parts.append(part)
        stamps = read_stamps(table, reported, cells, len(values)) if reported else None
        reports.append(None if stamps is None else replace(part, stamps=stamps))
    if not parts:
        return Results(np.empty(0, np.int64), np.empty(0))
    placed, _ = place(
        parts + [one for one in reports if one is not None], options, notes, clock, readings
    )
    later = iter(placed[len(parts) :])
    known = np.concatenate(
        [
            np.full(len(part), MISSING) if one is None else next(later)
            for part, one in zip(parts, reports, strict=True)
        ]
    )
    times = np.concatenate(placed[: len(parts)])
    values = np.concatenate([part.values for part in parts])
    timed, measured = times != MISSING, np.isfinite(values[:, 0])
    if (measured & ~timed).sum() > max(2, (measured & timed).sum()):
        raise SoftSensorError(
            f"{parts[0].source}: most results have no readable time. Write times like "
            "2024-03-29 14:30, or name another column with lab_time=NAME."
        )
    notes.count("Results with no readable time, left out", (measured & ~timed).sum())
    used = timed & measured
    whole = Fragment("", parts[0].stamps, values[used], (target,))
    sample_times, means = merge([whole], [times[used]], (target,), notes)
    latest = np.full(len(sample_times), MISSING)  # a mean is known once its last replicate is
    np.maximum.at(latest, np.searchsorted(sample_times, times[used]), known[used])
    if clock.dated and clock.zone is None and len(means) > 2 and not (sample_times % DAY).any():
        notes.add("The results have dates but no time of day, so each stands at midnight.")
    repeats = (np.diff(means[:, 0]) == 0).any()  # else each row is a result, even if held
    start = int(times[timed].min()) if repeats else MISSING
    return Results(
        sample_times, means[:, 0], start, latest if (latest != MISSING).any() else None, unit
    )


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
    for what, columns in (("Sample times from", sampled), ("Known at the times in", reported)):
        notes.name(what, [" + ".join(table.names[at] for at in columns)] if columns else [])
    return sampled, reported or ()


def _by_position(part: Fragment, readings: np.ndarray, numbered: bool) -> Fragment:
    """With no times, results belong to rows by a column of row numbers, or one to one."""
    rows = part.stamps.nanos // SECOND
    counts_itself = len(rows) > 2 and rows[0] <= 1 and (np.diff(rows) == 1).all()
    if numbered and not (counts_itself and 2 * len(rows) < len(readings)):
        return part
    if len(part) != len(readings):
        raise SoftSensorError(
            f"{part.source} has no times, and has not one row for each row of readings. "
            "Add a column of the readings' row numbers, and name it with lab_time=NAME."
        )
    return replace(part, stamps=Stamps("row", readings * SECOND))


def layout_of(results: Results, row: int, options: DataOptions) -> Layout:
    """`row` is the usual gap between readings."""
    dense = usual_gap(results.times) <= 1.5 * row
    same = np.diff(results.values) == 0
    if options.lab_column is not None:
        if options.lab_column.lower() not in ("held", "sparse"):
            raise SoftSensorError(
                f"lab_column={options.lab_column} is unknown. Use held or sparse."
            )
        held = options.lab_column.lower() == "held"
    elif results.reported is not None or same.all():
        held = False
    else:
        held = same.mean() >= 0.45 if dense else len(same) > 100 and _even_runs(same)
        held = held and not _flickers(results.values)
    if dense and not held and options.lab_column is None and _corners(results) is not None:
        return Layout.LINES
    if held:
        return Layout.HELD if dense else Layout.CHANGES
    return Layout.DENSE if dense else Layout.SPARSE


def _even_runs(same: np.ndarray) -> bool:
    """A held value changes at the lab's rhythm; a coarsely rounded one repeats at random."""
    runs = np.diff(np.flatnonzero(~same))
    return len(runs) > 5 and np.quantile(runs, 0.2) >= 0.5 * np.median(runs) >= 2


def _flickers(values: np.ndarray) -> bool:
    """A rounded measurement moves by its last digit, and often for one row only."""
    changes = np.flatnonzero(np.diff(values))
    if len(changes) < 20:
        return False
    jumps = np.abs(np.diff(values)[changes])
    by_one_digit = np.abs(jumps / np.median(jumps) - 1) < 0.01
    return bool(by_one_digit.mean() > 0.6 and np.mean(np.diff(changes) == 1) > 0.1)


def _corners(results: Results) -> np.ndarray | None:
    """Where the values bend, if they are straight between, to within their rounding."""
    values = results.values
    if len(values) < 50:
        return None
    rounding = next((10.0**-n for n in range(10) if (values.round(n) == values).all()), 0)
    noise = 2.5 * max(rounding, 1e-7 * np.abs(values).max())
    bends = np.abs(np.diff(values, 2))
    padded = np.pad(bends, 1)
    sharp = (bends > noise) & (bends > padded[:-2]) & (bends >= padded[2:])
    corners = np.flatnonzero(sharp) + 1
    if len(corners) < 5 or np.mean(bends <= noise) < 0.6 or np.median(bends[sharp]) < 10 * noise:
        return None
    runs = np.diff(corners)
    return corners if np.quantile(runs, 0.2) >= 0.5 * np.median(runs) >= 2 else None


def without_lines(results: Results, layout: Layout, notes: Notes) -> Results:
    """Values on a line towards the next result would give that result away."""
    if layout != Layout.LINES:
        return results
    corners = _corners(results)
    rows = np.empty(0, int) if corners is None else corners
    notes.add("The target is interpolated, so only its corners are used (see lab_column).")
    return Results(results.times[rows], results.values[rows], unit=results.unit)


def choose_delay(
    results: Results, held: bool, clock: Clock, row: int, options: DataOptions, notes: Notes
) -> int:
    if options.lab_delay is not None:
        delay = parse_duration(options.lab_delay, clock, "lab_delay", row)
        if clock.dated and delay and options.lab_delay.strip().isdecimal():
            notes.add(f"lab_delay counts rows, which makes {format_duration(delay, clock)}.")
        return delay
    if held:
        raise SoftSensorError(
            "The target repeats each result until the next, so it changes when a result is "
            "reported. Give the time from sample to result, such as lab_delay=2h (or in rows). "
            "If every value stands at its own sample time, give lab_column=sparse."
        )
    if results.reported is not None and (sound := results.reported >= results.times).any():
        return int(np.median(results.reported[sound] - results.times[sound]))
    delay = usual_gap(results.times)
    notes.add(
        f"lab_delay was not given, so the usual gap between samples is assumed: "
        f"{format_duration(delay, clock)}."
    )
    return delay


def to_lab(results: Results, held: bool, delay: int, notes: Notes) -> Lab:
    times, values = results.times, results.values
    if held and len(times):
        changes = np.append(times[0] > results.start, np.diff(values) != 0)
        notes.add("The target is a held value. Each change counts once, sampled lab_delay earlier.")
        return Lab(times[changes] - delay, times[changes], values[changes])
    known = times + delay
    if results.reported is not None:
        sound = results.reported >= times
        notes.count(
            "Results with no sound time of reporting, known after lab_delay", (~sound).sum()
        )
        known = np.where(sound, results.reported, known)
    return Lab(times, known, values)
