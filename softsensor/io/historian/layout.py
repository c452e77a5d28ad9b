"""What each column of a table of readings is for."""

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError
from softsensor.io.tables.table import Table
from softsensor.io.times.stamps import Columns


def has_a_time_for_each_tag(table: Table, times: list[Columns]) -> bool:
    """Whether times come at even intervals, each followed by a value and perhaps a quality."""
    starts = [time[0] for time in times]
    strides = set(np.diff(starts).tolist())
    if len(strides) != 1 or set(table.named(names.REPORTED)) & set(starts):
        return False
    stride, last = strides.pop(), len(table.names) - starts[-1]
    return 1 <= stride - len(times[0]) <= 2 and abs(last - stride) <= 1 and last > len(times[-1])


def long_columns(
    table: Table, time: Columns, free: list[int], options: DataOptions, notes: Notes
) -> tuple[list[int], list[int]] | None:
    """The columns that name the series, and those of values, if the table is long."""
    tag, value = (table.chosen(key, options, notes) for key in ("tag_column", "value_column"))
    if tag == ():
        return None
    numeric, texts = _plain_columns(table, free)
    named = [at for at in table.named(names.TAG) if at in free and at not in (value or ())]
    # A table's name, the same in all rows, comes last.
    named.sort(key=lambda at: (table.kinds[at] != "text", table.sample[str(at)].n_unique() < 2))
    tags = list(tag or named[:1])
    values = [at for at in table.named(names.VALUE) if at in free and at not in tags]
    values = list(value or sorted(values, key=lambda at: table.kinds[at] != "number"))
    # With names that say nothing, a column of grades could pass for one of tags, but for the times.
    times_recur = bool(time) and table.sample.select(map(str, time)).is_duplicated().mean() > 0.5  # type: ignore[operator]
    if not tags and (value or (len(numeric) <= 1 and (values or times_recur))):
        tags = [at for at in texts if at not in values and _could_name_tags(table.sample[str(at)])]
        tags = sorted(tags, key=lambda at: table.sample[str(at)].n_unique() < 2)[:1]
    others = [at for at in numeric if at not in tags]
    if not values and (tag or len(numeric) == 1 or (times_recur and _take_turns(table, others))):
        values = others
    if tags and values and (tag or value or len(numeric) <= 5):
        return tags, values
    if tag or value:
        raise SoftSensorError(
            f"{table.source}: a long file needs both tag_column and value_column."
        )
    return None


def _take_turns(table: Table, columns: list[int]) -> bool:
    """Whether each row has a value in one of these columns at most."""
    filled = sum(table.sample[str(at)].is_not_null().to_numpy().astype(int) for at in columns)
    return bool(np.max(filled, initial=0) == 1)


def lone_value(table: Table) -> int | None:
    """In a file of one tag, the column that is called no more than `Value`."""
    values = table.named(names.VALUE)
    numeric, texts = _plain_columns(table, list(range(len(table.names))))
    lone = len(values) == 1 and {*numeric, *texts} <= {*values} and not table.named(names.TAG)
    return values[0] if lone else None


def _plain_columns(table: Table, free: list[int]) -> tuple[list[int], list[int]]:
    """Those of numbers, and those of text, that have no role by their names."""
    roles = (names.QUALITY, names.UNITS, names.REMARK, names.ID, names.TIME)
    aside = {at for role in roles for at in table.named(role)}
    plain = [at for at in free if at not in aside]
    numeric = [
        at for at in plain if table.kinds[at] == "number" and not (at == 0 and at in table.unnamed)
    ]
    return numeric, [at for at in plain if table.kinds[at] == "text"]


def _could_name_tags(cells: pl.Series) -> bool:
    cells = cells.drop_nulls()
    states = cells.str.contains(r"(?i)^(good|bad|ok|on|off|true|false)\b").any()
    return 2 * cells.n_unique() <= len(cells) and not states


def unit_columns(table: Table) -> dict[int, int]:
    """In a wide table, for each tag that has one: `TI101 unit`, or `Unit` just after it."""
    found = {}
    for at in table.named(names.UNITS_BESIDE):
        cells = table.sample[str(at)].drop_nulls().cast(pl.String).unique().head(20)
        stem = names.UNITS_BESIDE.sub("", table.names[at])
        tag = table.find(stem) if stem else at - 1
        if tag is not None and any(map(names.UNIT.fullmatch, cells)):  # a plant's unit R1 is none
            found[tag] = at
    return found


def is_no_tag(table: Table, column: int) -> bool:
    """An id, a comment, a counter, or a column with no name among named ones."""
    if column in table.unnamed and len(table.unnamed) < len(table.names):
        return True
    cells = table.sample[str(column)].head(100).drop_nulls()
    numbers = cells.cast(pl.Float64, strict=False).to_numpy()
    if len(numbers) > 20 and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all():
        return True
    name = names.split_unit(table.names[column])[0]
    if not (names.ID.search(name) or names.REMARK.search(name)):
        return False
    # NO is also a gas, and a refinery's charge is a flow.
    fractions = cells.cast(pl.String).str.contains(r"^\s*-?\d+[.,]\d*[1-9]\d*\s*$")
    return not (2 * fractions.sum() > len(cells) and 2 * cells.n_unique() > len(cells))
