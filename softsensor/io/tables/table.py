"""A table with named columns, whatever it was read from, and the limits on its size."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import polars as pl

from softsensor.data import names
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError, printable
from softsensor.io.tables.cells import DOTTED_CLOCK, Kind, kind_of
from softsensor.io.tables.header import Header

MAX_ROWS = 100_000_000
MAX_TAGS = 5_000
MAX_VALUES = 500_000_000  # rows x tags
OVERFLOW = "overflow"  # the column of cells that lie beyond the header's last
_SAMPLE_ROWS = 2000
_PROBES = 15  # cells that tell what a column holds

Source = Any  # a path, a glob, a pandas frame or series, or a list or dict of those


@dataclass(frozen=True, eq=False)
class Table:
    """The frame's columns are called "0", "1", ..., since a user's name may mean more to polars."""

    source: str  # for messages
    stem: str
    names: list[str]
    frame: pl.LazyFrame
    sample: pl.DataFrame  # the first rows
    rows: int
    unnamed: frozenset[int] = frozenset()
    units: dict[int, str] = field(default_factory=dict)
    descriptions: dict[int, str] = field(default_factory=dict)
    separator: str = ""
    scan: Callable[..., pl.LazyFrame] | None = None  # reads a large text file with other types

    @cached_property
    def kinds(self) -> list[Kind]:
        """What most of each column's first cells are."""
        spread = self.sample.gather_every(len(self.sample) // _PROBES + 1).to_dict(as_series=False)
        return [_kind(self.sample[key], spread[key]) for key in map(str, range(len(self.names)))]

    def find(self, name: str) -> int | None:
        return names.find(name, self.names)

    def named(self, pattern: re.Pattern[str]) -> list[int]:
        """The columns whose name, less any unit, fits the pattern."""
        return [
            at for at, name in enumerate(self.names) if pattern.search(names.split_unit(name)[0])
        ]

    def chosen(self, key: str, options: DataOptions, notes: Notes) -> tuple[int, ...] | None:
        """The columns that a key names now, or named in training; none for `none`; else None."""
        value = getattr(options, key)
        given = (value,) if isinstance(value, str) else value
        if given:
            notes.hints[key] = given
        wanted = given or notes.hints.get(key)
        if not wanted or names.is_none(wanted):
            return () if wanted else None
        if not given and any(self.find(name) is None for name in wanted):
            return None
        if len(wanted) == 1 and self.find(wanted[0]) is None:
            wanted = wanted[0].strip("[]").split(",")
        return tuple(names.require(f"{key} column", name, self.names) for name in wanted)

    def collect(self) -> pl.DataFrame:
        with readable(self.source):
            return self.frame.collect()

    def with_rows(self, rows: pl.DataFrame) -> Self:
        sample = rows.head(_SAMPLE_ROWS)
        return replace(self, frame=rows.lazy(), sample=sample, rows=len(rows), scan=None)

    def blocks(self, keys: list[str], size: int, plain: Sequence[str]) -> Iterator[pl.DataFrame]:
        """These columns, so many rows at a time.

        The `plain` ones are parsed straight to numbers, which is faster, until a cell is not one.
        """
        done = 0
        if self.scan is not None and plain:
            schema = self.sample.schema | dict.fromkeys(plain, pl.Float64)
            with suppress(pl.exceptions.ComputeError):
                for block in self.scan(schema).select(keys).collect_batches(chunk_size=size):
                    yield block
                    done += len(block)
                return
        with readable(self.source):
            rest = self.frame.select(keys).slice(done)
            yield from (
                rest.collect_batches(chunk_size=size) if self.rows > size else [rest.collect()]
            )


def given(source: Source) -> Source:
    """None in place of an empty list of paths."""
    return None if isinstance(source, tuple | list) and not source else source


@contextmanager
def readable(source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        reason = str(error).strip().split("\n")[0][:200]
        if re.search("invalid utf-?8", reason):
            raise undecodable(source, reason) from error
        raise SoftSensorError(f"{source} cannot be read: {reason}") from error


def undecodable(source: str, reason: object) -> SoftSensorError:
    return SoftSensorError(
        f"{source} is not a table of text in the encoding tried ({reason}). Give its encoding, "
        "such as encoding=cp1252 or encoding=cp932, or save it as UTF-8."
    )


def check_size(source: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_TAGS or rows * columns > MAX_VALUES:
        raise SoftSensorError(
            f"{source} has {rows:,} rows of {columns:,} tags. The limits are {MAX_ROWS:,} rows, "
            f"{MAX_TAGS:,} tags and {MAX_VALUES:,} values. Export fewer tags, a shorter period, "
            "or averages over a longer step."
        )


def paths(pattern: str) -> list[Path]:
    path = Path(os.path.expanduser(pattern))  # noqa: PTH111 (it leaves an unknown ~name alone)
    if os.path.isfile(path):  # noqa: PTH113 (it does not raise on a name that is too long)
        return [path]
    search = f"{glob.escape(str(path))}/*" if os.path.isdir(path) else str(path)  # noqa: PTH112
    found = sorted(glob.glob(search, recursive=True), key=names.natural_order)  # noqa: PTH207
    files = [one for one in map(Path, found) if one.is_file() and not one.name.startswith("~$")]
    if not files:
        raise SoftSensorError(f"There is no file {pattern}.")
    return files


def build_table(source: str, stem: str, frame: pl.LazyFrame, header: Header) -> Table:
    width = len(header.names)
    sample = frame.head(_SAMPLE_ROWS).collect()
    if len(sample) < _SAMPLE_ROWS:
        frame = sample.lazy()
    rows = frame.select(pl.len()).collect().item()
    if rows > MAX_ROWS or width > 3 * MAX_TAGS:  # a tag may come with a time and a quality
        check_size(source, rows, width)
    labels: dict[str, None] = {}
    given = [printable(name) for name in header.names]
    for column, name in enumerate(given):
        label, copy = name or f"column {column + 1}", 1
        while label in labels:
            copy += 1
            label = f"{name or 'column'} #{copy}"
        labels[label] = None
    units = {column: names.split_unit(name)[1] for column, name in enumerate(given)}
    units = {column: unit for column, unit in units.items() if unit.lower() != "lab"}
    units |= {column: unit for column, unit in enumerate(header.units) if unit}
    return Table(
        source,
        printable(stem),
        list(labels),
        frame,
        sample,
        rows,
        unnamed=frozenset(column for column, name in enumerate(given) if not name),
        units={column: printable(unit) for column, unit in units.items() if unit},
        descriptions={
            column: printable(text) for column, text in enumerate(header.descriptions) if text
        },
    )


def _kind(column: pl.Series, probes: list[str]) -> Kind:
    if column.dtype == pl.Datetime:
        return "date"
    if column.dtype != pl.String:
        return "clock" if column.dtype == pl.Duration else "number"
    if not all(probes):
        cells = column.drop_nulls()
        probes = cells.gather_every(len(cells) // _PROBES + 1).to_list()
    kinds: list[Kind] = [kind for kind in map(kind_of, probes) if kind != "empty"]
    if "date" in kinds and all(re.match(DOTTED_CLOCK, cell.strip()) for cell in probes):
        # 10.10.00 could be either; 10.00.00 and 10.30.00 could not.
        cells = column.drop_nulls().unique(maintain_order=True).head(200)
        return (
            "clock" if 10 * sum(kind_of(cell) == "clock" for cell in cells) > len(cells) else "date"
        )
    ranked: list[Kind] = ["date", "clock", "number", "text"]
    return max(ranked, key=kinds.count) if kinds else "empty"
