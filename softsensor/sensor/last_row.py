"""Chooses what ends a window where several rows of readings count towards one grid point."""

from dataclasses import replace

import numpy as np

from softsensor.data.record import Record
from softsensor.models.linear.regression import fit_ridge
from softsensor.preprocessing.resampling import Grid, Resampler

_FEWEST, _MOST = 12, 400  # lab results that the choice rests on
_CLEAR = 0.8  # of the mean's squared error: what the newest reading must get below


def with_best_last_row(grid: Grid, record: Record) -> Grid:
    """The mean since the last point, unless the newest reading clearly explains the lab better.

    The mean has less noise, but it blurs a quality that belongs to one row. Each is judged by a
    ridge regression of the changes between lab results, in which slow drift cancels.
    """
    readings, lab = record.readings, record.lab[np.isfinite(record.lab.values)][-_MOST:]
    ends = readings.times.searchsorted(lab.sampled, "right")
    results, ends = lab.values[ends > 0], ends[ends > 0]
    starts = readings.times.searchsorted(grid.times(grid.ceil(readings.times[ends - 1]) - 1) + 1)
    if len(ends) < _FEWEST or (ends - starts == 1).all():
        return grid
    needed = readings[np.unique(np.concatenate(list(map(np.arange, starts, ends))))]
    rows = needed.times.searchsorted(readings.times[ends - 1])
    newest, errors = replace(grid, last_row="newest"), []
    for each in (grid, newest):
        so_far = Resampler.start(each).so_far(needed.times, needed.values)[rows]
        errors.append(fit_ridge(_changes(so_far), _changes(results[:, None])[:, 0]).error)
    return newest if errors[1] < _CLEAR * errors[0] else grid


def _changes(values: np.ndarray) -> np.ndarray:
    """From row to row, in units of each column's usual change, and with wild ones cut short."""
    changes = np.nan_to_num(np.diff(values, axis=0))
    usual = np.quantile(np.abs(changes), 0.8, axis=0)
    return (changes / np.where(usual > 0, usual, np.inf)).clip(-4, 4)
