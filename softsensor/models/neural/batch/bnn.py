"""The Bayesian network: mean-field Gaussian weights and a learnt noise, trained on the ELBO."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from softsensor.models.batch.latent import RegressionTask
from softsensor.models.checks import check_positive
from softsensor.models.neural.layers import Mlp, gaussian_nll, row_mean
from softsensor.storage import Stored
from softsensor.training.member import Member, Schedule
from softsensor.training.network import Architecture, SavedModule, StackedNetwork, Tensors
from softsensor.training.together import train_modules

FIRST_LOG_STD = -4.0  # small, so that the means learn before the weights' noise grows
FIRST_BIAS = 1.0  # of the last hidden layer, whose few ReLUs must not start dead
DRAWS = 32  # of the weights, in opposite pairs, which cancels the noise of the mean to first order


class BnnNetwork(StackedNetwork, Stored, id="bnn_network"):
    """q(w) = N(mean, exp(log_std)²), as flat vectors. The prior of each weight is N(0, 1 / fan-in).

    It minimises -log N(y; f(x; w), exp(log_noise)) + kl_weight KL(q ‖ prior) / cases, with w ~ q.
    """

    precision: Tensor

    def __init__(self, widths: Sequence[int], cases: int, kl_weight: float) -> None:
        super().__init__()
        first = {name: w.data[0] for name, w in Mlp(widths, "relu").named_parameters()}
        self.shapes = {name: weight.shape for name, weight in first.items()}
        self.cases, self.kl_weight = cases, kl_weight
        if len(widths) > 2:
            first[f"{len(widths) - 3}.bias"] += FIRST_BIAS
        self.mean = nn.Parameter(torch.cat([part.flatten() for part in first.values()])[None] / 2)
        self.log_std = nn.Parameter(torch.full_like(self.mean, FIRST_LOG_STD))
        self.log_noise = nn.Parameter(torch.zeros(1, 1, 1))
        fan_in = [torch.full((shape.numel(),), shape[1]) for shape in self.shapes.values()]
        self.register_buffer("precision", torch.cat(fan_in).float()[None])

    def noise_shapes(self, rows: int) -> dict[str, tuple[int, ...]]:
        return {"draw": (self.mean.shape[1],)}

    def draw(self, noise: Tensor) -> Tensors:
        """The tensors of an `Mlp`, with a member for each row of `noise`."""
        flat = self.mean + self.log_std.exp() * noise
        parts = flat.split([shape.numel() for shape in self.shapes.values()], dim=1)
        return {
            name: part.reshape(-1, *shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        drawn = list(self.draw(noise).values())
        for index in range(0, len(drawn), 2):
            x = torch.baddbmm(drawn[index + 1], drawn[index], x.relu() if index else x)
        return x

    def losses(self, batch: Tensors) -> Tensors:
        log_ratio = 2 * self.log_std + self.precision.log()
        kl = 0.5 * (log_ratio.exp() + self.precision * self.mean.square() - 1 - log_ratio).sum(1)
        nll = gaussian_nll(batch["y"], self(batch["x"], batch["draw"]), self.log_noise)
        return {"nll": row_mean(nll), "kl": kl / self.cases}

    def term_weights(self, epoch: int) -> dict[str, float]:
        return {"kl": self.kl_weight}


@dataclass(frozen=True, eq=False)
class BnnPredictor(Stored, id="bnn"):
    draws: SavedModule  # a stack of fixed draws, so that a batch always gets the same prediction
    noise: float

    def __call__(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        x = latent.float().T.expand(len(self.draws.tensors["0.bias"]), -1, -1)
        outputs = self.draws.module(x)[:, 0].double()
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
        return [*map(_predictor, train_modules(members), (task.seed for task in tasks))]

    def _member(self, task: RegressionTask) -> Member:
        cases, latent = task.train.latent.shape
        hidden = (2 * latent, 2) if self.hidden is None else self.hidden
        widths = (latent, *hidden, 1)
        network = Architecture.of(BnnNetwork, widths=widths, cases=cases, kl_weight=self.kl_weight)
        schedule = Schedule(self.epochs or 100 + 50 * latent, self.rate)
        return Member(network, schedule, task.seed, task.train.data(), name="bnn")


def _predictor(trained: SavedModule, seed: int) -> BnnPredictor:
    network, random = trained.module, torch.Generator().manual_seed(seed)
    noise = torch.randn(DRAWS // 2, network.mean.shape[1], generator=random)
    layers = Architecture.of(Mlp, widths=trained.architecture.settings["widths"], hidden="relu")
    draws = SavedModule(layers, network.draw(torch.cat([noise, -noise])))
    return BnnPredictor(draws, float(network.log_noise.exp()))
