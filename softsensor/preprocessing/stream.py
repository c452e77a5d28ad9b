"""From raw readings to grid points, each with what its past says about it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from softsensor.data.record import Running
from softsensor.preprocessing.lags import run_ages
from softsensor.preprocessing.resampling import NEVER, Grid, Resampler
from softsensor.storage import Stored


@dataclass(frozen=True, eq=False)
class Points:
    steps: np.ndarray
    values: np.ndarray  # points x tags, in plant units; NaN where a tag has failed
    ages: np.ndarray  # points since the last jump, shutdown or silence
    off: np.ndarray
    idle: np.ndarray  # off, or without any reading
    repeats: np.ndarray  # points x tags: for how many points a tag has not moved


@dataclass(eq=False)
class StreamPreprocessor(Stored, id="stream_preprocessor"):
    """Any chunking of the readings gives the same points. Its arrays never change in place."""

    resampler: Resampler
    running: Running | None
    running_index: int
    values: np.ndarray  # this and the rest describe the last point
    repeats: np.ndarray
    step: int = NEVER
    age: int = 0
    idle: bool = True

    @classmethod
    def start(cls, grid: Grid, tags: tuple[str, ...], running: Running | None) -> Self:
        index = tags.index(running.tag) if running else 0
        blank = np.full(len(tags), np.nan, np.float32)
        return cls(Resampler.start(grid), running, index, blank, np.zeros(len(tags), np.int64))

    def copy(self) -> Self:
        return replace(self, resampler=replace(self.resampler))

    def push(self, times: np.ndarray, values: np.ndarray) -> Points | None:
        """The points that these rows complete, if any."""
        steps, values = self._grid(times, values)
        if not len(steps):
            return None
        off = np.zeros(len(steps), bool)
        if self.running:
            gauge = values[:, self.running_index]
            off = (gauge < self.running.lower) | (gauge > self.running.upper)
        idle = off | np.isnan(values).all(axis=1)
        jumps = steps - np.concatenate([[self.step], steps[:-1]]) != 1
        ages = run_ages(jumps | idle | np.concatenate([[self.idle], idle[:-1]]), self.age)
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float32)  # means of equal readings differ in the last digit
        moved = rounded != np.concatenate([self.values[None], rounded[:-1]])
        repeats = run_ages(moved | (ages == 0)[:, None], self.repeats)
        self.step, self.age, self.idle = int(steps[-1]), int(ages[-1]), bool(idle[-1])
        self.values, self.repeats = rounded[-1].copy(), repeats[-1].copy()
        return Points(steps, values, ages, off, idle, repeats)

    def _grid(self, times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every row needs a point at or before it. After a silence, the row itself stands in."""
        steps, rows = self.resampler.push(times, values)
        wanted = self.resampler.grid.floor(times)
        known = np.concatenate([[self.step], steps])
        lacking = known[known.searchsorted(wanted, "right") - 1] != wanted
        if not lacking.any():
            return steps, rows
        extra, first = np.unique(wanted[lacking], return_index=True)
        stand_ins = values[lacking][first]
        places = steps.searchsorted(extra)
        stand_ins[np.isinf(stand_ins)] = np.nan
        return np.insert(steps, places, extra), np.insert(rows, places, stand_ins, axis=0)
