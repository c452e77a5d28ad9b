"""Opening text files, workbooks, Parquet files and pandas frames as tables."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC
from pathlib import Path
from typing import Any

import polars as pl

from softsensor.data import names
from softsensor.data.notes import Notes, listed
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError
from softsensor.io.tables.cells import as_text, kind_of
from softsensor.io.tables.header import TOP_ROWS, Header, find_header
from softsensor.io.tables.table import OVERFLOW, Source, Table, build_table, paths, readable
from softsensor.io.tables.text import open_text

MAX_WORKBOOK_BYTES = 200 * 2**20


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
    for path in paths(os.fspath(source)):
        with readable(str(path)):
            tables += _open_file(path, options, notes, known)
    return tables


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
        table = build_table(str(path), path.stem, frame, header, width)
        table = replace(table, scan=scan if table.rows > len(table.sample) else None)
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
    return build_table(source, stem, frame.lazy(), header, width)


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
        elif (zone := getattr(column.dtype, "tz", UTC)) is not UTC and not hasattr(zone, "key"):
            series.append(pl.Series(str(at), pd.Series(column).astype(str)))  # a bare offset
        else:
            series.append(pl.Series(str(at), pd.Series(column), nan_to_null=True))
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
    return build_table(source, stem, frame.select(columns), Header(given, [], [], 0, 0), len(given))
