"""The default model: a few unlike models, blended by their out-of-sample errors."""

from dataclasses import dataclass, field

import numpy as np
import torch

from softsensor.models.blend import Blend
from softsensor.models.gp.compact import fit_compact
from softsensor.models.gp.dynamic import DynamicGp
from softsensor.models.gp.residual import unforeseen
from softsensor.models.linear.lagged import fit_lagged
from softsensor.models.linear.regression import fit_ridge
from softsensor.models.linear.ridge import Ridge
from softsensor.models.narrowing import fit_narrowed
from softsensor.models.task import Fit, Task
from softsensor.models.trees import Trees
from softsensor.preprocessing.arrays import Array

# The Dirichlet prior of the shares. It leans to the GP, which is the best member on most plants.
_PRIOR = {
    "static ridge": 0.3,
    "dynamic ridge": 0.3,
    "dynamic_gp": 1.5,
    "compact GP": 0.15,
    "trees": 0.1,
    "usual course": 1.0,
}
_DRAWS = 20_000  # from that prior, which gives the posterior mean to about 0.01
_CORRELATED_STEPS = 6  # errors this close in time count as one
_BATCH_ERRORS = 2  # those of one batch count as so many at most
_LEAST_SHARE = 0.03  # a member under this costs time and changes nothing
# With more tags and fewer labels, the dynamic ridge's many weights fit drift that does not last.
_FEW_TAGS, _MANY_LABELS = 16, 1000
_SLOPE_STD, _SHARE_STD = 0.07, 0.2  # how far feedback may move them
_COURSE = DynamicGp(iterations=20, landmarks=64, basis=0)  # one input needs no more


@dataclass(frozen=True, eq=False)
class LearningBlend(Blend, id="learning_blend"):
    """Lab feedback also goes on teaching it its overall slope, and each member's share."""

    def own_basis(self, mean: Array, apart: Array) -> list[Array]:
        return [_SLOPE_STD * mean, _SHARE_STD * apart]


@dataclass(frozen=True)
class Auto:
    gp: DynamicGp = field(default_factory=DynamicGp)
    trees: Trees = field(default_factory=Trees)

    def fit(self, task: Task) -> Fit:
        fits = {"static ridge": fit_lagged(task, fit_ridge, 1)}
        tags = task.readings.shape[1]
        if task.window > 1 and (tags <= _FEW_TAGS or len(task.labels) >= _MANY_LABELS):
            fits["dynamic ridge"] = fit_lagged(task, fit_ridge, Ridge.knots)
        if task.window > 1 and (compact := fit_compact(task, self.gp)):
            fits["compact GP"] = compact
        if task.batches is not None:  # with few batches, their age alone is hard to beat
            fits["usual course"] = fit_narrowed(_COURSE, task, torch.tensor([tags - 1]), 1)
        return blend(task, fits | {"dynamic_gp": self.gp.fit(task), "trees": self.trees.fit(task)})


def blend(task: Task, fits: dict[str, Fit]) -> Fit:
    held_out = np.column_stack([fit.held_out for fit in fits.values()])
    steps = task.steps[task.rows]
    errors = unforeseen(task.labels[:, None] - held_out, steps, task.delay)
    count = len(np.unique(steps // _CORRELATED_STEPS))
    if task.batches is not None:
        count = min(count, _BATCH_ERRORS * (int(task.batches[-1]) + 1))
    shares = fair_shares(errors, count, [_PRIOR[name] for name in fits])
    shares[shares < _LEAST_SHARE] = 0
    shares /= shares.sum()
    named = dict(sorted(zip(fits, shares.tolist(), strict=True), key=lambda item: -item[1]))
    used = {name: share for name, share in named.items() if share}
    members = tuple(fits[name].predictor for name in used)
    predictor = LearningBlend(members, torch.tensor([*used.values()]))
    note = "auto relied on " + ", ".join(f"{name} ({share:.0%})" for name, share in used.items())
    return Fit(predictor, held_out @ shares, notes=(note + ".",), shares=named)


def fair_shares(errors: np.ndarray, count: int, prior: list[float]) -> np.ndarray:
    """The mean of p(w) ∝ Dirichlet(w; prior) |E w|^-count, for errors E, labels x members."""
    draws = np.random.default_rng(0).dirichlet(prior, _DRAWS)
    squares = np.sum(draws @ (errors.T @ errors) * draws, axis=1).clip(1e-300)
    odds = (squares.min() / squares) ** (count / 2)
    return odds @ draws / odds.sum()
