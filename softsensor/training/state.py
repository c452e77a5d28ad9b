"""A member's state between epochs, which is what a checkpoint holds."""

import math
from dataclasses import dataclass

import numpy as np

from softsensor.errors import SoftSensorError
from softsensor.storage import Stored
from softsensor.training.member import Member, Schedule, Tensors, Trained

DIVERGED_LOSS = 1e6  # the data is of order 1


@dataclass(frozen=True, eq=False)
class State(Stored, id="checkpoint"):
    epoch: int  # the number of finished epochs
    best: Trained
    best_loss: float
    running: dict[str, Tensors] | None  # the weights and Adam's moments; None once finished


def rate_at(schedule: Schedule, epoch: int) -> float:
    least = schedule.rate if schedule.least_rate is None else schedule.least_rate
    if epoch < schedule.warmup:
        height = epoch / schedule.warmup
    else:
        angle = math.pi * (epoch - schedule.warmup) / (schedule.epochs - schedule.warmup)
        height = (1 + math.cos(angle)) / 2
    return least + (schedule.rate - least) * height


def result(member: Member, state: State) -> Trained | SoftSensorError:
    losses = state.best.history["train/total"]
    finite = all(bool(weight.isfinite().all()) for weight in state.best.weights.values())
    if finite and losses[-1] < DIVERGED_LOSS and state.best_loss < DIVERGED_LOSS:
        return state.best
    first_bad = int(np.argmin(losses < DIVERGED_LOSS))
    return SoftSensorError(
        f"The {member.name} diverged: its loss was {losses[first_bad]:.3g} in epoch "
        f"{first_bad + 1}. Lower its learning rate, which is {member.schedule.rate:g}."
    )
