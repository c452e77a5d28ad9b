"""The default model: a few unlike models, blended by their out-of-sample errors."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from softsensor.models.blend import Blend
from softsensor.models.gp.dynamic import DynamicGp
from softsensor.models.gp.residual import unforeseen
from softsensor.models.linear.lagged import fit_lagged
from softsensor.models.linear.regression import fit_ridge
from softsensor.models.linear.ridge import Ridge
from softsensor.models.task import Fit, Task
from softsensor.models.trees import Trees

_PRIOR = {"static ridge": 0.3, "dynamic ridge": 0.3, "dynamic_gp": 1.5, "trees": 0.1}  # Dirichlet
_DRAWS = 20_000
_ALIKE = 6  # steps within which errors count as one
_LEAST_SHARE = 0.03
_SLOPE_DOUBT, _SHARE_DOUBT = 0.07, 0.2  # standard deviations


@dataclass(frozen=True, eq=False)
class LearningBlend(Blend, id="learning_blend"):
    """Lab feedback also goes on teaching it its overall slope, and each member's share."""

    def own_basis(self, each: Tensor, mean: Tensor) -> list[Tensor]:
        return [_SLOPE_DOUBT * mean, _SHARE_DOUBT * (each - mean)]


@dataclass(frozen=True)
class Auto:
    gp: DynamicGp = field(default_factory=DynamicGp)
    trees: Trees = field(default_factory=Trees)

    def fit(self, task: Task) -> Fit:
        fits = {"static ridge": fit_lagged(task, fit_ridge, 1)}
        if task.window > 1:
            fits["dynamic ridge"] = fit_lagged(task, fit_ridge, Ridge.knots)
        return blend(task, fits | {"dynamic_gp": self.gp.fit(task), "trees": self.trees.fit(task)})


def blend(task: Task, fits: dict[str, Fit]) -> Fit:
    held_out, steps = (
        np.column_stack([fit.held_out for fit in fits.values()]),
        task.steps[task.rows],
    )
    errors = unforeseen(task.labels[:, None] - held_out, steps, task.delay)
    shares = fair_shares(errors, len(np.unique(steps // _ALIKE)), [_PRIOR[name] for name in fits])
    shares[shares < _LEAST_SHARE] = 0
    shares /= shares.sum()
    named = dict(sorted(zip(fits, shares.tolist(), strict=True), key=lambda item: -item[1]))
    used = {name: share for name, share in named.items() if share}
    predictor = LearningBlend(
        tuple(fits[name].predictor for name in used), torch.tensor([*used.values()])
    )
    note = "auto relied on " + ", ".join(f"{name} ({share:.0%})" for name, share in used.items())
    return Fit(predictor, held_out @ shares, notes=(note + ".",), shares=named)


def fair_shares(errors: np.ndarray, count: int, prior: list[float]) -> np.ndarray:
    """The posterior mean of the members' shares, from errors worth `count` independent ones."""
    draws = np.random.default_rng(0).dirichlet(prior, _DRAWS)
    squares = np.sum(draws @ (errors.T @ errors) * draws, axis=1).clip(1e-300)
    odds = (squares.min() / squares) ** (count / 2)
    return odds @ draws / odds.sum()
