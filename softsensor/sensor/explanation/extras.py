"""Asks a sensor for more than its prediction, and takes the step that answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from softsensor.sensor.explanation.ahead import AHEAD, Course, Forecast, variance_of_moves
from softsensor.sensor.explanation.columns import EFFECT
from softsensor.sensor.model import Model
from softsensor.sensor.predictions import Predictions
from softsensor.sensor.state import SensorState, step


@dataclass(frozen=True)
class Extras:
    explain: bool = False
    ahead: int | None = None  # a duration
    course: Course | None = None
    past_course: Course | None = None  # the same, if it holds for earlier rows too

    def empty(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """The columns, for no rows."""
        columns = ["usual", *(EFFECT + name for name in names), "lab_correction"] * self.explain
        return dict.fromkeys(columns + [*AHEAD] * (self.ahead is not None), np.empty(0))

    def step(
        self,
        names: Sequence[str],
        model: Model,
        state: SensorState,
        times: np.ndarray,
        values: np.ndarray,
        levels: tuple[float, ...],
        grades: np.ndarray | None,
    ) -> Predictions:
        """As the plain `step`. `names` are those of the model's inputs."""
        forecasts = []
        if self.ahead is not None:
            forecasts.append(Forecast(model, state, self.ahead, levels[0], self.course))
        said = step(model, state, times, values, levels, grades, forecasts)
        columns = {}
        if self.explain:  # a slow import, which plain predictions do not need
            from softsensor.sensor.explanation.continuous import explained

            columns = explained(model, state.history, times, names)
        for forecast in forecasts:
            moves = variance_of_moves(
                model, state, forecast.later.duration, self.past_course, times
            )
            columns |= forecast.columns(times, np.isnan(said.prediction), moves)
        return replace(said, extras=columns)
