"""Where the quality is going, if the readings stay as they are."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from softsensor.preprocessing.resampling import Grid
from softsensor.sensor.history import History
from softsensor.sensor.model import Model
from softsensor.sensor.monitoring.health import Health
from softsensor.sensor.quantiles import student_t
from softsensor.sensor.state import SensorState

AHEAD = ("ahead", "ahead_lower", "ahead_upper")

_TRIALS, _LONGEST_SPACING = 200, 32  # past forecasts that are judged, and grid steps between them
# By history and duration: the last trials' times and squared misses, which a streamed row reuses.
_JUDGED: WeakKeyDictionary[History, dict[int, dict[int, float]]] = WeakKeyDictionary()

# For inputs that go on changing while the readings stand still, as a batch's age does. From the
# points' times (cases,), their inputs (cases x inputs) and some waits (cases x window), it gives
# the inputs' changes over those waits (cases x window x inputs). Inputs are in plant units.
Course = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class _Later:
    """Stands in for the history, with each row's window as it will be after `duration`."""

    history: History
    grid: Grid
    health: Health
    duration: int
    course: Course | None

    @property
    def window(self) -> int:
        return self.history.window

    def __getitem__(self, name: str) -> np.ndarray:
        return self.history[name]

    def windows(self, rows: np.ndarray, tags: slice | None = None) -> np.ndarray:
        grid, now, places = self.grid, self["times"][rows], np.arange(self.window)
        point = grid.floor if grid.last_row == "point" else grid.ceil
        ends = point(now + self.duration)[:, None]
        sources = np.minimum(places + ends - point(now)[:, None], self.window - 1)
        windows = self.history.windows(rows, tags)[np.arange(len(rows))[:, None], sources]
        if self.course and not tags:
            waits = (grid.times(ends - places[::-1]) - now[:, None]).clip(0, self.duration)
            health, inputs = self.health, windows[..., : len(self.health.scale)]
            changes = self.course(now, inputs[:, -1] * health.scale + health.centre, waits)
            inputs[:] = (inputs + changes / health.scale).clip(*health.limits)
        return windows


def variance_of_moves(
    model: Model, state: SensorState, duration: int, course: Course | None, times: np.ndarray
) -> np.ndarray:
    """What the readings' later moves add to a forecast's variance, for rows at these times.

    It is the mean square of the model's later mean less its forecast, over the last trials that
    had ended by then. Trials start at fixed grid steps, so streamed rows get what a file gets.
    """
    history, grid = state.history, state.stream.resampler.grid
    point = grid.floor if grid.last_row == "point" else grid.ceil
    rows, count = history.grid_rows, int(point(grid.times(0) + duration))
    if not 0 < count < len(rows):
        return np.zeros(len(times))
    steps, idle = history["steps"][rows], history["idle"][rows]
    places = np.flatnonzero(steps[:-count] % min(count, _LONGEST_SPACING) == 0)
    places = places[steps[places + count] == steps[places] + count]
    places = places[~idle[places] & ~idle[places + count]]
    ends = history["times"][rows[places + count]]
    first = max(ends.searchsorted(times[0], "right") - _TRIALS, 0)
    places, ends = places[first:], ends[first:]

    cache = _JUDGED.setdefault(history, {})
    squares = np.array([cache.get(duration, {}).get(end, np.nan) for end in ends.tolist()])
    if len(new := places[np.isnan(squares)]):
        later = cast(History, _Later(history, grid, model.health, duration, course))
        misses = model.at(history, rows[new + count]).mean - model.at(later, rows[new]).mean
        squares[np.isnan(squares)] = misses**2
        cache[duration] = dict(zip(ends[-_TRIALS:].tolist(), squares[-_TRIALS:], strict=True))
    sums, ended = np.append(0, squares.cumsum()), ends.searchsorted(times, "right")
    taken = np.minimum(ended, _TRIALS)
    return (sums[ended] - sums[ended - taken]) / taken.clip(1)


class Forecast:
    """Follows one `step`, and forecasts from each point with the lab results known at that point.

    It is what the sensor would say `duration` later, had every reading and no result come again.
    """

    def __init__(
        self,
        model: Model,
        state: SensorState,
        duration: int,
        level: float,
        course: Course | None = None,
    ) -> None:
        self.model, self.state, self.level = model, state, level
        grid = state.stream.resampler.grid
        self.later = _Later(state.history, grid, model.health, duration, course)
        self.times: list[np.ndarray] = []
        self.tables: list[np.ndarray] = []  # points x (the model's mean, the mean, the half width)

    def __call__(self, count: int, span: slice) -> None:
        """The lab feedback now stands as it does for this span of the last `count` points."""
        history, corrector, later = self.state.history, self.state.corrector, self.later
        if span.start == 0:
            rows = np.arange(history.count - count, history.count)
            self.outputs = self.model.at(cast(History, later), rows)
            self.times.append(history["times"][rows])
            self.steps = later.grid.floor(self.times[-1] + later.duration)
            mean, variance = self.outputs[:2]
            self.tables.append(np.column_stack([mean, mean, np.sqrt(variance)]))
        table = self.tables[-1][span]
        if corrector:
            mean, spread, inflation, _ = corrector.forecast(self.outputs, self.steps, history, span)
            table[:, 1], table[:, 2] = mean, spread * inflation
        table[:, 2] *= abs(self.state.factors((self.level,))[0])

    def at(self, times: np.ndarray) -> np.ndarray:
        """For the rows at these times, as in `tables`: on the model's scale."""
        return np.concatenate(self.tables)[
            np.concatenate(self.times).searchsorted(times, "right") - 1
        ]

    def columns(
        self, times: np.ndarray, off: np.ndarray, moves: np.ndarray
    ) -> dict[str, np.ndarray]:
        """`moves` is the variance that the interval gains, since the readings will not stay."""
        _, mean, reach = np.where(off, np.nan, self.at(times).T)
        reach = np.hypot(reach, student_t(self.level, 1e9) * np.sqrt(moves))
        ends = (mean, mean - reach, mean + reach)
        return {name: self.model.scale.back(end) for name, end in zip(AHEAD, ends, strict=True)}
