"""Cells to numbers: decimal marks, digit groups, status words, limits and sentinels."""

import mmap
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions, parse_number
from softsensor.data.record import HUGE
from softsensor.errors import SoftSensorError
from softsensor.io.tables.table import OVERFLOW, Table, check_size

_MARKS = {".": ".", "point": ".", "dot": ".", ",": ",", "comma": ","}
_GROUPED = r"^[-+]?(?:[1-9]\d{{0,2}}(?:(?:{0}\d\d)*{0}\d{{3}})+|\d*)(?:{1}\d*)?(?:e[-+]?\d+)?$"
_READS_AS = {".": _GROUPED.format("[, ']", r"\."), ",": _GROUPED.format("[. ']", ",")}
_SPELLED = (
    r"^(?P<limit>[<>≤≥]=?)?\s*(?P<number>[-+]?[.,]?\d(?:[\d.,' ]*\d)?[.,]?(?:e[-+]?\d+)?)"
    r"(?P<minus>-)?\s*(?P<unit>[%°μ€a-z][^\s\d]*\d?(?:/\S+)?)?$"
)
_ON = ("on", "true", "yes", "open", "opened", "running", "run", "active", "ein", "auf")
_OFF = ("off", "false", "no", "closed", "close", "stopped", "stop", "inactive", "aus", "zu")
_STATES = dict.fromkeys(_ON, 1.0) | dict.fromkeys(_OFF, 0.0)
_STATUS = re.compile(
    r"bad|n/?a\b|null|nan|none|err|fail|time ?out|no data|scan|i/o|range|shutdown|config|calc|"
    r"pt created|invalid|miss|offline|comm|^[-#?*.]",
    re.IGNORECASE,
)
_USUAL_SENTINELS = (-999, -999.25, -999.9, -9999, -9999.9, -9999.99, -32768, -99999, -999999)
_BLOCK = 2**21  # cells converted at once


@dataclass(frozen=True, eq=False)
class Cells:
    values: np.ndarray  # rows x the columns read as numbers
    words: dict[int, pl.DataFrame]  # by position there: `row` and `text` of cells not plain numbers
    kept: pl.DataFrame  # the columns read as they are


