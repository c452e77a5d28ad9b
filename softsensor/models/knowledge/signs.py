"""The response to the tags whose sign is known: it has that sign at every lag and every level."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from softsensor.models.gp.residual import unforeseen
from softsensor.models.knowledge.columns import changes, lagged_columns
from softsensor.models.task import Task
from softsensor.storage import Stored

_KNOTS = 16
_PENALTIES = np.logspace(1, -5, 9)  # times the mean square norm of a column
# Of the errors from one label to the next. A controller answers slow disturbances, which is what
# reverses a gain in the levels. The changes are nearly free of that.
_PERSISTENCES = (0.0, 0.6, 0.9)
_BENDS = (0.1, 0.3, 0.5, 0.7, 0.9)  # the quantiles of a tag at which its gain may change
_MOST_CURVED = 6  # signed tags; with more, their pieces would be too many to fit
_CLEAR = 0.95  # of the straight response's squared error, which a curved one must get below
_NEGLIGIBLE = 0.05  # of the labels' spread within a grade: a smaller effect is none to speak of


@dataclass(frozen=True, eq=False)
class SignedResponse(Stored, id="signed_response"):
    """Σ weights × clip(tag, low, high), over lags and pieces. A tag's weights all have its sign."""

    tags: Tensor  # the column of each piece
    low: Tensor
    high: Tensor
    weights: Tensor  # window x pieces

    def __call__(self, windows: Tensor) -> Tensor:
        return self.pieces(windows).flatten(1) @ self.weights.flatten()

    def pieces(self, readings: Tensor) -> Tensor:
        return readings.index_select(-1, self.tags).maximum(self.low).minimum(self.high)


class SignedFit(NamedTuple):
    response: SignedResponse
    fitted: np.ndarray  # the response at each label
    held_out: np.ndarray  # the same, by weights that were fitted without that label
    opposed: list[int]  # the tags for which the data shows no gain of their sign


class _Trial(NamedTuple):
    error: float
    penalty: float
    table: np.ndarray  # D [F S y]
    own: np.ndarray  # S
    by_label: np.ndarray  # w, as each label's fold has it
    averages: Tensor
    response: SignedResponse  # its weights are still to come


def fit_signed(
    task: Task, signed: list[int], free: list[int], levels: np.ndarray, curved: bool
) -> SignedFit:
    """Minimises |D(y - F a - S w)|² + λ (|a|² + |w|²) over a and w ≥ 0.

    S holds the `signed` tags' lag averages times their signs, and F the `free` tags' and the
    `levels` (labels x any). D takes the changes between labels. Cross-validation chooses D's
    persistence, λ, whether the past counts at all, and if it may be `curved`, whether it is.
    """
    trials, shapes = [], [_pieces(task, signed, ())]
    shapes += [_pieces(task, signed, _BENDS)] * (curved and len(signed) <= _MOST_CURVED)
    for knots in sorted({1, min(_KNOTS, task.window)}):
        others = np.hstack([lagged_columns(task, free, knots)[0], levels])
        for shape in shapes:
            trial = _best_trial(task, shape, others, knots)
            trials.append((trial.error / (1 if shape is shapes[0] else _CLEAR), trial))
    _, penalty, table, own, by_label, averages, response = min(trials, key=lambda t: t[0])[1]

    width, tags = own.shape[1], response.tags.numpy()
    solution = _path(table.T @ table, width, np.array([penalty]))[:, 0]
    residuals = table[:, -1] - table[:, :-1] @ solution
    weights = solution[-width:].reshape(-1, len(tags)).copy()
    for piece in (at for at, tag in enumerate(signed) if not weights[:, tags == tag].any()):
        whole = table[:, -1 - width : -1][:, piece :: len(tags)].sum(axis=1)
        weights[:, piece] = _expected_gain(whole, residuals)
    by_lag = averages.T @ torch.from_numpy(weights * _signs(task, response)).float()
    effects = np.sum(own.reshape(-1, *weights.shape) * weights, axis=1)
    basis = np.column_stack([np.ones(len(levels)), levels])
    within = task.labels - basis @ np.linalg.lstsq(basis, task.labels)[0]
    fitted, least = effects.sum(axis=1), _NEGLIGIBLE * within.std()
    opposed = [tag for tag in signed if effects[:, tags == tag].sum(axis=1).std() < least]
    shift = np.sum((own - own.mean(axis=0)) * (by_label - solution[-width:]), axis=1)
    return SignedFit(replace(response, weights=by_lag), fitted, fitted + shift, opposed)


def _pieces(task: Task, signed: list[int], bends: tuple[float, ...]) -> SignedResponse:
    """First each whole tag, and then its stretches between the `bends`."""
    pieces = [(tag, -math.inf, math.inf) for tag in signed]
    for tag in signed if bends else ():
        edges = [-math.inf, *np.unique(np.quantile(task.readings[task.rows, tag], bends)), math.inf]
        pieces += [(tag, low, high) for low, high in pairwise(edges)]
    tags, low, high = torch.tensor(pieces).float().T.contiguous()
    return SignedResponse(tags.long(), low.clone(), high.clone(), torch.empty(0))


def _signs(task: Task, response: SignedResponse) -> np.ndarray:
    return np.array([task.constraints.signs[tag] for tag in response.tags.tolist()])


def _best_trial(task: Task, response: SignedResponse, others: np.ndarray, knots: int) -> _Trial:
    """Over the persistences and penalties, by the error that lab feedback would leave."""
    last_rows = None if task.last_rows is None else response.pieces(task.last_rows)
    pieces = replace(task, readings=response.pieces(task.readings), last_rows=last_rows)
    own, averages = lagged_columns(pieces, list(range(len(response.tags))), knots)
    own = own * np.tile(_signs(task, response), len(averages))
    x, width = np.hstack([others, own]), own.shape[1]
    x, y, folds, trials = x - x.mean(axis=0), task.labels - task.labels.mean(), task.folds, []
    for persistence in _PERSISTENCES:
        table = changes(np.column_stack([x, y]), persistence)
        products, paths = table.T @ table, {}
        penalties = _PENALTIES * (np.trace(products[:-1, :-1]) / min(x.shape) or 1.0)
        errors = np.empty((len(y), len(penalties)))
        for fold in np.unique(folds):
            held = folds == fold
            left_out = table[held | np.roll(held, 1)]  # a change holds two labels
            paths[fold] = _path(products - left_out.T @ left_out, width, penalties)
            misses = y[:, None] - x @ paths[fold]
            errors[held] = misses[held] - misses[~held].mean(axis=0)
        squares = np.mean(unforeseen(errors, task.steps[task.rows], task.delay) ** 2, axis=0)
        best = int(squares.argmin())
        by_label = np.array([paths[fold][-width:, best] for fold in folds])
        trials.append(
            _Trial(squares[best], penalties[best], table, own, by_label, averages, response)
        )
    return min(trials, key=lambda trial: trial.error)


def _path(products: np.ndarray, width: int, penalties: np.ndarray) -> np.ndarray:
    """The weights (columns x penalties), from the products of [F S y], where S is `width` wide.

    Solving for a leaves a small problem in w alone, for non-negative least squares.
    """
    from scipy.linalg import solve_triangular
    from scipy.optimize import nnls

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
    from scipy.special import erfcx

    if not (square := float(column @ column)) or not residuals.any():
        return 0.0
    mean, std = min(column @ residuals / square, 0), math.sqrt(np.mean(residuals**2) / square)
    return max(float(mean + std * math.sqrt(2 / math.pi) / erfcx(-mean / std / math.sqrt(2))), 0.0)
