"""What the networks for continuous processes have in common."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from torch import Generator, Tensor

from softsensor.errors import SoftSensorError
from softsensor.models.neural.layers import Mlp, initial_weights
from softsensor.training.member import Member, Network, Tensors

PAPER_WIDTHS = {10: (10, 7, 4), 20: (16, 12, 6)}  # by the number of inputs


@dataclass(frozen=True)
class QualityNetwork(Network):
    """An encoder with a head for the quality's mean and, optionally, one for its variance.

    A batch holds the inputs `x`, the label `y` (zero where there is none) and the mask
    `labelled`. With `pairs`, it also holds the next row, `x_next`, and the mask `paired`.
    """

    widths: tuple[int, ...] | None = None  # the encoder's layers, then the heads' and the latent
    inputs: int = 0  # set by `sized`

    supervised: ClassVar[bool] = False  # unlabelled rows add nothing to the loss
    pairs: ClassVar[bool] = False

    def sized(self, inputs: int, paper: bool) -> Self:
        first = min(32, max(8, inputs))
        published = PAPER_WIDTHS.get(inputs) if paper else None
        widths = self.widths or published or (first, max(6, first * 3 // 4), 6)
        if len(widths) < 2 or min(widths) < 1:
            raise SoftSensorError("model.network.widths needs two or more positive numbers.")
        return replace(self, inputs=inputs, widths=tuple(widths))

    @property
    def sizes(self) -> tuple[int, ...]:
        """The inputs, the encoder's layers and the latent size."""
        return (self.inputs, *(self.widths or ()))

    def head(self, name: str, outputs: int, hidden: str, output: str = "linear") -> Mlp:
        return Mlp(name, (*self.sizes[-2:], outputs), hidden, output)

    @property
    def encoder(self) -> Mlp:
        return Mlp("encoder", self.sizes[:-1], "tanh", "tanh")

    @property
    def quality_mean(self) -> Mlp:
        return self.head("quality_mean", 1, "tanh")

    @property
    def quality_log_variance(self) -> Mlp | None:
        return None

    def parts(self) -> list[Mlp]:
        parts = (self.encoder, self.quality_mean, self.quality_log_variance)
        return [part for part in parts if part]

    def initial_weights(self, random: Generator) -> Tensors:
        return initial_weights(self.parts(), random)

    def latent_vectors(self, weights: Tensors, x: Tensor) -> Tensor:
        return self.encoder(weights, x)

    def starts_from_ridge(self) -> bool:
        """Whether the mean adds to a ridge regression, which the batch then holds as `ridge`."""
        return False

    def pretrain(self, member: Member) -> Member:
        """The member with the weights that its main training starts from."""
        return member
