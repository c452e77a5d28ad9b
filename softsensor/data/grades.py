"""The names of grades, the products that a plant makes in turn. A blank name says nothing."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from softsensor.errors import printable

# What a historian or a spreadsheet writes where it has no value.
_NO_GRADE = re.compile(
    r"(?i)[-?]*|nan|nat|<na>|null|none|#?n/a|#\w+[!?]|bad( \w+)?|no data|i/o timeout|comm fail"
    r"|pt created|intf shut|scan off|calc failed|configure|-9999+(\.0*)?"
)
_DECIMAL = re.compile(r"[-+]?\d+([.,]\d*)?")
_SEPARATOR = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=\w)|(?<=\w)[\s_-]+(?=[^\W\d_])")


def grade_name(value: object, hints: Mapping[str, Any] | None = None) -> str:
    """From a cell, or a live value of any type. `hints` is what a sensor remembers of its files."""
    if isinstance(value, float | np.floating):  # a 32-bit node gives 2.3 as 2.29999995
        value = f"{value:.0f}" if float(value).is_integer() else f"{value:.7g}"
    text = printable(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
    text = text.strip()
    interpolated = hints and hints.get("whole_grades") and is_fraction(text)
    return "" if interpolated or _NO_GRADE.fullmatch(text) else text


@lru_cache(maxsize=4096)
def grade_key(name: str) -> str:
    """The same for the spellings of one name: `PP-100` and `pp 100`, or `07` and `7.0`."""
    name = unicodedata.normalize("NFKC", name).casefold()
    if _DECIMAL.fullmatch(name):
        whole, _, fraction = name.replace(",", ".").partition(".")
        return f"{int(whole)}.{fraction}".rstrip("0").rstrip(".")
    return _SEPARATOR.sub("", name)


def is_fraction(name: str) -> bool:
    return bool(_DECIMAL.fullmatch(name)) and "." in grade_key(name)


def grade_runs(grades: np.ndarray) -> np.ndarray:
    """The first row of each run of one name."""
    return np.flatnonzero(np.r_[True, grades[1:] != grades[:-1]][: len(grades)])


def by_grade(grades: np.ndarray | None) -> list[np.ndarray]:
    """The rows of each grade."""
    return [] if grades is None else list(pd.Series(grades).groupby(grades).indices.values())


def grades_at(times: np.ndarray, named_at: np.ndarray, names: np.ndarray) -> np.ndarray:
    """The grade at each time: the last one named at or before it, and blank before the first."""
    named = np.flatnonzero(names != "")
    named = named[np.argsort(named_at[named], kind="stable")]
    return np.append(np.array([""], object), names[named])[
        named_at[named].searchsorted(times, "right")
    ]
