"""The semi-supervised stacked autoencoder: pretrained layer by layer, then tuned as an FCNN."""

from dataclasses import replace
from itertools import pairwise

from torch import Tensor

from softsensor.errors import unknown_name
from softsensor.models.checks import check_positive
from softsensor.models.neural.fcnn import SquaredErrorNetwork
from softsensor.models.neural.layers import Mlp, row_mean, squared_error
from softsensor.models.neural.quality_network import layer_sizes
from softsensor.storage import Stored
from softsensor.training.dense import ACTIVATIONS
from softsensor.training.member import Member, Schedule
from softsensor.training.network import Architecture, StackedNetwork, Tensors
from softsensor.training.together import train_modules


class AutoencoderLayer(StackedNetwork, Stored, id="autoencoder_layer"):
    """A one-layer autoencoder with a linear head for the quality."""

    def __init__(self, inputs: int, outputs: int, decoder_output: str) -> None:
        super().__init__()
        self.encoder = Mlp((inputs, outputs), "tanh", "tanh")
        self.decoder = Mlp((outputs, inputs), "tanh", decoder_output)
        self.head = Mlp((outputs, 1), "linear")

    def forward(self, x: Tensor) -> Tensor:
        return self.encoder(x)

    def losses(self, batch: Tensors) -> Tensors:
        code, labelled = self(batch["x"]), batch["labelled"]
        reconstruction = squared_error(self.decoder(code), batch["x"])
        return {
            "unlabelled_reconstruction": row_mean(reconstruction, 1 - labelled) / 2,
            "labelled_reconstruction": row_mean(reconstruction, labelled) / 2,
            "quality": row_mean(squared_error(self.head(code), batch["y"]), labelled) / 2,
        }


class Ssae(SquaredErrorNetwork, id="ssae"):
    def __init__(
        self,
        inputs: int,
        widths: tuple[int, ...] | None,
        pretrain_epochs: int = 10,
        pretrain_rate: float = 0.01,
        decoder_output: str = "linear",  # of the first layer; tanh suits only inputs within -1..1
    ) -> None:
        check_positive(pretrain_epochs=pretrain_epochs, pretrain_rate=pretrain_rate)
        if decoder_output not in ACTIVATIONS:
            raise unknown_name("decoder_output", decoder_output, ACTIVATIONS)
        sizes = layer_sizes(inputs, widths)
        super().__init__(((*sizes, sizes[-1]), "tanh", "tanh"), ((sizes[-1], 1), "tanh", "linear"))
        self.pretraining = Schedule(pretrain_epochs, pretrain_rate)
        self.decoder_output = decoder_output

    def pretrain(self, members: list[Member]) -> list[Member]:
        main = members[0].schedule
        epochs = min(self.pretraining.epochs, main.epochs)
        schedule = replace(self.pretraining, epochs=epochs, batch_size=main.batch_size)
        data = [[member.train, member.validation or member.train] for member in members]
        starts: list[Tensors] = [{} for _ in members]
        for index, (inputs, outputs) in enumerate(pairwise(self.encoder.widths)):
            output = "tanh" if index else self.decoder_output
            layer = Architecture.of(
                AutoencoderLayer, inputs=inputs, outputs=outputs, decoder_output=output
            )
            name, shift = f"layer{index + 1}", (index + 1) << 48
            layers = [
                Member(
                    layer, schedule, member.seed + shift, train, held, name=name, pretraining=True
                )
                for member, (train, held) in zip(members, data, strict=True)
            ]
            for trained, own, start in zip(train_modules(layers), data, starts, strict=True):
                for part in ("weight", "bias"):
                    start[f"encoder.{index}.{part}"] = trained.tensors[f"encoder.0.{part}"]
                    start[f"quality_mean.0.{part}"] = trained.tensors[f"head.0.{part}"]
                own[:] = [rows | {"x": trained.module(rows["x"][None])[0]} for rows in own]
        return [replace(m, start=start) for m, start in zip(members, starts, strict=True)]
