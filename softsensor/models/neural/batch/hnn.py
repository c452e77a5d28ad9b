"""The heteroscedastic noise network: a mean and a variance, by maximum likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from softsensor.models.batch.latent import RegressionTask
from softsensor.models.checks import check_positive
from softsensor.models.neural.layers import Mlp, gaussian_nll, row_mean
from softsensor.storage import Stored
from softsensor.training.member import Member, Schedule
from softsensor.training.network import Architecture, SavedModule, StackedNetwork, Tensors
from softsensor.training.together import train_modules


class HnnNetwork(StackedNetwork, Stored, id="hnn_network"):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.layers = Mlp(widths, "sigmoid")

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log-variance, each members x 1 x cases."""
        return self.layers(x).split(1, dim=1)

    def losses(self, batch: Tensors) -> Tensors:
        return {"nll": row_mean(gaussian_nll(batch["y"], *self(batch["x"])))}


@dataclass(frozen=True, eq=False)
class HnnPredictor(Stored, id="hnn"):
    network: SavedModule

    def __call__(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.network.module(latent.float().T[None])
        return mean[0, 0].double(), log_variance[0, 0].double().exp()


@dataclass(frozen=True)
class Hnn:
    hidden: tuple[int, ...]
    rate: float
    epochs: int

    def __post_init__(self) -> None:
        check_positive(hidden=min(self.hidden, default=1), rate=self.rate, epochs=self.epochs)

    def fit_many(self, tasks: Sequence[RegressionTask]) -> list[HnnPredictor]:
        schedule, members = Schedule(self.epochs, self.rate), []
        for task in tasks:
            widths = (task.train.latent.shape[1], *self.hidden, 2)
            data = (task.train.data(), task.validation.data() if task.validation else None)
            architecture = Architecture.of(HnnNetwork, widths=widths)
            members.append(Member(architecture, schedule, task.seed, *data, name="hnn"))
        return [HnnPredictor(network) for network in train_modules(members)]
