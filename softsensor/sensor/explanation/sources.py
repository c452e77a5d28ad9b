"""Looks ahead where another quality's estimate is an input, which goes on moving by itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from softsensor.preprocessing.resampling import Grid
from softsensor.sensor.explanation.ahead import Course, Forecast
from softsensor.sensor.explanation.extras import Extras
from softsensor.sensor.model import Model
from softsensor.sensor.predictions import Predictions
from softsensor.sensor.state import SensorState, step

_KNOTS = 8  # times within a window at which a source is forecast; a line joins them


@dataclass(frozen=True)
class SourcePath(Extras):
    """Asks for `path`, rows x waits x 2: the model's mean and the lab correction, on the model's
    scale, so long after each row."""

    waits: tuple[int, ...] = ()

    @classmethod
    def until(cls, ahead: int, grid: Grid) -> "SourcePath":
        steps = np.linspace(0, min(ahead // grid.step, grid.window), _KNOTS + 1).round()
        return cls(waits=tuple(sorted({*(int(each) * grid.step for each in steps), ahead})))

    def step(
        self, names: Sequence[str], model: Model, state: SensorState, times: np.ndarray, *rest: Any
    ) -> Predictions:
        forecasts = [Forecast(model, state, wait, 0.95) for wait in self.waits]
        values, levels, grades = rest
        said = step(model, state, times, values, levels, grades, forecasts)
        path = np.stack([forecast.at(times)[:, :2] for forecast in forecasts], axis=1)
        return replace(said, extras={"path": np.diff(path, axis=2, prepend=0)})

    def course_of(self, times: np.ndarray, paths: np.ndarray, first: int) -> Course:
        """`paths` (rows x waits x inputs) are those of the inputs from number `first` on."""
        moves, last = np.nan_to_num(paths - paths[:, :1]), len(self.waits) - 1

        def changes(now: np.ndarray, inputs: np.ndarray, waits: np.ndarray) -> np.ndarray:
            rows = (times.searchsorted(now, "right") - 1).clip(0)[:, None]
            share, knots = np.modf(np.interp(waits, self.waits, np.arange(last + 1))[..., None])
            knots = knots[..., 0].astype(int)
            before, after = moves[rows, knots], moves[rows, np.minimum(knots + 1, last)]
            others = first, inputs.shape[1] - first - paths.shape[2]
            return np.pad(before + share * (after - before), ((0, 0), (0, 0), others))

        return changes
