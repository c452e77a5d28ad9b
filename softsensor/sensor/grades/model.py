"""The fitted model of a sensor with grades. Each row of its windows ends in the grade's number."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from softsensor.models.grades.predictor import GradedPredictor
from softsensor.preprocessing.stream import Points, StreamPreprocessor
from softsensor.sensor.grades.tracker import GradeRows
from softsensor.sensor.history import History
from softsensor.sensor.model import Model, Outputs
from softsensor.sensor.monitoring.health import FAULTS, Checked
from softsensor.sensor.predictions import Status

_OUTSIDE = np.array(FAULTS) == Status.outside_training
_DONE = 0.9  # of a transition, by when the tags have reached their new operating points
_LEAST_SETTLING = 0.25  # of the window


@dataclass(frozen=True, eq=False, kw_only=True)
class GradedModel(Model, id="graded_model"):
    predictor: GradedPredictor
    level_variances: tuple[float, ...]  # what training left unknown of each place's level

    def expand(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The basis has the drivers' departures, each grade's share, and then the model's own."""
        mean, variance, stretch, basis = super().expand(windows)
        predictor, numbers = self.predictor, windows[:, -1, -1].long()
        drivers = predictor.points.departures(windows[:, -1, :-1], numbers)
        parts = [drivers.index_select(1, self.drivers), predictor.shares(windows)]
        basis = torch.cat([*parts, basis[:, len(self.drivers) :]], dim=1)
        # A new grade's readings are all unusual. Its own errors say how far to trust the model.
        return mean, variance, torch.where(numbers < predictor.trained, stretch, 1.0), basis

    def at(self, history: History, rows: np.ndarray) -> Outputs:
        outputs = super().at(history, rows)
        numbers = history.windows(rows, slice(-1, None))
        with torch.inference_mode():
            added = self.predictor.change_variance(numbers).double().numpy()
        return outputs._replace(failed=outputs.failed + added)

    def push(
        self, stream: StreamPreprocessor, times: np.ndarray, values: np.ndarray, grades: GradeRows
    ) -> tuple[Points, Checked] | None:
        """The points of these rows, and their readings as this model takes them.

        Readings unlike those of training are no fault in a new grade, or during a change.
        """
        trained, step = self.predictor.trained, stream.resampler.grid.step
        if not (points := stream.push(times, values, trusted=grades.numbers[1:] >= trained)):
            return None
        (rows, errors), (_, numbers, changed) = self.health.check(points), grades.at(points.times)
        if errors is not None:
            excused = (numbers >= trained) | (points.times <= changed + self._settling * step)
            errors[np.ix_(excused, _OUTSIDE)] = 0
        return points, Checked(with_numbers(rows, numbers), errors)

    @cached_property
    def _settling(self) -> int:
        """In grid steps."""
        done = self.predictor.response.flip(0).cumsum(0)
        return max(int((done < _DONE).sum()), int(_LEAST_SETTLING * len(done)))


def with_numbers(rows: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return np.column_stack([rows, numbers.astype(np.float32)])
