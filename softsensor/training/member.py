"""What a network is, and how a model asks for one to be trained.

Every tensor has a leading member axis and its rows on the last axis: members x features x rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator as Random
from torch import Tensor

from softsensor.storage import Stored

Tensors = dict[str, Tensor]


class Network:
    """Sizes and loss terms, with no weights. Subclasses are frozen dataclasses.

    Equal networks can share a stack.
    """

    def initial_weights(self, random: Random) -> Tensors:
        """The weights of one member, without the member axis."""
        raise NotImplementedError

    def noise_shapes(self, rows: int) -> dict[str, tuple[int, ...]]:
        """The standard normal draws that one member needs in one step; they join the batch."""
        return {}

    def losses(self, weights: Tensors, batch: Tensors) -> Tensors:
        """Named terms, each of shape (members,). Their weighted sum is minimised."""
        raise NotImplementedError

    def term_weights(self, epoch: int) -> dict[str, float]:
        """The weight of each term in this epoch's training, where it is not 1."""
        return {}

    def diagnostics(self, weights: Tensors, batch: Tensors) -> Tensors:
        """Figures to log for each epoch, each of shape (members,), from the validation rows."""
        return {}


@dataclass(frozen=True)
class Schedule:
    """Adam's rate rises linearly to `rate`, then falls along a cosine to `least_rate`."""

    epochs: int
    rate: float
    warmup: int = 0
    least_rate: float | None = None  # None: the rate is constant
    batch_size: int | None = None  # None: all rows in each step
    weight_decay: float = 0.0  # decoupled, as in AdamW


@dataclass(frozen=True, eq=False)
class Member:
    """One network to train. Its data are float32 tensors of features x rows."""

    network: Network
    schedule: Schedule
    seed: int
    train: Tensors
    validation: Tensors | None = None  # None: the last epoch's weights are kept
    start: Tensors | None = None  # weights to start from, in place of the seeded ones
    needed: str | None = None  # a 0/1 entry of the data; rows where it is 0 may be skipped
    name: str = "network"  # in logs and checkpoints


@dataclass(frozen=True, eq=False)
class Trained(Stored, id="trained"):
    weights: Tensors  # of the best epoch, on the CPU, without the member axis
    best_epoch: int
    history: dict[str, np.ndarray]  # by epoch: "train/TERM", "validation/TERM", "rate", ...


def stack(members: Sequence[Tensors]) -> Tensors:
    """Adds the member axis."""
    return {name: torch.stack([member[name] for member in members]) for name in members[0]}
