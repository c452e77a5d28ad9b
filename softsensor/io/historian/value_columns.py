"""The values of a long table, which may stand in several columns."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.options import DataOptions
from softsensor.io.tables.table import Table
from softsensor.io.values.numbers import Cells


@dataclass(frozen=True, eq=False)
class ValueColumn:
    name: str  # blank if it is the only one
    unit: str
    values: np.ndarray
    words: pl.Series  # for each row: its text, if that is no plain number
    suffixes: pl.Series  # for each row


def value_columns(
    table: Table, valued: list[int], cells: Cells, options: DataOptions
) -> list[ValueColumn]:
    """One, if each row has its value in one of the columns; else each is a quantity of its own."""

    def spread(rows: pl.DataFrame | None, name: str) -> pl.Series:
        empty = pl.repeat(None, len(cells.values), dtype=pl.String, eager=True)
        return empty if rows is None or not len(rows) else empty.scatter(rows["row"], rows[name])

    columns = [
        ValueColumn(
            table.names[column],
            cells.units.get(at, ""),
            cells.values[:, at],
            spread(cells.words.get(at), "text"),
            spread(cells.suffixed.get(at), "suffix"),
        )
        for at, column in enumerate(valued)
    ]
    alternatives = not options.value_column and set(valued) <= set(table.named(names.VALUE))
    if not alternatives and (np.isfinite(cells.values).sum(axis=1) > 1).any():
        return columns
    first = replace(columns[0], name="")
    for other in columns[1:]:
        blank = np.isnan(first.values) & first.words.is_null().to_numpy()
        first = replace(
            first,
            values=np.where(blank, other.values, first.values),
            words=other.words.zip_with(pl.Series(blank), first.words),
            suffixes=other.suffixes.zip_with(pl.Series(blank), first.suffixes),
        )
    return [first]
