"""Refuses results from several streams, which would otherwise pass for one series or replicates.

The results stand at keys: their sample times, or their batches in production order.
"""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.cleaning.leaks import is_rounding
from softsensor.data.notes import listed
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError
from softsensor.io.lab import columns
from softsensor.io.lab.records import where
from softsensor.io.tables.labels import factorize_names
from softsensor.io.tables.table import Table
from softsensor.io.times.stamps import time_columns

_MANY = 0.2  # of the results share their key; fewer are retests
_AGREE = 0.25  # replicates scatter by less than this share of the variance of all results
_SYSTEMATIC = 5  # standard errors between two labels' results at the same keys
_INTERLEAVED = 0.75  # of the changes of label that chance gives; grades come in runs, with fewer
_APART, _APART_IF_SCHEDULED = 2.7, 1.5  # the step to another label's result, over that to its own
_FLAG_GAP = 15  # usual gaps between results, at most, between those flagged "High" and the others
_LEAST_CHANGES = 6
_FOLLOW_THE_VALUE = (columns.SHIFT, columns.STATUS)  # in one series too


def check_one_stream(
    tables: Sequence[tuple[Table, Collection[int]]],
    keys: np.ndarray,
    values: np.ndarray,
    options: DataOptions,
    alternate: bool = True,
) -> None:
    """`keys` and `values` run over all the tables' rows; a NaN value is a row that is not used.

    Each table comes with its columns that are already accounted for. With `alternate`,
    streams are also looked for that take turns and share no key.
    """
    rows = np.flatnonzero(np.isfinite(values))
    rows = rows[np.argsort(keys[rows], kind="stable")]
    keys, values = keys[rows], values[rows]
    if len(rows) < _LEAST_CHANGES or not np.ptp(values):
        return
    cells = pl.concat([_labels(*own, options) for own in tables], how="diagonal")[rows]
    found = []
    for name in (name for name in cells.columns[1:] if cells[name].n_unique() > 1):
        codes, labels = factorize_names(cells[name])
        if _collide(keys, values, codes, name) or (
            alternate
            and not any(role.search(name) for role in _FOLLOW_THE_VALUE)
            and _alternate(values, codes, labels)
        ):
            found.append((len(labels), name, labels.filter(labels != "")))
    if found:
        _, name, labels = min(found, key=lambda one: one[0])
        mend = "Join it to the date, as in 2024-03-29 14:30. " if names.TIME.search(name) else ""
        raise SoftSensorError(
            f"{tables[0][0].source} has results that are no replicates, and {name!r} tells them "
            f"apart: {listed(labels)}. {mend}Choose one with {where(name, labels[0])}, or "
            f"give {where(name, '*')} if they do belong together."
        )
    codes, sources = factorize_names(cells[cells.columns[0]])
    if _collide(keys, values, codes, "") or (alternate and _alternate(values, codes, sources)):
        raise SoftSensorError(
            f"{listed(sources)} hold unlike results for the same period, as separate sample "
            "points do. Choose one with lab_sheet or lab."
        )


def _labels(table: Table, used: Collection[int], options: DataOptions) -> pl.DataFrame:
    """Each row's source, and its cells in the columns that could name a stream."""
    chosen = [table.find(one.partition("=")[0].strip()) for one in options.lab_where]
    roles = (columns.REPLICATE, names.UNITS)
    aside = {*used, *chosen, *(at for role in roles for at in table.named(role))}
    aside |= {at for time in time_columns(table, used) for at in time}
    rows = table.collect()
    labels = {"": pl.Series([table.source] * len(rows), dtype=pl.String)}
    for at, name in enumerate(table.names):
        if at in aside:
            continue
        first = table.sample[str(at)].cast(pl.String)
        whole = first.str.contains(r"^\s*\d+(\.0)?\s*$").all()
        is_code = whole and (5 * first.n_unique() <= len(first) or names.ID.search(name))
        if table.kinds[at] != "number" or is_code or names.TIME.search(name):
            labels[name] = rows[str(at)].cast(pl.String)
    return pl.DataFrame(labels)


def scatter(keys: np.ndarray, values: np.ndarray) -> float:
    """The variance of results that share a key, over that of all; 0 if only a few share one."""
    _, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
    if (counts > 1).sum() < 3 or (counts[group] > 1).mean() < _MANY or not np.ptp(values):
        return 0.0
    within = values - (np.bincount(group, values) / counts)[group]
    return float((within**2).sum() / (counts - 1).sum() / values.var())


def disagree(keys: np.ndarray, values: np.ndarray) -> bool:
    """Whether many results share their key, and scatter more than replicates do."""
    return scatter(keys, values) > _AGREE


def _collide(keys: np.ndarray, values: np.ndarray, codes: np.ndarray, name: str) -> bool:
    """Whether the labels tell apart many results of one key that are no replicates."""
    shared = np.diff(keys) == 0
    apart = shared & (np.diff(codes) != 0)
    if not apart.any() or 2 * apart.sum() < shared.sum() or names.REMARK.search(name):
        return False
    if not scatter(keys, values):
        return False
    if disagree(keys, values) or names.TIME.search(name):
        return True
    differences = (np.diff(values) * np.sign(np.diff(codes)))[apart]
    error = differences.std() / np.sqrt(len(differences))
    return bool(codes.max() < len(differences) and abs(differences.mean()) > _SYSTEMATIC * error)


def _alternate(values: np.ndarray, codes: np.ndarray, labels: pl.Series) -> bool:
    """Whether the labels take turns, and each result is much closer to the last of its own label.

    In one series, the result just before is the closest, whatever its label.
    """
    if len(labels) < 2:
        return False
    counts = np.bincount(codes)
    usual = (counts >= max(3, 0.03 * len(codes)))[codes]
    values, codes = values[usual], codes[usual]
    changes = np.diff(codes) != 0
    if changes.sum() < _LEAST_CHANGES:
        return False
    chance = 1 - ((np.bincount(codes) / len(codes)) ** 2).sum()
    scheduled = changes.mean() >= chance + min(0.25, 1.5 / np.sqrt(len(codes)))
    # With no schedule, numbers may be another property, a blank a remark, and a word a flag.
    doubtful = labels.str.contains(r"^[\d.]*$").any() or is_rounding(codes, values, _FLAG_GAP)
    if not scheduled and (doubtful or changes.mean() < _INTERLEAVED * chance):
        return False
    order = np.argsort(codes, kind="stable")
    within = np.abs(np.diff(values[order]))[np.diff(codes[order]) == 0].mean()
    across = np.abs(np.diff(values))[changes].mean()
    needed = (_APART_IF_SCHEDULED if scheduled else _APART) + 3 / np.sqrt(changes.sum())
    return bool(across > needed * within)
