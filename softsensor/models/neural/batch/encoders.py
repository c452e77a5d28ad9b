"""Encoders of unfolded batches: an autoencoder, and multiway PLS."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softsensor.models.batch.latent import EncodingTask
from softsensor.models.checks import check_from_zero, check_positive
from softsensor.models.linear.regression import pls_components
from softsensor.models.neural.layers import Mlp, row_mean, squared_error
from softsensor.preprocessing.axes import principal_axes
from softsensor.storage import Stored
from softsensor.training.member import Member, Schedule
from softsensor.training.network import Architecture, SavedModule, StackedNetwork, Tensors
from softsensor.training.together import train_modules

MOST_AXES = 128  # principal axes that the autoencoder sees; weaker ones are mostly noise
WEIGHT_SCALE = 6**0.5  # down to `nn.Linear`'s; larger weights push the latent ELUs flat for good


class AutoencoderNetwork(StackedNetwork, Stored, id="autoencoder"):
    """Minimises the mean square of decoder(encoder(x + corruption ε)) - x, with ε ~ N(0, I)."""

    def __init__(self, widths: Sequence[int], corruption: float) -> None:
        super().__init__()
        self.encoder, self.decoder = Mlp(widths, "elu", "elu"), Mlp(widths[::-1], "elu")
        self.corruption = corruption
        for weight in self.parameters():
            weight.data /= WEIGHT_SCALE

    def forward(self, x: Tensor) -> Tensor:
        return self.encoder(x)

    def noise_shapes(self, rows: int) -> dict[str, tuple[int, ...]]:
        return {"corruption": (self.encoder.widths[0], rows)} if self.corruption else {}

    def losses(self, batch: Tensors) -> Tensors:
        x = batch["x"]
        seen = x + self.corruption * batch["corruption"] if self.corruption else x
        return {"reconstruction": row_mean(squared_error(self.decoder(self(seen)), x))}


@dataclass(frozen=True, eq=False)
class NetworkCode(Stored, id="network_code"):
    axes: Tensor
    network: SavedModule

    def __call__(self, x: Tensor) -> Tensor:
        return self.network.module((x.float() @ self.axes).T[None])[0].T.double()


@dataclass(frozen=True)
class Autoencoder:
    """N batches span at most N dimensions, so the network works on coordinates in that span.

    The training batches say nothing about any other direction, and the outer layers shrink from
    thousands of columns to N.
    """

    hidden: tuple[int, ...]  # of the encoder; the decoder mirrors them
    latent: int
    rate: float
    epochs: int
    corruption: float = 0.0  # the noise added to the input, whose mean square is 1
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        check_positive(latent=self.latent, rate=self.rate, epochs=self.epochs)
        check_positive(hidden=min(self.hidden, default=1))
        check_from_zero(corruption=self.corruption, weight_decay=self.weight_decay)

    def member(self, x: np.ndarray, seed: int) -> tuple[Member, Tensor]:
        """What to train, and the axes (columns x coordinates) that give its input."""
        axes = principal_axes(x, MOST_AXES)
        # Equal widths let all the folds share a stack, however many columns screening kept.
        axes = np.pad(axes, [(0, 0), (0, min(len(x), MOST_AXES) - axes.shape[1])])
        axes /= np.sqrt(np.mean((x @ axes) ** 2)) or 1
        widths = (axes.shape[1], *self.hidden, self.latent)
        network = Architecture.of(AutoencoderNetwork, widths=widths, corruption=self.corruption)
        schedule = Schedule(self.epochs, self.rate, weight_decay=self.weight_decay)
        data = {"x": torch.from_numpy(axes.T @ x.T).float()}
        member = Member(network, schedule, seed, data, name="autoencoder")
        return member, torch.from_numpy(axes).float()

    def fit_many(self, tasks: Sequence[EncodingTask]) -> list[NetworkCode]:
        members, axes = zip(*(self.member(task.x, task.seed) for task in tasks), strict=True)
        return [*map(NetworkCode, axes, train_modules([*members]))]


@dataclass(frozen=True, eq=False)
class Projection(Stored, id="projection"):
    rotation: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return x @ self.rotation


@dataclass(frozen=True)
class PlsEncoder:
    latent: int

    def __post_init__(self) -> None:
        check_positive(latent=self.latent)

    def fit_many(self, tasks: Sequence[EncodingTask]) -> list[Projection]:
        return [self._fit(task) for task in tasks]

    def _fit(self, task: EncodingTask) -> Projection:
        x, y = task.x[np.isfinite(task.labels)], task.labels[np.isfinite(task.labels)]
        rotation, _ = pls_components(x - x.mean(axis=0), y - y.mean(), self.latent)
        return Projection(torch.from_numpy(rotation))
