"""Delimited text: from bytes to lines, and from lines to cells."""

import csv
import itertools
import mmap
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import polars as pl
from charset_normalizer import from_bytes

from softsensor.errors import SoftSensorError
from softsensor.io.tables.cells import kind_of
from softsensor.io.tables.table import undecodable

TOP_BYTES = 2**20  # what is looked at of a file, to learn its form
TOP_LINES = 5000
MARK = "\x1f"  # stands for the quotation marks that enclose a cell, once the others are told apart
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = {"tab": "\t", "\\t": "\t", "semicolon": ";", "comma": ",", "space": " "}
_BLANKS = r"[ \t]+"
_BLANKS_OUTSIDE_TIMES = r"(?:[ \t]{2,}|\t| (?!\d\d?:\d\d|[AP]M\b))"
_DOCUMENTS = ("%PDF", "<?xml", "<!DOC", "<html", "<table", "{", "[{")


@dataclass(frozen=True)
class Text:
    data: Path | bytes  # in UTF-8, with a line for each row
    separator: str
    quote: str = '"'

    def top(self) -> list[list[str]]:
        """The cells of the first lines, from which the layout is worked out."""
        lines = _top(self.data).decode().removeprefix("\ufeff").split("\n", TOP_LINES)
        return self.cells(lines[:TOP_LINES])

    def cells(self, lines: Iterable[str]) -> list[list[str]]:
        return list(csv.reader(lines, delimiter=self.separator, quotechar=self.quote))

    def scan(self, skip_lines: int, schema: Mapping[str, Any]) -> pl.LazyFrame:
        """All rows. Text has no blanks around it, and an empty cell is null."""
        text = pl.col(pl.String).str.strip_chars()
        return pl.scan_csv(
            self.data,
            has_header=False,
            separator=self.separator,
            quote_char=self.quote,
            skip_lines=skip_lines,
            schema=dict(schema),
            glob=False,
            raise_if_empty=False,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        ).with_columns(pl.when(text != "").then(text))

    def lines_of_words(self, first_cell: str) -> list[tuple[int, str]]:
        """The numbered lines that have no number or time, or that begin with this cell."""
        cut, pad = _escaped(self.separator), f"[ {_escaped(self.quote)}]*"
        number = f"(?:^|{cut}){pad}[-+]?[.,]?[0-9][0-9.,/eE+-]*{pad}(?:{cut}|$)|[0-9]:[0-9][0-9]"
        words = ~pl.col("line").str.contains(number)
        if first_cell:
            words |= pl.col("line").str.contains(f"^{pad}{_escaped(first_cell)}{pad}{cut}")
        lines = pl.scan_lines(self.data, row_index_name="at", glob=False)
        found = lines.filter(words).select("at", "line").collect(engine="streaming")
        return found.filter(pl.col("line").str.contains(r"\pL")).rows()

    def split(self, starts: Sequence[int]) -> list[Self]:
        """Cut above each of these lines."""
        lines = _bytes(self.data).split(b"\n")
        cuts = itertools.pairwise([0, *starts, len(lines)])
        return [replace(self, data=b"\n".join(lines[start:end])) for start, end in cuts]


