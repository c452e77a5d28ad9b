"""The default model: a few unlike models, blended by their out-of-sample errors."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softsensor.models.dynamic_gp import DynamicGp
from softsensor.models.dynamic_kernel import X
from softsensor.models.lagged import fit_lagged
from softsensor.models.linear import fit_ridge
from softsensor.models.task import Fit, Predictor, Task, expand
from softsensor.models.trees import Trees
from softsensor.storage import Stored

X.update(shift=0.3, alpha=0.6, spacing=6, gpb=1.0, hp=0.0, prune=0.03)

_DRAWS = 20_000


@dataclass(frozen=True, eq=False)
class Blend(Stored):
    members: tuple[Predictor, ...]
    shares: Tensor
    shifts: Tensor  # how far lab feedback may move each share
    basis_scale: float

    def __call__(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        return self.expand(windows)[:2]

    def expand(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        means, variances, bases = zip(*(expand(m, windows) for m in self.members), strict=True)
        each = torch.stack(means, dim=1)
        mean = each @ self.shares
        apart = each - mean[:, None]
        variance = (torch.stack(variances, dim=1) + apart * apart) @ self.shares
        return (
            mean,
            variance,
            torch.cat([self.basis_scale * torch.cat(bases, dim=1), apart * self.shifts], dim=1),
        )


@dataclass(frozen=True)
class Auto:
    gp: DynamicGp = DynamicGp()
    trees: Trees = Trees()

    def fit(self, task: Task) -> Fit:
        return self.blend(task, self.members(task))

    def members(self, task: Task) -> dict[str, Fit]:
        fits = {"static ridge": fit_lagged(task, fit_ridge, 1)}
        if task.window > 1:
            fits["dynamic ridge"] = fit_lagged(task, fit_ridge, 16)
        return fits | {"dynamic_gp": self.gp.fit(task), "trees": self.trees.fit(task)}

    def blend(self, task: Task, fits: dict[str, Fit]) -> Fit:
        held_out = np.column_stack([fit.held_out for fit in fits.values()])
        steps = task.steps[task.rows]
        shares = fair_shares(task.labels[:, None] - held_out, len(np.unique(steps // X["spacing"])))
        kept = shares > X["prune"]
        shares = shares * kept / shares[kept].sum()
        named = {name: float(share) for name, share in zip(fits, shares, strict=True)}
        members = tuple(fit.predictor for name, fit in fits.items() if named[name])
        weights = torch.from_numpy(shares[kept]).float()
        blend = Blend(
            members, weights, X["shift"] * weights.sqrt(), named["dynamic_gp"] ** X["gpb"] ** 1
        )
        listed = sorted((item for item in named.items() if item[1]), key=lambda item: -item[1])
        note = "auto relied on " + ", ".join(f"{name} ({share:.0%})" for name, share in listed)
        return Fit(blend, held_out @ shares, notes=(note + ".",), shares=named)


def fair_shares(errors: np.ndarray, count: int) -> np.ndarray:
    """The posterior mean of the members' shares, from errors worth `count` independent ones."""
    if X["hp"]:
        errors = errors[1:] - X["hp"] * errors[:-1]
    members = errors.shape[1]
    draws = np.random.default_rng(0).dirichlet(np.full(members, X["alpha"]), _DRAWS)
    squares = np.sum(draws @ (errors.T @ errors) * draws, axis=1).clip(1e-300)
    odds = (squares.min() / squares) ** (count / 2)
    return odds @ draws / odds.sum()
