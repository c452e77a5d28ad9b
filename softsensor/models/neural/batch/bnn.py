"""The Bayesian network: mean-field Gaussian weights and a learnt noise, trained on the ELBO."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from softsensor.models.batch.latent import RegressionTask
from softsensor.models.checks import check_positive
from softsensor.models.neural.layers import Mlp, gaussian_nll, row_mean
from softsensor.storage import Stored
from softsensor.training.member import Member, Network, Schedule, Tensors
from softsensor.training.together import train_members

FIRST_LOG_STD = -4.0
FIRST_BIAS = 1.0  # of the last hidden layer, whose few ReLUs must not start dead
DRAWS = 32


@dataclass(frozen=True)
class BnnNetwork(Network):
    """Its weights are flat vectors: `mean` and `log_std`. The prior of each is N(0, 1 / fan-in)."""

    layers: Mlp
    cases: int  # in training: the KL term is divided among them
    kl_weight: float

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        shapes: dict[str, tuple[int, int]] = {}
        for index, inputs in enumerate(self.layers.widths[:-1]):
            outputs, name = self.layers.widths[index + 1], f"{self.layers.name}.{index}"
            shapes |= {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs, 1)}
        return shapes

    def initial_weights(self, random: torch.Generator) -> Tensors:
        parts = list(self.layers.initial_weights(random).values())
        if len(parts) > 2:
            parts[-3] += FIRST_BIAS
        mean = torch.cat([part.flatten() for part in parts]) / 2
        log_std = torch.full_like(mean, FIRST_LOG_STD)
        return {"mean": mean, "log_std": log_std, "log_noise": torch.zeros(1, 1)}

    def noise_shapes(self, rows: int) -> dict[str, tuple[int, ...]]:
        return {"draw": (sum(outputs * inputs for outputs, inputs in self.shapes.values()),)}

    def draw(self, weights: Tensors, noise: Tensor) -> Tensors:
        """The weights of plain networks, one for each row of `noise`."""
        flat = weights["mean"] + weights["log_std"].exp() * noise
        parts = flat.split([outputs * inputs for outputs, inputs in self.shapes.values()], dim=1)
        return {
            name: part.reshape(-1, *shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def losses(self, weights: Tensors, batch: Tensors) -> Tensors:
        predicted = self.layers(self.draw(weights, batch["draw"]), batch["x"])
        mean, log_std = weights["mean"], weights["log_std"]
        precision = torch.cat([mean.new_full((o * i,), i) for o, i in self.shapes.values()])
        log_ratio = 2 * log_std + precision.log()
        kl = 0.5 * (log_ratio.exp() + precision * mean.square() - 1 - log_ratio).sum(dim=1)
        return {
            "nll": row_mean(gaussian_nll(batch["y"], predicted, weights["log_noise"])),
            "kl": kl / self.cases,
        }

    def term_weights(self, epoch: int) -> dict[str, float]:
        return {"kl": self.kl_weight}


@dataclass(frozen=True, eq=False)
class BnnPredictor(Stored, id="bnn"):
    layers: Mlp
    draws: Tensors  # fixed, so that a batch always gets the same prediction
    noise: float

    def __call__(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        x = latent.float().T.expand(len(next(iter(self.draws.values()))), -1, -1)
        outputs = self.layers(self.draws, x)[:, 0].double()
        mean = outputs.mean(dim=0)
        return mean, (outputs - mean).square().mean(dim=0) + self.noise


@dataclass(frozen=True)
class Bnn:
    rate: float
    kl_weight: float
    hidden: tuple[int, ...] | None = None  # None: 2J and 2, for J latent variables
    epochs: int | None = None  # None: 100 + 50J

    def __post_init__(self) -> None:
        check_positive(rate=self.rate, kl_weight=self.kl_weight, hidden=min(self.hidden or (1,)))
        check_positive(epochs=self.epochs)

    def fit_many(self, tasks: Sequence[RegressionTask]) -> list[BnnPredictor]:
        members = [self._member(task) for task in tasks]
        return [*map(_predictor, members, (each.weights for each in train_members(members)))]

    def _member(self, task: RegressionTask) -> Member:
        cases, latent = task.train.latent.shape
        hidden = (2 * latent, 2) if self.hidden is None else self.hidden
        network = BnnNetwork(Mlp("bnn", (latent, *hidden, 1), "relu"), cases, self.kl_weight)
        schedule = Schedule(self.epochs or 100 + 50 * latent, self.rate)
        return Member(network, schedule, task.seed, task.train.data(), name="bnn")


def _predictor(member: Member, weights: Tensors) -> BnnPredictor:
    assert isinstance(member.network, BnnNetwork)
    random = torch.Generator().manual_seed(member.seed)
    noise = torch.randn(DRAWS // 2, len(weights["mean"]), generator=random)
    draws = member.network.draw(weights, torch.cat([noise, -noise]))
    return BnnPredictor(member.network.layers, draws, float(weights["log_noise"].exp()))
