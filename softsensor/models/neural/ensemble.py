"""Fits one or more members of a network to a continuous process."""

import functools
import inspect
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from softsensor.errors import SoftSensorError, unknown_name
from softsensor.models.checks import check_from_zero, check_positive
from softsensor.models.neural.data import held_labels, projected_data, ridge_start, window_data
from softsensor.models.neural.inputs import Inputs
from softsensor.models.neural.layers import mixture
from softsensor.models.neural.quality_network import QualityNetwork, default_widths
from softsensor.models.task import LEAST_VARIANCE, Fit, Task
from softsensor.preprocessing.window_inputs import WindowInputs
from softsensor.storage import Stored
from softsensor.training.member import Member, Schedule, stack
from softsensor.training.network import Architecture, SavedModule, Tensors
from softsensor.training.together import train_members, train_modules
from softsensor.training.windows import predict, steps_per_epoch

MAPPED_ROWS = 600  # in the report's map of the latent space
MOST_MEMBERS = 1000
WEIGHTINGS = ("equal", "precision")


@dataclass(frozen=True, eq=False)
class EnsemblePredictor(Stored, id="network_ensemble"):
    networks: tuple[SavedModule, ...]  # one for each member, or with `inputs` one stack of them all
    variance: Tensor  # members x 1; used where the network gives none
    weighting: str
    inputs: WindowInputs | None = None
    latent_map: Tensor | None = None  # some training rows x (mean, spread, latent axes)

    def each(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """The members' means and variances, members x cases."""
        if self.inputs:
            x = self.inputs(windows).T.expand(len(self.variance), -1, -1)
            means, variances = self.networks[0].module(x)
        else:
            outputs: list[Any] = [predict(each.module, windows) for each in self.networks]
            means, variances = (
                None if part[0] is None else torch.stack(part)
                for part in zip(*outputs, strict=True)
            )
        if variances is None:
            return means, self.variance.expand_as(means)
        return means, variances.clamp(min=LEAST_VARIANCE)

    def __call__(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        return mixture(*self.each(windows), self.weighting)


@dataclass(frozen=True)
class Ensemble:
    """Each member holds out its own labels, which choose its epoch and measure its errors."""

    network: functools.partial  # an `nn.Module`'s class, with its settings
    inputs: Inputs = Inputs()  # of the paper's networks; any other module sees the whole window
    members: int = 1
    weighting: str = "equal"
    epochs: int = 300
    warmup_share: float = 0.2  # of the epochs
    rate: float = 1e-2
    least_rate: float = 1e-4
    batch_size: int = 200
    weight_decay: float = 0.0
    most_steps: int | None = None  # long records get fewer epochs

    def __post_init__(self) -> None:
        kind = getattr(self.network, "func", None)
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise SoftSensorError(
                "model.network needs a _target_ that is a subclass of torch.nn.Module, and the "
                "model needs `defaults: [common/network@_here_, _self_]`. See docs/extending.md."
            )
        if self.weighting not in WEIGHTINGS:
            raise unknown_name("weighting", self.weighting, WEIGHTINGS)
        if not 1 <= self.members <= MOST_MEMBERS:
            raise SoftSensorError(f"members must be from 1 to {MOST_MEMBERS}.")
        check_positive(epochs=self.epochs, rate=self.rate, batch_size=self.batch_size)
        check_from_zero(most_steps=self.most_steps or 0, least_rate=self.least_rate)
        check_from_zero(weight_decay=self.weight_decay)
        check_from_zero(1, warmup_share=self.warmup_share)

    def fit(self, task: Task) -> Fit:
        held = np.array([held_labels(task, index) for index in range(self.members)])
        is_stacked = issubclass(self.network.func, QualityNetwork)  # type: ignore[arg-type]
        predictor = self._fit_stack(task, held) if is_stacked else self._fit_each(task, held)
        with torch.no_grad():
            means = task.apply(lambda windows: predictor.each(windows)[0].T, task.rows).T
        unseen = np.ma.masked_array(means, ~held)
        errors = ((unseen - task.labels) ** 2).mean(axis=1).filled()
        variance = torch.from_numpy(errors).float().clamp(min=LEAST_VARIANCE)[:, None]
        predictor = replace(predictor, variance=variance)
        if is_stacked:
            predictor = replace(predictor, latent_map=_latent_map(task, predictor))
        return Fit(predictor, unseen.mean(axis=0).filled(np.nan))

    def _fit_each(self, task: Task, held: np.ndarray) -> EnsemblePredictor:
        kind: Any = self.network.func
        sizes = {"tags": task.readings.shape[1], "window": task.window}
        sizes = {name: sizes[name] for name in inspect.signature(kind).parameters if name in sizes}
        architecture = Architecture.of(kind, **(self.network.keywords | sizes))
        steps = steps_per_epoch(int((~held[0]).sum()), self.batch_size)
        members = self._members(task, architecture, steps, [window_data(task, own) for own in held])
        networks = tuple(train_modules(members))
        return EnsemblePredictor(networks, torch.ones(self.members, 1), self.weighting)

    def _fit_stack(self, task: Task, held: np.ndarray) -> EnsemblePredictor:
        transform, x = self.inputs.of(task)
        widths = self.network.keywords.get("widths") or default_widths(len(x), task.paper)
        settings = self.network.keywords | {"inputs": len(x), "widths": tuple(widths)}
        architecture = Architecture.of(self.network.func, **settings)  # type: ignore[arg-type]
        network: QualityNetwork = task.shared(repr(architecture), architecture.build)
        data = [projected_data(task, self.inputs, network.pairs, own) for own in held]
        steps = math.ceil(data[0][0]["x"].shape[1] / self.batch_size)
        members = [
            replace(
                member,
                needed="labelled" if network.supervised else None,
                start=ridge_start(task, x, own) if network.linear_skip else {},
            )
            for member, own in zip(
                self._members(task, architecture, steps, data), held, strict=True
            )
        ]
        tensors = stack([each.tensors for each in train_members(network.pretrain(members))])
        networks = (SavedModule(architecture, tensors),)
        return EnsemblePredictor(networks, torch.ones(self.members, 1), self.weighting, transform)

    def _members(
        self,
        task: Task,
        architecture: Architecture,
        steps: int,  # in an epoch
        data: list[tuple[Tensors, Tensors]],
    ) -> list[Member]:
        epochs = self.epochs
        if self.most_steps:
            epochs = min(epochs, math.ceil(self.most_steps / steps))
        warmup = round(self.warmup_share * epochs)
        schedule = Schedule(
            epochs, self.rate, warmup, self.least_rate, self.batch_size, self.weight_decay
        )
        return [
            Member(architecture, schedule, task.seed + (index << 32), *own, windows=task.windows)
            for index, own in enumerate(data)
        ]


def _latent_map(task: Task, predictor: EnsemblePredictor) -> Tensor:
    """The ensemble's mean and spread, and the first member's latent vector, for some rows."""

    def columns(windows: Tensor) -> Tensor:
        assert predictor.inputs
        x = predictor.inputs(windows).T.expand(len(predictor.variance), -1, -1)
        mean, variance = predictor(windows)
        latent = predictor.networks[0].module.latent_vectors(x)[0].T
        return torch.column_stack([mean, variance.sqrt(), latent])

    rows = np.arange(0, len(task.steps), len(task.steps) // MAPPED_ROWS + 1)
    return torch.from_numpy(task.apply(columns, rows)).float()
