"""How long each tag takes to show in the lab results."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from softsensor.data.record import Record
from softsensor.preprocessing.grid_choice import fit_grid
from softsensor.preprocessing.resampling import Resampler

_MOST_RESULTS = 3000
_WEAKEST = 0.15  # correlation
_LEAST_SETTLED = 0.4  # of the results; if fewer lie outside transitions, all are used
_SIGNIFICANCE = 3.5  # standard errors, which allows for having tried many lags


@dataclass(frozen=True)
class DeadTime:
    tag: str
    delay: int | None  # None where no lag stands out from chance
    correlation: float  # between the target and the tag that much earlier


def dead_times(record: Record) -> list[DeadTime]:
    """The lag, within the model's memory, at which each tag's changes best match the target's.

    Changes from one result to the next are compared, since slow drift blurs the peak of a plain
    correlation. The lag includes part of the tag's response time.
    """
    grid = fit_grid(record)
    steps, rows = Resampler.start(grid).push(record.readings.times, record.readings.values)
    stride = len(record.lab) // _MOST_RESULTS + 1
    lab = record.lab[::stride]
    tags = record.readings.tags
    if len(lab) < 8 or not len(steps):
        return [DeadTime(tag, None, 0.0) for tag in tags]
    if record.readings.grades is not None:  # a change of grade would drown each tag's own effect
        grades = record.readings.grades_at(lab.sampled)
        settled = grades == record.readings.grades_at(lab.sampled - grid.window * grid.step)
        settled |= settled.mean() < _LEAST_SETTLED
        lab, grades = lab[settled], grades[settled]

    def within_grades(values: np.ndarray) -> np.ndarray:
        if record.readings.grades is None:
            return values
        return values - pd.DataFrame(values).groupby(grades).transform("mean").to_numpy()

    results = within_grades(lab.values[:, None])
    persistence = np.clip(_correlation(results[1:], results[:-1])[0][0], 0, 0.9)

    def changes(values: np.ndarray) -> np.ndarray:
        return values[1:] - persistence * values[:-1]

    def earlier(lag: int) -> np.ndarray:
        wanted = grid.floor(lab.sampled) - lag
        at = np.minimum(np.searchsorted(steps, wanted), len(steps) - 1)
        return within_grades(np.where((steps[at] == wanted)[:, None], rows[at], np.nan))

    scores = np.zeros((grid.window, len(tags)))
    for lag in range(grid.window):
        correlation, count = _correlation(changes(earlier(lag)), changes(results))
        strength = np.abs(correlation).clip(max=1 - 1e-9)
        scores[lag] = (strength > _WEAKEST) * np.arctanh(strength) * np.sqrt((count - 3).clip(0))
    best = scores.argmax(axis=0).tolist()
    levels = {lag: _correlation(earlier(lag), results)[0] for lag in set(best)}
    return [
        DeadTime(
            tag,
            lag * grid.step if scores[lag, at] > _SIGNIFICANCE else None,
            float(levels[lag][at]),
        )
        for at, (tag, lag) in enumerate(zip(tags, best, strict=True))
    ]


def _correlation(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each column of x with the column y, over the rows that have a value; and their number."""
    good = np.isfinite(x)
    count = good.sum(axis=0)

    def centred(values: np.ndarray) -> np.ndarray:
        first = np.take_along_axis(np.broadcast_to(values, x.shape), good.argmax(axis=0)[None], 0)
        shifted = np.where(good, values - first, 0)  # so that a constant gives exactly 0
        return np.where(good, shifted - shifted.sum(axis=0) / np.maximum(count, 1), 0)

    x_centred, y_centred = centred(x), centred(y)
    spread = np.sqrt((x_centred**2).sum(axis=0) * (y_centred**2).sum(axis=0))
    return (x_centred * y_centred).sum(axis=0) / np.where(spread > 0, spread, np.inf), count
