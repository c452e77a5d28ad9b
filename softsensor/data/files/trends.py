"""A table of readings, wide or long, into parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from softsensor.data.files import names
from softsensor.data.files.clock import DAY, format_time
from softsensor.data.files.notes import Notes, listed
from softsensor.data.files.numbers import Cells, blank_sentinels, read_cells, settle_words
from softsensor.data.files.part import Part, as_slice, with_same_names
from softsensor.data.files.quality import bad_rows, quality_columns
from softsensor.data.files.results import settle_results
from softsensor.data.files.stamps import (
    MISSING,
    Columns,
    check_no_time_missed,
    factorize,
    read_stamps,
    row_column,
    time_columns,
)
from softsensor.data.files.table import OVERFLOW, Table
from softsensor.data.files.zones import place
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock
from softsensor.errors import SoftSensorError

_NO_TIME = "Rows with no readable time, left out"


@dataclass(frozen=True)
class Request:
    """What to read from a table."""

    wanted: Sequence[str] = ()  # tags to read, and to spell so, whatever they look like
    only_wanted: bool = False
    target: str | None = None  # one of them, which holds lab results
    labels: Mapping[str, int] = field(default_factory=dict)  # columns to keep as text, by role


def read_parts(table: Table, request: Request, options: DataOptions, notes: Notes) -> list[Part]:
    if not table.rows or "number" not in table.kinds and "date" not in table.kinds:
        raise SoftSensorError(
            f"{table.source} has no rows of readings. If it should, give separator or header_row."
        )
    taken = set(request.labels.values())
    times = time_columns(table, taken)
    time = table.chosen("time", options, notes)
    if time is None and _has_a_time_for_each_tag(table, times):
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
    if layout := _long_layout(table, free, options, notes):
        return [_read_long(table, time, *layout, request, options, notes)]
    others = {at for own in times for at in own if table.find(table.names[at]) is not None} - {
        *time
    }
    others -= {table.find(name) for name in request.wanted}
    notes.name("Other columns of times, not used", [table.names[at] for at in sorted(others)])
    return [
        _read_wide(table, time, [at for at in free if at not in others], request, options, notes)
    ]


def _has_a_time_for_each_tag(table: Table, times: list[Columns]) -> bool:
    starts = [own[0] for own in times] + [len(table.names)]
    strides = set(np.diff(starts).tolist()[:-1])
    late = set(table.named(names.REPORTED)) & set(starts)
    regular = len(strides) == 1 and 0 <= starts[-1] - starts[-2] - max(strides) + 1 <= 2
    return regular and not late and len(times[0]) < max(strides) <= len(times[0]) + 2


def _long_layout(
    table: Table, free: list[int], options: DataOptions, notes: Notes
) -> tuple[int, int] | None:
    """The columns of tag names and of values, if the table is long."""
    tag, value = (table.chosen(key, options, notes) for key in ("tag_column", "value_column"))
    if tag == ():
        return None
    aside = table.named(names.QUALITY) + table.named(names.UNITS) + table.named(names.REMARK)
    aside += table.named(names.ID) + table.named(names.TIME) + list(table.unnamed & {0})
    numeric = [at for at in free if table.kinds[at] == "number" and at not in aside]
    texts = [
        at for at in free if table.kinds[at] == "text" and (at not in aside or at in table.unnamed)
    ]
    values = list(value or ()) or [at for at in table.named(names.VALUE) if at in free]
    tags = list(tag or ()) or [at for at in table.named(names.TAG) if at in free]
    tags.sort(key=lambda at: table.kinds[at] != "text")
    if not values and (len(numeric) == 1 or tag):
        values = [at for at in numeric if at not in tags]
    if not tags and values and (len(numeric) <= 1 or value):
        tags = [at for at in texts if at not in values and _repeats(table.sample[str(at)])][:1]
    if tags and values and (tag or value or len(numeric) <= 5):
        return tags[0], values[0]
    if tag or value:
        raise SoftSensorError(
            f"{table.source}: a long file needs both tag_column and value_column."
        )
    return None


def _repeats(cells: pl.Series) -> bool:
    """Whether this could be a column of tag names: always filled, with names that recur."""
    cells = cells.drop_nulls()
    words = cells.str.contains(r"(?i)^(good|bad|ok|on|off|true|false)\b").any()
    return 2 * cells.n_unique() <= len(cells) and not words


def _read_wide(
    table: Table,
    time: Columns,
    free: list[int],
    request: Request,
    options: DataOptions,
    notes: Notes,
) -> Part:
    labels = [table.names[at] for at in free]
    wanted = {
        free[at]: name for name in request.wanted if (at := names.find(name, labels)) is not None
    }
    qualities = quality_columns(
        table, [at for at in free if at not in wanted] + list(wanted), options, notes
    )
    qualities = {at: tags for at, tags in qualities.items() if at not in wanted}
    aside = {*table.named(names.ID), *table.named(names.REMARK)}
    if len(table.unnamed) < len(table.names):
        aside |= table.unnamed
    columns = [
        at
        for at in free
        if at in wanted or not (request.only_wanted or at in aside or at in qualities)
    ]
    if not request.only_wanted:
        unused = [at for at in free if at not in columns and at not in qualities]
        unused = [at for at in unused if table.sample[str(at)].count()]
        notes.name(
            "Ids, comments and unnamed columns, not used", [table.names[at] for at in unused]
        )
    tags = tuple(wanted.get(at, table.names[at]) for at in columns)
    cells = read_cells(
        table, columns, [0, *time, *qualities, *request.labels.values()], options, notes
    )
    part, keep = _start_part(table, time, cells, tags, request, notes)
    for position, words in cells.words.items():
        words = words.filter(keep[words["row"].to_numpy()])
        _settle(cells.values[:, position], words, tags[position], request, notes)
    for at, covered in qualities.items():
        positions = [position for position, column in enumerate(columns) if column in covered]
        bad = np.flatnonzero(keep)[bad_rows(cells.kept[str(at)].filter(keep), options, notes)]
        cells.values[np.ix_(bad, positions)] = np.nan
    part = part[keep]
    blank_sentinels(part.values, options, notes)
    units, descriptions = (
        {tag: texts[at] for at, tag in zip(columns, tags, strict=True) if at in texts}
        for texts in (table.units, table.descriptions)
    )
    return replace(part, units=units, descriptions=descriptions)


def _read_long(
    table: Table,
    time: Columns,
    tag: int,
    value: int,
    request: Request,
    options: DataOptions,
    notes: Notes,
) -> Part:
    if not time:
        raise SoftSensorError(f"{table.source} is a long file with no times. Give time=NAME.")
    notes.add(f"A long table: tag names in {table.names[tag]!r}, values in {table.names[value]!r}.")
    quality = table.chosen("quality_column", options, notes)
    if quality is None:
        quality = tuple(at for at in table.named(names.QUALITY) if at not in (tag, value))[:1]
    unit = table.named(names.UNITS)[:1]
    kept = [0, tag, *time, *quality, *unit, *request.labels.values()]
    cells = read_cells(table, [value], kept, options, notes, any_unit=True)
    codes, distinct = factorize(cells.kept[str(tag)])
    respelled, distinct = factorize(distinct.str.strip_chars())
    found, codes = distinct.to_list(), respelled[codes]
    wanted = {at: name for name in request.wanted if (at := names.find(name, found)) is not None}
    part, keep = _start_part(table, time, cells, (), request, notes)
    # An archive's own marks, such as $RT_OFF$, are no tags.
    is_tag = np.array([bool(name) and not name[0] == name[-1] == "$" for name in found], bool)
    notes.count(
        "Rows that name no tag, left out", (keep & ~is_tag[codes]).sum(), distinct.filter(~is_tag)
    )
    keep &= is_tag[codes]
    if request.only_wanted:
        keep &= np.isin(codes, list(wanted))
    present = np.flatnonzero(np.bincount(codes[keep], minlength=len(found)))
    tags = tuple(wanted.get(code, found[code]) for code in present.tolist())
    keys = np.searchsorted(present, codes)

    values, units = cells.values[:, 0], {}
    for at in quality:
        values[np.flatnonzero(keep)[bad_rows(cells.kept[str(at)].filter(keep), options, notes)]] = (
            np.nan
        )
    words = cells.words.get(
        0, pl.DataFrame({"row": [], "text": []}, {"row": pl.UInt32, "text": pl.String})
    )
    word_rows = words["row"].to_numpy()
    for name, key, rows in zip(tags, range(len(tags)), groups(keys, keep), strict=True):
        own = values[rows]
        mine = words.filter((keys[word_rows] == key) & keep[word_rows])
        if len(mine):
            _settle(
                own, mine.with_columns(row=np.searchsorted(rows, mine["row"])), name, request, notes
            )
        blank_sentinels(own[:, None], options, notes)
        values[rows] = own
        units |= {name: str(cells.kept[str(at)][int(rows[0])] or "") for at in unit}
    return replace(part, tags=tags, keys=keys, units={k: v for k, v in units.items() if v})[keep]


def groups(keys: np.ndarray, keep: np.ndarray) -> list[np.ndarray]:
    """The rows kept, in order, for each key that has any."""
    rows = np.flatnonzero(keep)
    if not len(rows):
        return []
    own = keys[rows].astype(np.min_scalar_type(keys.max()))  # small integers sort in linear time
    order = np.argsort(own, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(own[order])) + 1)


def _settle(
    values: np.ndarray, words: pl.DataFrame, tag: str, request: Request, notes: Notes
) -> None:
    if tag == request.target:
        settle_results(values, words, notes)
    else:
        settle_words(values, words, tag, notes)


def _start_part(
    table: Table, time: Columns, cells: Cells, tags: tuple[str, ...], request: Request, notes: Notes
) -> tuple[Part, np.ndarray]:
    """The part, and which of its rows are data rather than blank lines or footers."""
    stamps = read_stamps(table, time, cells.kept, len(cells.values))
    labels = {role: label_text(cells.kept[str(at)]) for role, at in request.labels.items()}
    keep = stamps.nanos != MISSING
    first = (
        cells.kept[str(time[0] if time else 0)].cast(pl.String)
        if not (time and keep.all())
        else None
    )
    if first is not None and not time and OVERFLOW in table.sample.columns:
        extra = first.str.contains(names.SUMMARY) | (first == table.names[0])
        numbers = np.isfinite(cells.values).any(axis=1)
        keep = ~extra.fill_null(False).to_numpy() & (numbers | first.is_not_null().to_numpy())
        keep &= np.logical_or.accumulate((numbers & keep)[::-1])[::-1]
        stamps = replace(stamps, nanos=stamps.nanos[np.maximum(np.cumsum(keep) - 1, 0)])
    if first is not None:
        lost = np.isfinite(cells.values[~keep]).any(axis=1)
        said = lost | first.filter(~keep).is_not_null().to_numpy()
        shown = first.filter(~keep).drop_nulls().head(5).to_list()
        if time and lost.sum() > max(5, keep.sum() / 4):
            raise SoftSensorError(
                f"{table.source}: {lost.sum():,} rows have no readable time in "
                f"{table.names[time[0]]!r}, such as {listed(shown) or 'a blank'}. Write times like "
                "2024-03-29 14:30, or name another column with time=NAME."
            )
        notes.count(_NO_TIME if time else "Rows of totals or text, left out", said.sum(), shown)
    return Part(table.source, stamps, cells.values, tags, labels=labels), keep


def label_text(cells: pl.Series) -> np.ndarray:
    """Names as text, with 7.0 as 7."""
    codes, distinct = factorize(cells)
    return distinct.str.strip_chars().str.replace(r"^(\d+)\.0+$", "$1").to_numpy()[codes]


def in_time(
    parts: Sequence[Part], options: DataOptions, notes: Notes, clock: Clock | None = None
) -> tuple[list[Part], list[np.ndarray], tuple[str, ...], Clock]:
    """The parts' rows that have a time; those times; all the tags; and the clock."""
    parts, tags = with_same_names(parts)
    times, clock = place(parts, options, notes, clock)
    valid = [own != MISSING for own in times]
    notes.count(_NO_TIME, sum((~ok).sum() for ok in valid))
    if clock.dated:
        first, last = _without_strays(
            np.concatenate([own[ok] for own, ok in zip(times, valid, strict=True)])
        )
        for own, ok in zip(times, valid, strict=True):
            strays = ok & ((own < first) | (own > last))
            shown = [format_time(time, clock) for time in own[strays]]
            notes.count("Rows far from all others in time, left out", len(shown), shown)
            ok &= ~strays
    times = [own[as_slice(ok)] for own, ok in zip(times, valid, strict=True)]
    return [part[ok] for part, ok in zip(parts, valid, strict=True)], times, tags, clock


def _without_strays(times: np.ndarray) -> tuple[int, int]:
    """The period less any few rows at its ends that a mistyped year has put far away."""
    if len(times) < 30 or np.ptp(times) < 180 * DAY:
        return MISSING, -(MISSING + 1)
    days, counts = np.unique(times // DAY, return_counts=True)
    gaps, before = np.diff(days), np.cumsum(counts)[:-1]
    far = (
        (gaps > 180)
        & (gaps * len(times) > 20 * len(days))
        & (gaps > 20 * np.median(np.append(gaps, 1)) if len(gaps) > 4 else True)
    )
    few = max(3, min(len(times) // 1000, 50))
    early, late = days[1:][far & (before <= few)], days[:-1][far & (len(times) - before <= few)]
    return int(early.max(initial=days[0])) * DAY, int(late.min(initial=days[-1]) + 1) * DAY
