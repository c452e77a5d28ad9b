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

# Under log=true, results at or near zero would be the outliers that a model attends to most. An
# offset then lifts the least one to this share of the lower quartile of the others.
_LEAST_SHARE = 1 / 3
_FENCE = 3.0  # Tukey's "far out": interquartile ranges of the logarithms, below their quartile
_NEGLIGIBLE = 1e-6  # of the largest result: as good as zero
_HEADROOM = 2.0  # times the largest result: up to there, log=true is a pure logarithm


@dataclass(frozen=True)
class Logarithm(Stored, id="logarithm"):
    """z = sign log(u) with u = sign y + offset, continued along its tangents outside low..high.

    So every result has a z, and a prediction far from training grows in a straight line. A sign of
    -1 suits a quality that crowds against an upper limit, as a purity does.
    """

    offset: float
    low: float
    high: float
    sign: float = 1.0

    def forward(self, values: np.ndarray) -> np.ndarray:
        shifted = self.sign * values + self.offset
        inside = shifted.clip(self.low, self.high)
        return self.sign * (np.log(inside) + (shifted / inside - 1))

    def back(self, values: Values) -> Values:
        logs = values if self.sign > 0 else -values
        inside = logs.clip(math.log(self.low), math.log(self.high))
        shifted = math.e**inside * (1 + (logs - inside))
        return shifted - self.offset if self.sign > 0 else self.offset - shifted


@dataclass(frozen=True)
class TargetScale(Stored, id="target_scale"):
    """Takes a logarithm, if there is one, and then standardises."""

    target: Target
    centre: float = 0.0
    scale: float = 1.0
    least: float = 0.0  # under log=true, stands in for a result of zero or less
    logarithm: Logarithm | None = None

    def forward(self, values: np.ndarray) -> np.ndarray:
        if self.target.log:
            values = np.where(values > 0, values, self.least)
        if self.logarithm:
            values = self.logarithm.forward(values)
        return (values - self.centre) / self.scale

    def back(self, values: Values) -> Values:
        """A prediction or an end of its interval, in plant units and within the target's bounds."""
        lower, upper = self.target.lower, self.target.upper
        lower = max(lower or 0.0, 0.0) if self.target.log else lower
        values = self._unbounded(values)
        if lower is None and upper is None:
            return values
        return values.clip(-np.inf if lower is None else lower, np.inf if upper is None else upper)

    def back_std(self, mean: Values, std: Values) -> Values:
        """A spread in plant units; under a logarithm, half the width of mean ± std."""
        if self.logarithm:
            return (self._unbounded(mean + std) - self._unbounded(mean - std)) / 2
        return std * self.scale

    def _unbounded(self, values: Values) -> Values:
        values = values * self.scale + self.centre
        return self.logarithm.back(values) if self.logarithm else values


def fit_target_scale(
    target: Target, values: np.ndarray, standardise: bool = True, logarithm: Logarithm | None = None
) -> TargetScale:
    """`logarithm` is one that training chose."""
    least = 0.0
    if target.log:
        logarithm = logarithm or requested_logarithm(target, values)
        least = 0.0 if logarithm.offset else float(values.min()) / 2
    if not standardise:
        return TargetScale(target, least=least, logarithm=logarithm)
    values = logarithm.forward(values) if logarithm else values
    centre, spread = float(values.mean()), float(values.std())
    if spread <= 1e-12 * abs(centre):  # a constant target
        spread = 1e-6 * abs(centre) or 1e-6
    return TargetScale(target, centre, spread, least, logarithm)


def requested_logarithm(target: Target, values: np.ndarray) -> Logarithm:
    """That of log=true: a plain one, unless there are results at or near zero."""
    if values.min() < 0 or values.max() == 0:
        raise SoftSensorError(
            f"{target.name} has results of {values.min():g}, so it has no logarithm. "
            "Turn the log transform off."
        )
    least, most = float(values.min()), float(values.max())
    lower, upper = np.quantile(values[values > _NEGLIGIBLE * most], [0.25, 0.75]).tolist()
    is_far_out = least < lower * (lower / upper) ** _FENCE
    offset = max(_LEAST_SHARE * lower - least, 0.0) if is_far_out else 0.0
    return Logarithm(offset, _NEGLIGIBLE * (least + offset), _HEADROOM * most + offset)
