"""Columns that say what is being made."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.grades import grade_name
from softsensor.data.notes import Notes
from softsensor.io.lab.columns import SHIFT
from softsensor.io.tables.labels import label_text, plain_name
from softsensor.io.tables.table import Table
from softsensor.io.values.spelling import STATES

LIKE_GRADES = "Columns that may say what is being made, to name with grade="
GRADE = re.compile(r"grade|produ[ck]t|recipe|rezept|sorte|\bsku\b", re.IGNORECASE)
_MOST_SUGGESTED = 12  # values; a column with more is rather an id
_MOST_SPELLINGS = 200  # of those values, among a table's first rows
_MOST_TABLES, _MOST_ROWS = 30, 200_000  # that are searched for a suggestion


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
        likely = {
            str(at): name
            for at, (name, kind) in enumerate(zip(table.names, table.kinds, strict=True))
            if (kind == "text" or GRADE.search(name)) and at not in others and name not in used
            if table.sample[str(at)].n_unique() <= _MOST_SPELLINGS
        }
        if likely:
            columns = table.frame.select(pl.col(*likely).cast(pl.String)).head(_MOST_ROWS).collect()
            for key, name in likely.items():
                cells[name].append(columns[key])
    return [
        name
        for name, parts in cells.items()
        if looks_like_grades(name, pl.concat(parts).drop_nulls(), most_changes)
    ]


def looks_like_grades(name: str, cells: pl.Series, most_changes: int) -> bool:
    """Whether a few values seldom change, and are not the states of a switch, or shifts."""
    most = min(_MOST_SUGGESTED * (4 if GRADE.search(name) else 1), most_changes / 3)
    cells = cells.rle().struct.field("value")
    if not 1 < cells.n_unique() <= 4 * most or SHIFT.search(name):
        return False
    labels = np.array([label for label in label_text(cells) if grade_name(label)], object)
    found = {label.lower() for label in labels}
    is_few = 1 < len(found) <= most and not found <= STATES.keys()
    return is_few and np.sum(labels[1:] != labels[:-1]) <= most_changes