def open_text(
    source: str, data: Path | bytes, encoding: str | None, separator: str | None, shared: bool
) -> Text:
    """`shared`: the separator was given for other files, and this one may have its own."""
    head = _top(data)
    # The first that can decode it: by the library's own ranking, cp1252 may beat valid UTF-8.
    matches = from_bytes(head, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    encoding = encoding or min(
        (one.encoding for one in matches), key=_ENCODINGS.index, default="utf_8"
    )
    top = _decode(source, head, encoding)
    if top.count("\0") > len(top) / 20 or top.lstrip().startswith(_DOCUMENTS):
        raise SoftSensorError(
            f"{source} is not a table that can be read: delimited text, a workbook or Parquet. "
            "If a spreadsheet opens it, save it as xlsx. If it is text in a rare encoding, give "
            "that, such as encoding=utf-16-le."
        )
    separator = _separator(top.replace("\0", ""), separator, shared)
    one_line_end = head.count(b"\r") == head.count(b"\r\n")
    if (
        encoding == "utf_8"
        and len(separator) == 1
        and one_line_end
        and _is_regular(data, separator)
    ):
        return Text(data, separator)
    text = _with_tabs(_decode(source, _bytes(data), encoding).replace("\0", ""), separator)
    separator = separator if len(separator) == 1 else "\t"
    return Text(_with_marks(source, text, separator).encode(), separator, MARK)


def _bytes(data: Path | bytes) -> bytes:
    return data if isinstance(data, bytes) else data.read_bytes()


def _top(data: Path | bytes) -> bytes:
    if isinstance(data, Path):
        with data.open("rb") as file:
            data = file.read(TOP_BYTES + 1)
    if len(data) <= TOP_BYTES:
        return data
    end = max(data.rfind(b"\n", 0, TOP_BYTES), data.rfind(b"\r", 0, TOP_BYTES))
    return data[: end + 1 - (end + 1) % 2]  # whole lines, and in UTF-16 whole characters


def _decode(source: str, data: bytes, encoding: str) -> str:
    try:
        text = data.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise undecodable(source, error) from error
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _escaped(text: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)


def _is_regular(data: Path | bytes, separator: str) -> bool:
    """Whether it has no NUL, and quotation marks only enclose whole cells within a line."""
    view: bytes | mmap.mmap = data if isinstance(data, bytes) else b""
    if isinstance(data, Path) and data.stat().st_size:
        with data.open("rb") as file:
            view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if view.find(b"\0") >= 0 or view.find(b'"') < 0:
        return view.find(b"\0") < 0
    cell = rf'(?:"(?:[^"]|"")*"|[^"{_escaped(separator)}]*)'
    regular = pl.col("line").str.contains(f"^{cell}(?:{_escaped(separator)}{cell})*$")
    return bool(pl.scan_lines(data, glob=False).select(regular.all()).collect().item())


def _with_marks(source: str, text: str, separator: str) -> str:
    """Quotation marks around a whole cell become `MARK`. Others, as in `6" pipe`, are text."""
    cut = re.escape(separator)
    cell = rf'(?<![^\n{cut}]) *+"(?:((?:[^"]|"")*+)" *+(?![^\n{cut}])|[^"\n{cut}][^"\n]*+(?!"))'

    def marked(match: re.Match[str]) -> str:
        below = [line.split(separator) for line in (match[1] or "").split("\n")[1:]]
        if match[1] is None or any(len(row) > 1 and kind_of(row[0]) == "date" for row in below):
            line = text.count("\n", 0, match.start()) + 1
            raise SoftSensorError(
                f"{source}, line {line}: a quotation mark opens a cell, and none closes it. "
                "Correct that line."
            )
        return MARK + match[1].replace('""', '"').replace("\n", " ") + MARK

    text = text.replace(MARK, " ")
    return re.sub(cell, marked, text) if '"' in text else text


def _separator(text: str, given: str | None, shared: bool) -> str:
    """The one given, or else the one that cuts lines most evenly into numbers and times."""
    lines = [line for line in text.split("\n", TOP_LINES)[:TOP_LINES] if line.strip()]
    if len(lines) >= 50:  # the second half is past any export details
        lines = lines[:1] + lines[len(lines) // 2 :: max(1, len(lines) // 60)]
    sample = "\n".join(lines)
    candidates = ["\t", ";", "|", ",", _BLANKS, _BLANKS_OUTSIDE_TIMES]
    if given is not None:
        separator = _SEPARATORS.get(given.lower(), given)
        if len(separator) != 1 or not separator.isascii() or separator in '"\n\r':
            raise SoftSensorError(
                f"separator={given} is unknown. Use comma, semicolon, tab, space or one character."
            )
        if separator == " " and not shared:
            candidates = candidates[-2:]
        elif separator != " " and (not shared or 2 * sample.count(separator) > len(lines)):
            return separator

    def merit(separator: str) -> float:
        cut = separator if len(separator) == 1 else "\t"
        tabbed = _with_tabs(sample, separator).split("\n")
        try:
            rows = [
                next(csv.reader([line], delimiter=cut, skipinitialspace=True)) for line in tabbed
            ]
        except csv.Error:
            return 0
        width, even = Counter(map(len, rows)).most_common(1)[0]
        if width < 2:
            return 0
        cells = [cell for row in rows[-20:] for cell in row[:20] if cell.strip()]
        good = sum(len(cell) for cell in cells if kind_of(cell) != "text")
        share = (good + 1) / (sum(map(len, cells)) + 1)
        return share * (1 + even / len(rows)) * (1 if len(separator) == 1 else 0.6)

    candidates = [one for one in candidates if len(one) > 1 or one in sample]
    merits = [merit(separator) for separator in candidates]
    return candidates[merits.index(max(merits))] if any(merits) else "\t"


def _with_tabs(text: str, separator: str) -> str:
    if len(separator) == 1:
        return text
    trimmed = re.sub(r"(?m)^[ \t]*(#+ +)?|[ \t]+$", "", text)
    return re.sub(rf'("[^"\n]*")|{separator}', lambda match: match[1] or "\t", trimmed)
