"""What a sensor says about one streamed row."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from softsensor.sensor.explanation.columns import EFFECT
from softsensor.sensor.predictions import Predictions


class Prediction(NamedTuple):
    """For one row, in the target's units. The numbers are NaN only where the status is `off`."""

    time: Any  # as it was given, or the row's number
    prediction: float
    std: float
    lower: float
    upper: float
    status: str
    blame: tuple[str, ...]  # the tags behind the status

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
    """With `explain`, it also has `usual`, `effects` (by tag) and `lab_correction`. With `ahead`,
    it has `ahead`, `ahead_lower` and `ahead_upper`. `columns` has all under `predict`'s names."""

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
