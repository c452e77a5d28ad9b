"""From raw readings to grid points and the rows between them, each with what its past says."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from softsensor.data.record import Running
from softsensor.preprocessing.lags import run_ages
from softsensor.preprocessing.resampling import NEVER, Grid, Resampler
from softsensor.storage import Stored


class Points(NamedTuple):
    """Grid points and, in time order among them, provisional ones.

    A provisional point stands at the time of a row of readings, and holds what has been read since
    the last grid point. It ends that row's window, and is part of no later window.
    """

    times: np.ndarray
    steps: np.ndarray  # the number of the last grid point at or before each
    provisional: np.ndarray
    values: np.ndarray  # points x tags, in plant units; NaN where a tag has no reading
    ages: np.ndarray  # grid points before it since the last jump, shutdown or silence
    off: np.ndarray
    idle: np.ndarray  # off, or without any reading
    repeats: np.ndarray  # points x tags: for how many points a tag has not moved


@dataclass(eq=False)
class StreamPreprocessor(Stored, id="stream_preprocessor"):
    """Any chunking of the readings gives the same points. Its arrays never change in place."""

    resampler: Resampler
    running: Running | None
    running_index: int
    values: np.ndarray  # this and the rest describe the last grid point
    repeats: np.ndarray
    step: int = NEVER
    age: int = 0
    idle: bool = True

    @classmethod
    def start(cls, grid: Grid, tags: tuple[str, ...], running: Running | None) -> Self:
        index = tags.index(running.tag) if running else 0
        blank = np.full(len(tags), np.nan)
        return cls(Resampler.start(grid), running, index, blank, np.zeros(len(tags), np.int64))

    def copy(self) -> Self:
        return replace(self, resampler=replace(self.resampler))

    def push(
        self, times: np.ndarray, values: np.ndarray, wanted: np.ndarray | None = None
    ) -> Points | None:
        """The grid points that these rows complete, and the provisional ones of the `wanted` rows.

        By default those are all the rows that `needs_provisional` marks.
        """
        grid, resampler = self.resampler.grid, self.resampler
        wanted = self.needs_provisional(times) if wanted is None else wanted
        if not wanted.any():
            return self._grid_points(times, values)
        needed = wanted if wanted.all() else np.isin(grid.ceil(times), grid.ceil(times[wanted]))
        so_far = resampler.so_far(times[needed], values[needed])[wanted[needed]]
        last = Points(
            *np.array([[NEVER], [self.step], [False]]),
            self.values[None],
            np.array([self.age]),
            *np.array([[False], [self.idle]]),
            self.repeats[None],
        )
        if (points := self._grid_points(times, values)) is None:
            return self._provisional_points(times[wanted], so_far, last)
        added = self._provisional_points(times[wanted], so_far, _joined(last, points))
        merged = _joined(points, added)
        order = merged.times.argsort(kind="stable")
        return Points(*(column[order] for column in merged))

    def needs_provisional(self, times: np.ndarray) -> np.ndarray:
        """Marks those of the next rows for which no grid point holds what they should see."""
        grid = self.resampler.grid
        if grid.last_row == "point":
            return np.zeros(len(times), bool)
        between = (times - grid.origin) % grid.step > 0
        if grid.last_row == "newest":  # a grid point would average it with the row before
            between |= np.diff(times, prepend=self.resampler.latest) < grid.step
        return between

    def _grid_points(self, times: np.ndarray, values: np.ndarray) -> Points | None:
        times, values = self._resampled(times, values)
        if not len(times):
            return None
        steps, (off, idle) = self.resampler.grid.floor(times), self._stopped(values)
        jumps = steps - np.concatenate([[self.step], steps[:-1]]) != 1
        ages = run_ages(jumps | idle | np.concatenate([[self.idle], idle[:-1]]), self.age)
        moved = _moved(values, np.concatenate([self.values[None], values[:-1]]))
        repeats = run_ages(moved | (ages == 0)[:, None], self.repeats)
        self.step, self.age, self.idle = int(steps[-1]), int(ages[-1]), bool(idle[-1])
        self.values, self.repeats = values[-1].copy(), repeats[-1].copy()
        return Points(times, steps, np.zeros(len(steps), bool), values, ages, off, idle, repeats)

    def _provisional_points(self, times: np.ndarray, so_far: np.ndarray, grid: Points) -> Points:
        """Each follows the last of the `grid` points, or takes the place of one at its own time."""
        last = grid.times.searchsorted(times, "right") - 1
        values = np.where(np.isnan(so_far), grid.values[last], so_far)
        off, idle = self._stopped(values)
        later = times > grid.times[last]
        ages = np.where(idle | grid.idle[last], 0, grid.ages[last] + later)
        repeats = np.where(
            _moved(values, grid.values[last]), 0, grid.repeats[last] + later[:, None]
        )
        marks = np.ones(len(times), bool)
        return Points(times, grid.steps[last], marks, values, ages, off, idle, repeats)

    def _stopped(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether the unit is off at each point, and whether it is off or has no reading."""
        off = np.zeros(len(values), bool)
        if self.running:
            gauge = values[:, self.running_index]
            off = (gauge < self.running.lower) | (gauge > self.running.upper)
        return off, off | np.isnan(values).all(axis=1)

    def _resampled(self, times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every row needs a point at or before it. After a silence, the row itself stands in."""
        grid = self.resampler.grid
        steps, rows = self.resampler.push(times, values)
        wanted = grid.floor(times)
        known = np.concatenate([[self.step], steps])
        lacking = known[known.searchsorted(wanted, "right") - 1] != wanted
        if not lacking.any():
            return grid.times(steps), rows
        extra, first = np.unique(wanted[lacking], return_index=True)
        stand_ins, places = values[lacking][first], steps.searchsorted(extra)
        stand_ins[np.isinf(stand_ins)] = np.nan
        return (
            np.insert(grid.times(steps), places, times[lacking][first]),
            np.insert(rows, places, stand_ins, axis=0),
        )


def _joined(first: Points, second: Points) -> Points:
    return Points(*map(np.concatenate, zip(first, second, strict=True)))


def _moved(values: np.ndarray, before: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # means of equal readings differ in the last digit
        return values.astype(np.float32) != before.astype(np.float32)
