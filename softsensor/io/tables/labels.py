"""Columns of names, such as tags, batches and phases, as codes."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import polars as pl

from softsensor.errors import printable


def factorize(cells: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """Each cell's place among the distinct cells, which keep their order. A null becomes ""."""
    cells = cells.cast(pl.String).fill_null("")
    distinct = cells.unique(maintain_order=True)
    return cells.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.intp), distinct


def factorize_names(cells: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """The same, but spellings of one name are one, spelled as most cells have it."""
    codes, distinct = factorize(cells)
    tidy = [tidy_name(name) for name in distinct]
    usual: dict[str, str] = {}
    for at in np.argsort(-np.bincount(codes, minlength=len(tidy)), kind="stable"):
        usual.setdefault(plain_name(tidy[at]), tidy[at])
    merged, names = factorize(
        pl.Series([usual[plain_name(name)] for name in tidy], dtype=pl.String)
    )
    return merged[codes], names


def joined_names(columns: Sequence[pl.Series]) -> tuple[np.ndarray, pl.Series]:
    """As `factorize_names`, for names that stand in several columns. They are joined by `/`."""
    if len(columns) == 1:
        return factorize_names(columns[0])
    tidy = [found[codes].replace("", None) for codes, found in map(factorize_names, columns)]
    return factorize(pl.select(pl.concat_str(tidy, separator="/", ignore_nulls=True)).to_series())


def label_text(cells: pl.Series) -> np.ndarray:
    codes, names = factorize_names(cells)
    return names.to_numpy()[codes]


def tidy_name(name: str) -> str:
    """As it is shown. A whole number that was stored as a float loses its `.0`."""
    return re.sub(r"^(\d+)\.0+$", r"\1", printable(name))


def plain_name(name: str) -> str:
    """Without letter case (but T is not t), a full stop, or a spreadsheet's number format."""
    name = unicodedata.normalize("NFKC", name).removesuffix(".")
    if re.fullmatch(r"\d\.\d+[eE]\+\d\d?", name):
        return f"{float(name):.0f}"
    if re.fullmatch(r"[1-9]\d{0,2}([, ]\d{3})+", name):
        return re.sub(r"\D", "", name)
    return name.casefold() if len(name) > 2 else name


def groups(keys: np.ndarray, keep: np.ndarray) -> list[np.ndarray]:
    """The rows kept, in order, for each key that has any."""
    rows = np.flatnonzero(keep)
    if not len(rows):
        return []
    own = keys[rows].astype(np.min_scalar_type(keys.max()))  # small integers sort in linear time
    order = np.argsort(own, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(own[order])) + 1)