def read_cells(
    table: Table,
    numeric: Sequence[int],
    kept: Sequence[int],
    options: DataOptions,
    notes: Notes,
    any_unit: bool = False,
) -> Cells:
    """One pass over the table. With `any_unit`, a column's cells may carry unlike units."""
    check_size(table.source, table.rows, len(numeric))
    keys, kept_keys = [str(column) for column in numeric], sorted({str(at) for at in kept})
    extra = [OVERFLOW] if OVERFLOW in table.sample.columns else []
    # np.empty would ask for huge pages, which a virtual machine can be slow to supply.
    memory = mmap.mmap(-1, 8 * table.rows * len(keys) or 1, access=mmap.ACCESS_COPY)
    values = np.ndarray((table.rows, len(keys)), float, memory)
    words: dict[int, list[pl.DataFrame]] = {}
    others, start = [], 0
    reader = _Reader(table, options, notes, any_unit)
    plain = (
        reader.plain_columns([key for key in keys if key not in kept_keys]) if table.scan else []
    )
    size = max(1000, _BLOCK // max(1, len(keys)))
    for block in table.blocks(sorted({*keys, *kept_keys, *extra}), size, plain):
        if extra and block[OVERFLOW].count():
            _check_overflow(table, block[OVERFLOW], start)
        for position, odd in reader.convert(block.select(keys), values[start : start + len(block)]):
            words.setdefault(position, []).append(odd.with_columns(pl.col("row") + start))
        others.append(block.select(kept_keys))
        start += len(block)
    return Cells(
        values[:start], {at: pl.concat(parts) for at, parts in words.items()}, pl.concat(others)
    )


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

    def __init__(self, table: Table, options: DataOptions, notes: Notes, any_unit: bool) -> None:
        if options.decimal is not None and options.decimal.lower() not in _MARKS:
            raise SoftSensorError(f"decimal={options.decimal} is unknown. Use point or comma.")
        self.table, self.notes, self.any_unit = table, notes, any_unit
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
            self.mark = self._find_mark(cells.gather_every(len(cells) // 1000 | 1), None)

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
                value, settled = self._spelled(odd["text"], len(cells) - cells.null_count())
                out[odd["row"].to_numpy(), position] = value
                if not settled.all():
                    found.append((position, odd.filter(~settled)))
        return found

    def _spelled(self, text: pl.Series, filled: int) -> tuple[np.ndarray, np.ndarray]:
        """The values of cells that a plain cast cannot read, and which need no further thought."""
        if not text.str.contains(r"\d").any():
            return np.full(len(text), np.nan), np.zeros(len(text), bool)
        parts = _parts(text)
        mark = self._find_mark(text, self.mark) or "."
        number, unit = pl.col("number"), pl.col("unit")
        other = "," if mark == "." else "."
        value = pl.coalesce(_read_as(number, mark), _read_as(number, other))
        value = pl.when(pl.col("minus").is_null()).then(value).otherwise(-value)
        units = parts["unit"].drop_nulls()
        has_units = pl.lit(2 * len(units) > filled)  # else "3 Bad" or "500 ppm" is a remark
        if len(units) and not self.any_unit:
            has_units &= unit == units.mode().min()
        value = pl.when(unit.is_null() | has_units).then(value)
        below = pl.col("limit").str.contains("[<≤]") & (value > 0)
        result = parts.select(pl.when(below).then(value / 2).otherwise(value)).to_series()
        return result.to_numpy(), (result.is_not_null() & parts["limit"].is_null()).to_numpy()

    def _find_mark(self, text: pl.Series, known: str | None) -> str | None:
        """The decimal mark: as given, as cells such as 12,5 show, or as the separator suggests."""
        numbers = _parts(text)["number"].drop_nulls()
        point, comma = (numbers.str.contains(_READS_AS[mark]) for mark in ".,")
        unclear = numbers.filter(point & comma & numbers.str.contains("[.,]"))
        points, commas = (point & ~comma).sum(), (comma & ~point).sum()
        if self.given and len(unclear):
            mark = self.given
        elif points != commas:
            mark = "." if points > commas else ","
        elif known or not len(unclear):
            return known
        else:
            mark = self._guess_mark(unclear[0], whole=len(numbers) > len(unclear))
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


def _parts(text: pl.Series) -> pl.DataFrame:
    cells = text.str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    cells = cells.str.replace_many(["−", "–", "’"], ["-", "-", "'"]).str.strip_chars_start("'$€£")
    return cells.str.replace(r"^\((.+)\)$", "-$1").str.extract_groups(_SPELLED).struct.unnest()


def _read_as(number: pl.Expr, mark: str) -> pl.Expr:
    digits = number.str.replace_all("[, ']" if mark == "." else "[. ']", "").str.replace(",", ".")
    return pl.when(number.str.contains(_READS_AS[mark])).then(digits.cast(pl.Float64, strict=False))


def settle_words(values: np.ndarray, words: pl.DataFrame, name: str, notes: Notes) -> None:
    """Account for one tag's words, in place. A column that is mostly free text becomes empty."""
    rows, text = words["row"].to_numpy(), words["text"]
    limits = np.isfinite(values[rows])
    notes.count(
        "Readings at a limit, used as half of <x or as x of >x",
        limits.sum(),
        examples(text, limits),
    )
    states = text.str.to_lowercase().replace_strict(_STATES, default=np.nan).to_numpy()
    is_state = np.isfinite(states)
    if is_state.any() and np.isin(values[np.isfinite(values)], (0, 1)).all():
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


def blank_sentinels(values: np.ndarray, options: DataOptions, notes: Notes) -> None:
    """Make missing, in place: the sentinels named, infinities, and a lone, far-off -9999."""
    if not values.size:
        return
    named = [
        parse_number(part, "sentinels") for item in options.sentinels for part in item.split(",")
    ]
    named = notes.hints["sentinels"] = sorted({*named, *notes.hints.get("sentinels", ())})
    lows, highs = np.fmin.reduce(values), np.fmax.reduce(values)
    for column, low, high in zip(values.T, lows, highs, strict=True):
        codes = [code for code in named if low - 1 <= code <= high + 1]
        if not codes and low > -HUGE and high < HUGE and low not in _USUAL_SENTINELS:
            continue
        single = np.array(codes, np.float32)  # as a historian of 32-bit values exports them
        bad = np.isin(column, [*codes, *single]) | (np.abs(column) >= HUGE)
        rest = column[~bad & (column > low)]
        if low in _USUAL_SENTINELS and len(rest) and rest.min() > low / 2:
            bad |= column == low
            notes.hints["sentinels"] = sorted({*notes.hints["sentinels"], float(low)})
        notes.count(
            "Sentinels, read as missing", bad.sum(), map("{:g}".format, np.unique(column[bad]))
        )
        column[bad] = np.nan
