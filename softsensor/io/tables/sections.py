"""The tables in one text. A second header starts a new one, so that values go by its names."""

from dataclasses import replace
from functools import partial

import polars as pl

from softsensor.data import names
from softsensor.data.notes import Notes
from softsensor.errors import SoftSensorError
from softsensor.io.tables.cells import kind_of
from softsensor.io.tables.header import Header, find_header
from softsensor.io.tables.table import OVERFLOW, Table, build_table
from softsensor.io.tables.text import Text

_SUMMARY_ROWS = 20  # a table below the data that is no longer, and unlike it, is a summary


def read_sections(
    source: str, stem: str, text: Text, known: list[str], header_row: str | None, notes: Notes
) -> list[Table]:
    rows = text.top()
    if not any(cell.strip() for row in rows for cell in row):
        raise SoftSensorError(f"{source} is empty. Export it again.")
    if header_row is not None and not (header_row.isdecimal() and int(header_row) < len(rows)):
        raise SoftSensorError(f"header_row={header_row} is not one of the top rows of {source}.")
    header = find_header(rows, known, None if header_row is None else int(header_row))
    starts = _later_headers(text, rows, header)
    text, *others = text.split(starts) if starts else [text]
    tables = [_table(source, stem, text, header, notes)]
    for start, other in zip(starts, others, strict=True):
        header = find_header(other.top(), known, 1)
        table = _table(f"{source}, from line {start + 1}", stem, other, header, notes)
        is_data = _continues(table, tables[0])
        tables += [table] if is_data else []
        what = "read by their own names" if is_data else "that hold no readings, left out"
        notes.count(f"Tables under a further header {what}", 1, [f"line {start + 1}"])
    return tables


def _table(source: str, stem: str, text: Text, header: Header, notes: Notes) -> Table:
    if header.row is None:
        notes.add("Found no header, so columns are called 'column 1' and so on (see header_row).")
    notes.count(
        "Rows of titles, units or details above the data", len(header.titles), header.titles
    )
    scan = partial(text.scan, header.start)
    frame = scan(dict.fromkeys([*map(str, range(len(header.names))), OVERFLOW], pl.String))
    table = build_table(source, stem, frame, header)
    large = table.rows > len(table.sample)
    return replace(table, scan=scan if large else None, separator=text.separator)


def _later_headers(text: Text, top: list[list[str]], header: Header) -> list[int]:
    """The lines of headers that differ from the one before. A mere repeat reads as no data."""
    if header.row is None:
        return []
    current = [_trimmed(row) for row in top[header.row : header.start] if _trimmed(row)]
    first = top[header.row][0].strip()
    found = {at: line for at, line in text.lines_of_words(first) if at >= header.start}
    rows = dict(zip(found, map(_trimmed, text.cells(found.values())), strict=True))
    starts, end = [], 0
    for at, row in rows.items():
        if at < end or not _is_header(row, current[0]):
            continue
        end = at + 1
        while end in rows and rows[end] != row:  # units and descriptions
            end += 1
        block = [rows[line] for line in range(at, end)]
        if block != current or "number" in map(kind_of, row):
            starts.append(at)
            current = block
    return starts


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)]


def _is_header(row: list[str], above: list[str]) -> bool:
    """It has a name of the header above, or as many names as that with one for the time."""
    cells = [cell for cell in row if cell]
    kinds = set(map(kind_of, cells))
    if len(cells) < min(2, len(above)) or kinds & {"date", "clock"}:
        return False
    shared = sum(names.find(cell, above) is not None for cell in cells[:50])
    if "number" in kinds:
        return shared > 1
    return shared > 0 or (len({*cells}) == len(above) and bool(names.TIME.search(cells[0])))


def _continues(table: Table, first: Table) -> bool:
    """Whether it holds more readings, and no events or summary."""
    timed = [bool({"date", "clock"} & set(one.kinds)) for one in (table, first)]
    alike = timed[0] if timed[1] else table.kinds.count("text") <= first.kinds.count("text")
    return "number" in table.kinds and (alike or table.rows > _SUMMARY_ROWS)
