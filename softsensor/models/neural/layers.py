"""Dense layers and Gaussian terms on stacked tensors (members x features x rows)."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from softsensor.storage import Stored
from softsensor.training.dense import dense_layers
from softsensor.training.network import StackedNetwork

LOG_TWO_PI = math.log(2 * math.pi)

Layers = tuple[Sequence[int], str, str]  # the arguments of an `Mlp`


class StackedLinear(nn.Module):
    """The W (members x outputs x inputs) and b (members x outputs x 1) of W x + b.

    The first weights suit the activation that follows.
    """

    def __init__(self, inputs: int, outputs: int, activation: str = "linear") -> None:
        super().__init__()
        weight = torch.empty(outputs, inputs)
        if activation in ("tanh", "sigmoid"):
            nn.init.xavier_uniform_(weight)
        elif activation == "linear":
            nn.init.xavier_normal_(weight)
        else:
            nn.init.kaiming_normal_(weight)
        self.weight, self.bias = (
            nn.Parameter(weight[None]),
            nn.Parameter(torch.zeros(1, outputs, 1)),
        )


class Mlp(StackedNetwork, Stored, id="mlp"):
    """A chain of dense layers, named 0, 1, ... The first of `widths` is the input's."""

    def __init__(self, widths: Sequence[int], hidden: str, output: str = "linear") -> None:
        super().__init__()
        self.widths = tuple(widths)
        self.activations = [hidden] * (len(widths) - 2) + [output]
        for index, (inputs, outputs) in enumerate(pairwise(widths)):
            self.add_module(str(index), StackedLinear(inputs, outputs, self.activations[index]))

    def forward(self, x: Tensor, frozen: bool = False) -> Tensor:
        """With `frozen`, gradients reach `x` but not the weights."""
        parameters = [each.detach() if frozen else each for each in self.parameters()]
        return dense_layers(x, parameters, self.activations)


def gaussian_nll(y: Tensor, mean: Tensor, log_variance: Tensor) -> Tensor:
    """-log N(y; μ, σ²) = (log 2π + log σ² + (y - μ)² / σ²) / 2, for each element."""
    error = y - mean
    return 0.5 * (LOG_TWO_PI + log_variance + error * error * torch.exp(-log_variance))


def squared_error(a: Tensor, b: Tensor) -> Tensor:
    """The mean over features, for each member and row."""
    return functional.mse_loss(a, b, reduction="none").sum(1, keepdim=True) / a.shape[1]


def mean_squared_error(a: Tensor, b: Tensor) -> Tensor:
    """The mean over features and rows, for each member."""
    return functional.mse_loss(a, b, reduction="none").sum((1, 2)) / a[0].numel()


def row_mean(values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Each member's mean over the rows, or over those in a 0/1 mask. With no rows it is zero."""
    if mask is None:
        return values.sum((1, 2)) / values.shape[2]
    return (values * mask).sum((1, 2)) / mask.sum((1, 2)).clamp(min=1)


def mixture(means: Tensor, variances: Tensor, weighting: str = "equal") -> tuple[Tensor, Tensor]:
    """The mean and variance of a mixture over the first axis.

    μ = Σ w μᵢ and σ² = Σ w (σᵢ² + (μᵢ - μ)²). Members count equally, or
    with `weighting="precision"` by their inverse variance.
    """
    shares = 1 / variances if weighting == "precision" else torch.ones_like(variances)
    shares = shares / shares.sum(0)
    mean = (shares * means).sum(0)
    return mean, (shares * (variances + (means - mean).square())).sum(0)
