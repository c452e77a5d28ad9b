"""Where the quality is going, if the readings stay as they are."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from softsensor.preprocessing.resampling import Grid
from softsensor.sensor.history import History
from softsensor.sensor.model import Model
from softsensor.sensor.monitoring.health import Health
from softsensor.sensor.state import SensorState

AHEAD = ("ahead", "ahead_lower", "ahead_upper")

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

    def windows(self, rows: np.ndarray, tags: slice | None = None) -> Tensor:
        grid, now, places = self.grid, self["times"][rows], np.arange(self.window)
        point = grid.floor if grid.last_row == "point" else grid.ceil
        ends = point(now + self.duration)[:, None]
        sources = np.minimum(places + ends - point(now)[:, None], self.window - 1)
        windows = self.history.windows(rows, tags).numpy()[np.arange(len(rows))[:, None], sources]
        if self.course and not tags:
            waits = (grid.times(ends - places[::-1]) - now[:, None]).clip(0, self.duration)
            health, inputs = self.health, windows[..., : len(self.health.scale)]
            changes = self.course(now, inputs[:, -1] * health.scale + health.centre, waits)
            inputs[:] = (inputs + changes / health.scale).clip(*health.limits)
        return torch.from_numpy(windows)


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

    def columns(self, times: np.ndarray, off: np.ndarray) -> dict[str, np.ndarray]:
        _, mean, reach = np.where(off, np.nan, self.at(times).T)
        ends = (mean, mean - reach, mean + reach)
        return {name: self.model.scale.back(end) for name, end in zip(AHEAD, ends, strict=True)}
