"""Delimited text: its separator, and its rows."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from charset_normalizer import from_bytes

from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError
from softsensor.io.tables.cells import kind_of
from softsensor.io.tables.header import TOP_ROWS

TOP_BYTES = 2**20  # what is looked at of a file, to learn its form
_SMALL_BYTES = 2**15
_SEPARATORS = {"tab": "\t", "\\t": "\t", "semicolon": ";", "comma": ",", "space": " "}
_BLANKS = r"[ \t]+"
_BLANKS_OUTSIDE_TIMES = r"(?:[ \t]{2,}|\t| (?!\d\d?:\d\d|[AP]M\b))"


@dataclass(frozen=True)
class Text:
    path: Path
    encoding: str
    separator: str  # one character, or a pattern of blanks
    top: str  # the first lines
    whole: bool  # whether they are all, and are to be read row by row

    def rows(self) -> tuple[list[list[str]], list[int]]:
        """The top rows, or all rows of a small file, and the line on which each begins."""
        rows, lines = [], [0]
        reader = _reader(self.top, self.separator, strict=self.whole)
        try:
            for row in itertools.islice(reader, None if self.whole else TOP_ROWS):
                rows.append(row)
                lines.append(reader.line_num)
        except csv.Error as error:
            raise SoftSensorError(
                f"{self.path}, line {lines[-1] + 1}: a quotation mark is out of place ({error}). "
                "Correct that line."
            ) from error
        return rows, lines

    def scanner(self, skip_lines: int) -> Callable[..., pl.LazyFrame]:
        """For a large file: a function from a `schema` to its cells."""
        source: Path | bytes = self.path
        separator = self.separator if len(self.separator) == 1 else "\t"
        with self.path.open("rb") as file:
            old_line_ends = b"\n" not in file.read(TOP_BYTES)
        if self.encoding != "utf_8" or len(self.separator) > 1 or old_line_ends:
            text = self.path.read_text(self.encoding, errors="replace")
            source = _with_tabs(text, self.separator).encode()
        return partial(
            pl.scan_csv,
            source,
            has_header=False,
            separator=separator,
            skip_lines=skip_lines,
            encoding="utf8-lossy",
            glob=False,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )


def open_text(path: Path, options: DataOptions) -> Text:
    with path.open("rb") as file:
        data = file.read(TOP_BYTES)
        whole = not file.read(1)
    if not whole:  # end on a whole line, and in UTF-16 on a whole character
        data = data[: (max(data.rfind(b"\n"), data.rfind(b"\r")) + 1) // 2 * 2]
    # Reading row by row is slower, but more patient with quotation marks.
    whole = whole and (len(data) < _SMALL_BYTES or b'"' in data or b"\0" in data)
    match = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    encoding = options.encoding or (match.encoding if match else "ascii")
    try:
        top = data.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        top = "\0"
    if top.count("\0") * 20 > len(top) or top.startswith(
        ("%PDF", "<?xml", "<!DOC", "<html", "{", "[{")
    ):
        raise SoftSensorError(
            f"{path} is not a table that can be read: delimited text, a workbook or Parquet. "
            "If it is text in a rare encoding, give that, such as encoding=cp932."
        )
    top = top.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    return Text(path, encoding, _separator(top, options.separator), top, whole)


def _separator(text: str, given: str | None) -> str:
    """The one that cuts the top lines most evenly into numbers and times."""
    lines = [line for line in text.split("\n", TOP_ROWS)[:TOP_ROWS] if line.strip()]
    candidates = ["\t", ";", "|", ",", _BLANKS, _BLANKS_OUTSIDE_TIMES]
    if given is not None:
        separator = _SEPARATORS.get(given.lower(), given)
        if len(separator) != 1 or not separator.isascii() or separator in '"\n\r':
            raise SoftSensorError(
                f"separator={given} is unknown. Use comma, semicolon, tab, space or one character."
            )
        if separator == " ":
            candidates = candidates[-2:]
        elif any(separator in line for line in lines[-5:]):  # the lab's file may use another
            return separator

    sample = "\n".join(lines if len(lines) < 50 else lines[:1] + lines[-30:])

    def merit(separator: str) -> float:
        try:
            rows = list(_reader(sample, separator, strict=False))
        except csv.Error:
            return 0
        width, even = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
        if width < 2:
            return 0
        cells = [cell for row in rows[-20:] for cell in row[:20] if cell.strip()]
        good = sum(len(cell) for cell in cells if kind_of(cell) != "text")
        share = (good + 1) / (sum(map(len, cells)) + 1)
        return share * (1 + even / len(rows)) * (1 if len(separator) == 1 else 0.6)

    candidates = [one for one in candidates if len(one) > 1 or one in text]
    merits = [merit(separator) for separator in candidates]
    return candidates[merits.index(max(merits))] if any(merits) else "\t"


def _with_tabs(text: str, separator: str) -> str:
    if len(separator) == 1:
        return text
    trimmed = re.sub(r"(?m)^[ \t]*(#+ +)?|[ \t]+$", "", text)
    return re.sub(rf'("[^"\n]*")|{separator}', lambda match: match[1] or "\t", trimmed)


def _reader(text: str, separator: str, strict: bool) -> Any:
    lines: Iterator[str] = io.StringIO(_with_tabs(text, separator))
    delimiter = separator if len(separator) == 1 else "\t"
    if strict:  # blanks after a closing quote are harmless
        lines = (re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', line) for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
