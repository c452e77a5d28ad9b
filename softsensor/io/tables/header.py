"""Finding the names, the units and the first row of data among a table's top rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise

from softsensor.data import names
from softsensor.io.tables.cells import Kind, kind_of

_WINDOW = 200  # rows that are looked at, from the start of the table
_WIDEST = 20  # columns that are looked at
_RUN = 12  # so many rows of readings on end are the data, and no export details
_MOST_DETAILS = 1000  # and so are so many rows that have any number

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Header:
    names: list[str]  # one for each column; blank where it has none
    units: Sequence[str] = ()
    descriptions: Sequence[str] = ()
    start: int = 0  # the first row of data
    row: int | None = 0  # that of the names
    titles: Sequence[str] = ()  # the first cell of each other row above the data


def find_header(rows: Rows, known: Sequence[str], given: int | None) -> Header:
    """`known` holds names that the header may have. `given` is its row, from 1; 0 for none."""
    skip, body = _table_start(rows) if given is None else (max(0, given - 3), given + _RUN)
    window = rows[skip : skip + _WINDOW]
    header = _header(window, body - skip + 2 * _RUN, known, given and given - skip)
    row, start = None if header.row is None else header.row + skip, header.start + skip
    others = [cells for at, cells in enumerate(rows[:start]) if at != row and any(cells)]
    return replace(header, row=row, start=start, titles=[next(filter(None, one)) for one in others])


def _kinds(row: Sequence[str]) -> list[Kind]:
    return [kind_of(cell) for cell in [*row[:_WIDEST], *row[_WIDEST:][-3:]]]


def _table_start(rows: Rows) -> tuple[int, int]:
    """The first row after the export details, which may hold tables of their own; and of data.

    The data is the first long run of rows with a time or with little but numbers, or else the run
    with most numbers. Its table starts below the nearest blank line or title above its header.
    """
    start, body, most = 0, 0, 0
    for numeric, run in groupby(map(_kinds, rows), lambda kinds: "number" in kinds):
        length, numbers, plain = 0, 0, 0
        for kinds in run:
            length, numbers = length + 1, numbers + kinds.count("number")
            plain += numeric and (
                "date" in kinds or kinds.count("number") > 3 * kinds.count("text")
            )
            if sure := plain == _RUN or (numeric and length == _MOST_DETAILS):
                break
        if numbers > most or sure:
            body, most = start, numbers
        if sure:
            break
        start += length
    filled = [{cell.strip() for cell in row} - {""} for row in rows[: body + 1]]
    wide = [at for at in range(body) if len(filled[at]) > max(1, len(filled[body]) / 2)]
    if not wide or body - wide[-1] > 3:
        return max(0, body - _WINDOW // 2), body
    skip = max((at + 1 for at in range(wide[-1]) if len(filled[at]) < 2), default=0)
    details = any({"number", "date"} & {*_kinds(row)} for row in rows[:skip])
    # The same names further up are a first header, with few rows under it.
    repeated = any(2 * len(one & filled[wide[-1]]) > len(filled[wide[-1]]) for one in filled[:skip])
    if repeated or not (details or skip > _WINDOW / 2) or "date" in _kinds(rows[wide[-1]]):
        return 0 if repeated else max(0, body - _WINDOW // 2), body
    return skip, body


def _header(rows: Rows, looked_at: int, known: Sequence[str], given: int | None) -> Header:
    """The rows past `looked_at` are taken to be data."""
    kinds = [_kinds(row) for row in rows[:looked_at]]
    for at in range(len(kinds) - 1):
        if "number" in kinds[at] and "date" not in kinds[at] and _is_axis(rows[at : at + 6]):
            kinds[at] = ["text" if kind == "number" else kind for kind in kinds[at]]
        if kinds[at].count("number") > 2:
            break
    is_data = _data_rows(kinds)
    used = _used_columns(rows, is_data + [True] * (len(rows) - len(kinds)))
    if given is not None:
        row: int | None = given - 1 if 0 < given <= len(rows) else None
        start = _next(is_data, given)
    else:
        first = _first_names(rows, kinds, is_data, len(used), known)
        start = _next(is_data, 0 if first is None else first + 1)
        above = range(start) if first is None else range(first, start)
        row = _best_names(rows, above, used, known) if first is not None else None
    if row is None:
        return Header([""] * max(map(len, rows[start:]), default=0), start=start, row=None)

    while row + 1 < start < len(rows) and _share_an_id(rows[start - 1], rows[start]):
        start -= 1  # a first result such as `n/a` is no unit
    labels = [" ".join(cell.split()) for cell in rows[row]] or [""]
    labels[0] = re.sub(r"^(#+|//|%) +(?=\S)", "", labels[0])  # a header behind a comment sign
    others = {
        at: [cell.strip() for cell in rows[at]]
        for at in range(max(0, row - 2), start)
        if at != row and "number" not in kinds[at][1:] and "date" not in kinds[at]
    }
    others = {at: cells for at, cells in others.items() if any(cells[1:])}
    likely = [at for at in others if _is_units(others[at], below=False)]
    # Where names repeat, short words below them are the rest of the names.
    distinct = len({labels[at] for at in used[1:] if at < len(labels)} - {""}) >= len(used) - 1
    for at, cells in others.items():
        if at > row and (distinct or any(map(names.UNIT.fullmatch, cells))):
            likely += [at] if _is_units(cells, below=True) else []
    units = others.pop(likely[0]) if likely else []
    units = [cell.strip("[]()") if cell.strip("-–") else "" for cell in units]
    below = [cells for at, cells in others.items() if at > row]
    over = [cells for at, cells in others.items() if at < row]
    labels = _told_apart(labels, below, over[-1:], units, used)
    labels = _placed(labels, [one for one in rows[start : start + 20] if one], used)
    return Header(labels, units, below[0] if below else [], start, row)


def _share_an_id(row: Sequence[str], below: Sequence[str]) -> bool:
    """Whether a column has names that differ only in their digits, as R101 and R102 do."""
    return any(
        kind_of(other) == "text"
        and re.search(r"\d", other)
        and re.sub(r"\d+", "0", one) == re.sub(r"\d+", "0", other)
        for one, other in zip(row, below, strict=False)
    )


def _is_axis(rows: Rows) -> bool:
    """Whether the first row's numbers are names, as wavenumbers are: only they run in order."""

    def numbers(row: Sequence[str]) -> list[float]:
        cells = (cell.strip().replace(",", ".") for cell in row)
        return [float(cell) for cell in cells if re.fullmatch(r"\d+\.?\d*(e[-+]?\d+)?", cell, re.I)]

    def in_order(values: list[float]) -> bool:
        steps = {(a < b) - (a > b) for a, b in pairwise(values)}
        return len(values) >= 6 and steps in ({1}, {-1})

    axis, *below = map(numbers, rows)
    if not in_order(axis):
        return False
    apart = all(max(one, default=0) < min(axis) / 2 for one in below)
    return apart or (len(axis) >= _WIDEST and not any(map(in_order, below)))


