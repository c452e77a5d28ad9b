"""What a sensor says about one streamed row."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from softsensor.sensor.explanation.columns import EFFECT
from softsensor.sensor.predictions import Predictions


class Prediction(NamedTuple):
    """What `add_row` returns: a named tuple whose numbers are in the target's unit.

    Attributes:
        time: The time as it was given, or the row's number.
        prediction, std: The prediction and its standard deviation. They are NaN only where the
            status is `off`.
        lower, upper: The interval.
        status: Whether the number can be used: `ok`, or the cause that matters most.
        blame: The tags behind the status.
    """

    time: Any
    prediction: float
    std: float
    lower: float
    upper: float
    status: str
    blame: tuple[str, ...]

    @classmethod
    def of(cls, said: Predictions, time: Any, tags: Sequence[str]) -> "Prediction":
        """From the sensor's answer for one row."""
        lower, upper = said.bounds[0, 0].tolist()
        blame = tuple(tags[tag] for tag in said.blame[0].tolist() if tag >= 0)
        numbers = said.prediction.item(), said.std.item(), lower, upper
        if said.extras:
            return DetailedPrediction((time, *numbers, said.status[0], blame), said.extras)
        return cls(time, *numbers, said.status[0], blame)


class DetailedPrediction(Prediction):
    """The `Prediction` of `add_row` with `explain` or `ahead`, which has further attributes.

    Attributes:
        usual, effects, lab_correction: With `explain`, the parts that add up to the prediction.
            `effects` is a dictionary by tag.
        ahead, ahead_lower, ahead_upper: With `ahead`, the later quality and its interval.
        columns: All of these, under the names of the columns of `predict`.
    """

    columns: dict[str, float]
    usual: float
    effects: dict[str, float]
    lab_correction: float
    ahead: float
    ahead_lower: float
    ahead_upper: float

    def __new__(cls, plain: tuple, columns: Mapping[str, Any]) -> Self:
        self = super().__new__(cls, *plain)
        self.columns = {name: np.asarray(value).item() for name, value in columns.items()}
        for name, value in self.columns.items():
            if name.startswith(EFFECT):
                vars(self).setdefault("effects", {})[name.removeprefix(EFFECT)] = value
            else:
                setattr(self, name, value)
        return self

    def __reduce__(self) -> tuple:
        return type(self), (tuple(self), self.columns)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, columns={self.columns})"
