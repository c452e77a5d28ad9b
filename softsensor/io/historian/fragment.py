"""The rows of one table, and the merging of several into one matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from softsensor.data.notes import Notes
from softsensor.io.tables.labels import groups
from softsensor.io.tables.table import check_size
from softsensor.io.times.stamps import Stamps

REPLICATES = "Replicates (unlike values at one time), averaged"


@dataclass(frozen=True, eq=False)
class Fragment:
    source: str
    stamps: Stamps
    values: np.ndarray  # rows x tags; one column in a long table
    tags: tuple[str, ...]
    keys: np.ndarray | None = None  # in a long table, each row's place in `tags`
    labels: dict[str, np.ndarray] = field(default_factory=dict)  # such as each row's batch
    units: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        rows = as_slice(rows)
        return replace(
            self,
            stamps=self.stamps[rows],
            values=self.values[rows],
            keys=None if self.keys is None else self.keys[rows],
            labels={role: labels[rows] for role, labels in self.labels.items()},
        )

    def cells(self, tag: int) -> tuple[slice | np.ndarray, int]:
        """The index into `values` of the tag at this place in `tags`."""
        if self.keys is None:
            return slice(None), tag
        return self._rows.get(tag, slice(0)), 0

    @cached_property
    def _rows(self) -> dict[int, np.ndarray]:
        assert self.keys is not None
        return {int(self.keys[own[0]]): own for own in groups(self.keys, self.keys >= 0)}

    def extremes(self) -> tuple[list[float], list[float]]:
        """Each tag's lowest value, and each one's highest. Infinite if it has none."""
        lows, highs = np.full(len(self.tags), np.inf), np.full(len(self.tags), -np.inf)
        for pick, found in ((np.fmin, lows), (np.fmax, highs)):
            if self.keys is not None:
                pick.at(found, self.keys, self.values[:, 0])
            elif len(self):
                pick(found, pick.reduce(self.values), out=found)
        return lows.tolist(), highs.tolist()


def as_slice(rows: slice | np.ndarray) -> slice | np.ndarray:
    """A mask that keeps one run of rows, as a slice, which copies nothing."""
    if isinstance(rows, slice) or rows.dtype != bool:
        return rows
    kept = np.flatnonzero(rows)
    return slice(kept[0], kept[-1] + 1) if len(kept) and kept[-1] - kept[0] < len(kept) else rows


def merge(
    parts: Sequence[Fragment], times: Sequence[np.ndarray], tags: Sequence[str], notes: Notes
) -> tuple[np.ndarray, np.ndarray]:
    """Ascending times, and a row for each. Unlike values of a tag at one time are averaged."""
    one_wide = len(parts) == 1 and parts[0].keys is None and parts[0].tags == tuple(tags)
    if one_wide and (np.diff(times[0]) > 0).all():
        return times[0], parts[0].values
    merged = pl.Series(np.concatenate(times)).unique().sort().to_numpy(writable=True)
    check_size("The data, joined by time,", len(merged), len(tags))
    places = [np.searchsorted(merged, own) for own in times]
    shared = np.bincount(np.concatenate(places), minlength=len(merged)) > 1
    column_of = {tag: column for column, tag in enumerate(tags)}
    values = np.full((len(merged), len(tags)), np.nan)
    cell_parts, value_parts = [], []
    for part, rows in zip(parts, places, strict=True):
        columns = np.array([column_of[tag] for tag in part.tags], np.intp)
        if part.keys is not None:
            cell_parts.append(rows * len(tags) + columns[part.keys])
            value_parts.append(part.values[:, 0])
            continue
        values[rows if part.tags == tuple(tags) else np.ix_(rows, columns)] = part.values
        again = shared[rows]
        cell_parts.append((rows[again, None] * len(tags) + columns).ravel())
        value_parts.append(part.values[again].ravel())
    cells, readings = np.concatenate(cell_parts), np.concatenate(value_parts)
    good = np.isfinite(readings)
    _fill(values.reshape(-1), cells[good], readings[good], notes)
    return merged, values


def _fill(values: np.ndarray, cells: np.ndarray, readings: np.ndarray, notes: Notes) -> None:
    values[cells] = readings
    marked = np.zeros(len(values), bool)
    marked[cells] = True
    repeats = len(cells) - np.count_nonzero(marked)
    marked[:] = False
    marked[cells[values[cells] != readings]] = True
    unlike = marked[cells]
    disputed, which, counts = np.unique(cells[unlike], return_inverse=True, return_counts=True)
    values[disputed] = np.bincount(which, readings[unlike]) / counts
    notes.count("Repeated values, counted once", repeats - (counts - 1).sum())
    notes.count(REPLICATES, counts.sum())
