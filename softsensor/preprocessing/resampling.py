"""Readings at any spacing onto a regular grid, using the past only."""

from dataclasses import dataclass
from typing import Literal, Self, TypeVar

import numpy as np

from softsensor.errors import SoftSensorError
from softsensor.storage import Stored

MAX_CELLS = 500_000_000  # grid rows x tags
FOREVER = 2**60  # a hold that never ends

Ints = TypeVar("Ints", int, np.ndarray)

NEVER = -(2**62)
_BLOCK = 2**16  # cells worked on at once, to stay in the cache


@dataclass(frozen=True, eq=False)
class Grid(Stored, id="grid"):
    """Point number k stands at the time `origin + k * step`."""

    step: int
    origin: int
    window: int  # rows that the model sees
    hold: np.ndarray  # for each tag, how long a reading stands in for missing ones
    # What ends the window of a row between two points: each tag's mean or newest reading since
    # the last point or, in sensors of formats 1 and 2, that point.
    last_row: Literal["mean", "newest", "point"] = "point"

    @property
    def gap(self) -> int:
        """The longest silence of all tags that the grid bridges."""
        return int(self.hold.min())

    def floor(self, times: Ints) -> Ints:
        """The last point at or before each time."""
        return (times - self.origin) // self.step

    def ceil(self, times: Ints) -> Ints:
        """The first point at or after each time: the one that a reading counts towards."""
        return -((self.origin - times) // self.step)

    def times(self, steps: Ints) -> Ints:
        return self.origin + steps * self.step


def check_size(rows: int, tags: int) -> None:
    if rows * tags > MAX_CELLS:
        raise SoftSensorError(
            f"The grid would have {rows:,} rows of {tags} tags, and the limit is {MAX_CELLS:,} "
            "values. Give a longer step, a shorter hold, fewer tags or a shorter period."
        )


@dataclass(eq=False)
class Resampler(Stored, id="resampler"):
    """Turns a stream of readings into grid rows. Any chunking gives the very same rows.

    The row at time T holds each tag's mean over (T - step, T], else its last reading while that
    is within its hold, else NaN. Points after a silence longer than `grid.gap` are omitted.
    """

    grid: Grid
    last: np.ndarray  # each tag's last good reading
    seen: np.ndarray  # and its time
    total: np.ndarray  # of the readings that count towards point `next`
    count: np.ndarray
    next: int  # the first point that is not complete
    latest: int = NEVER  # the time of the last row pushed

    @classmethod
    def start(cls, grid: Grid) -> Self:
        tags = len(grid.hold)
        last, seen = np.full(tags, np.nan), np.full(tags, NEVER)
        return cls(grid, last, seen, np.zeros(tags), np.zeros(tags), grid.ceil(NEVER // 2))

    def push(self, times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers and rows of the points that these later readings complete."""
        tags = len(self.last)
        if len(times) and times.item(0) <= self.latest:
            raise SoftSensorError("Readings must come in time order, each time once.")
        if not len(times):
            return np.empty(0, np.int64), np.empty((0, tags))
        if self._is_on_grid(times) and np.count_nonzero(np.isfinite(values)) == values.size:
            self.last, self.seen = values[-1].astype(float), times[-1:].repeat(tags)
            self._advance(times.item(-1))
            return np.arange(self.next - len(times), self.next), values.astype(float)
        if len(times) == 1 and times[0] <= self.grid.times(self.next + 2):
            return self._push_row(int(times[0]), values[0])
        bridged = np.minimum(np.diff(times), self.grid.gap + self.grid.step).sum()
        check_size(int(bridged) // self.grid.step, tags)
        size = max(64, _BLOCK // tags)
        blocks = [
            self._push_block(times[start : start + size], values[start : start + size])
            for start in range(0, len(times), size)
        ]
        steps, rows = map(np.concatenate, zip(*blocks, strict=True))
        return steps, rows

    def so_far(self, times: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each of the next rows, each tag's mean or newest reading since the last point.

        That is over (T - step, t] for a row at t in (T - step, T], and NaN for a tag not read.
        """
        good, averages = np.isfinite(values), self.grid.last_row == "mean"
        read = self.count > 0
        carried = (self.total, self.count) if averages else (np.where(read, self.last, 0.0), read)
        total = np.concatenate([carried[0][None], np.where(good, values, 0.0)])
        count = np.concatenate([carried[1][None], good], dtype=float)
        points = np.concatenate([[self.next], self.grid.ceil(times), [NEVER]])
        continues = points[1:] == points[:-1]  # whether the next row counts towards the same point
        rows = np.flatnonzero(continues & np.concatenate([[True], ~continues[:-1]]))
        while len(rows):  # the second row of every point, then the third, and so on
            kept = averages | ~good[rows]
            total[rows + 1] += kept * total[rows]
            count[rows + 1] += kept * count[rows]
            rows = rows[continues[rows + 1]] + 1
        return np.divide(total[1:], count[1:], out=np.full(good.shape, np.nan), where=count[1:] > 0)

    def _advance(self, time: int) -> None:
        self.latest, self.next = time, self.grid.floor(time) + 1

    def _is_on_grid(self, times: np.ndarray) -> bool:
        """Whether the times are exactly the next points."""
        first = self.grid.floor(int(times[0])) if self.latest == NEVER else self.next
        return (
            times.item(0) == self.grid.times(first)
            and not np.count_nonzero(self.count)
            and (len(times) == 1 or bool((np.diff(times) == self.grid.step).all()))
        )

    def _push_row(self, time: int, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`_push_block` for one row, with fewer array operations."""
        own = self.grid.ceil(time)
        points = [self._close(step) for step in range(self.next, own)]
        good = np.isfinite(row)
        self.last, self.seen = np.where(good, row, self.last), np.where(good, time, self.seen)
        self.total, self.count = self.total + np.where(good, row, 0.0), self.count + good
        if self.grid.times(own) == time:
            points.append(self._close(own))
        self._advance(time)
        kept = dict(point for point in points if point is not None)
        return np.array([*kept], np.int64), np.array([*kept.values()]).reshape(-1, len(row))

    def _close(self, step: int) -> tuple[int, np.ndarray] | None:
        age = self.grid.times(step) - self.seen
        fresh = self.count > 0
        if not np.count_nonzero(fresh) and age.min() > self.grid.gap:
            return None
        row = np.where(age <= self.grid.hold, self.last, np.nan)
        np.divide(self.total, self.count, out=row, where=fresh)
        self.total, self.count = np.zeros(len(row)), np.zeros(len(row))
        return step, row

    def _push_block(self, times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
        good = np.isfinite(values)
        steps = self._points(times[good.any(axis=1)], int(times[-1]))
        total, count = self._sums(steps, times, values, good)
        fresh = count[:-1] > 0
        rows = total[:-1] / np.maximum(count[:-1], 1)

        tags = np.flatnonzero(~(good[-1] & fresh.all(axis=0)))  # those with a reading to hold
        # For each row and tag, the last good reading: 0 is the one before this block.
        source = np.zeros((len(times) + 1, len(tags)), np.intp)
        source[1:] = good[:, tags] * np.arange(1, len(times) + 1)[:, None]
        point_times = self.grid.times(steps)
        ends = np.append(np.searchsorted(times, point_times, "right"), len(times))
        source = np.maximum.accumulate(source, axis=0)[ends]
        last = np.where(source > 0, values[source - 1, tags], self.last[tags])
        seen = np.where(source > 0, times[source - 1], self.seen[tags])
        held = np.where(point_times[:, None] - seen[:-1] <= self.grid.hold[tags], last[:-1], np.nan)
        rows[:, tags] = np.where(fresh[:, tags], rows[:, tags], held)

        self.last, self.seen = values[-1].astype(float), np.full(len(self.seen), times[-1])
        self.last[tags], self.seen[tags] = last[-1], seen[-1]
        self.total, self.count = total[-1].copy(), count[-1].copy()
        self._advance(int(times[-1]))
        return steps, rows

    def _points(self, heard: np.ndarray, until: int) -> np.ndarray:
        """The new complete points, given the times at which any tag was read."""
        grid = self.grid
        heard = np.append(self.seen.max(), heard)
        first = grid.ceil(heard)
        last = np.maximum(first, grid.floor(heard + grid.gap))
        last = np.minimum(last, np.append(first[1:] - 1, grid.floor(until)))
        first = np.maximum(first, self.next)
        counts = np.maximum(last - first + 1, 0)
        check_size(int(counts.sum()), len(self.last))
        return np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())

    def _sums(
        self, steps: np.ndarray, times: np.ndarray, values: np.ndarray, good: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Totals and counts for each point, and in a last row for the one still open.

        `bincount` adds in order, so the rounding does not depend on the chunks.
        """
        tags = len(self.last)
        slots = np.searchsorted(steps, np.append(self.next, self.grid.ceil(times)))
        cells = (slots[:, None] * tags + np.arange(tags)).ravel()
        total, count = (
            np.bincount(cells, np.vstack(parts).ravel(), (len(steps) + 1) * tags).reshape(-1, tags)
            for parts in ((self.total, np.where(good, values, 0.0)), (self.count, good))
        )
        return total, count
