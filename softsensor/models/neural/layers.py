"""Dense layers and Gaussian terms on stacked tensors (members x features x rows)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from softsensor.storage import Stored
from softsensor.training.member import Tensors

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "elu": functional.elu_,
    "sigmoid": torch.sigmoid_,
}
LOG_TWO_PI = math.log(2 * math.pi)


@dataclass(frozen=True)
class Mlp(Stored, id="mlp"):
    """A chain of dense layers, whose weights are `NAME.0.weight`, `NAME.0.bias`, ..."""

    name: str
    widths: tuple[int, ...]  # the input's first
    hidden: str
    output: str = "linear"

    @property
    def activations(self) -> list[str]:
        return [self.hidden] * (len(self.widths) - 2) + [self.output]

    def initial_weights(self, random: torch.Generator) -> Tensors:
        weights = {}
        for index, (inputs, outputs) in enumerate(pairwise(self.widths)):
            weight = torch.empty(outputs, inputs)
            if self.activations[index] in ("tanh", "sigmoid"):
                torch.nn.init.xavier_uniform_(weight, generator=random)
            elif self.activations[index] == "linear":
                torch.nn.init.xavier_normal_(weight, generator=random)
            else:
                torch.nn.init.kaiming_normal_(weight, generator=random)
            weights[f"{self.name}.{index}.weight"] = weight
            weights[f"{self.name}.{index}.bias"] = torch.zeros(outputs, 1)
        return weights

    def __call__(self, weights: Tensors, x: Tensor) -> Tensor:
        for index, activation in enumerate(self.activations):
            layer = f"{self.name}.{index}"
            x = torch.baddbmm(weights[f"{layer}.bias"], weights[f"{layer}.weight"], x)
            x = ACTIVATIONS[activation](x)
        return x


def initial_weights(parts: Sequence[Mlp], random: torch.Generator) -> Tensors:
    return {name: value for part in parts for name, value in part.initial_weights(random).items()}


def gaussian_nll(y: Tensor, mean: Tensor, log_variance: Tensor) -> Tensor:
    error = y - mean
    return 0.5 * (LOG_TWO_PI + log_variance + error * error * torch.exp(-log_variance))


def squared_error(a: Tensor, b: Tensor) -> Tensor:
    """The mean over features, for each member and row."""
    return functional.mse_loss(a, b, reduction="none").sum(1, keepdim=True) / a.shape[1]


def row_mean(values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Each member's mean over the rows, or over those in a 0/1 mask. With no rows it is zero."""
    if mask is None:
        return values.sum((1, 2)) / values.shape[2]
    return (values * mask).sum((1, 2)) / mask.sum((1, 2)).clamp(min=1)


def mixture(means: Tensor, variances: Tensor, weighting: str = "equal") -> tuple[Tensor, Tensor]:
    """The mean and variance of a mixture over the first axis.

    Members count equally, or with `weighting="precision"` by their inverse variance.
    """
    shares = 1 / variances if weighting == "precision" else torch.ones_like(variances)
    shares = shares / shares.sum(0)
    mean = (shares * means).sum(0)
    return mean, (shares * (variances + (means - mean).square())).sum(0)
