"""Finding a table's time columns, and reading their cells."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.clock import DAY, HOUR, MINUTE, SECOND, UNITS, usual_gap
from softsensor.errors import SoftSensorError
from softsensor.io.tables.cells import DATE_BEFORE_COLON, DOTTED_CLOCK, WHOLE_HOUR
from softsensor.io.tables.labels import factorize
from softsensor.io.tables.table import Table
from softsensor.io.times.clocks import after_the_hour, as_numbers, time_of_day
from softsensor.io.times.dates import meanings

MISSING = np.iinfo(np.int64).min
Columns = tuple[int, ...]  # one time: a column, a date and a clock, or year, month, day, ...

_EARLIEST, _LATEST = -25567 * DAY, 47482 * DAY  # 1900 and 2100
_FIRST_SERIAL = 25_569  # 1970, as a spreadsheet counts days
_CALENDAR = ("year", "month", "day", "hour", "minute", "second")
_BEFORE_COLON = r"^(?P<date>.*?)[\sT_,-]*(?P<hour>\d{1,2})$"
_REWRITES = (  # rarer spellings, into a date followed by a clock with colons
    (DATE_BEFORE_COLON, "$1 "),
    (
        r"^(.*?) ?(\d\d?:\d\d(?::[\d.]+)?(?: ?[AP]M| [A-Z]{3,4})?),? "
        r"(.*\d{4}.*|\d+[./-]\d+[./-]\d+)$",
        "$1 $3 $2",
    ),
    (r"^([^:]*\d)[ T_]+(\d\d?)[.h-]?(\d\d)[.-]?(\d\d)(Z?)$", "$1 $2:$3:$4$5"),
    (r"^([^:]*\d[./-]\d+[./-]\d+|\d{8})[ T_]+(\d\d?)[.h]?(\d\d)(Z?)$", "$1 $2:$3$4"),
)


@dataclass(frozen=True, eq=False)
class Stamps:
    """Times as written, before the order of day and month, and the zone, are settled.

    `nanos` counts from the row's date in `dates`, if there are any. Else it counts from 1970
    (`date`), from some start (`elapsed`), or it is a bare number (`count`) or a row number (`row`),
    times 10^9.
    """

    kind: Literal["date", "elapsed", "count", "row"]
    nanos: np.ndarray
    dates: list[str] = field(default_factory=list)
    codes: np.ndarray | None = None  # each row's place in `dates`
    offsets: np.ndarray | None = None  # seconds east of UTC; NaN where a time has none
    zone: str | None = None
    unit: int = SECOND  # what the number 1 stood for, in a column of numbers

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        codes, offsets = (None if one is None else one[rows] for one in (self.codes, self.offsets))
        return replace(self, nanos=self.nanos[rows], codes=codes, offsets=offsets)

    def local(self, order: str) -> np.ndarray:
        if self.codes is None:
            return self.nanos
        days = np.array([meanings(text).get(order, np.nan) for text in self.dates])[self.codes]
        valid = np.isfinite(days) & (self.nanos != MISSING)
        return np.where(valid, np.nan_to_num(days).astype(np.int64) * DAY + self.nanos, MISSING)


def time_columns(table: Table, taken: Collection[int] = ()) -> list[Columns]:
    """Every time in the table, from left to right. Numbers count only if nothing else does."""
    free = [at for at in range(len(table.names)) if at not in taken]
    clocks = [at for at in free if table.kinds[at] == "clock"]
    found: list[Columns] = []
    for at in (at for at in free if table.kinds[at] == "date"):
        beside = [one for one in (at + 1, at - 1) if one in free and _is_clock(table, one, at)]
        hours = [
            one for one in table.named(names.HOUR) if one in free and _is_clock(table, one, at)
        ]
        clock = (beside or clocks or hours)[:1] if _lacks_clock(table, at) else []
        if clock and clock[0] in hours:
            finer = [table.find(part) for part in _CALENDAR[4:]] + [None]
            clock += [one for one in finer[: finer.index(None)] if one is not None]
        clocks = [other for other in clocks if other not in clock]
        found.append((at, *clock))
    if found:
        return found
    calendar = [table.find(part) for part in _CALENDAR] + [None]
    if calendar.index(None) >= 3:
        return [tuple(at for at in calendar[: calendar.index(None)] if at is not None)]
    numeric = [
        at
        for at in table.named(names.NUMERIC_TIME)
        if table.kinds[at] == "number" and at in free and _moves_on(table.sample[str(at)])
    ]
    days = [at for at in numeric if names.DATE.search(table.names[at])]
    clock = [
        at for at in free if len(days) == 1 and at != days[0] and _is_clock(table, at, days[0])
    ]
    if clock:
        return [(days[0], clock[0])]
    return [(at,) for at in clocks + numeric]


def row_column(table: Table, taken: Collection[int] = ()) -> Columns:
    """A column that numbers the rows, if there is one."""
    for at in sorted({*table.named(names.ROW), *(table.unnamed & {0})} - {*taken}):
        numbers = as_numbers(table.sample[str(at)]).drop_nulls().to_numpy()
        rising = (np.diff(numbers) > 0).sum() >= 0.9 * (len(numbers) - 1)
        if table.kinds[at] == "number" and len(numbers) and rising and not (numbers % 1).any():
            return (at,)
    return ()


def check_no_time_missed(table: Table, key: str) -> None:
    for at in table.named(names.TIME):
        if table.kinds[at] == "text":
            raise SoftSensorError(
                f"{table.source}: times such as {table.sample[str(at)].drop_nulls()[0]!r} in "
                f"{table.names[at]!r} cannot be read. Write them like 2024-03-29 14:30, or give "
                f"{key}=none to go by row numbers."
            )


def _moves_on(cells: pl.Series) -> bool:
    """Numbers that go up and down, as a reaction time does, are no clock. Shuffled dates are."""
    numbers = as_numbers(cells).drop_nulls().to_numpy()
    steps = np.diff(numbers)
    steady = 5 * min((steps > 0).sum(), (steps < 0).sum()) <= len(steps)
    return bool(steady or np.median(numbers) > _FIRST_SERIAL or len(numbers) < 10)


def _is_clock(table: Table, column: int, date: int) -> bool:
    """Bare numbers are a time of day under such a name, or if 0400 follows a date that repeats."""
    cells = table.sample[str(column)]
    if table.kinds[column] != "number":
        return table.kinds[column] == "clock"
    follows = column == date + 1 and table.sample[str(date)].is_duplicated().any()
    padded = follows and cells.cast(pl.String).str.contains(r"^0\d{3}(\d\d)?$").any()
    named = names.TIME_OF_DAY.search(names.split_unit(table.names[column])[0])
    return bool(named or padded) and time_of_day(cells) is not None


def _lacks_clock(table: Table, column: int) -> bool:
    nanos = _from_column(table, column, table.sample[str(column)].head(200)).nanos
    return not (nanos[nanos != MISSING] % DAY).any()


def read_stamps(table: Table, columns: Columns, cells: pl.DataFrame, rows: int) -> Stamps:
    """`cells` holds the columns. With no column, the stamps number the rows."""
    series = [cells[str(at)] for at in columns]
    if not series:
        return Stamps("row", np.arange(rows) * SECOND)
    if len(series) > 2 and table.kinds[columns[0]] == "date":  # then hour, minute and second
        days = _from_column(table, columns[0], series[0].forward_fill())
        sizes = zip(series[1:], (HOUR, MINUTE, SECOND), strict=False)
        since = _scaled(np.sum([as_numbers(one).to_numpy() * size for one, size in sizes], 0), 1)
        valid = (days.nanos != MISSING) & (since != MISSING)
        return replace(days, nanos=np.where(valid, days.nanos + since, MISSING))
    if len(series) > 2:
        parts = [
            as_numbers(one).cast(pl.Int64, strict=False).cast(pl.String).str.zfill(2)
            for one in series
        ]
        fields: list[pl.Series | pl.Expr] = [*parts, *[pl.lit("00")] * (6 - len(parts))]
        return _from_text(pl.select(pl.format("{}-{}-{} {}:{}:{}", *fields)).to_series())
    if len(series) == 1:
        return _from_column(table, columns[0], series[0])
    if table.kinds[columns[0]] == "clock":
        columns, series = columns[::-1], series[::-1]
    days = _from_column(table, columns[0], series[0].forward_fill())  # it may stand once a day
    if table.kinds[columns[1]] == "number":
        if (nanos_of_day := time_of_day(series[1])) is None:
            raise SoftSensorError(
                f"{table.source}: the numbers in {table.names[columns[1]]!r} are no times of day. "
                "Write them like 14:30, or name other columns with time."
            )
        clock = Stamps("elapsed", _scaled(nanos_of_day, 1))
    else:
        clock = _from_column(table, columns[1], series[1], roll_over=False)
    within_day = clock.kind != "date" and not (clock.nanos > DAY).any()  # 24:00 ends the day
    of_day = clock.nanos if within_day else clock.nanos % DAY
    valid = (days.nanos != MISSING) & (clock.nanos != MISSING)
    nanos = np.where(valid, days.nanos // DAY * DAY + of_day, MISSING)
    return replace(days, nanos=nanos, offsets=clock.offsets, zone=clock.zone)


def _from_column(table: Table, column: int, cells: pl.Series, roll_over: bool = True) -> Stamps:
    if cells.dtype == pl.Datetime:
        return _from_datetimes(cells)
    if cells.dtype == pl.Duration:
        return Stamps("elapsed", cells.dt.total_nanoseconds().fill_null(MISSING).to_numpy())
    if table.kinds[column] == "number":
        return _from_numbers(table, column, as_numbers(cells).to_numpy())
    if table.kinds[column] != "clock":
        return _from_text(cells)
    dotted = cells.str.strip_chars().str.replace(DOTTED_CLOCK, "${1}:${2}${4}:${3}")
    stamps = _from_text(dotted.str.strip_chars_end(":").str.replace(WHOLE_HOUR, "${1}:00 ${2}"))
    nanos = stamps.nanos.copy()
    valid = nanos != MISSING
    if roll_over and nanos.max(initial=0) < DAY:  # times of day alone pass midnight
        nanos[valid] += DAY * np.cumsum(np.diff(nanos[valid], prepend=0) < -12 * HOUR)
    return Stamps("elapsed", nanos, offsets=stamps.offsets, zone=stamps.zone)


def _from_datetimes(cells: pl.Series) -> Stamps:
    assert isinstance(cells.dtype, pl.Datetime)
    scale = {"ms": 10**6, "us": 1000, "ns": 1}[cells.dtype.time_unit]
    ticks = cells.to_physical().fill_null(MISSING).to_numpy()
    valid = (ticks >= _EARLIEST // scale) & (ticks < _LATEST // scale)
    zone = cells.dtype.time_zone
    offsets = np.zeros(len(cells)) if zone else None
    return Stamps("date", np.where(valid, ticks * scale, MISSING), offsets=offsets, zone=zone)


def _scaled(numbers: np.ndarray, unit: int, resolution: int = 1000) -> np.ndarray:
    valid = np.abs(numbers) < _LATEST / unit
    ticks = np.round(np.where(valid, numbers, 0) * (unit / resolution)).astype(np.int64)
    return np.where(valid, ticks * resolution, MISSING)


def _from_numbers(table: Table, column: int, numbers: np.ndarray) -> Stamps:
    name = table.names[column]
    finite = numbers[np.isfinite(numbers)]
    low, middle = np.quantile(finite, [0.05, 0.5], method="lower") if len(finite) else (0, 0)
    digits = f"{middle:.0f}"
    if len(digits) in (8, 12, 14) and meanings(digits[:8]) and not (finite % 1).any():
        text = pl.Series(numbers).cast(pl.Int64, strict=False).cast(pl.String)
        return _from_text(text.str.replace(r"^(\d{8})(\d+)$", "$1 $2"))
    for unit in (SECOND, 10**6, 1000, 1):
        if 3e17 < low * unit < _LATEST:  # since 1970, in UTC
            return Stamps(
                "date", _scaled(numbers, unit), offsets=np.zeros(len(numbers)), zone="UTC"
            )
    if column in table.unnamed or names.ROW.search(name):
        return Stamps("row", _scaled(numbers, SECOND))
    words = [table.units.get(column, ""), re.split(r"[ _.-]", name)[-1]]
    unit = next((UNITS[word.lower()] for word in words if word.lower() in UNITS), 0)
    if (
        not unit
        and _FIRST_SERIAL < low < 73_000
        and (names.DATE.search(name) or (finite % 1).any())
    ):
        fine = usual_gap(np.unique(_scaled(finite[:2000], DAY))) < 0.9 * SECOND
        return Stamps(
            "date", _scaled(numbers - _FIRST_SERIAL, DAY, 10**6 if fine else SECOND)
        )  # a sheet's
    return Stamps(
        "elapsed" if unit else "count", _scaled(numbers, unit or SECOND), unit=unit or SECOND
    )


def _from_text(cells: pl.Series) -> Stamps:
    """Cells are cut at the first colon. Each half has few distinct values, read once each."""
    probe = cells.drop_nulls().head(50).str.strip_chars()
    if len(probe) and re.fullmatch(r"[\d-]{10}[ T][\d:]{8}", probe[0]):  # ISO 8601 is read faster
        times = cells.str.to_datetime(
            f"%F{probe[0][10]}%T", time_unit="us", strict=False, cache=False
        )
        if times.null_count() == cells.null_count():
            return _from_datetimes(times)
    cells = cells.str.strip_chars()
    for pattern, replacement in _REWRITES:
        if probe.str.contains(pattern).any():
            cells = cells.str.replace(pattern, replacement)
    before, after = cells.str.splitn(":", 2).struct.unnest()
    has_clock = after.is_not_null().to_numpy()
    head_codes, heads = factorize(before)
    tail_codes, tails = factorize(after)
    head = heads.str.extract_groups(_BEFORE_COLON).struct.unnest()
    head = head.with_columns(  # with no date, the hours may pass 99
        date=pl.when(heads.str.contains(r"^\d+$")).then(pl.lit("")).otherwise("date"),
        hour=pl.coalesce(
            heads.cast(pl.Float64, strict=False), pl.col("hour").cast(pl.Float64, strict=False)
        ),
    )
    tail = after_the_hour(tails.str.normalize("NFKC"))
    hour, half = head["hour"].to_numpy()[head_codes], tail["half"].to_numpy()[tail_codes]
    hour = np.where(np.isnan(half) | (hour > 12), hour, hour % 12 + half)
    nanos = hour * HOUR + tail["nanos"].to_numpy()[tail_codes]
    too_late = (hour > 24) & (head["date"] != "").fill_null(True).to_numpy()[head_codes]
    valid = np.isfinite(nanos) & ~too_late & (hour < 10**5)
    nanos = np.where(valid, np.nan_to_num(nanos), 0).astype(np.int64)
    nanos[has_clock & ~valid] = MISSING

    rows = head_codes + len(heads) * ~has_clock  # a cell with no clock is all date
    used = np.bincount(rows, minlength=2 * len(heads)) > 0
    texts = pl.concat([head["date"], heads]).zip_with(
        pl.Series(used), pl.Series([""] * len(used), dtype=pl.String)
    )
    date_codes, dates = factorize(texts)
    nanos[
        ~has_clock & ~np.array([bool(meanings(text)) for text in dates], bool)[date_codes[rows]]
    ] = MISSING
    offsets = tail["offset"].to_numpy()[tail_codes] if tail["offset"].is_not_null().any() else None
    return Stamps("date", nanos, dates.to_list(), date_codes[rows], offsets)
