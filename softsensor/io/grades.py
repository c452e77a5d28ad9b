"""Columns that say what is being made."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.notes import Notes
from softsensor.io.tables.labels import label_text, plain_name
from softsensor.io.tables.table import Table

LIKE_GRADES = "Columns that may say what is being made, to name with grade="
_GRADE = re.compile(r"grade|produ[ck]t|recipe|rezept|sorte|\bsku\b", re.IGNORECASE)
_MOST_SUGGESTED = 12  # values; a column with more is rather an id
_MOST_TABLES = 30  # that are searched for a suggestion


def spelled_as_known(grades: Sequence[str], notes: Notes) -> list[str]:
    """Spellings of one grade become one: that which the sensor was trained on, if any."""
    tidy = label_text(pl.Series(grades, dtype=pl.String)).tolist()
    known = {plain_name(name): name for name in notes.hints.setdefault("grades", sorted({*tidy}))}
    return [known.get(plain_name(name), name) for name in tidy]


def suggest_grade(tables: Sequence[Table], used: Collection[str], most_changes: int) -> list[str]:
    """The columns of text, or with a grade's name, that have a few values which seldom change."""
    cells = defaultdict(list)
    for table in tables[:: len(tables) // _MOST_TABLES + 1]:
        others = {*table.named(names.REMARK), *table.named(names.QUALITY), *table.named(names.TAG)}
        for at, (name, kind) in enumerate(zip(table.names, table.kinds, strict=True)):
            if (kind == "text" or _GRADE.search(name)) and at not in others and name not in used:
                cells[name].append(table.collect()[str(at)].cast(pl.String).drop_nulls())
    columns = {name: label_text(pl.concat(parts)) for name, parts in cells.items()}
    return [
        name
        for name, labels in columns.items()
        if 1 < len({*labels}) <= min(_MOST_SUGGESTED, most_changes / 3)
        and np.sum(labels[1:] != labels[:-1]) <= most_changes
    ]
