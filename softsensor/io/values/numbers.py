"""Columns of cells to numbers: decimal marks, units in cells, states and status words."""

import mmap
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError
from softsensor.io.tables.labels import factorize
from softsensor.io.tables.table import OVERFLOW, Table, check_size
from softsensor.io.values.spelling import GROUPING, READS_AS, STATES, decimal_marks, parse
from softsensor.io.values.units import in_one_unit

_MARKS = {".": ".", "point": ".", "dot": ".", ",": ",", "comma": ","}
_STATUS = re.compile(
    r"bad|n/?a\b|null|nan|none|err|fail|time ?out|no data|scan|i/o|range|shutdown|config|calc|"
    r"pt created|invalid|miss|offline|comm|^[-#?*.]",
    re.IGNORECASE,
)
_PROBES = 50  # cells of each sort that tell the decimal mark
_EITHER_MARK = r"(^|[^\d.,])[1-9]\d{0,2}[.,]\d{3}($|[^\d.,eE])"
_BLOCK = 2**21  # cells converted at once


@dataclass(frozen=True, eq=False)
class Cells:
    values: np.ndarray  # rows x the columns read as numbers
    # By position there: `row` and `text` of the cells that are words, or limits such as <40.
    words: dict[int, pl.DataFrame]
    units: dict[int, str]  # by position: from the header, or else from the cells
    kept: pl.DataFrame  # the columns read as they are
    # With `any_unit`, by position: `row`, `text` and `suffix` of the cells that have a suffix.
    suffixed: dict[int, pl.DataFrame]


