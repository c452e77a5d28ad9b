"""From raw readings to grid points and the rows between them, each with what its past says."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from softsensor.data.record import Running
from softsensor.preprocessing.derived import Derivation
from softsensor.preprocessing.failures import FailureLimits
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
    failed: np.ndarray  # points x tags: whether its newest reading was thrown out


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
    limits: FailureLimits | None = None  # None: every reading is taken
    read: np.ndarray | None = None  # each tag's last reading, sound or not
    failed: np.ndarray | None = None  # and whether it had failed
    derivation: Derivation | None = None  # the points then have further columns

    @classmethod
    def start(cls, grid: Grid, running: Running | None, running_index: int) -> Self:
        blank, zeros = np.full(len(grid.hold), np.nan), np.zeros(len(grid.hold), np.int64)
        resampler = Resampler.start(grid)
        return cls(resampler, running, running_index, blank, zeros, read=blank, failed=zeros > 0)

    def restarted(self) -> Self:
        cold = self.start(self.resampler.grid, self.running, self.running_index)
        return replace(cold, limits=self.limits, derivation=self.derivation)

    def copy(self) -> Self:
        return replace(self, resampler=replace(self.resampler))

    def push(
        self,
        times: np.ndarray,
        values: np.ndarray,
        wanted: np.ndarray | None = None,
        trusted: np.ndarray | None = None,
    ) -> Points | None:
        """The grid points that these rows complete, and the provisional ones of the `wanted` rows.

        By default those are all the rows that `needs_provisional` marks. In `trusted` rows, such as
        those of a new grade, the tags may stand anywhere, so only a wild reading has failed.
        """
        wanted = self.needs_provisional(times) if wanted is None else wanted
        points, derivation = self._measured(times, values, wanted, trusted), self.derivation
        if points is None or derivation is None:
            return points
        return points._replace(
            values=derivation.values(points.values),
            repeats=derivation.worst(points.repeats),
            failed=derivation.worst(points.failed),
        )

    def _measured(
        self, times: np.ndarray, values: np.ndarray, wanted: np.ndarray, trusted: np.ndarray | None
    ) -> Points | None:
        if self.limits is None or self.read is None or self.failed is None:
            return self._points(times, values, wanted)
        failed = self.limits.failed(values, self.read, self.failed, trusted)
        before, self.read, self.failed = self.failed, _newest(self.read, values), failed[-1].copy()
        if not (np.count_nonzero(failed) or np.count_nonzero(before)):
            return self._points(times, values, wanted)
        # In a shutdown, zeros and leaps are what the transmitters should show.
        wild = self.limits.is_wild(values)
        failed &= wild | ~self._stopped(np.where(wild, np.nan, values))[0][:, None]
        if points := self._points(times, np.where(failed, np.nan, values), wanted):
            rows = times.searchsorted(points.times, "right")
            points.failed[:] = np.concatenate([before[None], failed])[rows]
        return points

    def _points(self, times: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> Points | None:
        grid, resampler = self.resampler.grid, self.resampler
        if not np.count_nonzero(wanted):
            return self._grid_points(times, values)
        needed = wanted if wanted.all() else np.isin(grid.ceil(times), grid.ceil(times[wanted]))
        so_far = resampler.so_far(times[needed], values[needed])[wanted[needed]]
        last = Points(
            times=np.array([NEVER]),
            steps=np.array([self.step]),
            provisional=np.zeros(1, bool),
            values=self.values[None],
            ages=np.array([self.age]),
            off=np.zeros(1, bool),
            idle=np.array([self.idle]),
            repeats=self.repeats[None],
            failed=np.zeros((1, len(self.values)), bool),
        )
        if (points := self._grid_points(times, values)) is None:
            return self._provisional_points(times[wanted], so_far, last)
        added = self._provisional_points(times[wanted], so_far, _joined(last, points))
        merged = _joined(points, added)
        order = merged.times.argsort(kind="stable")
        return Points(*(column[order] for column in merged))

    def while_running(self, values: np.ndarray) -> np.ndarray:
        """Those of the rows that show no shutdown."""
        return values[~self._stopped(values)[0]] if self.running else values

    def needs_provisional(self, times: np.ndarray) -> np.ndarray:
        """Marks those of the next rows for which no grid point holds what they should see."""
        grid = self.resampler.grid
        if grid.last_row == "point":
            return np.zeros(len(times), bool)
        between = times % grid.step != grid.origin % grid.step
        if grid.last_row == "newest":  # a grid point would average it with the row before
            between |= np.diff(times, prepend=self.resampler.latest) < grid.step
        return between

    def _grid_points(self, times: np.ndarray, values: np.ndarray) -> Points | None:
        times, steps, values = self._resampled(times, values)
        if not len(times):
            return None
        off, idle = self._stopped(values)
        starts = (steps != _before(self.step, steps) + 1) | idle | _before(self.idle, idle)
        moved = _moved(values, _before(self.values, values))
        moved[starts] = True
        ages, repeats = run_ages(starts, self.age), run_ages(moved, self.repeats)
        self.step, self.age, self.idle = steps.item(-1), ages.item(-1), idle.item(-1)
        self.values, self.repeats = values[-1].copy(), repeats[-1].copy()
        marks, failed = np.zeros(len(steps), bool), np.zeros(values.shape, bool)
        return Points(times, steps, marks, values, ages, off, idle, repeats, failed)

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
        marks, failed = np.ones(len(times), bool), np.zeros(values.shape, bool)
        return Points(times, grid.steps[last], marks, values, ages, off, idle, repeats, failed)

    def _stopped(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether the unit is off at each point, and whether it is off or has no reading."""
        off, missing = np.zeros(len(values), bool), np.isnan(values)
        if self.running:
            gauge = values[:, self.running_index]
            off = (gauge < self.running.lower) | (gauge > self.running.upper)
        return off, off | missing.all(axis=1) if np.count_nonzero(missing) else off.copy()

    def _resampled(self, times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
        """The points' times, steps and values. Every row needs a point at or before it: after a
        silence, the row itself stands in."""
        grid = self.resampler.grid
        steps, rows = self.resampler.push(times, values)
        if not len(times) or len(steps) == grid.floor(times.item(-1)) - self.step:  # none omitted
            return grid.times(steps), steps, rows
        wanted = grid.floor(times)
        known = np.concatenate([[self.step], steps])
        lacking = known[known.searchsorted(wanted, "right") - 1] != wanted
        extra, first = np.unique(wanted[lacking], return_index=True)
        stand_ins, places = values[lacking][first], steps.searchsorted(extra)
        stand_ins[np.isinf(stand_ins)] = np.nan
        times = np.insert(grid.times(steps), places, times[lacking][first])
        return times, grid.floor(times), np.insert(rows, places, stand_ins, axis=0)


def _before(first: np.ndarray | int, rows: np.ndarray) -> np.ndarray | int:
    """The row before each, in a form that broadcasts against them."""
    return first if len(rows) == 1 else np.concatenate([[first], rows[:-1]])


def _joined(first: Points, second: Points) -> Points:
    return Points(*map(np.concatenate, zip(first, second, strict=True)))


def _newest(before: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each tag's last reading in these rows, else the one before them."""
    if np.count_nonzero(np.isfinite(values[-1])) == len(before):
        return values[-1].copy()
    rows = np.concatenate([values[::-1], before[None]])
    return rows[np.isfinite(rows).argmax(axis=0), np.arange(len(before))]


@np.errstate(over="ignore")
def _moved(values: np.ndarray, before: np.ndarray | int) -> np.ndarray:
    """In float32, since means of equal readings differ in the last digit."""
    return values.astype(np.float32) != np.asarray(before, np.float32)
