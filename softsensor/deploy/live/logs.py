"""The logs of a live sensor: how they are written, kept in bounds and read back."""

import csv
import hashlib
import io
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from softsensor.data.clock import DAY
from softsensor.io.writing import guarded, unguarded

PREDICTIONS, LAB, HANDOVERS, READINGS = "predictions.csv", "lab.csv", "handovers.csv", "readings"
HEADERS = {
    PREDICTIONS: ("time", "prediction", "std", "lower", "upper", "status", "quality", "blame"),
    LAB: ("sampled", "value", "receipt", "reported"),
    HANDOVERS: ("time", "event", "sensor", "file"),
}
BATCH_COLUMNS = {PREDICTIONS: ("batch", "progress"), LAB: ("batch",), HANDOVERS: ()}
LARGEST = 50 * 2**20  # bytes of a log, which is ten months of predictions each minute
_TAIL = 2**16  # bytes
_TEXT = (
    "batch",
    "phase",
    "grade",
    "status",
    "quality",
    "blame",
    "receipt",
    "event",
    "sensor",
    "file",
)
_TIMES = ("time", "sampled", "reported")
_NO_RESULTS = ("out_of_bounds", "future", "withdrawn")


def append(path: Path, header: Sequence[str], lines: Sequence[Sequence[Any]]) -> None:
    """A full file moves aside, as NAME_1.csv and so on. One with fewer columns keeps to those."""
    path.parent.mkdir(exist_ok=True, parents=True)
    if path.name in HEADERS and path.exists() and path.stat().st_size > LARGEST:
        number = max(map(_number, _rotated(path)), default=0) + 1
        path.rename(path.with_stem(f"{path.stem}_{number}"))
    with path.open("ab+") as file:
        if not file.tell():
            file.write(_encoded([header, *lines]))
            return
        file.seek(-1, io.SEEK_END)
        torn = b"\n" * (file.read() != b"\n")  # by a full disk or a power cut
        file.seek(0)
        width = len(next(csv.reader([file.readline().decode(errors="replace")])))
        file.write(torn + _encoded([line[:width] for line in lines]))


def has_line(path: Path, line: Sequence[Any]) -> bool:
    """Whether it stands near the end, as far as the columns go that every release writes."""
    return _encoded([line[:3]]).rstrip() in _tail(path)


def append_readings(
    folder: Path, columns: Sequence[str], rows: Sequence[tuple[int, list[Any]]], keep: int
) -> None:
    """A file holds one day (UTC) of one set of tags. Those older than `keep` are deleted."""
    digest = hashlib.sha256(repr(tuple(columns)).encode()).hexdigest()[:6]
    for day, own in groupby(rows, lambda row: row[0] // DAY * DAY):
        path = folder / READINGS / f"{_day(day)}_{digest}.csv"
        if not path.exists():
            for old in _reading_files(folder):
                if old.name[:10] < _day(day - keep):
                    old.unlink()
        append(path, ("time", *columns), [[utc_text(time), *cells] for time, cells in own])


def daily_readings(folder: Path, since: int, labels: Sequence[str]) -> Iterator[pd.DataFrame]:
    """The rows after `since`, day by day and by UTC time. The columns `labels` are text."""
    files = [path for path in _reading_files(folder) if path.name[:10] >= _day(since)]
    for _, paths in groupby(files, lambda path: path.name[:10]):
        frame = pd.concat(_readings(path, labels) for path in paths).sort_index(kind="stable")
        yield frame[frame.index.asi8 > since]


def read_readings(folder: Path, labels: Sequence[str] = _TEXT[:3]) -> pd.DataFrame:
    days = list(daily_readings(folder, 0, labels))
    return pd.concat(days) if days else pd.DataFrame(index=pd.DatetimeIndex([], tz="UTC"))


def read_log(path: Path, only_tail: bool = False) -> pd.DataFrame:
    """One of `HEADERS`, after the files that have moved aside. Times are UTC."""
    if only_tail:
        contents = [_tail(path)]
    else:
        contents = [each.read_bytes() for each in (*_rotated(path), path) if each.exists()]
    header = HEADERS[path.name]
    frame = pd.concat([_frame(each, _TEXT) for each in contents if each] or [pd.DataFrame()])
    frame = frame.reindex(columns=[*dict.fromkeys([*header, *frame])])
    for name in frame:
        if name in _TIMES:
            frame[name] = _times(frame[name])
        elif name not in _TEXT:
            frame[name] = pd.to_numeric(frame[name], errors="coerce")
    return frame.dropna(subset=header[0]).reset_index(drop=True)


def read_results(folder: Path, only_tail: bool = False) -> pd.DataFrame:
    """The lab results as they stand now: corrected ones once, and withdrawn ones not at all."""
    lab = read_log(folder / LAB, only_tail)
    lab = lab.drop_duplicates(lab.columns.intersection(["sampled", "batch"]), keep="last")
    lab = lab[~lab["receipt"].isin(_NO_RESULTS) & lab["value"].notna()]
    return lab.sort_values("sampled").reset_index(drop=True)


def utc_text(time: int) -> str:
    """ISO 8601, to the millisecond. Every line has the same form."""
    return str(np.datetime_as_string(np.datetime64(time, "ns"), "ms")) + "+00:00"


def _day(time: int) -> str:
    return utc_text(time)[:10]


def _reading_files(folder: Path) -> list[Path]:
    return sorted((folder / READINGS).glob("????-??-??_??????.csv"))


def _rotated(path: Path) -> list[Path]:
    return sorted(filter(_number, path.parent.glob(f"{path.stem}_*.csv")), key=_number)


def _number(path: Path) -> int:
    ending = path.stem.rpartition("_")[2]
    return int(ending) if ending.isdecimal() else 0


def _encoded(lines: Sequence[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    cells = [[_cell(cell) for cell in line] for line in lines]
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue().encode()


def _cell(cell: Any) -> Any:
    return guarded(cell) if isinstance(cell, str) else "" if np.isnan(cell) else cell


def _tail(path: Path) -> bytes:
    """The header and the last lines."""
    if not path.exists():
        return b""
    with path.open("rb") as file:
        header = file.readline()
        file.seek(max(len(header), path.stat().st_size - _TAIL) - 1 if header else 0)
        file.readline()
        return header + file.read()


def _frame(content: bytes, text: Sequence[str]) -> pd.DataFrame:
    """A line that is still being written is left out."""
    whole = io.BytesIO(content[: content.rfind(b"\n") + 1] or b"time\n")
    frame = pd.read_csv(
        whole,
        dtype=dict.fromkeys(text, object),
        keep_default_na=False,  # a batch or a grade may be named NA
        na_values=[""],
        on_bad_lines="skip",
        encoding_errors="replace",
    )
    for name in frame.columns.intersection(text):
        frame[name] = frame[name].fillna("").map(unguarded)
    return frame.rename(columns=unguarded)


def _times(cells: pd.Series) -> pd.Series:
    return pd.to_datetime(cells, utc=True, format="ISO8601", errors="coerce").dt.as_unit("ns")


def _readings(path: Path, labels: Sequence[str]) -> pd.DataFrame:
    frame = _frame(path.read_bytes(), labels)
    frame.index = pd.DatetimeIndex(_times(frame.pop("time")))
    frame = frame.rename(columns={"time.1": "time"})  # a tag of that name
    return frame[frame.index.notna()]
