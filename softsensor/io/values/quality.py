"""Quality codes: which columns hold them, and which codes are good."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.io.tables.labels import factorize_names
from softsensor.io.tables.table import Table

_GOOD = re.compile(r"(?i)good|ok\b|gut|valid|true|normal|bon|buen|g$")
_BAD = re.compile(
    r"(?i)bad|uncertain|question|doubt|invalid|schlecht|fail|err|false|reject|cancel|void|not |b$"
)
_OPC_DA_GOOD = range(192, 256)
_OPC_UA_UNCERTAIN = 2**30


def quality_columns(
    table: Table, tags: Collection[int], options: DataOptions, notes: Notes
) -> dict[int, list[int]]:
    """In a wide table: each column of codes, and the tags that it speaks for."""
    chosen = table.chosen("quality_column", options, notes)
    found = [at for at in tags if holds_codes(table, at)] if chosen is None else list(chosen)
    readings = [at for at in tags if at not in found]
    labels = [table.names[at] for at in readings]
    covers = {}
    for at in found:
        stem = names.QUALITY.sub("", table.names[at].partition(" #")[0])
        match = names.find(stem, labels) if stem else None
        if match is not None:
            covers[at] = [readings[match]]
        elif len(found) > 1 or (
            stem and at - 1 in readings and table.names[at - 1].startswith(stem)
        ):
            covers[at] = [at - 1] if at - 1 in readings else []
        else:
            covers[at] = readings if chosen or not stem else []
    return covers


def holds_codes(table: Table, column: int) -> bool:
    if (
        not names.QUALITY.search(table.names[column].partition(" #")[0])
        and column not in table.unnamed
    ):
        return False
    cells = table.sample[str(column)].drop_nulls().cast(pl.String).str.strip_chars()
    good = int(cells.str.contains(r"(?i)^(good|ok$|gut$|192(\.0)?$)").sum())
    bad = int(cells.str.contains(r"(?i)^(bad|uncertain|0(\.0)?$)").sum())
    return good > 0 and 2 * (good + bad) > len(cells)


def bad_rows(cells: pl.Series, options: DataOptions, notes: Notes) -> np.ndarray:
    """A blank code is good."""
    rows, distinct = factorize_names(cells)
    codes = distinct.to_list()
    counts = np.bincount(rows, minlength=len(codes))
    if options.good_quality:
        good = {part.strip().lower() for item in options.good_quality for part in item.split(",")}
    else:
        good = {code.lower() for code in _good_codes(codes, counts, notes)}
    is_bad = np.array([bool(code) and code.lower() not in good for code in codes], bool)
    examples = [code for code, bad in zip(codes, is_bad, strict=True) if bad]
    notes.count(
        "Values of bad quality, read as missing (see good_quality)", counts[is_bad].sum(), examples
    )
    return is_bad[rows]


def _good_codes(codes: list[str], counts: np.ndarray, notes: Notes) -> list[str]:
    numbers = {
        code: int(code, 16 if code.lower().startswith("0x") else 10)
        for code in codes
        if re.fullmatch(r"-?[0-9]{1,20}|0[xX][0-9a-fA-F]+", code)
    }
    words = [code for code in codes if code and code not in numbers]
    good = [word for word in words if _GOOD.match(word)] or [
        word for word in words if not _BAD.match(word)
    ]
    if any(number in _OPC_DA_GOOD for number in numbers.values()):
        notes.hints["good_code"] = "192"
        return good + [code for code, number in numbers.items() if number in _OPC_DA_GOOD]
    if any(abs(number) >= _OPC_UA_UNCERTAIN for number in numbers.values()):
        notes.hints["good_code"] = "0"
        return good + [code for code, number in numbers.items() if 0 <= number < _OPC_UA_UNCERTAIN]
    if numbers:  # a vendor's own scheme: most readings are good
        usual = max(numbers, key=lambda code: counts[codes.index(code)])
        known = notes.hints.setdefault("good_code", usual)
        good.append(known if known in numbers or len(numbers) == 1 else usual)
    return good