def _told_apart(
    labels: list[str], below: Rows, above: Rows, units: list[str], used: list[int]
) -> list[str]:
    """Names that repeat gain what another row of the header says of them."""

    def padded(cells: Sequence[str]) -> list[str]:
        return [*cells[: len(labels)], *[""] * (len(labels) - len(cells))]

    def spread(cells: Sequence[str]) -> list[str]:  # a merged cell names all columns under it
        filled: Iterator[str] = accumulate(padded(cells), lambda left, cell: cell or left)
        return list(filled)

    for cells in map(padded, below[:1]):
        merged = [at for at in used if at < len(labels) and cells[at] and not labels[at]]
        lefts = spread(labels)
        if merged and any(map(names.NUMERIC_TIME.search, cells)):  # the lower row has the names
            lower = ["" if names.VALUE.search(cell) else cell for cell in cells]
            return [f"{left} {cell}".strip() for left, cell in zip(lefts, lower, strict=True)]
        labels = [lefts[at] if at in merged else own for at, own in enumerate(labels)]
    ways = [("{0} {1}", padded(cells)) for cells in below]
    ways += [*(("{1} {0}", spread(cells)) for cells in above), ("{0} [{1}]", padded(units))]
    for form, cells in ways:
        variants = Counter(label for label, _ in {*zip(labels, cells, strict=True)})
        labels = [
            label
            if not (label and cell and variants[label] > 1)
            else cell
            if form == "{1} {0}" and names.VALUE.search(label)
            else form.format(label, cell)
            for label, cell in zip(labels, cells, strict=True)
        ]
    return labels


def _placed(labels: list[str], body: Rows, used: list[int]) -> list[str]:
    """With each name above its values."""
    if not body:
        return labels
    # R writes a header that lacks a name for the first column.
    longer = all(len(row) == len(labels) + 1 and row[-1].strip() for row in body)
    counted = [row[0] for row in body] == [str(at + 1) for at in range(len(body))]
    dated = all(kind_of(row[0]) == "date" for row in body) and not names.TIME.search(labels[0])
    if len(body) > 2 and longer and (counted or dated or not any(row[0].strip() for row in body)):
        return ["", *labels]
    labels = labels + [""] * (longer and not all(labels))
    for at, (time, value) in enumerate(pairwise(body[0][: len(labels)])):
        above_time = labels[at] and not labels[at + 1] and kind_of(time) == "date"
        has_values = at + 1 in used and kind_of(value) not in ("clock", "date")
        if above_time and has_values and not names.TIME.search(labels[at]):
            labels[at : at + 2] = f"{labels[at]} time", labels[at]
    return labels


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


def _used_columns(rows: Rows, is_data: list[bool]) -> list[int]:
    body = [row for row, flag in zip(rows, is_data, strict=True) if flag]
    body = body[len(body) // 2 :][-40:]  # well past any export details
    return sorted({at for row in body for at, cell in enumerate(row) if cell.strip()})


def _first_names(
    rows: Rows,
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


def _best_names(rows: Rows, above: range, used: list[int], known: Sequence[str]) -> int:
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
