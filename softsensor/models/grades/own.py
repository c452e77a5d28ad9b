"""Fits what each grade has of its own, and the transition between them."""

from dataclasses import dataclass

import numpy as np
import torch

from softsensor.models.grades.data import GradeData
from softsensor.models.grades.pooling import Pooled, fit_pooled
from softsensor.models.grades.predictor import grade_shares
from softsensor.models.grades.transition import Transition
from softsensor.preprocessing.lags import lag_averages

# The groups of weights. A grade's gains may differ all by one factor, each by its own factor, or
# each by its own amount. The groups of the common weights start at TAGS.
_CONSTANT, LEVELS, OVERALL, RELATIVE, ABSOLUTE, _BENDS, TAGS = range(7)
_OPTIONAL = range(_BENDS, _CONSTANT, -1)
_BEND_KNOTS = 10
_PLAIN = 1.0  # spreads of a grade's results: levels that scatter by more need no further evidence


@dataclass(frozen=True, eq=False)
class GradeFit:
    """y = constant + common · weights + Σ_g s_g (level_g + gains_g · z) + Σ_t bends[t, grade at t]

    The last sum is zero outside transitions. It bends them where they are no first-order lag.
    """

    pooled: Pooled
    transition: Transition
    constant: float
    weights: np.ndarray
    levels: np.ndarray  # (grades,)
    gains: np.ndarray  # grades x features
    bends: np.ndarray  # window x (grades + 1); the last is for any other grade
    own: np.ndarray  # the two sums, at each label

    @property
    def matters(self) -> bool:
        return bool(self.levels.any() or self.gains.any())


@dataclass(frozen=True, eq=False)
class Columns:
    values: np.ndarray  # labels x columns
    groups: np.ndarray  # of each column's weights

    def after(self, column: np.ndarray, group: int) -> "Columns":
        return Columns(np.column_stack([column, self.values]), np.append(group, self.groups))


def fit_own(
    data: GradeData,
    labels: np.ndarray,
    common: Columns,
    features: Columns,
    changes: np.ndarray,
    transition: Transition,
    rounds: int,
) -> GradeFit:
    """Fits the weights and the transition in turn. `features` holds z.

    `changes` is count x (grades + 1): what differs between grades, and may move at its own pace.
    """
    count, rows, width = data.count, data.fitted, 1 + len(common.groups)
    z, numbers = (
        np.column_stack([np.ones(len(labels)), features.values]),
        data.numbers.clamp(max=count).numpy(),
    )
    hats = lag_averages(data.task.window, _BEND_KNOTS)[0].double().numpy()
    own_groups = np.tile(np.r_[LEVELS, features.groups], count)
    groups = np.r_[
        _CONSTANT, common.groups, [_BENDS] * (len(changes) * len(hats)), own_groups
    ].astype(int)
    # The gains are departures that average zero over the results, so none takes the model's place.
    usual = np.outer(np.bincount(data.current[rows]) / len(rows), np.arange(z.shape[1]) > 0)
    pooled, least = None, _plain_levels(data, labels)
    for left in range(rounds, -1, -1):
        shares = grade_shares(data.numbers, torch.from_numpy(transition.response), count).numpy()
        own = ((shares[rows, :, None] - usual) * z[rows, None]).reshape(len(rows), -1)
        # Until the transition is about right, it gets no bends, and its errors are no outliers.
        shapes, classes = (
            (hats - transition.response) * (left < 2),
            data.current[rows] if left < 2 else None,
        )
        bent = (changes[:, numbers[rows]] @ shapes.T).transpose(1, 0, 2).reshape(len(rows), -1)
        x = np.column_stack([z[rows, 0], common.values[rows], bent, own])
        pooled = fit_pooled(
            x, labels[rows], groups, range(0) if left else _OPTIONAL, pooled, classes, least
        )
        weights = pooled.weights[-len(own_groups) :].reshape(count, -1)
        weights = weights - np.sum(usual * weights, axis=0)
        if left and transition.reach.any():
            each = np.pad(z[rows] @ weights.T, ((0, 0), (0, 1)))
            transition = transition.updated(pooled, np.take_along_axis(each, numbers[rows], axis=1))
    assert pooled
    bends = shapes.T @ pooled.weights[width : -len(own_groups)].reshape(-1, len(hats)).T @ changes
    added = np.sum(shares @ weights * z, axis=1) + bends[np.arange(len(bends)), numbers].sum(axis=1)
    constant, shared = float(pooled.weights[0]), pooled.weights[1:width]
    return GradeFit(
        pooled, transition, constant, shared, weights[:, 0], weights[:, 1:], bends, added
    )


def _plain_levels(data: GradeData, labels: np.ndarray) -> dict[int, float]:
    """The levels' variance, where they plainly differ.

    Else a few results would credit the difference to whichever tags move with the grade.
    """
    levels = data.by_grade(labels)
    within = np.median(np.abs(labels - levels[data.current])) / 0.6745
    return {LEVELS: float(levels.var())} if levels.std() > _PLAIN * within else {}
