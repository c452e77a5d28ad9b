"""Writes a table as CSV, quickly and atomically."""

import csv
import io
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from softsensor.data.clock import format_times
from softsensor.data.record import Clock
from softsensor.storage import atomic_path


def as_text(cells: pd.Series) -> pd.Series:
    """Puts an apostrophe before any cell that a spreadsheet would run as a formula."""
    text = cells.astype("str")
    formula = text.str.match(r"[=@+\-\t\r]") & ~text.str.fullmatch(r"[+-][0-9.]+(e[+-]?[0-9]+)?")
    return text.mask(formula, "'" + text) if formula.any() else text


def _iso(times: pd.Series) -> pa.Array:
    zone = times.dt.tz and str(times.dt.tz).replace("UTC+", "+").replace("UTC-", "-")
    return format_times(times.dt.as_unit("ns").array.asi8, Clock(True, zone)).to_arrow()


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    texts = {name: as_text(frame[name]) for name in frame if frame[name].dtype.kind not in "iufM"}
    needs_quotes = any(text.str.contains('[,"\r\n]').any() for text in texts.values())
    times = {name: _iso(frame[name]) for name in frame if frame[name].dtype.kind == "M"}
    columns = [pa.array((texts | times).get(name, frame[name]), from_pandas=True) for name in frame]
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(frame.columns)
    quoting = "needed" if needs_quotes else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(header.getvalue().encode())
        pyarrow.csv.write_csv(pa.table(columns, list(map(str, frame))), file, options)
