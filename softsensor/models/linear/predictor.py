"""The predictor of every linear model."""

from dataclasses import dataclass, field

from torch import Tensor

from softsensor.preprocessing.arrays import Array, dot, filled, in_both, library
from softsensor.preprocessing.lags import flattened
from softsensor.storage import Stored


@dataclass(frozen=True, eq=False)
class Linear(Stored, id="linear"):
    """mean = Σ weights × inputs + intercept, with a constant variance."""

    weights: Tensor  # shaped as one case: window x tags, or a batch's columns
    intercept: float
    variance: float
    _weights: dict = field(init=False, repr=False)

    takes_arrays = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "_weights", in_both(self.weights.flatten()))

    def __call__(self, inputs: Array) -> tuple[Array, Array]:
        mean = dot(flattened(inputs), *self._weights[library(inputs)]) + self.intercept
        return mean, filled(mean, self.variance)
