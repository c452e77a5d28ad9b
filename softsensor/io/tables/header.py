"""Finding the names, the units and the first row of data among a table's top rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from softsensor.data import names
from softsensor.io.tables.cells import Kind, kind_of

TOP_ROWS = 200  # the header is looked for within these
_WIDEST = 20  # columns that are looked at


@dataclass(frozen=True)
class Header:
    names: list[str]  # blank where a column has none
    units: list[str]
    descriptions: list[str]
    start: int  # the first row of data
    row: int | None  # that of the names


def find_header(rows: Sequence[Sequence[str]], known: Sequence[str], given: int | None) -> Header:
    """`known` holds names that the header may have. `given` is its row, from 1; 0 for none."""
    kinds = [[kind_of(cell) for cell in [*row[:_WIDEST], *row[_WIDEST:][-3:]]] for row in rows]
    is_data = _data_rows(kinds)
    used = _used_columns(rows, is_data)
    if given is not None:
        row: int | None = given - 1 if 0 < given <= len(rows) else None
        start = _next(is_data, given)
    else:
        first = _first_names(rows, kinds, is_data, len(used), known)
        start = _next(is_data, 0 if first is None else first + 1)
        above = range(start) if first is None else range(first, start)
        row = _best_names(rows, above, used, known) if first is not None else None
    width = max([*used, -1]) + 1
    if row is None:
        return Header([""] * width, [], [], start, None)
    units: list[str] = []
    descriptions: list[str] = []
    for at in range(max(0, row - 2), start):
        cells = [cell.strip() for cell in rows[at]]
        if at == row or not any(cells[1:]) or "number" in kinds[at][1:] or "date" in kinds[at]:
            continue
        if _is_units(cells, below=at > row):
            units = units or [cell.strip("[]()") if cell.strip("-–") else "" for cell in cells]
        elif at > row:
            descriptions = descriptions or cells
    labels = [" ".join(cell.split()) for cell in rows[row]]
    labels[0] = re.sub(r"^(#+|//|%) +(?=\S)", "", labels[0])  # a header behind a comment sign
    return Header(labels, units, descriptions, start, row)


def _next(flags: list[bool], start: int) -> int:
    return next((at for at in range(start, len(flags)) if flags[at]), len(flags))


def _data_rows(kinds: list[list[Kind]]) -> list[bool]:
    """Rows with a time in the column that has most; with no such column, rows with numbers."""
    timed = Counter(at for row in kinds for at, kind in enumerate(row) if kind in ("date", "clock"))
    numeric = [row.count("number") > 0 for row in kinds]
    if timed:
        column, count = timed.most_common(1)[0]
        if 3 * count >= sum(numeric):
            cells = [row[column] if column < len(row) else "empty" for row in kinds]
            return [
                cell in ("date", "clock") or (cell == "empty" and numbers)
                for cell, numbers in zip(cells, numeric, strict=True)
            ]
    return numeric


def _used_columns(rows: Sequence[Sequence[str]], is_data: list[bool]) -> list[int]:
    body = [row for row, flag in zip(rows, is_data, strict=True) if flag]
    body = body[len(body) // 2 :][-40:]  # well past any export details
    return sorted({at for row in body for at, cell in enumerate(row) if cell.strip()})


def _first_names(
    rows: Sequence[Sequence[str]],
    kinds: list[list[Kind]],
    is_data: list[bool],
    width: int,
    known: Sequence[str],
) -> int | None:
    """The first row that could be the header: words, nearly as wide as the data, above data."""
    last_data = max((at for at, flag in enumerate(is_data) if flag), default=len(rows))
    run = 0
    for at in range(last_data):
        cells = [cell.strip() for cell in rows[at] if cell.strip()]
        unnamed_index = kinds[at][:1] == ["empty"] and len(cells) > 0
        wide = len(cells) + unnamed_index >= max(min(2, width), 0.5 * width, 1)
        words = kinds[at].count("text")
        mostly_words = words >= kinds[at].count("number") and "date" not in kinds[at]
        named = any(cell in known for cell in cells) and "date" not in kinds[at]
        if wide and (named or not is_data[at] or (mostly_words and _unlike_next(kinds, at))):
            return at
        run = run + 1 if is_data[at] and len(cells) >= width else 0
        if run >= 12:  # the data has begun, with no header
            break
    return None


def _unlike_next(kinds: list[list[Kind]], at: int) -> bool:
    below = kinds[at + 1 : at + 6]
    return all(kinds[at].count("text") > row.count("text") for row in below)


def _best_names(
    rows: Sequence[Sequence[str]], above: range, used: list[int], known: Sequence[str]
) -> int:
    def merit(at: int) -> tuple[float, ...]:
        cells = [cell.strip() for cell in rows[at]]
        labels = {cells[column] for column in used[1:] if column < len(cells)} - {""}
        distinct = sum(kind_of(label) == "text" or label in known for label in labels)
        follows_blank = at > 0 and not "".join(rows[at - 1]).strip()
        return (
            any(cell in known for cell in cells),
            not _is_units(cells, below=False),
            distinct,
            any(names.TIME.search(cell) and not cell.endswith(":") for cell in cells)
            and len(used) <= 2,
            at if follows_blank else 0,
            -at if len(used) > 2 else at,  # descriptions follow names; export details precede
        )

    return max((at for at in above if "".join(rows[at]).strip()), key=merit)


def _is_units(cells: list[str], below: bool) -> bool:
    """Below the names, short words are units. Elsewhere they must be well-known ones."""
    filled = [cell for cell in cells[1:] if cell]
    if not filled:
        return False
    if names.UNITS.search(cells[0]):
        return True
    known = sum(bool(names.UNIT.fullmatch(cell)) for cell in filled)
    short = sum(len(cell) <= 6 and cell.lower() not in ("value", "avg") for cell in filled)
    return 2 * known > len(filled) or (below and 2 * max(known, short) >= len(filled))