def read_cells(
    table: Table,
    numeric: Sequence[int],
    kept: Sequence[int],
    options: DataOptions,
    notes: Notes,
    any_unit: bool = False,
) -> Cells:
    """One pass over the table. With `any_unit`, units in cells are left to the caller."""
    check_size(table.source, table.rows, len(numeric))
    keys, kept_keys = [str(column) for column in numeric], sorted({str(at) for at in kept})
    extra = [OVERFLOW] if OVERFLOW in table.sample.columns else []
    # np.empty would ask for huge pages, which a virtual machine can be slow to supply.
    memory = mmap.mmap(-1, 8 * table.rows * len(keys) or 1, access=mmap.ACCESS_COPY)
    values = np.ndarray((table.rows, len(keys)), float, memory)
    found: dict[int, list[pl.DataFrame]] = {}
    others, start = [], 0
    reader = _Reader(table, options, notes)
    plain = (
        reader.plain_columns([key for key in keys if key not in kept_keys]) if table.scan else []
    )
    size = max(1000, _BLOCK // max(1, len(keys)))
    for block in table.blocks(sorted({*keys, *kept_keys, *extra}), size, plain):
        if extra and block[OVERFLOW].count():
            _check_overflow(table, block[OVERFLOW], start)
        for position, odd in reader.convert(block.select(keys), values[start : start + len(block)]):
            found.setdefault(position, []).append(odd.with_columns(pl.col("row") + start))
        others.append(block.select(kept_keys))
        start += len(block)
    units = {at: table.units[column] for at, column in enumerate(numeric) if column in table.units}
    cells = Cells(values[:start], {}, units, pl.concat(others), {})
    for at, parts in found.items():
        odd = pl.concat(parts)
        words, suffixed = odd.filter("is_word"), odd.filter(pl.col("suffix") != "")
        if any_unit:
            cells.suffixed[at] = suffixed
        elif len(suffixed):
            suffixes = pl.repeat("", start, eager=True).scatter(suffixed["row"], suffixed["suffix"])
            where = f"{table.source}: {table.names[numeric[at]]!r}"
            unit, remarks = in_one_unit(
                values[:start, at], suffixes, units.get(at, ""), where, notes
            )
            units |= {at: unit} if unit else {}
            words = odd.filter(pl.col("is_word") | pl.col("row").is_in(remarks.tolist()))
        if len(words):
            cells.words[at] = words.select("row", "text")
    return cells


def _check_overflow(table: Table, cells: pl.Series, start: int) -> None:
    rows = cells.str.strip_chars().cast(pl.Float64, strict=False).is_not_null().arg_true()
    if len(rows):
        raise SoftSensorError(
            f"{table.source}: data row {start + rows[0] + 1} has more cells than the header has "
            "names. Correct it; with decimal commas, export with semicolons between the cells. "
            "If the header or the separator was misread, give header_row or separator."
        )


class _Reader:
    """Converts blocks of one table, with the decimal mark that its cells reveal."""

    def __init__(self, table: Table, options: DataOptions, notes: Notes) -> None:
        if options.decimal is not None and options.decimal.lower() not in _MARKS:
            raise SoftSensorError(f"decimal={options.decimal} is unknown. Use point or comma.")
        self.table, self.notes = table, notes
        self.given = _MARKS.get((options.decimal or "").lower())
        self.mark: str | None = None

    def plain_columns(self, keys: list[str]) -> list[str]:
        """Those whose first rows hold nothing but numbers with a decimal point."""
        sample = self.table.sample.select(keys)
        self._learn_mark(sample)
        floats = sample.cast(pl.Float64, strict=False)
        return [
            key for key in keys if self.mark == "." and floats[key].count() == sample[key].count()
        ]

    def _learn_mark(self, block: pl.DataFrame) -> None:
        text = [column for column in block.iter_columns() if column.dtype == pl.String]
        if self.mark is None and text:
            cells = pl.concat(text).drop_nulls()
            self.mark = self._find_mark(cells.gather_every(len(cells) // 5000 | 1), None)

    def convert(self, block: pl.DataFrame, out: np.ndarray) -> list[tuple[int, pl.DataFrame]]:
        if not out.size:
            return []
        self._learn_mark(block)
        plain = pl.col(pl.String)
        if self.mark == ",":  # a point is left to the careful path
            swapped = plain.str.replace(",", ".", literal=True)
            plain = pl.when(~plain.str.contains(".", literal=True)).then(swapped)
        floats = block
        if set(block.dtypes) != {pl.Float64()}:
            floats = block.with_columns(plain).cast(pl.Float64, strict=False)
        out[:] = floats.to_numpy()
        found = []
        for position, (cells, numbers) in enumerate(zip(block, floats, strict=True)):
            if numbers.null_count() > cells.null_count():
                rows = (numbers.is_null() & cells.is_not_null()).arg_true()
                odd = pl.DataFrame({"row": rows, "text": cells[rows].str.strip_chars()})
                odd = odd.filter(pl.col("text") != "")
                value, details = self._spelled(odd["text"])
                out[odd["row"].to_numpy(), position] = value
                odd = odd.hstack(details).filter(pl.col("is_word") | (pl.col("suffix") != ""))
                if len(odd):
                    found.append((position, odd))
        return found

    def _spelled(self, text: pl.Series) -> tuple[np.ndarray, pl.DataFrame]:
        """The values of cells that a plain cast cannot read, with their `suffix` and `is_word`."""
        if not text.str.contains(r"\d").any():
            words = text.to_frame().select(suffix=pl.lit(""), is_word=pl.first().is_not_null())
            return np.full(len(text), np.nan), words
        mark = self._find_mark(text.head(5000), self.mark) or "."
        # For speed, grouped digits are read all at once, and the other cells once for each text.
        digits = text.str.replace_all(GROUPING[mark], "").str.replace(",", ".", literal=True)
        grouped = digits.cast(pl.Float64, strict=False).to_numpy()
        simple = text.str.contains(READS_AS[mark]).to_numpy() & ~np.isnan(grouped)
        codes, distinct = factorize(text.set(pl.Series(simple), ""))
        parsed = [parse(cell, mark) for cell in distinct]
        values = np.where(simple, grouped, np.array([one.number for one in parsed])[codes])
        is_word = np.isnan(values) | np.array([bool(one.limit) for one in parsed], bool)[codes]
        suffixes = pl.Series([one.suffix for one in parsed], dtype=pl.String)[codes]
        return values, pl.DataFrame({"suffix": suffixes, "is_word": is_word})

    def _find_mark(self, text: pl.Series, known: str | None) -> str | None:
        """The decimal mark: as given, as cells such as 12,5 show, or as the separator suggests."""
        marked, either = text.str.contains(r"\d[.,]|[.,]\d"), text.str.contains(_EITHER_MARK)
        sorts = [text.filter(sort) for sort in (marked & ~either, either, ~marked)]
        probes = [cell for sort in sorts for cell in sort.gather_every(len(sort) // _PROBES | 1)]
        marks = [(cell, decimal_marks(cell)) for cell in probes]
        counts = Counter(own for _, own in marks)
        unclear = [cell for cell, own in marks if len(own) == 2 and re.search(r"\d[.,]\d", cell)]
        if self.given and unclear:
            mark = self.given
        elif counts["."] != counts[","]:
            mark = max(".,", key=counts.__getitem__)
        elif known or not unclear:
            return known
        else:
            mark = self._guess_mark(unclear[0], whole=counts[".,"] > len(unclear))
        if known is None:
            self.notes.hints.setdefault("decimal", mark)
            if mark == ",":
                self.notes.add("Read numbers with a decimal comma.")
        return mark

    def _guess_mark(self, cell: str, whole: bool) -> str:
        """Every mark has three digits after it. `whole`: other cells are whole numbers."""
        mark = "," if "," in cell else "."
        semicolons = self.table.separator == ";"
        if (semicolons and mark == ",") or (mark == "." and not (semicolons and whole)):
            return mark
        if self.notes.hints.get("decimal") == mark:
            return mark
        raise SoftSensorError(
            f"{self.table.source}: the number {cell!r} is ambiguous. It could be "
            f"{cell.replace(',', '.')} or {cell.replace(mark, '')}. "
            "Give decimal=point or decimal=comma."
        )


def settle_words(values: np.ndarray, words: pl.DataFrame, name: str, notes: Notes) -> None:
    """Account for one tag's words, in place. A column that is mostly free text becomes empty."""
    rows, text = words["row"].to_numpy(), words["text"]
    limits = np.isfinite(values[rows])
    notes.count("Readings such as <x or >x, used as x", limits.sum(), examples(text, limits))
    states = text.str.to_lowercase().replace_strict(STATES, default=np.nan).to_numpy()
    is_state = np.isfinite(states)
    if is_state.any() and is_switch(values) and name in notes.hints.get("switches", [name]):
        values[rows[is_state]] = states[is_state]
        notes.name("Read states such as On and Off as 1 and 0", [name])
    unread = np.isnan(values[rows])
    free = sum(not _STATUS.search(word) for word in text.filter(unread).head(50))
    if free and free * unread.sum() > 2 * min(50, unread.sum()) * np.isfinite(values).sum():
        values[:] = np.nan
    else:
        notes.count("Status words, read as missing", unread.sum(), examples(text, unread))


def examples(text: pl.Series, chosen: np.ndarray) -> list[str]:
    return text.filter(chosen).head(1000).unique(maintain_order=True).head(5).to_list()


def is_switch(values: np.ndarray) -> bool:
    return bool(np.isin(values[np.isfinite(values)], (0, 1)).all())
