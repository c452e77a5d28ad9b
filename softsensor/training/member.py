"""How a model asks for a network to be trained, and what it gets back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from softsensor.errors import SoftSensorError
from softsensor.storage import Stored
from softsensor.training.network import Architecture, Tensors, tensors_of

DIVERGED_LOSS = 1e6  # the data is of order 1
ORDER, NOISE, VALIDATION, WEIGHTS = range(4)  # the uses of a member's seed

History = dict[str, np.ndarray]  # by epoch: "train/TERM", "validation/TERM", "rate", ...


@dataclass(frozen=True)
class Schedule:
    epochs: int
    rate: float
    warmup: int = 0
    least_rate: float | None = None  # None: the rate is constant
    batch_size: int | None = None  # None: all rows in each step
    weight_decay: float = 0.0  # decoupled, as in AdamW

    def rate_at(self, epoch: int) -> float:
        """least + (rate - least) h, with h = epoch / warmup during the warm-up, and after it
        h = (1 + cos(π (epoch - warmup) / (epochs - warmup))) / 2."""
        least = self.rate if self.least_rate is None else self.least_rate
        if epoch < self.warmup:
            height = epoch / self.warmup
        else:
            angle = math.pi * (epoch - self.warmup) / max(1, self.epochs - self.warmup)
            height = (1 + math.cos(angle)) / 2
        return least + (self.rate - least) * height


@dataclass(frozen=True, eq=False)
class Member:
    """One network to train.

    A stacked network's data are float32 tensors of features x rows. For those of any other module,
    see `WindowLoader`.
    """

    architecture: Architecture
    schedule: Schedule
    seed: int
    train: Tensors
    validation: Tensors | None = None  # None: the last epoch's weights are kept
    start: Tensors = field(default_factory=dict)  # these replace some of the seeded tensors
    needed: str | None = None  # a 0/1 entry of the data; rows where it is 0 may be skipped
    name: str = "network"  # in logs and checkpoints
    pretraining: bool = False  # trainer.max_epochs may shorten it, but not lengthen it
    windows: Callable[[np.ndarray], Tensor] | None = None  # of these rows, for a plain module

    def seed_for(self, use: int, epoch: int = 0) -> int:
        """Each epoch has its own seed, so a checkpoint needs no random state."""
        return int(np.random.SeedSequence([self.seed, use, epoch]).generate_state(1)[0])

    def generator(self, use: int, epoch: int = 0) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed_for(use, epoch))

    def untrained(self) -> Any:
        return self.architecture.build(tensors=first_tensors([self]))


@dataclass(frozen=True, eq=False)
class Trained(Stored, id="trained"):
    tensors: Tensors  # of the best epoch, on the CPU
    best_epoch: int
    history: History


@dataclass(frozen=True, eq=False)
class Checkpoint(Stored, id="checkpoint"):
    """A member's state between two epochs."""

    epoch: int  # the number of finished epochs
    steps: int  # of Adam
    best: Trained
    best_loss: float
    running: dict[str, Tensors] | None  # the module's tensors and Adam's moments; None at the end
    callbacks: dict[str, Any] = field(default_factory=dict)  # their states

    def result(self, member: Member) -> Trained | SoftSensorError:
        losses = self.best.history["train/total"]
        is_sound = not any(tensor.isnan().any() for tensor in self.best.tensors.values())
        if is_sound and losses[-1] < DIVERGED_LOSS and self.best_loss < DIVERGED_LOSS:
            return self.best
        first_bad = int(np.argmin(losses < DIVERGED_LOSS))
        return SoftSensorError(
            f"The {member.name} diverged: its loss was {losses[first_bad]:.3g} in epoch "
            f"{first_bad + 1}. Lower its learning rate, which is {member.schedule.rate:g}."
        )


def stack(members: Sequence[Tensors]) -> Tensors:
    """Joins the members' tensors along the member axis. A lone member's need have none."""
    if len(members) == 1:
        return {name: tensor.detach().clone() for name, tensor in members[0].items()}
    return {name: torch.cat([each[name].detach() for each in members]) for name in members[0]}


def first_tensors(members: Sequence[Member]) -> Tensors:
    """The stack's tensors before training. Members with one seed share a construction."""
    seeds = [member.seed_for(WEIGHTS) for member in members]
    seeded = {seed: tensors_of(members[0].architecture.build(seed)) for seed in set(seeds)}
    return stack([seeded[seed] | each.start for seed, each in zip(seeds, members, strict=True)])


def mean_history(histories: Sequence[History]) -> History:
    """Each epoch's mean over the members that ran that long."""
    means = {}
    for name in histories[0]:
        curves = [history[name] for history in histories if name in history]
        sums, counts = np.zeros((2, max(map(len, curves))))
        for curve in curves:
            sums[: len(curve)] += curve
            counts[: len(curve)] += 1
        means[name] = (sums / counts).astype(np.float32)
    return means
