"""The rows and values of a lab table that are results for the target."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.notes import Notes, listed
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError, argument, unknown_name
from softsensor.io.lab import columns
from softsensor.io.once import reads_several
from softsensor.io.tables.labels import factorize, label_text
from softsensor.io.tables.sources import open_tables
from softsensor.io.tables.table import Source, Table
from softsensor.io.times.stamps import time_columns
from softsensor.io.values.markers import blank_sentinels
from softsensor.io.values.numbers import examples, read_cells
from softsensor.io.values.spelling import result_below
from softsensor.io.values.units import conversion, in_known_unit, in_one_unit

_NOT_DETECTED = (
    r"(?i)^(<\s*[a-z.]+|b\.?d\.?l\.?|b?lo[dq]|not detected|non-?detect\w*|n\.n\.|trace)$"
)
_PERHAPS_NOT_DETECTED = r"(?i)^n[./]?d\.?$"  # it also stands for "not determined"
_MOST_ANALYSES = 500


class NoTargetError(SoftSensorError):
    """No target was given. `inspect` goes on without one."""

    @classmethod
    def among(cls, found: Sequence[str] = ()) -> Self:
        where = (
            f"The lab has {listed(found, 15)}."
            if found
            else "Add lab=FILE unless process holds it."
        )
        return cls(f"Say which quality to predict, with target=NAME. {where}")


class NotInLabError(SoftSensorError):
    """The lab tables have results, and none of the target."""


def open_lab(lab: Source, target: str | None, options: DataOptions, notes: Notes) -> list[Table]:
    own = replace(options, sheet=options.lab_sheet, header_row=None)
    return open_tables(lab, own, notes, known=[target] if target else [], is_lab=True)


def quantities(table: Table) -> list[str]:
    """What the table has results for."""
    is_long = table.named(names.VALUE) or _has_no_header(table)
    if is_long and (analyses := _analyses(table)):
        named = [at for at in analyses if names.ANALYSIS.search(table.names[at])]
        repeated = [at for at in analyses if 1 < len(analyses[at]) <= table.rows / 3]
        return analyses[(named or repeated or list(analyses))[0]]
    aside = {*table.named(names.ID), *table.named(names.REMARK), *(table.unnamed & {0})}
    aside |= {at for time in time_columns(table) for at in time}
    return [
        name
        for at, name in enumerate(table.names)
        if table.kinds[at] == "number" and at not in aside
    ]


def choose_target(tables: Sequence[Table], options: DataOptions, besides: str | None = None) -> str:
    """The target given, or else the only quantity that there are results for."""
    found = list(dict.fromkeys(name for table in tables for name in quantities(table)))
    found = [name for name in found if name != besides]
    if options.target is None and len(found) != 1:
        raise NoTargetError.among(found)
    return options.target or found[0]


def _analyses(table: Table) -> dict[int, list[str]]:
    """The names in each column that may say what a row measures, if the table is long."""
    aside = {
        *table.named(names.VALUE),
        *table.named(names.UNITS),
        *table.named(names.REMARK),
        *table.named(columns.STATUS),
    }
    cells = table.collect()
    found = {
        at: cells[str(at)].str.strip_chars().drop_nulls().unique(maintain_order=True).to_list()
        for at, kind in enumerate(table.kinds)
        if kind == "text" and at not in aside
    }
    return {at: found[at] for at in found if len(found[at]) <= _MOST_ANALYSES}


def target_tables(
    tables: Sequence[Table], target: str, options: DataOptions, notes: Notes
) -> list[tuple[Table, int]]:
    """Each table that has the target, cut to its rows, with the column of its results."""
    found = [own for table in tables if (own := target_rows(table, target)) is not None]
    if not found and any(table.rows for table in tables):
        known = [name for table in tables for name in quantities(table) + table.names]
        raise NotInLabError(unknown_name("target", target, dict.fromkeys(known)))
    for table, column in found:
        if table.find(target) is None and column not in table.named(names.VALUE):
            notes.name(f"Results of {target!r} from", [table.names[column]])
    sources = {table.source for table, _ in found}
    notes.name(
        f"No {target!r} in", [table.source for table in tables if table.source not in sources]
    )
    return [(chosen_rows(table, options, notes), column) for table, column in found]


def target_rows(table: Table, target: str) -> tuple[Table, int] | None:
    if (column := table.find(target)) is not None:
        return table, column
    values = sorted(table.named(names.VALUE), key=lambda at: table.kinds[at] != "number")
    analyses = _analyses(table)
    for at, known in analyses.items():
        if names.find(target, known) is not None or target.lower() in map(str.lower, known):
            spellings = [name for name in known if names.find(target, [name]) is not None]
            rows = table.collect().filter(pl.col(str(at)).str.strip_chars().is_in(spellings))
            own = table.with_rows(rows)
            values = values or _numbers(own, after=at)
            return (own, values[0]) if values else None
    if reads_several():  # a table that does not name its quality would be taken for each
        return None
    values = values or (_numbers(table) if _has_no_header(table) else [])
    return (table, values[0]) if values and not analyses and len(table.names) <= 3 else None


def _has_no_header(table: Table) -> bool:
    return len(table.unnamed) == len(table.names)


def _numbers(table: Table, after: int = -1) -> list[int]:
    """The columns that could hold results: measured values first, and those right of `after`."""
    aside = {*table.named(names.ID), *(at for time in time_columns(table) for at in time)}
    cells = {
        at: table.sample[str(at)].drop_nulls().cast(pl.String)
        for at, kind in enumerate(table.kinds)
        if kind == "number" and at not in aside
    }

    def is_count(at: int) -> bool:
        numbers = cells[at].cast(pl.Int64, strict=False).to_numpy()
        rises = bool((np.diff(numbers) > 0).all())
        return len(numbers) > 2 and (cells[at].n_unique() == 1 or rises)

    return sorted(cells, key=lambda at: (is_count(at), at < after))


def chosen_rows(table: Table, options: DataOptions, notes: Notes) -> Table:
    rows = table.collect()

    def text(column: int) -> pl.Series:
        return pl.Series(label_text(rows[str(column)]), dtype=pl.String).replace("", None)

    allowed: dict[int, list[str]] = {}
    for condition in options.lab_where:
        name, equals, value = (part.strip() for part in condition.partition("="))
        if not equals:
            raise SoftSensorError(f"Write lab_where as COLUMN=VALUE, not as {condition!r}.")
        allowed.setdefault(names.require("lab_where column", name, table.names), []).append(value)
    for column, values in allowed.items():
        known = text(column).drop_nulls().unique().sort().to_list()
        chosen = names.select(table.names[column], values, known) if known else []
        keep = text(column).is_in(chosen).fill_null("*" in values)
        notes.count("Rows left out by lab_where", len(rows) - int(keep.sum()))
        rows = rows.filter(keep)
    for column in table.named(names.POINT):
        points = text(column).drop_nulls().unique(maintain_order=True)
        if column not in allowed and points.str.to_lowercase().n_unique() > 1:
            raise SoftSensorError(
                f"{table.source} has results from several sample points: {listed(points)}. "
                f"Choose one with {where(table.names[column], points[0])}."
            )
    return table.with_rows(rows)


def where(column: str, value: str) -> str:
    """The key that chooses these rows, for a message."""
    return argument(f"lab_where={column}={value}")


def read_results(
    table: Table, column: int, options: DataOptions, notes: Notes, known_as: str | None = None
) -> np.ndarray:
    """A value for each row; NaN where it holds no result. `known_as` is for `in_known_unit`."""
    rows, key = table.collect(), str(column)
    for signs in rows.select(pl.col(pl.String).str.strip_chars()):  # "<" in a column of its own
        if signs.count() and signs.drop_nulls().is_in(["<", ">", "<=", ">=", "="]).all():
            sign = signs.replace("=", "").fill_null("")
            table = table.with_rows(
                rows.with_columns((sign + rows[key].cast(pl.String)).alias(key))
            )
    # The other results help to tell the decimal mark.
    aside = {column, *table.named(names.ID), *table.named(names.BATCH)}
    others = [at for at, kind in enumerate(table.kinds) if kind == "number" and at not in aside]
    cells = read_cells(table, [column, *others], [], options, notes)
    values = cells.values[:, :1].copy()
    blank_sentinels(values, options, notes)
    unit, source = cells.units.get(0, ""), f"{table.source}: {table.names[column]!r}"
    if unit_of(table, column) and (named := _unit_column(table, column)) is not None:
        unit = in_one_unit(values[:, 0], rows[str(named)], unit_of(table, column), source, notes)[0]
    if known_as is not None:
        in_known_unit(values, unit, known_as, table.source, table.names[column], notes)
    if 0 in cells.words:
        settle_results(values[:, 0], cells.words[0], notes)
    return values[:, 0]


def _unit_column(table: Table, column: int) -> int | None:
    named = table.named(names.UNITS)
    analyses = [at for at in table.named(names.ANALYSIS) if table.kinds[at] == "text"]
    return named[0] if named and (analyses or column in table.named(names.VALUE)) else None


def unit_of(table: Table, column: int) -> str:
    """From the header, or in a long table the first in its column of units."""
    if (named := _unit_column(table, column)) is None:
        return table.units.get(column, "")
    units = [unit for unit in factorize(table.collect()[str(named)])[1] if unit]
    if not all(conversion(unit, units[0]) for unit in units):
        raise SoftSensorError(
            f"{table.source} gives the target in several units: {listed(units)}. Convert them, "
            f"or choose one with {where(table.names[named], units[0])}."
        )
    return units[0] if units else ""


def settle_results(values: np.ndarray, words: pl.DataFrame, notes: Notes) -> None:
    """Account for results that are not plain numbers, in place.

    Leaving out those below the detection limit would bias the sensor upward.
    """
    rows, text = words["row"].to_numpy(), words["text"]
    limits = np.isfinite(values[rows])
    below = limits & text.str.contains("^[<≤]").to_numpy()
    limit = values[rows[below]]
    remember_scale(np.delete(values, rows), notes)
    values[rows[below]] = [result_below(one, notes.hints) for one in limit]
    halved = values[rows[below]] == limit / 2
    for how, flags in (("as half of it", halved), ("as just under it", ~halved)):
        shown = examples(text.filter(below), flags)
        notes.count(f"Results below a limit, used {how}", flags.sum(), shown)
    notes.count(
        "Results above a limit, used as that limit",
        (limits & ~below).sum(),
        examples(text, limits & ~below),
    )
    positive = values[values > 0]
    undetected = np.zeros(len(rows), bool)
    if below.any():
        notes.hints.setdefault("below_limit", float(values[rows[below]].min()))
    if "below_limit" in notes.hints or "lowest_result" in notes.hints:
        lowest = notes.hints.get("lowest_result", 0)
        least = notes.hints.get("below_limit", result_below(lowest, notes.hints))
        undetected = text.str.contains(_NOT_DETECTED).to_numpy().copy()
        if "below_limit" in notes.hints or (len(positive) and least < np.median(positive) / 10):
            undetected |= text.str.contains(_PERHAPS_NOT_DETECTED).to_numpy()
        values[rows[undetected]] = least
        notes.count(
            f"Results not detected, used as {least:g}", undetected.sum(), examples(text, undetected)
        )
    unread = ~limits & ~undetected
    notes.count("Results that are not numbers, left out", unread.sum(), examples(text, unread))


def remember_scale(results: np.ndarray, notes: Notes) -> None:
    """Keeps what places a result such as `<40`, so that a short file later reads it alike."""
    results = results[np.isfinite(results)]
    if (results > 0).any():
        notes.hints.setdefault("lowest_result", float(results[results > 0].min()))
    if len(results) >= 3:
        low, high = np.quantile(results, [0.16, 0.84])
        notes.hints.setdefault("result_spread", float(f"{(high - low) / 2:.1g}"))
