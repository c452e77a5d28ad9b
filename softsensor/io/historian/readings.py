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
from softsensor.io.historian.collisions import are_names, telling_columns, told_apart_by
from softsensor.io.historian.fragment import Fragment, as_slice
from softsensor.io.historian.grades import grade_series
from softsensor.io.historian.layout import (
    has_a_time_for_each_tag,
    is_no_tag,
    long_columns,
    unit_columns,
)
from softsensor.io.historian.value_columns import ValueColumn, value_columns
from softsensor.io.lab.records import settle_results
from softsensor.io.lab.validity import columns_beside, marked_rows
from softsensor.io.tables.labels import groups, joined_names, label_text
from softsensor.io.tables.table import OVERFLOW, Table
from softsensor.io.times.stamps import (
    MISSING,
    Columns,
    check_no_time_missed,
    read_stamps,
    row_column,
    time_columns,
)
from softsensor.io.values.markers import blank_sentinels
from softsensor.io.values.numbers import Cells, read_cells, settle_words
from softsensor.io.values.quality import bad_rows, quality_columns
from softsensor.io.values.units import find_in_any_unit, in_one_unit

NO_TIME = "Rows with no readable time, left out"
_FAR_DAYS = 180


@dataclass(frozen=True)
class Request:
    """What to read from a table."""

    wanted: Sequence[str] = ()  # tags to read, and to spell so, whatever they look like
    only_wanted: bool = False
    target: str | None = None  # one of them, which holds lab results
    labels: Mapping[str, int] = field(default_factory=dict)  # columns to keep as text, by role
    grade: str | None = None  # in a long table, the series that is kept as text, with no tag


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
            part
            for own, end in zip(times, ends, strict=True)
            for part in _read_beside(table, own, range(own[-1] + 1, end), request, options, notes)
        ]
    if time is None:
        if not times:
            check_no_time_missed(table, "time")
        time = _main_time(table, times) or row_column(table, taken)
    if time:
        notes.name("Times from", [" + ".join(table.names[at] for at in time)])
    free = [at for at in range(len(table.names)) if at not in {*taken, *time}]
    others = [at for at in free if any(at in own for own in times)]
    free = [at for at in free if at not in others]
    if columns := long_columns(table, time, free, options, notes):
        return _read_long(table, time, free, *columns, request, options, notes)
    notes.name("Other columns of times, not used", [table.names[at] for at in others])
    return _read_wide(table, time, free, request, options, notes)


def _read_beside(
    table: Table, time: Columns, own: range, request: Request, options: DataOptions, notes: Notes
) -> list[Fragment]:
    """The columns that go with one of many columns of times."""
    taken = {role: at for role, at in request.labels.items() if role != "grade" or at in own}
    free = [at for at in own if at != taken.get("grade")]
    return _read_wide(table, time, free, replace(request, labels=taken), options, notes)


def _main_time(table: Table, times: list[Columns]) -> Columns:
    """The first that is not the lab's, and not the bound of a query, which stays the same."""
    late = table.named(names.REPORTED) + table.named(names.LAB)

    def demerit(time: Columns) -> tuple[bool, bool]:
        constant = table.sample.select(map(str, time)).n_unique() < 2
        return time[0] in late, constant and time[0] not in table.named(names.NUMERIC_TIME)

    return min(times, key=demerit, default=())


def _read_wide(
    table: Table,
    time: Columns,
    free: list[int],
    request: Request,
    options: DataOptions,
    notes: Notes,
) -> list[Fragment]:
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
    targets = notes.by_target(request.target)
    statuses = {at: columns_beside(table, at) for at, name in wanted.items() if name in targets}
    beside = unit_columns(table)

    kept = [0, *time, *qualities, *beside.values(), *request.labels.values()]
    kept += [at for own in statuses.values() for at in own]
    cells = read_cells(table, columns, kept, options, notes)
    part, keep = _start_part(table, time, cells, request, notes)
    if telling := telling_columns(table, [at for at in free if at not in qualities], part, keep):
        numeric = [at for at in columns if at not in telling and table.kinds[at] == "number"]
        if len(numeric) != 1 or options.tag_column or not are_names(table, telling):
            raise told_apart_by(table, time, telling)
        return _read_long(table, time, free, telling, numeric, request, options, notes)
    for position, words in cells.words.items():
        words = words.filter(keep[words["row"].to_numpy()])
        _settle(cells.values[:, position], words, tags[position], request, notes)
    for at, covered in qualities.items():
        bad = np.flatnonzero(keep)[bad_rows(cells.kept[str(at)].filter(keep), options, notes)]
        cells.values[np.ix_(bad, np.isin(columns, covered))] = np.nan
    for at in filter(statuses.get, statuses):
        results, own = cells.values[:, columns.index(at)], targets[wanted[at]]
        results[marked_rows(table, statuses[at], cells.kept, np.isfinite(results), own)] = np.nan
    part = part[keep]
    blank_sentinels(part.values, options, notes, tags)
    units = {tags[position]: unit for position, unit in cells.units.items()}
    for values, at, tag in zip(part.values.T, columns, tags, strict=True):
        if at in beside:
            stated, where = cells.kept[str(beside[at])].filter(keep), f"{table.source}: {tag!r}"
            units[tag] = in_one_unit(values, stated, units.get(tag, ""), where, notes, True)[0]
    described = [pair for pair in zip(columns, tags, strict=True) if pair[0] in table.descriptions]
    descriptions = {tag: table.descriptions[at] for at, tag in described}
    return [replace(part, tags=tags, units=units, descriptions=descriptions)]


