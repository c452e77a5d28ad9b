"""Text files, workbooks, Parquet files and pandas frames, as tables with named columns."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import polars as pl

from softsensor.data.files import names
from softsensor.data.files.cells import Kind, as_text, kind_of
from softsensor.data.files.header import TOP_ROWS, Header, find_header
from softsensor.data.files.notes import Notes, listed
from softsensor.data.files.text import open_text
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError

MAX_ROWS = 100_000_000
MAX_TAGS = 5_000
MAX_VALUES = 500_000_000  # rows x tags
MAX_WORKBOOK_BYTES = 200 * 2**20
OVERFLOW = "overflow"  # the column of cells that lie beyond the header's last
_SAMPLE_ROWS = 2000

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
        return [_kind(self.sample[str(column)]) for column in range(len(self.names))]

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
            wanted = wanted[0].split(",")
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
                for block in self.scan(schema=schema).select(keys).collect_batches(chunk_size=size):
                    yield block
                    done += len(block)
                return
        with readable(self.source):
            rest = self.frame.select(keys).slice(done)
            yield from (
                rest.collect_batches(chunk_size=size) if self.rows > size else [rest.collect()]
            )


def open_tables(
    source: Source, options: DataOptions, notes: Notes, known: Sequence[str] = ()
) -> list[Table]:
    """`known` holds column names to expect, which helps to find the header and the sheet."""
    if isinstance(source, Mapping):
        return [
            replace(table, stem=str(stem))
            for stem, item in source.items()
            for table in open_tables(item, options, notes, known)
        ]
    if isinstance(source, list | tuple):
        return [table for item in source for table in open_tables(item, options, notes, known)]
    if not isinstance(source, str | os.PathLike):
        return [_from_pandas(source)]
    tables = []
    for path in _paths(os.fspath(source)):
        with readable(str(path)):
            tables += _open_file(path, options, notes, known)
    return tables


def given(source: Source) -> Source:
    """None in place of an empty list of paths."""
    return None if isinstance(source, tuple | list) and not source else source


@contextmanager
def readable(source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        reason = str(error).strip().split("\n")[0][:200]
        raise SoftSensorError(f"{source} cannot be read: {reason}") from error


def check_size(source: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_TAGS or rows * columns > MAX_VALUES:
        raise SoftSensorError(
            f"{source} has {rows:,} rows of {columns:,} tags. The limits are {MAX_ROWS:,} rows, "
            f"{MAX_TAGS:,} tags and {MAX_VALUES:,} values. Export fewer tags, a shorter period, "
            "or averages over a longer step."
        )


def _paths(pattern: str) -> list[Path]:
    path = Path(os.path.expanduser(pattern))  # noqa: PTH111 (it leaves an unknown ~name alone)
    if os.path.isfile(path):  # noqa: PTH113 (it does not raise on a name that is too long)
        return [path]
    search = f"{glob.escape(str(path))}/*" if os.path.isdir(path) else str(path)  # noqa: PTH112
    found = sorted(glob.glob(search, recursive=True), key=names.natural_order)  # noqa: PTH207
    paths = [one for one in map(Path, found) if one.is_file() and not one.name.startswith("~$")]
    if not paths:
        raise SoftSensorError(f"There is no file {pattern}.")
    return paths


def _open_file(path: Path, options: DataOptions, notes: Notes, known: Sequence[str]) -> list[Table]:
    with path.open("rb") as file:
        magic = file.read(4)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return _open_workbook(path, options, notes, known)
    if magic == b"PAR1" and path.suffix.lower() not in (".csv", ".txt"):
        return [_from_polars(str(path), path.stem, pl.scan_parquet(path, glob=False))]
    text = open_text(path, options)
    rows, lines = text.rows()
    header = _header(str(path), rows, options, known)
    if header.row is not None:
        header = _with_row_names(header, rows)
    if text.whole:
        table = _from_rows(str(path), path.stem, rows, header)
    else:
        width = _width(header, rows)
        scan = text.scanner(lines[header.start])
        frame = scan(schema=dict.fromkeys([*map(str, range(width)), OVERFLOW], pl.String))
        table = replace(_table(str(path), path.stem, frame, header, width), scan=scan)
    _note_header(header, rows, notes)
    return [replace(table, separator=text.separator)]


def _header(
    source: str, rows: list[list[str]], options: DataOptions, known: Sequence[str]
) -> Header:
    if not any(cell.strip() for row in rows for cell in row):
        raise SoftSensorError(f"{source} is empty. Export it again.")
    given = options.header_row
    if given is not None and not (given.isdecimal() and int(given) < min(len(rows), TOP_ROWS)):
        raise SoftSensorError(f"header_row={given} is not one of the top rows of {source}.")
    return find_header(rows[:TOP_ROWS], known, None if given is None else int(given))


def _note_header(header: Header, rows: list[list[str]], notes: Notes) -> None:
    if header.row is None:
        notes.add("Found no header, so columns are called 'column 1' and so on (see header_row).")
    filled = [row for at, row in enumerate(rows[: header.start]) if at != header.row and any(row)]
    titles = [next(filter(None, row)) for row in filled]
    notes.count("Rows of titles, units or details above the data", len(filled), titles)


def _with_row_names(header: Header, rows: list[list[str]]) -> Header:
    """R writes a header that lacks a name for the first column."""
    body = [row for row in rows[header.start : header.start + 20] if row]
    longer = all(len(row) == len(header.names) + 1 and row[-1].strip() for row in body)
    counted = [row[0] for row in body] == [str(at + 1) for at in range(len(body))]
    dated = all(kind_of(row[0]) == "date" for row in body) and not names.TIME.search(
        header.names[0]
    )
    shifted = len(body) > 2 and longer and (counted or dated)
    return replace(header, names=["", *header.names]) if shifted else header


def _width(header: Header, rows: list[list[str]]) -> int:
    return (
        len(header.names) if header.row is not None else max(map(len, rows[header.start :] or [[]]))
    )


def _from_rows(source: str, stem: str, rows: list[list[str]], header: Header) -> Table:
    width = _width(header, rows)
    padding = [""] * (width + 1)
    body = [row[: width + 1] + padding[len(row) :] for row in rows[header.start :]]
    columns = zip(*body, strict=True) if body else [()] * (width + 1)
    keys = [*map(str, range(width)), OVERFLOW]
    frame = pl.DataFrame(dict(zip(keys, columns, strict=True)), dict.fromkeys(keys, pl.String))
    frame = frame.select(pl.all().str.strip_chars().replace("", None))
    return _table(source, stem, frame.lazy(), header, width)


def _table(source: str, stem: str, frame: pl.LazyFrame, header: Header, width: int) -> Table:
    rows = frame.select(pl.len()).collect().item()
    if rows > MAX_ROWS or width > 3 * MAX_TAGS:  # a tag may come with a time and a quality
        check_size(source, rows, width)
    labels: dict[str, None] = {}
    given = header.names + [""] * (width - len(header.names))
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
        stem,
        list(labels),
        frame,
        frame.head(_SAMPLE_ROWS).collect(),
        rows,
        unnamed=frozenset(column for column, name in enumerate(given) if not name),
        units={column: unit for column, unit in units.items() if unit},
        descriptions={column: text for column, text in enumerate(header.descriptions) if text},
    )


def _open_workbook(
    path: Path, options: DataOptions, notes: Notes, known: Sequence[str]
) -> list[Table]:
    """The sheets named; else the largest with a known column, and any that continue it."""
    from python_calamine import CalamineError, CalamineWorkbook

    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise SoftSensorError(f"{path} is over the limit of 200 MB for a workbook. Save it as CSV.")
    try:
        with (
            path.open("rb") as file,
            CalamineWorkbook.from_filelike(file) as book,
        ):
            sheets = names.select("sheet", options.sheet or ["*"], book.sheet_names)
            cells = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python()
                for name in sheets
            }
    except CalamineError as error:
        raise SoftSensorError(
            f"{path} is not a workbook that can be read ({error}). If it is an archive, unpack it."
        ) from error
    found = {}
    for name, typed in cells.items():
        rows = [[as_text(cell) for cell in row] for row in typed]
        if any(map(any, rows)):
            source = f"{path}, sheet {name}" if len(sheets) > 1 else str(path)
            header = _header(source, rows, options, known)
            found[name] = _from_rows(source, path.stem, rows, header), header, rows
    if not found:
        raise SoftSensorError(f"{path} is empty. Export it again.")
    if not options.sheet:
        main = max((entry[0] for entry in found.values()), key=lambda table: _merit(table, known))
        others = [name for name in found if set(found[name][0].names) != set(main.names)]
        found = {name: entry for name, entry in found.items() if name not in others}
        if others:
            notes.add(f"Read the sheet {listed(found)}, and not {listed(others)} (see sheet).")
    for _, header, rows in found.values():
        _note_header(header, rows, notes)
    return [
        replace(entry[0], stem=name) if len(found) > 1 else entry[0]
        for name, entry in found.items()
    ]


def _merit(table: Table, known: Sequence[str]) -> tuple[int, int]:
    matches = sum(table.find(name) is not None for name in known)
    return matches, table.rows * table.kinds.count("number")


def _from_pandas(data: Any) -> Table:
    import pandas as pd

    if not isinstance(data, pd.DataFrame | pd.Series):
        raise SoftSensorError(f"Expected a path or a pandas frame, not a {type(data).__name__}.")
    frame = data.to_frame("value" if data.name is None else data.name) if data.ndim == 1 else data
    columns = [(str(name), frame.iloc[:, at]) for at, name in enumerate(frame.columns)]
    index = frame.index
    if any(index.names) or not index.equals(pd.RangeIndex(len(frame))):
        levels = [index.get_level_values(level) for level in range(index.nlevels)]
        columns[:0] = [("" if level.name is None else str(level.name), level) for level in levels]
    series = []
    for at, (_, column) in enumerate(columns):
        if column.dtype == object or isinstance(column.dtype, pd.CategoricalDtype | pd.PeriodDtype):
            cells = [None if pd.isna(cell) is True else as_text(cell) for cell in column]
            series.append(pl.Series(str(at), cells, pl.String))
        else:
            series.append(pl.from_pandas(pd.Series(column)).alias(str(at)))
    labels = [name for name, _ in columns]
    return _from_polars("The frame", "", pl.DataFrame(series).lazy(), labels)


def _from_polars(
    source: str, stem: str, frame: pl.LazyFrame, labels: list[str] | None = None
) -> Table:
    """Numbers, times and durations keep their types. All else becomes text."""
    schema = frame.collect_schema()
    columns = []
    for at, kind in enumerate(schema.values()):
        column = pl.nth(at)
        if kind.is_nested() or kind == pl.Binary:
            column = column.is_null().replace_strict({}, default=None, return_dtype=pl.String)
        elif not (kind.is_numeric() or kind in (pl.Datetime, pl.Duration)):
            column = column.cast(pl.String)
        columns.append(column.alias(str(at)))
    given = ["" if name.startswith("__index_level_") else name.strip() for name in labels or schema]
    if not given:
        raise SoftSensorError(f"{source} is empty.")
    return _table(source, stem, frame.select(columns), Header(given, [], [], 0, 0), len(given))


def _kind(column: pl.Series) -> Kind:
    if column.dtype != pl.String:
        return (
            "date"
            if column.dtype == pl.Datetime
            else "clock"
            if column.dtype == pl.Duration
            else "number"
        )
    cells = column.drop_nulls()
    kinds = [kind_of(cell) for cell in cells.gather_every(len(cells) // 15 + 1)]
    kinds = [kind for kind in kinds if kind != "empty"]
    ranked: list[Kind] = ["date", "clock", "number", "text"]
    return max(ranked, key=kinds.count) if kinds else "empty"
