"""A table of readings, wide or long, into parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.clock import DAY, format_time
from softsensor.data.notes import Notes, listed
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock
from softsensor.errors import SoftSensorError
from softsensor.io.historian.fragment import Fragment, as_slice
from softsensor.io.historian.layout import has_a_time_for_each_tag, is_no_tag, long_columns
from softsensor.io.lab.records import settle_results
from softsensor.io.tables.labels import factorize_names, groups, label_text
from softsensor.io.tables.table import OVERFLOW, Table
from softsensor.io.times.stamps import (
    MISSING,
    Columns,
    check_no_time_missed,
    read_stamps,
    row_column,
    time_columns,
)
from softsensor.io.values.numbers import Cells, blank_sentinels, read_cells, settle_words
from softsensor.io.values.quality import bad_rows, quality_columns

NO_TIME = "Rows with no readable time, left out"
_FAR_DAYS = 180


@dataclass(frozen=True)
class Request:
    """What to read from a table."""

    wanted: Sequence[str] = ()  # tags to read, and to spell so, whatever they look like
    only_wanted: bool = False
    target: str | None = None  # one of them, which holds lab results
    labels: Mapping[str, int] = field(default_factory=dict)  # columns to keep as text, by role


def read_parts(
    table: Table, request: Request, options: DataOptions, notes: Notes
) -> list[Fragment]:
    if not table.rows or not {"number", "date"} & set(table.kinds):
        raise SoftSensorError(
            f"{table.source} has no rows of readings. If it should, give separator or header_row."
        )
    taken = set(request.labels.values())
    wanted = {table.find(name) for name in request.wanted}
    times = [time for time in time_columns(table, taken) if not wanted & set(time)]
    time = table.chosen("time", options, notes)
    if time is None and has_a_time_for_each_tag(table, times):
        notes.add("Each tag has a time column of its own.")
        ends = [own[0] for own in times[1:]] + [len(table.names)]
        return [
            _read_wide(table, own, list(range(own[-1] + 1, end)), request, options, notes)
            for own, end in zip(times, ends, strict=True)
        ]
    if time is None:
        if not times:
            check_no_time_missed(table, "time")
        late = table.named(names.REPORTED) + table.named(names.LAB)
        time = min(times, key=lambda own: own[0] in late, default=None) or row_column(table, taken)
    if time:
        notes.name("Times from", [" + ".join(table.names[at] for at in time)])
    free = [at for at in range(len(table.names)) if at not in {*taken, *time}]
    if columns := long_columns(table, time, free, options, notes):
        return [_read_long(table, time, columns, request, options, notes)]
    others = [at for at in free if any(at in own for own in times)]
    notes.name("Other columns of times, not used", [table.names[at] for at in others])
    free = [at for at in free if at not in others]
    return [_read_wide(table, time, free, request, options, notes)]


def _read_wide(
    table: Table,
    time: Columns,
    free: list[int],
    request: Request,
    options: DataOptions,
    notes: Notes,
) -> Fragment:
    labels = [table.names[at] for at in free]
    wanted = {free[at]: name for at, name in _matches(request, labels).items()}
    qualities = quality_columns(table, free, options, notes)
    qualities = {at: covered for at, covered in qualities.items() if at not in wanted}
    others = [] if request.only_wanted else [at for at in free if at not in (wanted | qualities)]
    unused = [at for at in others if is_no_tag(table, at)]
    filled = [table.names[at] for at in unused if table.sample[str(at)].count()]
    notes.name("Ids, comments and unnamed columns, not used", filled)
    columns = sorted({*wanted, *others} - {*unused})
    tags = tuple(wanted.get(at, table.names[at]) for at in columns)

    kept = [0, *time, *qualities, *request.labels.values()]
    cells = read_cells(table, columns, kept, options, notes)
    part, keep = _start_part(table, time, cells, request, notes)
    for position, words in cells.words.items():
        words = words.filter(keep[words["row"].to_numpy()])
        _settle(cells.values[:, position], words, tags[position], request, notes)
    for at, covered in qualities.items():
        bad = _bad(cells.kept[str(at)], keep, options, notes)
        cells.values[np.ix_(bad, np.isin(columns, covered))] = np.nan
    part = part[keep]
    blank_sentinels(part.values, options, notes)
    units, descriptions = (
        {tag: texts[at] for at, tag in zip(columns, tags, strict=True) if at in texts}
        for texts in (table.units, table.descriptions)
    )
    return replace(part, tags=tags, units=units, descriptions=descriptions)


def _read_long(
    table: Table,
    time: Columns,
    columns: tuple[int, int],
    request: Request,
    options: DataOptions,
    notes: Notes,
) -> Fragment:
    if not time:
        raise SoftSensorError(f"{table.source} is a long file with no times. Give time=NAME.")
    tag, value = columns
    notes.add(f"A long table: tag names in {table.names[tag]!r}, values in {table.names[value]!r}.")
    quality = table.chosen("quality_column", options, notes)
    if quality is None:
        quality = tuple(at for at in table.named(names.QUALITY) if at not in columns)[:1]
    unit = table.named(names.UNITS)[:1]
    kept = [tag, *time, *quality, *unit, *request.labels.values()]
    cells = read_cells(table, [value], kept, options, notes, any_unit=True)
    part, keep = _start_part(table, time, cells, request, notes)

    codes, found = factorize_names(cells.kept[str(tag)])
    wanted = _matches(request, found.to_list())
    no_tag = found.str.contains(r"^(\$.*\$)?$").to_numpy()  # an archive's own marks: $RT_OFF$
    notes.count(
        "Rows that name no tag, left out", (keep & no_tag[codes]).sum(), found.filter(no_tag)
    )
    keep &= np.isin(codes, list(wanted)) if request.only_wanted else ~no_tag[codes]

    values, units = cells.values[:, 0], {}
    tags: list[str] = []
    keys = np.zeros(len(codes), np.intp)
    words = cells.words.get(0)
    for rows in groups(codes, keep):
        code, own = int(codes[rows[0]]), values[rows]
        keys[rows] = len(tags)
        tags.append(wanted.get(code, found[code]))
        if words is not None:
            at = words["row"].to_numpy()
            mine = (codes[at] == code) & keep[at]
            own_words = words.filter(mine).with_columns(row=np.searchsorted(rows, at[mine]))
            _settle(own, own_words, tags[-1], request, notes)
        blank_sentinels(own[:, None], options, notes)
        values[rows] = own
        if unit and (text := cells.kept[str(unit[0])][int(rows[0])]):
            units[tags[-1]] = str(text).strip()
    for column in quality:
        values[_bad(cells.kept[str(column)], keep, options, notes)] = np.nan
    return replace(part, tags=tuple(tags), keys=keys, units=units)[keep]


def _matches(request: Request, found: list[str]) -> dict[int, str]:
    """The wanted name of each place in `found`. An exact match goes before a loose one."""
    loose_first = sorted(request.wanted, key=lambda name: name in found)
    return {at: name for name in loose_first if (at := names.find(name, found)) is not None}


def _bad(codes: pl.Series, keep: np.ndarray, options: DataOptions, notes: Notes) -> np.ndarray:
    return np.flatnonzero(keep)[bad_rows(codes.filter(keep), options, notes)]


def _settle(
    values: np.ndarray, words: pl.DataFrame, tag: str, request: Request, notes: Notes
) -> None:
    if len(words) and tag == request.target:
        settle_results(values, words, notes)
    elif len(words):
        settle_words(values, words, tag, notes)


def _start_part(
    table: Table, time: Columns, cells: Cells, request: Request, notes: Notes
) -> tuple[Fragment, np.ndarray]:
    """A part with no tags yet, and which of its rows are data rather than blanks or footers."""
    stamps = read_stamps(table, time, cells.kept, len(cells.values))
    labels = {role: label_text(cells.kept[str(at)]) for role, at in request.labels.items()}
    keep = stamps.nanos != MISSING
    first = cells.kept[str(time[0] if time else 0)]
    if not time and OVERFLOW in table.sample.columns:  # a typed table has no footers
        footer = (first.str.contains(names.SUMMARY) | (first == table.names[0])).fill_null(False)
        numbers = np.isfinite(cells.values).any(axis=1) & ~footer.to_numpy()
        keep = numbers | (first.is_not_null() & ~footer).to_numpy()
        keep &= np.logical_or.accumulate(numbers[::-1])[::-1]
        stamps = replace(stamps, nanos=stamps.nanos[np.maximum(np.cumsum(keep) - 1, 0)])
    lost = np.isfinite(cells.values[~keep]).any(axis=1)
    written = first.filter(~keep)
    shown = written.drop_nulls().head(5).to_list()
    if time and lost.sum() > max(5, keep.sum() / 4):
        raise SoftSensorError(
            f"{table.source}: {lost.sum():,} rows have no readable time in "
            f"{table.names[time[0]]!r}, such as {listed(shown) or 'a blank'}. Write times like "
            "2024-03-29 14:30, or name another column with time=NAME."
        )
    what = NO_TIME if time else "Rows of totals or text, left out"
    notes.count(what, (lost | written.is_not_null().to_numpy()).sum(), shown)
    return Fragment(table.source, stamps, cells.values, (), labels=labels), keep


def sound_times(times: np.ndarray, clock: Clock, notes: Notes) -> np.ndarray:
    """Which times are readable, and not among a few that a mistyped year has put far away."""
    sound = times != MISSING
    notes.count(NO_TIME, (~sound).sum())
    readable = times[as_slice(sound)]
    if not clock.dated or len(readable) < 10 or np.ptp(readable) < _FAR_DAYS * DAY:
        return sound
    days, counts = np.unique(readable // DAY, return_counts=True)
    far, before = np.diff(days) >= _FAR_DAYS, np.cumsum(counts)[:-1]
    few = np.clip(len(readable) // 1000, 3, 50)
    first = days[1:][far & (before <= few)].max(initial=days[0])
    last = days[:-1][far & (len(readable) - before <= few)].min(initial=days[-1])
    strays = sound & ((times // DAY < first) | (times // DAY > last))
    shown = [format_time(time, clock) for time in times[strays]]
    notes.count("Rows far from all others in time, left out", len(shown), shown)
    return sound & ~strays
