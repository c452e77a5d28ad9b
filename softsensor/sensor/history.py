"""The recent points: the model's windows, and what a late lab result is compared with."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from softsensor.preprocessing.lags import cut_windows
from softsensor.preprocessing.stream import Points
from softsensor.sensor.predictions import BLAMED
from softsensor.storage import Stored

_KEPT = ("times", "steps", "provisional", "ages", "off", "idle")
# The other columns: the shape of a row's entry, its type, and what it holds until it is filled in.
_BLANKS: dict[str, tuple[tuple[int, ...], type, float]] = {
    "fault_variance": ((2,), np.float64, 0),  # `Outputs.failed` and `Outputs.beyond`
    "effect": ((), np.float64, 0),  # of all the inputs' faults
    "status": ((), np.int8, 0),
    "blame": ((BLAMED,), np.int32, -1),
    "predicted": ((4,), np.float64, np.nan),  # mean, spread, inflation, the model's spread
}
_SPARE = 256  # rows of room, so that a streamed row seldom moves the others


@dataclass(eq=False)
class History(Stored, id="history"):
    """A table of `Points`. It keeps its last `horizon` rows, and as many grid points."""

    window: int
    horizon: int
    columns: dict[str, np.ndarray]
    count: int = 0
    errors: np.ndarray | None = None  # as in `Checked`, of the last `window` grid points
    grid_rows: np.ndarray = field(init=False, repr=False)  # those that are not provisional

    def __post_init__(self) -> None:
        self.grid_rows = np.flatnonzero(~self["provisional"] if self.count else [])
        for name in _BLANKS.keys() & self.columns:  # the room for further rows
            self.columns[name][self.count :] = _BLANKS[name][2]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name][: self.count]

    def last(self, count: int) -> slice:
        """Where the `columns` have so many of the last rows."""
        return slice(self.count - count, self.count)

    def copy(self) -> Self:
        return replace(self, columns={name: array.copy() for name, array in self.columns.items()})

    def append(self, points: Points, readings: np.ndarray) -> None:
        """Adds these points, with no fault weighed and nothing predicted yet."""
        size, columns = len(readings), self.columns
        if not columns:
            columns |= {name: getattr(points, name)[:0] for name in _KEPT}
            columns["readings"] = readings[:0]  # as the model takes them
            columns |= {name: np.empty((0, *own[0]), own[1]) for name, own in _BLANKS.items()}
        if self.count + size > len(columns["steps"]):
            self.forget(room=size + _SPARE)
        added = slice(self.count, self.count + size)
        columns["readings"][added] = readings
        for name in _KEPT:
            columns[name][added] = getattr(points, name)
        on_grid = np.arange(added.start, added.stop)
        if np.count_nonzero(points.provisional):
            on_grid = on_grid[~points.provisional]
        self.grid_rows, self.count = np.concatenate([self.grid_rows, on_grid]), added.stop

    def forget(self, room: int = 0) -> None:
        recent = max(self.count - self.horizon - 1, 0)
        older = self.grid_rows[-self.horizon - self.window - 1 :]
        kept = np.concatenate([older[older < recent], np.arange(recent, self.count)])
        for name, array in self.columns.items():
            spare = np.zeros((room, *array.shape[1:]), array.dtype)
            self.columns[name] = np.concatenate([array.take(kept, axis=0), spare])
        self.count = len(kept)
        self.__post_init__()

    def has_forgotten(self, time: int) -> bool:
        rows = self.grid_rows
        return len(rows) >= self.horizon and time < self["times"][rows[-self.horizon]]

    def find(self, sampled: np.ndarray, known: np.ndarray) -> np.ndarray:
        """The row that each lab result is compared with: the last at or before its sample time.

        Where `horizon` rows have come by the time that it is known, it is the last grid point.
        """
        times, grid_rows = self["times"], self.grid_rows
        rows = (times.searchsorted(sampled, "right") - 1).clip(0)
        late = times.searchsorted(known) - rows > self.horizon
        rows[late] = grid_rows[(grid_rows.searchsorted(rows[late], "right") - 1).clip(0)]
        return rows

    def usable(self, rows: np.ndarray) -> np.ndarray:
        """Whether each row is still there with its whole window, and is not idle."""
        whole = np.minimum(self["ages"][rows], self.window - 1) <= self.points_before(rows)
        return whole & ~self["idle"][rows]

    def points_before(self, rows: np.ndarray) -> np.ndarray:
        """How many of the table's grid points are earlier than each row."""
        times = self["times"]
        return self.grid_rows.searchsorted(times.searchsorted(times[rows]))

    def windows(self, rows: np.ndarray, tags: slice | None = None) -> np.ndarray:
        """Cases x window x tags, oldest first: the grid points before each row, then the row."""
        if len(self.grid_rows) == self.count and not tags:
            columns = self.columns
            return cut_windows(columns["readings"], rows, columns["ages"][rows], self.window)
        lags = self._lags(rows)
        earlier = self.grid_rows.take(self.points_before(rows)[:, None] - lags, mode="clip")
        readings, places = self["readings"], np.where(lags, earlier, rows[:, None])
        return readings[places, tags] if tags else readings.take(places, 0)

    def with_errors(self, count: int, errors: np.ndarray | None) -> np.ndarray:
        """Takes the errors of the last `count` rows, and returns them after the `window` before."""
        shape = next(each for each in (errors, self.errors) if each is not None).shape[1:]
        before = np.zeros((self.window, *shape), np.float32) if self.errors is None else self.errors
        errors = np.zeros((count, *shape), np.float32) if errors is None else errors
        newest = errors[np.flatnonzero(~self["provisional"][-count:])[-self.window :]]
        kept = np.concatenate([before[len(newest) :], newest])
        self.errors = kept if kept.any() else None
        return np.concatenate([before, errors])

    def error_windows(self, count: int, faulty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the last `count` rows may have a fault in their window, and those windows.

        `faulty` marks rows of what `with_errors` returned, and the windows are places in that.
        """
        # The places of the grid points, and for each row how many of them are earlier.
        times, is_point = self["times"][-count:], ~self["provisional"][-count:]
        points = np.concatenate([np.arange(self.window), self.window + np.flatnonzero(is_point)])
        ends = self.window + times[is_point].searchsorted(times)
        faults = np.concatenate([[0], faulty[points].cumsum()])
        rows = np.flatnonzero(faulty[-count:] | (faults[ends] > faults[ends - self.window + 1]))
        lags = self._lags(rows + self.count - count)
        earlier = points.take(ends[rows, None] - lags, mode="clip")
        return rows, np.where(lags, earlier, self.window + rows[:, None])

    def _lags(self, rows: np.ndarray) -> np.ndarray:
        """Rows x window: how many grid points back each place of a window lies."""
        return np.minimum(np.arange(self.window - 1, -1, -1), self["ages"][rows, None])
