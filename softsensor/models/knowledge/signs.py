"""The linear response to the tags whose sign is known, with that sign at every lag."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.special import erfcx
from torch import Tensor

from softsensor.models.gp.residual import unforeseen
from softsensor.models.knowledge.columns import changes, lagged_columns
from softsensor.models.task import Task

_KNOTS = 16
_PENALTIES = np.logspace(1, -5, 9)  # times the mean square norm of a column
# Of the errors from one label to the next. A controller answers slow disturbances, which is what
# reverses a gain in the levels. The changes are nearly free of that.
_PERSISTENCES = (0.0, 0.6, 0.9)


@dataclass(frozen=True, eq=False)
class SignedFit:
    weights: Tensor  # window x signed tags
    fitted: np.ndarray  # the response at each label
    held_out: np.ndarray  # the same, by weights that were fitted without that label
    opposed: list[int]  # the tags for which the data shows no gain of their sign


def fit_signed(task: Task, signed: list[int], free: list[int], levels: np.ndarray) -> SignedFit:
    """Minimises |D(y - F a - S w)|² + λ (|a|² + |w|²) over a and w ≥ 0.

    S holds the `signed` tags' lag averages times their signs, and F the `free` tags' and the
    `levels` (labels x any). D takes the changes between labels. Cross-validation chooses D's
    persistence, λ, and whether the past counts at all.
    """
    signs, steps = np.array([task.constraints.signs[tag] for tag in signed]), task.steps[task.rows]
    y, folds, trials = task.labels - task.labels.mean(), task.folds, []
    for knots in sorted({1, min(_KNOTS, task.window)}):
        own, averages = lagged_columns(task, signed, knots)
        own = own * np.tile(signs, len(averages))
        x = np.hstack([lagged_columns(task, free, knots)[0], levels, own])
        x, width = x - x.mean(axis=0), own.shape[1]
        for persistence in _PERSISTENCES:
            table = changes(np.column_stack([x, y]), persistence)
            products, paths = table.T @ table, {}
            penalties = _PENALTIES * (np.trace(products[:-1, :-1]) / min(x.shape) or 1.0)
            predicted = np.empty((len(y), len(penalties)))
            for fold in np.unique(folds):
                held = folds == fold
                left_out = table[held | np.roll(held, 1)]  # a change holds two labels
                paths[fold] = _path(products - left_out.T @ left_out, width, penalties)
                level = np.mean(y[~held, None] - x[~held] @ paths[fold], axis=0)
                predicted[held] = x[held] @ paths[fold] + level
            errors = np.mean(unforeseen(y[:, None] - predicted, steps, task.delay) ** 2, axis=0)
            best = int(errors.argmin())
            by_label = np.array([paths[fold][-width:, best] for fold in folds])
            trials.append((errors[best], penalties[[best]], table, own, averages, by_label))

    _, penalty, table, own, averages, by_label = min(trials, key=lambda trial: trial[0])
    width = own.shape[1]
    solution = _path(table.T @ table, width, penalty)[:, 0]
    weights, residuals = solution[-width:].copy(), table[:, -1] - table[:, :-1] @ solution
    opposed = np.flatnonzero(~weights.reshape(-1, len(signed)).any(axis=0)).tolist()
    for place in opposed:
        whole = table[:, -1 - width : -1][:, place :: len(signed)].sum(axis=1)
        weights[place :: len(signed)] = _expected_gain(whole, residuals)
    response = averages.T @ torch.from_numpy(weights.reshape(-1, len(signed)) * signs).float()
    shift = np.sum((own - own.mean(axis=0)) * (by_label - solution[-width:]), axis=1)
    return SignedFit(response, own @ weights, own @ weights + shift, [signed[at] for at in opposed])


def _path(products: np.ndarray, width: int, penalties: np.ndarray) -> np.ndarray:
    """The weights (columns x penalties), from the products of [F S y], where S is `width` wide.

    Solving for a leaves a small problem in w alone, for non-negative least squares.
    """
    free = len(products) - 1 - width
    squares, axes = np.linalg.eigh(products[:free, :free])
    links, path = axes.T @ products[:free, free:], []
    for penalty in penalties:
        solved = links / (squares.clip(0)[:, None] + penalty)
        left = products[free:, free:] - links.T @ solved
        root = np.linalg.cholesky(left[:-1, :-1] + penalty * np.eye(width))
        w = nnls(root.T, solve_triangular(root, left[:-1, -1], lower=True), maxiter=30 * width)[0]
        path.append(np.concatenate([axes @ (solved[:, -1] - solved[:, :-1] @ w), w]))
    return np.column_stack(path)


def _expected_gain(column: np.ndarray, residuals: np.ndarray) -> float:
    """The mean of a further gain on this column, given that it is positive: m + s φ(m/s) / Φ(m/s).

    It is small, but unlike zero it has a sign.
    """
    if not (square := float(column @ column)) or not residuals.any():
        return 0.0
    mean, std = min(column @ residuals / square, 0), math.sqrt(np.mean(residuals**2) / square)
    return max(float(mean + std * math.sqrt(2 / math.pi) / erfcx(-mean / std / math.sqrt(2))), 0.0)
