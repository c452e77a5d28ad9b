"""The semi-supervised stacked autoencoder: pretrained layer by layer, then tuned as an FCNN."""

from dataclasses import dataclass, replace
from itertools import pairwise

from torch import Generator

from softsensor.errors import unknown_name
from softsensor.models.checks import check_positive
from softsensor.models.neural.fcnn import Fcnn
from softsensor.models.neural.layers import (
    ACTIVATIONS,
    Mlp,
    initial_weights,
    row_mean,
    squared_error,
)
from softsensor.training.member import Member, Network, Schedule, Tensors, stack
from softsensor.training.together import train_members


@dataclass(frozen=True)
class AutoencoderLayer(Network):
    """A one-layer autoencoder with a linear head for the quality."""

    inputs: int
    outputs: int
    decoder_output: str

    def parts(self) -> tuple[Mlp, Mlp, Mlp]:
        return (
            Mlp("encoder", (self.inputs, self.outputs), "tanh", "tanh"),
            Mlp("decoder", (self.outputs, self.inputs), "tanh", self.decoder_output),
            Mlp("head", (self.outputs, 1), "linear"),
        )

    def initial_weights(self, random: Generator) -> Tensors:
        return initial_weights(self.parts(), random)

    def encoded(self, weights: Tensors, data: Tensors) -> Tensors:
        """One member's data, as the next layer sees it."""
        return data | {"x": self.parts()[0](stack([weights]), data["x"][None])[0]}

    def losses(self, weights: Tensors, batch: Tensors) -> Tensors:
        encoder, decoder, head = self.parts()
        code, labelled = encoder(weights, batch["x"]), batch["labelled"]
        reconstruction = squared_error(decoder(weights, code), batch["x"])
        return {
            "unlabelled_reconstruction": row_mean(reconstruction, 1 - labelled) / 2,
            "labelled_reconstruction": row_mean(reconstruction, labelled) / 2,
            "quality": row_mean(squared_error(head(weights, code), batch["y"]), labelled) / 2,
        }


@dataclass(frozen=True)
class Ssae(Fcnn):
    pretrain_epochs: int = 10
    pretrain_rate: float = 0.01
    decoder_output: str = "linear"  # of the first layer; tanh suits only inputs within -1..1

    def __post_init__(self) -> None:
        check_positive(pretrain_epochs=self.pretrain_epochs, pretrain_rate=self.pretrain_rate)
        if self.decoder_output not in ACTIVATIONS:
            raise unknown_name("decoder_output", self.decoder_output, ACTIVATIONS)

    @property
    def encoder(self) -> Mlp:
        return Mlp("encoder", (*self.sizes, self.sizes[-1]), "tanh", "tanh")

    @property
    def quality_mean(self) -> Mlp:
        return Mlp("head", (self.sizes[-1], 1), "linear")

    def pretrain(self, member: Member) -> Member:
        epochs = min(self.pretrain_epochs, member.schedule.epochs)
        schedule = Schedule(epochs, self.pretrain_rate, batch_size=member.schedule.batch_size)
        train, validation, start = member.train, member.validation or member.train, {}
        for index, (inputs, outputs) in enumerate(pairwise(self.encoder.widths)):
            layer = AutoencoderLayer(inputs, outputs, "tanh" if index else self.decoder_output)
            seed, name = member.seed + ((index + 1) << 48), f"layer{index + 1}"
            (trained,) = train_members(
                [Member(layer, schedule, seed, train, validation, name=name)]
            )
            for part in ("weight", "bias"):
                start[f"encoder.{index}.{part}"] = trained.weights[f"encoder.0.{part}"]
                start[f"head.0.{part}"] = trained.weights[f"head.0.{part}"]
            train, validation = (layer.encoded(trained.weights, d) for d in (train, validation))
        return replace(member, start=start)
