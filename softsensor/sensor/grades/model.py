"""The fitted model of a sensor with grades. Each row of its windows ends in the grade's number."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softsensor.models.grades.predictor import GradedPredictor
from softsensor.preprocessing.arrays import needs_tensors
from softsensor.preprocessing.stream import Points, StreamPreprocessor
from softsensor.sensor.grades.tracker import GradeRows
from softsensor.sensor.history import History
from softsensor.sensor.model import Model, Outputs
from softsensor.sensor.monitoring.health import FAULTS, Checked
from softsensor.sensor.predictions import Status

_OUTSIDE = np.array(FAULTS) == Status.outside_training
_STUCK = FAULTS.index(Status.input_stuck)
_DONE = 0.9  # of a transition, by when the tags have reached their new operating points
_LEAST_SETTLING = 0.25  # of the window


@dataclass(frozen=True, eq=False, kw_only=True)
class GradedModel(Model, id="graded_model"):
    predictor: GradedPredictor
    level_variances: tuple[float, ...]  # what training left unknown of each place's level
    rests: np.ndarray  # trained grades x tags: whether the tag stands still in that grade

    @needs_tensors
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
        numbers = torch.from_numpy(history.windows(rows, slice(-1, None)))
        with torch.inference_mode():
            added = self.predictor.change_variance(numbers).double().numpy()
        return outputs._replace(failed=outputs.failed + added)

    def push(
        self, stream: StreamPreprocessor, times: np.ndarray, values: np.ndarray, grades: GradeRows
    ) -> tuple[Points, Checked] | None:
        """The points of these rows, and their readings as this model takes them."""
        trained, step = self.predictor.trained, stream.resampler.grid.step
        if not (points := stream.push(times, values, trusted=grades.numbers[1:] >= trained)):
            return None
        (rows, errors), grades = self.health.check(points), grades.at(points.times)
        if errors is not None:
            self.excuse(errors, grades, step)
        return points, Checked(with_numbers(rows, grades.numbers), errors)

    def excuse(self, errors: np.ndarray, grades: GradeRows, step: int) -> None:
        """Clears those faults (points x FAULTS x tags) that the grade explains.

        Unusual readings are no fault in a new grade or during a change, and nor is a tag that
        stands still in a grade that leaves it unused.
        """
        trained = self.predictor.trained
        settling = max(
            self.predictor.rows_until(_DONE), _LEAST_SETTLING * len(self.predictor.response)
        )
        unsettled = (grades.numbers >= trained) | (
            grades.times <= grades.changed + int(settling) * step
        )
        errors[np.ix_(unsettled, _OUTSIDE)] = 0
        rests = self.rests[grades.numbers.clip(max=trained - 1)]
        errors[:, _STUCK][np.where(unsettled[:, None], self.rests.any(axis=0), rests)] = 0


def with_numbers(rows: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return np.column_stack([rows, numbers.astype(np.float32)])
