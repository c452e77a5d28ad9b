"""Writes a table as CSV, Parquet or a workbook, quickly and atomically."""

import csv
import io
import math
import re
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from softsensor.data.clock import format_times
from softsensor.data.record import Clock
from softsensor.errors import CONTROL, printable
from softsensor.storage import atomic_path

SHEET_ROWS = 2**20 - 1  # all that Excel holds under a header

_FORMULA = re.compile(r"(?![+-][0-9.]+(e[+-]?[0-9]+)?$)[=@+\-]")  # a plain number is none
_EXCEL_EPOCH = pd.Timestamp("1899-12-30")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """As Parquet or a workbook if the name ends so, and otherwise as CSV."""
    writers = {".parquet": write_parquet, ".xlsx": write_workbook}
    writers.get(path.suffix.lower(), write_csv)(frame, path)


def as_text(cells: pd.Series) -> pd.Series:
    """Puts an apostrophe before any cell that a spreadsheet would run as a formula."""
    return _each_text(cells, guarded)


def guarded(text: str) -> str:
    """`as_text` for one cell."""
    text = _cleaned(text)
    return "'" + text if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def _cleaned(text: str) -> str:
    return printable(text) if re.search(CONTROL, text) else text


def _each_text(cells: pd.Series, change: Callable[[str], str]) -> pd.Series:
    texts = cells.astype("str")
    changed = {old: new for old in texts.dropna().unique() if (new := change(old)) != old}
    return texts.mask(texts.isin(changed), texts.map(changed)) if changed else texts


def _with_texts(frame: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """With each name and each cell of text changed."""
    return pd.DataFrame(
        {
            change(str(name)): cells if cells.dtype.kind in "iufM" else _each_text(cells, change)
            for name, cells in frame.items()
        },
        copy=False,
    )


def _iso(times: pd.Series) -> pa.Array:
    zone = times.dt.tz and str(times.dt.tz).replace("UTC+", "+").replace("UTC-", "-")
    return format_times(times.dt.as_unit("ns").array.asi8, Clock(True, zone)).to_arrow()


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    frame = _with_texts(frame, guarded)
    texts = [cells for _, cells in frame.items() if cells.dtype.kind not in "iufM"]
    needs_quotes = any(cells.drop_duplicates().str.contains('[,"]').any() for cells in texts)
    columns = [
        _iso(cells) if cells.dtype.kind == "M" else pa.array(cells, from_pandas=True)
        for _, cells in frame.items()
    ]
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(frame.columns)
    quoting = "needed" if needs_quotes else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(header.getvalue().encode())
        pyarrow.csv.write_csv(pa.table(columns, list(map(str, frame))), file, options)


def write_parquet(frame: pd.DataFrame, path: Path) -> None:
    with atomic_path(path) as partial, partial.open("wb") as file:
        _with_texts(frame, _cleaned).to_parquet(file, index=False)


def write_workbook(frame: pd.DataFrame, path: Path) -> None:
    """Rows that one sheet cannot hold go on in the next."""
    from xlsxwriter import Workbook

    frame = _with_texts(frame, _cleaned)
    with (
        atomic_path(path) as partial,
        partial.open("wb") as file,
        Workbook(file, {"constant_memory": True, "use_zip64": True}) as book,
    ):
        date = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        styles = [date if cells.dtype.kind == "M" else None for _, cells in frame.items()]
        for first in range(0, max(len(frame), 1), SHEET_ROWS):
            sheet = book.add_worksheet()
            sheet.freeze_panes(1, 0)
            sheet.set_column(0, 0, 26)
            sheet.set_column(1, len(frame.columns), 16)
            columns = [_excel_values(cells) for _, cells in frame[first:][:SHEET_ROWS].items()]
            for row, values in enumerate(chain([frame.columns], zip(*columns, strict=True))):
                for column, value in enumerate(values):
                    write_cell(sheet, row, column, value, styles[column])


def _excel_values(cells: pd.Series) -> list[Any]:
    """Excel's times are days since its epoch. They have no zone, so one with a zone stays text."""
    if cells.dtype.kind != "M":
        return cells.tolist()
    if cells.dt.tz:
        return _iso(cells).to_pylist()
    return ((cells.dt.as_unit("us") - _EXCEL_EPOCH) / np.timedelta64(1, "D")).tolist()


def write_cell(sheet: Any, row: int, column: int, value: Any, style: Any) -> None:
    """Text stays text, and a number that is not finite leaves the cell empty."""
    if not isinstance(value, str):
        if math.isfinite(value):
            sheet.write_number(row, column, value, style)
    elif value.startswith("<r>") and value.endswith("</r>"):  # XlsxWriter would copy it as XML
        sheet.write_rich_string(row, column, value[0], value[1], value[2:])
    elif value:
        sheet.write_string(row, column, value, style)
