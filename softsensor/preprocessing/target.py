"""The scale on which models see the target, and the way back to the plant's units."""

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from softsensor.data.record import Target
from softsensor.errors import SoftSensorError
from softsensor.storage import Stored

Values = TypeVar("Values", np.ndarray, torch.Tensor)


@dataclass(frozen=True)
class TargetScale(Stored, id="target_scale"):
    """Takes the logarithm if the target asks for it, then standardises."""

    target: Target
    centre: float = 0.0
    scale: float = 1.0
    least: float = 0.0  # stands in for a result of zero or less under the logarithm

    def forward(self, values: np.ndarray) -> np.ndarray:
        if self.target.log:
            values = np.log(np.where(values > 0, values, self.least))
        return (values - self.centre) / self.scale

    def back(self, values: Values) -> Values:
        """A prediction or an end of its interval, in plant units and within the target's bounds."""
        lower, upper = self.target.lower, self.target.upper
        values = self._unbounded(values)
        if lower is None and upper is None:
            return values
        return values.clip(-np.inf if lower is None else lower, np.inf if upper is None else upper)

    def back_std(self, mean: Values, std: Values) -> Values:
        """A spread in plant units; under the logarithm, half the width of mean ± std."""
        if self.target.log:
            return (self._unbounded(mean + std) - self._unbounded(mean - std)) / 2
        return std * self.scale

    def _unbounded(self, values: Values) -> Values:
        if self.target.log:
            reach = 30 / self.scale  # keeps a wild extrapolation finite
            return math.e ** (values.clip(-reach, reach) * self.scale + self.centre)
        return values * self.scale + self.centre


def fit_target_scale(target: Target, values: np.ndarray, standardise: bool = True) -> TargetScale:
    least = 0.0
    if target.log:
        if values.min() < 0 or values.max() == 0:
            raise SoftSensorError(
                f"{target.name} has results of {values.min():g}, so it has no logarithm. "
                "Turn the log transform off."
            )
        least = float(values[values > 0].min()) / 2
    if not standardise:
        return TargetScale(target, least=least)
    values = TargetScale(target, least=least).forward(values)
    centre, spread = float(values.mean()), float(values.std())
    if spread <= 1e-12 * abs(centre):  # a constant target
        spread = 1e-6 * abs(centre) or 1e-6
    return TargetScale(target, centre, spread, least)
