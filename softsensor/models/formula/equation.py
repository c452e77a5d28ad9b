"""The fitted formula. For each input u, with its dead time d and its filter factor a:

    f(t) = a f(t - 1) + (1 - a) u(t - d),      mean = intercept + Σ gain f

The filter starts at the window's oldest row, so the window is made long enough for that to show
in no digit that matters.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from softsensor.storage import Stored

_FORGOTTEN = 1e-6  # the weight that a filter may still give to rows before the window


@dataclass(frozen=True)
class Term(Stored, id="formula_term"):
    """A tag, its logarithm, or its ratio to another tag."""

    tag: int
    log: bool = False
    divisor: int | None = None

    @property
    def tags(self) -> tuple[int, ...]:
        return (self.tag,) if self.divisor is None else (self.tag, self.divisor)

    @property
    def is_plain(self) -> bool:
        return not self.log and self.divisor is None

    def among(self, tags: list[int]) -> "Term":
        return Term(tags[self.tag], self.log, None if self.divisor is None else tags[self.divisor])

    def of(self, readings: Tensor, zeros: np.ndarray, floors: np.ndarray) -> Tensor:
        """Its values in readings of ... x tags. Each tag's `zeros` is its plant's zero there."""
        values = [readings[..., tag].clamp(min=float(floors[tag])) for tag in self.tags]
        if self.is_plain:
            return values[0]
        amounts = [value - float(zeros[tag]) for value, tag in zip(values, self.tags, strict=True)]
        return amounts[0].log() if self.log else amounts[0] / amounts[1]


@dataclass(frozen=True)
class Input(Stored, id="formula_input"):
    term: Term
    dead_time: int  # in steps
    factor: float
    gain: float = 0.0
    gain_range: tuple[float, float] = (0.0, 0.0)  # at 95%

    @property
    def memory(self) -> int:
        """The rows that it depends on."""
        fading = math.log(_FORGOTTEN) / math.log(self.factor) if self.factor else 0
        return self.dead_time + math.ceil(fading) + 1

    def weights(self, window: int) -> Tensor:
        """Of each row in f, oldest first. They add up to 1."""
        later = torch.arange(window - 1 - self.dead_time, -1, -1, dtype=torch.float64)
        weights = self.factor**later
        weights[1:] *= 1 - self.factor
        return torch.cat([weights, torch.zeros(self.dead_time)])


@dataclass(frozen=True, eq=False)
class Equation(Stored, id="formula"):
    inputs: tuple[Input, ...]
    intercept: float
    variance: float
    zeros: np.ndarray  # for each tag, as the model takes it
    floors: np.ndarray  # a lower reading counts as this, which keeps logarithms and ratios finite
    errors: tuple[float, ...]  # the cross-validated RMSE with 0, 1, 2, ... inputs
    # With grades: each one's level, and how its share moves. `GradedPredictor` adds that part.
    levels: tuple[float, ...] = ()
    transition: Input | None = None
    _weights: list[Tensor] = field(init=False, repr=False, default_factory=list)

    def __post_init__(self) -> None:
        self._weights.extend(
            (each.gain * each.weights(each.memory)).float() for each in self.inputs
        )

    @property
    def memory(self) -> int:
        return max((each.memory for each in (*self.inputs, self.transition) if each), default=1)

    @property
    def columns(self) -> list[int]:
        """The places of the tags that it uses, in the order of its inputs."""
        return [*dict.fromkeys(tag for each in self.inputs for tag in each.term.tags)]

    def among(self, tags: list[int], count: int) -> "Equation":
        """For windows of `count` tags, in which its own have these places."""
        zeros, floors = np.zeros((2, count))
        zeros[tags], floors[tags] = self.zeros, self.floors
        inputs = tuple(replace(each, term=each.term.among(tags)) for each in self.inputs)
        return replace(self, inputs=inputs, zeros=zeros, floors=floors)

    def __call__(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        mean = torch.full_like(windows[:, -1, 0], self.intercept)
        for each, weights in zip(self.inputs, self._weights, strict=True):
            values = each.term.of(windows[:, -len(weights) :], self.zeros, self.floors)
            mean = mean + values @ weights
        return mean, torch.full_like(mean, self.variance)