def _read_long(
    table: Table,
    time: Columns,
    free: list[int],
    naming: list[int],
    valued: list[int],
    request: Request,
    options: DataOptions,
    notes: Notes,
) -> list[Fragment]:
    """`naming` holds the columns that name a series, and `valued` those of values."""
    if not time:
        raise SoftSensorError(f"{table.source} is a long file with no times. Give time=NAME.")
    quality = table.chosen("quality_column", options, notes)
    if quality is None:
        quality = tuple(at for at in table.named(names.QUALITY) if at not in naming + valued)[:1]
    unit = table.named(names.UNITS)[:1]
    kept = [*naming, *time, *quality, *unit, *request.labels.values()]
    cells = read_cells(table, valued, kept, options, notes, any_unit=True)
    part, keep = _start_part(table, time, cells, request, notes)
    codes, found = joined_names([cells.kept[str(at)] for at in naming])
    spare = [at for at in free if at not in [*naming, *valued, *quality, *table.named(names.BATCH)]]
    if more := telling_columns(table, spare, replace(part, keys=codes), keep):
        if options.tag_column or not are_names(table, more):
            raise told_apart_by(table, time, naming + more)
        naming = [*(naming if len(found) > 1 else ()), *more]
        codes, found = joined_names(table.frame.select(map(str, naming)).collect().get_columns())
    headings = [[table.names[at] for at in columns] for columns in (naming, valued)]
    if len(naming) > 1 or more:
        notes.hints["tag_column"] = tuple(headings[0])
    notes.add("A long table: tag names in {}, values in {}.".format(*map(listed, headings)))

    no_tag = found.str.contains(r"^(\$.*\$)?$").to_numpy()  # an archive's own marks: $RT_OFF$
    unnamed = keep & no_tag[codes]
    notes.count("Rows that name no tag, left out", unnamed.sum(), found.filter(no_tag))
    keep &= ~unnamed
    units = cells.kept[str(unit[0])].cast(pl.String) if unit else None
    parts, grades = [], []
    if request.grade and (code := names.find(request.grade, found.to_list())) is not None:
        rows, keep = keep & (codes == code), keep & (codes != code)
        grades.append(grade_series(table, part, rows, valued, quality, options, notes))
    for column in value_columns(table, valued, cells, options):
        series = [f"{name}/{column.name}" if column.name else name for name in found]
        own = replace(part, values=column.values[:, None], tags=tuple(series), keys=codes)
        parts.append(_by_series(own, keep, column, units, request, options, notes))
    for at in quality:
        bad = bad_rows(cells.kept[str(at)].filter(keep), options, notes)
        for own in parts:
            own.values[bad] = np.nan
    return [own[own.keys >= 0] for own in parts if own.keys is not None] + grades


def _by_series(
    part: Fragment,
    keep: np.ndarray,
    column: ValueColumn,
    units: pl.Series | None,
    request: Request,
    options: DataOptions,
    notes: Notes,
) -> Fragment:
    """The rows kept, with each series' words, sentinels and units settled; key -1 if not wanted."""
    assert part.keys is not None
    wanted = _matches(request, list(part.tags))
    suffixes = column.suffixes if units is None else column.suffixes.fill_null(units)
    chosen = keep & np.isin(part.keys, list(wanted)) if request.only_wanted else keep
    keys, tags, found = np.full(len(part), -1), list[str](), dict[str, str]()
    for rows in groups(part.keys, chosen):
        code, own = int(part.keys[rows[0]]), column.values[rows]
        tag = wanted.get(code, part.tags[code])
        keys[rows] = len(tags)
        tags.append(tag)
        blank_sentinels(own[:, None], options, notes, [tag])
        unit = names.split_unit(part.tags[code])[1] or column.unit
        if suffixes.count():
            unit, remarks = in_one_unit(
                own,
                suffixes[rows],
                unit,
                f"{part.source}: {tag!r}",
                notes,
                not column.suffixes.count(),
            )
            notes.count("Status words, read as missing", len(remarks), suffixes[rows[remarks[:5]]])
        if column.words.count():
            words = column.words[rows].to_frame("text").with_row_index("row").drop_nulls()
            _settle(own, words, tag, request, notes)
        column.values[rows] = own
        found |= {tag: unit} if unit else {}
    return replace(part, tags=tuple(tags), keys=keys, units=found)[keep]


def _matches(request: Request, found: list[str]) -> dict[int, str]:
    """The wanted name of each place in `found`. An exact match goes before a loose one."""
    loose_first = sorted(request.wanted, key=lambda name: name in found)
    return {at: name for name in loose_first if (at := find_in_any_unit(name, found)) is not None}


def _settle(
    values: np.ndarray, words: pl.DataFrame, tag: str, request: Request, notes: Notes
) -> None:
    if len(words) and tag in (targets := notes.by_target(request.target)):
        settle_results(values, words, targets[tag])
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
