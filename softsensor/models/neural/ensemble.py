"""Fits one or more members of a network to a continuous process."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from softsensor.errors import SoftSensorError, unknown_name
from softsensor.models.checks import check_from_zero, check_positive
from softsensor.models.linear.regression import fit_ridge
from softsensor.models.neural.inputs import Inputs
from softsensor.models.neural.layers import Mlp, mixture
from softsensor.models.neural.quality_network import QualityNetwork
from softsensor.models.task import Fit, Task
from softsensor.preprocessing.window_inputs import WindowInputs
from softsensor.storage import Stored
from softsensor.training.member import Member, Schedule, Tensors, Trained, stack
from softsensor.training.together import fit_together, train_members

BLOCKS = 5  # of labels; each member validates on one and learns from the others
VALIDATION_ROWS = 2000
MAPPED_ROWS = 600
MOST_MEMBERS = 1000
WEIGHTINGS = ("equal", "precision")


@dataclass(frozen=True, eq=False)
class EnsemblePredictor(Stored, id="network_ensemble"):
    inputs: WindowInputs
    encoder: Mlp
    mean: Mlp
    log_variance: Mlp | None
    weights: Tensors  # stacked over the members
    variance: Tensor  # members x 1; used where the network has no head for it
    weighting: str
    ridge: Tensor  # members x (inputs + 1): slopes and intercept of a path beside the network
    latent_map: Tensor  # for the report; some training rows x (mean, spread, latent axes)

    def each(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Means and variances, members x cases, from inputs x cases."""
        code = self.encoder(self.weights, inputs.expand(len(self.variance), -1, -1))
        means = (
            self.mean(self.weights, code)[:, 0] + self.ridge[:, :-1] @ inputs + self.ridge[:, -1:]
        )
        if self.log_variance is None:
            return means, self.variance.expand_as(means)
        return means, self.log_variance(self.weights, code)[:, 0].clamp(-30, 30).exp()

    def __call__(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        return mixture(*self.each(self.inputs(windows).T), self.weighting)


@dataclass(frozen=True)
class Ensemble:
    network: QualityNetwork
    inputs: Inputs = Inputs()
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
        if self.weighting not in WEIGHTINGS:
            raise unknown_name("weighting", self.weighting, WEIGHTINGS)
        if not 1 <= self.members <= MOST_MEMBERS:
            raise SoftSensorError(f"members must be from 1 to {MOST_MEMBERS}.")
        check_positive(epochs=self.epochs, rate=self.rate, batch_size=self.batch_size)
        check_from_zero(most_steps=self.most_steps or 0, least_rate=self.least_rate)
        check_from_zero(weight_decay=self.weight_decay)
        check_from_zero(1, warmup_share=self.warmup_share)

    def fit(self, task: Task) -> Fit:
        _, x = self.inputs.of(task)
        network = self.network.sized(len(x), task.paper)
        held = [self._held_labels(task, index) for index in range(self.members)]
        members = [self._member(task, network, x, held[i], i) for i in range(self.members)]
        ridge = torch.zeros(self.members, len(x) + 1)
        if network.starts_from_ridge():
            for index, member in enumerate(members):
                ridge[index] = _add_ridge(
                    member, x, task.rows[~held[index]], task.labels[~held[index]]
                )
        members = fit_together(partial(network.pretrain, member) for member in members)
        trained = train_members(members)
        return self._result(task, network, trained, held, ridge)

    def _result(
        self,
        task: Task,
        network: QualityNetwork,
        trained: list[Trained],
        held: list[np.ndarray],
        ridge: Tensor,
    ) -> Fit:
        transform, x = self.inputs.of(task)
        parts = (network.encoder, network.quality_mean, network.quality_log_variance)
        used = {part.name for part in parts if part}
        weights = stack([each.weights for each in trained])
        mapped = x[:, :: x.shape[1] // MAPPED_ROWS + 1]
        latent = network.latent_vectors(stack([trained[0].weights]), mapped[None])[0].T
        weights = {name: w for name, w in weights.items() if name.partition(".")[0] in used}
        variance = torch.ones(self.members, 1)
        predictor = EnsemblePredictor(
            transform, *parts, weights, variance, self.weighting, ridge, latent
        )
        means = predictor.each(x[:, task.rows])[0].double().numpy()
        unseen = np.ma.masked_array(means, ~np.array(held))
        errors = ((unseen - task.labels) ** 2).mean(axis=1).filled()
        variance[:, 0] = torch.from_numpy(errors).clamp(min=1e-12)
        mean, spread = mixture(*predictor.each(mapped), self.weighting)
        predictor = replace(predictor, latent_map=torch.column_stack([mean, spread.sqrt(), latent]))
        return Fit(predictor, unseen.mean(axis=0).filled(np.nan))

    def _held_labels(self, task: Task, member: int) -> np.ndarray:
        count = len(task.rows)
        held = task.rows >= task.validation_start
        if not task.paper:
            blocks = min(BLOCKS, count)
            held = np.arange(count) * blocks // count == blocks - 1 - member % blocks
        if not held.any() or (~held).sum() < 2:
            raise SoftSensorError(
                f"Too few labels: a network needs 2 to train on and 1 to validate on, and has "
                f"{(~held).sum()} and {held.sum()}. Raise label_fraction or add lab results."
            )
        return held

    def _member(
        self,
        task: Task,
        network: QualityNetwork,
        x: Tensor,
        held: np.ndarray,
        index: int,
    ) -> Member:
        def data(start: int, stop: int, labels: np.ndarray) -> Tensors:
            y, labelled = np.zeros((2, 1, stop - start), dtype=np.float32)
            y[0, task.rows[labels] - start] = task.labels[labels]
            labelled[0, task.rows[labels] - start] = 1
            key = ("rows", self.inputs, network.pairs, start, stop)
            rows = task.shared(key, lambda: _rows(task, x, start, stop, network.pairs))
            return rows | {"y": torch.from_numpy(y), "labelled": torch.from_numpy(labelled)}

        total = x.shape[1]
        if task.paper:
            split = task.validation_start
            train, validation = data(0, split, ~held), data(split, total, held)
        else:
            split, train = total, data(0, total, ~held)
            rows = _validation_rows(task.rows[held], total)
            validation = {name: values[:, rows] for name, values in data(0, total, held).items()}

        epochs = self.epochs
        if self.most_steps:
            epochs = min(epochs, math.ceil(self.most_steps / math.ceil(split / self.batch_size)))
        warmup = round(self.warmup_share * epochs)
        schedule = Schedule(
            epochs, self.rate, warmup, self.least_rate, self.batch_size, self.weight_decay
        )
        needed = "labelled" if network.supervised else None
        return Member(network, schedule, task.seed + (index << 32), train, validation, None, needed)


def _rows(task: Task, x: Tensor, start: int, stop: int, pairs: bool) -> Tensors:
    rows = {"x": x[:, start:stop].contiguous()}
    if pairs:
        paired = np.append(np.diff(task.steps[start:stop]) == 1, False)
        rows["x_next"] = rows["x"][:, np.arange(stop - start) + paired]
        rows["paired"] = torch.from_numpy(paired).float()[None]
    return rows


def _add_ridge(member: Member, x: Tensor, places: np.ndarray, labels: np.ndarray) -> Tensor:
    """Puts a ridge regression's predictions into the member's data, and returns its weights."""
    fit = fit_ridge(x[:, places].T.double().numpy(), labels)
    weights = torch.tensor(np.append(fit.weights, fit.intercept), dtype=torch.float32)
    for data in (member.train, member.validation or {}):
        data["ridge"] = weights[None, :-1] @ data["x"] + weights[-1]
    return weights


def _validation_rows(labelled: np.ndarray, total: int) -> np.ndarray:
    """The held labels' rows, and others between them, to a count that all members share."""
    count = min(VALIDATION_ROWS, math.ceil(total / BLOCKS))
    labelled = labelled[:: math.ceil(len(labelled) / count)]
    between = np.linspace(labelled[0], labelled[-1], count - len(labelled)).astype(int)
    return np.concatenate([labelled, between])
