"""What the paper's networks for continuous processes have in common."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from softsensor.errors import SoftSensorError
from softsensor.models.neural.layers import Layers, Mlp
from softsensor.storage import Stored
from softsensor.training.member import Member
from softsensor.training.network import StackedNetwork

PAPER_WIDTHS = {10: (10, 7, 4), 20: (16, 12, 6)}  # by the number of inputs
MOST_LOG_VARIANCE = 30  # either way; keeps a variance and its inverse finite in float32


def default_widths(inputs: int, paper: bool) -> tuple[int, ...]:
    """The encoder's layers, then the latent size."""
    first = min(32, max(8, inputs))
    return (paper and PAPER_WIDTHS.get(inputs)) or (first, max(6, first * 3 // 4), 6)


def layer_sizes(inputs: int, widths: Sequence[int] | None) -> tuple[int, ...]:
    if not widths or len(widths) < 2 or min(widths) < 1:
        raise SoftSensorError("model.network.widths needs two or more positive numbers.")
    return (inputs, *widths)


class QualityNetwork(StackedNetwork, Stored, id="quality_network"):
    """An encoder with a head for the quality's mean and, optionally, one for its log-variance.

    A batch holds the inputs `x`, the label `y` (zero where there is none) and the mask
    `labelled`. With `pairs`, it also holds the next row, `x_next`, and the mask `paired`.
    """

    supervised: ClassVar[bool] = False  # unlabelled rows add nothing to the loss
    pairs: ClassVar[bool] = False
    slopes: Tensor
    intercept: Tensor

    def __init__(
        self,
        encoder: Layers,
        mean: Layers,
        log_variance: Layers | None = None,
        linear_skip: bool = False,  # the mean adds to a linear regression, which is not trained
    ) -> None:
        super().__init__()
        self.encoder, self.quality_mean = Mlp(*encoder), Mlp(*mean)
        self.quality_log_variance = Mlp(*log_variance) if log_variance else None
        self.linear_skip = linear_skip
        if linear_skip:
            self.register_buffer("slopes", torch.zeros(1, 1, encoder[0][0]))
            self.register_buffer("intercept", torch.zeros(1, 1, 1))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """The mean and any variance, each members x cases, from members x inputs x cases."""
        code = self.encoder(x)
        mean = self.mean(x, code)[:, 0]
        if self.quality_log_variance is None:
            return mean, None
        log_variance = self.quality_log_variance(code)[:, 0]
        return mean, log_variance.clamp(-MOST_LOG_VARIANCE, MOST_LOG_VARIANCE).exp()

    def mean(self, x: Tensor, code: Tensor) -> Tensor:
        mean = self.quality_mean(code)
        return mean + self.intercept.baddbmm(self.slopes, x) if self.linear_skip else mean

    def latent_vectors(self, x: Tensor) -> Tensor:
        return self.encoder(x)

    def pretrain(self, members: list[Member]) -> list[Member]:
        """The members with the weights that their main training starts from."""
        return members
