"""Opening text files, workbooks, Parquet files and pandas frames as tables."""

import bz2
import gzip
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC
from io import BytesIO
from pathlib import Path, PurePath
from typing import IO, Any

import polars as pl

from softsensor.data import names
from softsensor.data.notes import Notes, listed
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError, printable
from softsensor.io.tables.cells import as_text
from softsensor.io.tables.header import Header
from softsensor.io.tables.sections import read_sections
from softsensor.io.tables.table import Source, Table, build_table, check_size, paths, readable
from softsensor.io.tables.text import MARK, Text, open_text

MAX_WORKBOOK_BYTES = 200 * 2**20
MAX_UNPACKED_BYTES = 2 * 2**30  # an archive is unpacked in memory
_ZIP, _OLD_WORKBOOK, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
_PACKERS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip, b"BZh91AY": bz2, b"\xfd7zXZ": lzma}


def open_tables(
    source: Source,
    options: DataOptions,
    notes: Notes,
    known: Sequence[str] = (),
    is_lab: bool = False,
) -> list[Table]:
    """`known` holds column names to expect, which helps to find the header and the sheet."""
    if isinstance(source, Mapping):
        return [
            replace(table, stem=printable(str(stem)))
            for stem, item in source.items()
            for table in open_tables(item, options, notes, known, is_lab)
        ]
    if isinstance(source, list | tuple):
        return [one for item in source for one in open_tables(item, options, notes, known, is_lab)]
    if not isinstance(source, str | os.PathLike):
        return [_from_pandas(source)]
    tables = []
    for path in paths(os.fspath(source)):
        with readable(str(path)):
            for name, data in _unpacked(path):
                tables += _open_file(name, data, options, notes, list(known), is_lab)
    return tables


def _stream(data: Path | bytes) -> IO[bytes]:
    return data.open("rb") if isinstance(data, Path) else BytesIO(data)


def _unpacked(path: Path) -> list[tuple[PurePath, Path | bytes]]:
    """The file itself, or each file that it holds if it is an archive, with its name."""
    with path.open("rb") as file:
        magic = file.read(8)
    for start, packer in _PACKERS.items():
        if magic.startswith(start):
            with _unpacking(path), packer.open(path) as file:
                data = file.read(MAX_UNPACKED_BYTES + 1)
            _check_unpacked(path, len(data))
            return [(path.with_suffix("") if len(path.suffixes) > 1 else path, data)]
    if not magic.startswith(_ZIP):
        return [(path, path)]
    with _unpacking(path), zipfile.ZipFile(path) as archive:
        inside = sorted(archive.namelist(), key=names.natural_order)
        if {"[Content_Types].xml", "mimetype"} & set(inside):  # a workbook
            return [(path, path)]
        _check_unpacked(path, sum(member.file_size for member in archive.infolist()))
        files = [one for one in inside if one[-1] != "/" and not PurePath(one).name.startswith(".")]
        return [(PurePath(f"{path}/{one}"), archive.read(one)) for one in files] or [(path, b"")]


@contextmanager
def _unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise SoftSensorError(
            f"{path} is not a workbook or an archive that can be read ({error}). Export it again."
        ) from error


def _check_unpacked(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise SoftSensorError(f"{path} holds more than the limit of 2 GB. Unpack it first.")


def _open_file(
    name: PurePath,
    data: Path | bytes,
    options: DataOptions,
    notes: Notes,
    known: list[str],
    is_lab: bool,
) -> list[Table]:
    with _stream(data) as file:
        magic = file.read(4)
        file.seek(0)
        if magic in (_ZIP, _OLD_WORKBOOK):
            return _open_workbook(name, _sheets(name, file, options), options, notes, known)
        if magic == _PARQUET and name.suffix.lower() not in (".csv", ".txt"):
            return [_open_parquet(name, file)]
    text = open_text(str(name), data, options.encoding, options.separator, shared=is_lab)
    return read_sections(str(name), name.stem, text, known, options.header_row, notes)


def _open_parquet(name: PurePath, file: IO[bytes]) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        parquet = pq.ParquetFile(file)
        check_size(str(name), parquet.metadata.num_rows, parquet.metadata.num_columns - 1)
        table = parquet.read()
    except pa.ArrowException as error:
        raise SoftSensorError(f"{name} cannot be read: {error}") from error
    columns = {
        # polars knows no zone that is a bare offset, so such times go as text.
        str(at): column.to_pandas().astype(str).where(column.is_valid().to_pandas())
        if ":" in (getattr(column.type, "tz", None) or "")
        else column
        for at, column in enumerate(table.columns)
    }
    frame = pl.DataFrame(pa.table(columns)).lazy()
    return _from_polars(str(name), name.stem, frame, table.column_names)


def _sheets(name: PurePath, file: IO[bytes], options: DataOptions) -> dict[str, Text]:
    """Those that are named, or all, unless they are empty."""
    from python_calamine import CalamineError, CalamineWorkbook

    if file.seek(0, os.SEEK_END) > MAX_WORKBOOK_BYTES:
        raise SoftSensorError(f"{name} is over the limit of 200 MB for a workbook. Save it as CSV.")
    file.seek(0)
    try:
        with CalamineWorkbook.from_filelike(file) as book:
            cells = {
                sheet: book.get_sheet_by_name(sheet, load_merged_cells=False).to_python()
                for sheet in names.select("sheet", options.sheet or ["*"], book.sheet_names)
            }
    except CalamineError as error:
        raise SoftSensorError(
            f"{name} is not a workbook that can be read ({error}). Open it in a spreadsheet, and "
            "save it as xlsx, with no password."
        ) from error

    def line(row: list[Any]) -> str:
        return "\t".join(printable(one) if isinstance(one, str) else as_text(one) for one in row)

    texts = {sheet: "\n".join(map(line, rows)) for sheet, rows in cells.items()}
    return {sheet: Text(text.encode(), "\t", MARK) for sheet, text in texts.items() if text.strip()}


def _open_workbook(
    name: PurePath, sheets: dict[str, Text], options: DataOptions, notes: Notes, known: list[str]
) -> list[Table]:
    """The sheets named; else the largest with a known column, and any that continue it."""
    if not sheets:
        raise SoftSensorError(f"{name} is empty. Export it again.")

    def read(sheet: str, stem: str, notes: Notes) -> list[Table]:
        source = f"{name}, sheet {sheet}" if len(sheets) > 1 else str(name)
        return read_sections(source, stem, sheets[sheet], known, options.header_row, notes)

    chosen = list(sheets)
    if not options.sheet and len(sheets) > 1:
        firsts = {sheet: read(sheet, "", Notes())[0] for sheet in sheets}
        main = max(firsts.values(), key=lambda table: _merit(table, known))
        chosen = [sheet for sheet in sheets if _bare_names(firsts[sheet]) == _bare_names(main)]
        if others := [sheet for sheet in sheets if sheet not in chosen]:
            notes.add(f"Read the sheet {listed(chosen)}, and not {listed(others)} (see sheet).")
    stems = chosen if len(chosen) > 1 else [name.stem]
    return [one for pair in zip(chosen, stems, strict=True) for one in read(*pair, notes)]


def _bare_names(table: Table) -> set[str]:
    return {names.split_unit(name)[0].casefold() for name in table.names}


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


def _from_polars(source: str, stem: str, frame: pl.LazyFrame, labels: list[str]) -> Table:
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
    given = ["" if name.startswith("__index_level_") else name.strip() for name in labels]
    if not given:
        raise SoftSensorError(f"{source} is empty.")
    return build_table(source, stem, frame.select(columns), Header(given))
