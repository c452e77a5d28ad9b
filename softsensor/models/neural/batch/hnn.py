"""The heteroscedastic noise network: a mean and a variance, by maximum likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from softsensor.models.batch.latent import RegressionTask
from softsensor.models.checks import check_positive
from softsensor.models.neural.layers import Mlp, gaussian_nll, row_mean
from softsensor.storage import Stored
from softsensor.training.member import Member, Network, Schedule, Tensors, stack
from softsensor.training.together import train_members


@dataclass(frozen=True)
class HnnNetwork(Network):
    layers: Mlp

    def initial_weights(self, random: torch.Generator) -> Tensors:
        return self.layers.initial_weights(random)

    def losses(self, weights: Tensors, batch: Tensors) -> Tensors:
        mean, log_variance = self.layers(weights, batch["x"]).split(1, dim=1)
        return {"nll": row_mean(gaussian_nll(batch["y"], mean, log_variance))}


@dataclass(frozen=True, eq=False)
class HnnPredictor(Stored, id="hnn"):
    layers: Mlp
    weights: Tensors

    def __call__(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        output = self.layers(self.weights, latent.float().T[None])[0].double()
        return output[0], output[1].exp()


@dataclass(frozen=True)
class Hnn:
    hidden: tuple[int, ...]
    rate: float
    epochs: int

    def __post_init__(self) -> None:
        check_positive(hidden=min(self.hidden, default=1), rate=self.rate, epochs=self.epochs)

    def fit_many(self, tasks: Sequence[RegressionTask]) -> list[HnnPredictor]:
        layers = [Mlp("hnn", (t.train.latent.shape[1], *self.hidden, 2), "sigmoid") for t in tasks]
        schedule, members = Schedule(self.epochs, self.rate), []
        for own, task in zip(layers, tasks, strict=True):
            data = (task.train.data(), task.validation.data() if task.validation else None)
            members.append(Member(HnnNetwork(own), schedule, task.seed, *data, name="hnn"))
        return [*map(HnnPredictor, layers, (stack([t.weights]) for t in train_members(members)))]
