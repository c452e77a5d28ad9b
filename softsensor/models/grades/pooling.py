"""Bayesian regression in which the data say how far each group of weights strays from zero.

    y = X w + e,      w_i ~ N(0, v[group of i]),      e: ARMA(1, 1) noise, for drift

The variances v maximise the evidence, by MacKay's updates. A grade's departure from the common
model is such a weight, so one with few results stays near that model.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

_UNUSED = 1e-30  # the variance of a group that the data do not call for
_UPDATES = 8
# (φ, θ) of the noise e_t = φ e_(t-1) + u_t - θ u_(t-1): from white noise to a random walk.
_NOISES = ((0.0, 0.0), (0.7, 0.4), (0.95, 0.8), (0.99, 0.9), (0.95, 0.6), (0.98, 0.3), (0.98, 0.0))
_FIRST_NOISE = (0.95, 0.8)
_LEAST_EVIDENCE = 3.0  # the log Bayes factor that an optional group needs; chance seldom gives it
_FREEDOM = 5.0  # of the Student's t by which large errors count for less
_LEAST_VARIANCE = 1e-9
_MOST_LEVERAGE = 0.5


@dataclass(frozen=True, eq=False)
class Pooled:
    weights: np.ndarray
    covariance: np.ndarray  # of the weights
    variances: np.ndarray  # v, by group
    noise: float  # the variance of u
    arma: tuple[float, float]
    trust: np.ndarray  # for each row: how much it counted, about 1
    white: np.ndarray  # X, whitened and weighted
    residuals: np.ndarray  # y - X w
    evidence: float  # log p(y), but for a constant

    def whitened(self, columns: np.ndarray) -> np.ndarray:
        return _whiten(columns, self.arma) * self.trust[:, None]

    def misfits(self, changes: np.ndarray) -> np.ndarray:
        """-2 log p(y - change), but for a constant, for each column of changes (rows x count)."""
        moved = self.whitened(changes)
        seen, left = self.white.T @ moved, self.whitened(self.residuals[:, None])[:, 0]
        refitted = np.sum(seen * (self.covariance @ seen), axis=0) / self.noise
        return (np.sum(moved * moved, axis=0) - refitted - 2 * left @ moved) / self.noise

    def uncertainties(self, prior: np.ndarray) -> np.ndarray:
        """Each of the last weights' variance given the others, with this prior variance."""
        return 1 / (np.sum(self.white[:, -len(prior) :] ** 2, axis=0) / self.noise + 1 / prior)

    @cached_property
    def leverage(self) -> np.ndarray:
        return np.sum(self.white @ self.covariance * self.white, axis=1) / self.noise

    def left_out(self) -> np.ndarray:
        """About each row's residual had it not been fitted."""
        return self.residuals / (1 - self.leverage.clip(max=_MOST_LEVERAGE))


def fit_pooled(
    x: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    optional: range = range(0),
    before: Pooled | None = None,
    classes: np.ndarray | None = None,
    least: Mapping[int, float] | None = None,
) -> Pooled:
    """For x of rows x columns in time order, and each column's group.

    An `optional` group that the data do not call for gets weights of zero. `before` is a fit to
    the same rows, whose residuals give the noise's form. With `classes`, each row's grade, they
    also say how much each row counts. A group in `least` is known to have at least that variance.
    """
    arma, trust = _FIRST_NOISE, np.ones(len(y))
    if before:
        errors = before.residuals[:, None]
        arma = min(_NOISES, key=lambda each: np.abs(_whiten(errors, each)).mean())
        if classes is not None:
            trust = _trust(_whiten(errors, arma)[:, 0], classes)
    both = _whiten(np.column_stack([x, y]), arma) * trust[:, None]
    white, target = both[:, :-1], both[:, -1]
    gram, projection, sizes = white.T @ white, white.T @ target, np.bincount(groups)
    total = max(float(y.var()), _LEAST_VARIANCE)
    variances = total / np.bincount(groups, np.mean(x * x, axis=0)).clip(1e-3)
    floors = np.full(len(sizes), _LEAST_VARIANCE * total)
    floors[list(least or ())] = list((least or {}).values())
    noise = before.noise if before else total / 10

    def posterior() -> tuple[np.ndarray, np.ndarray, float]:
        """The weights' mean and covariance, and log |I + V XᵀX / noise|."""
        spread = np.sqrt(variances[groups])
        scale = np.outer(spread, spread)
        root = torch.linalg.cholesky(torch.from_numpy(gram * scale / noise + np.eye(len(gram))))
        covariance = torch.cholesky_inverse(root).numpy() * scale
        return covariance @ projection / noise, covariance, 2 * float(root.diag().log().sum())

    for _ in range(_UPDATES):
        weights, covariance, _ = posterior()
        used = np.bincount(groups, 1 - covariance.diagonal() / variances[groups])
        variances = np.bincount(groups, weights**2) / used.clip(1e-9)
        variances = variances.clip(floors, 1e4 * total)
        squares = np.sum((target - white @ weights) ** 2)
        noise = max(squares / max(len(y) - used.sum(), 1), 1e-6 * total)
    weights, covariance, _ = posterior()
    for group in (group for group in optional if group in groups and group not in (least or ())):
        own = groups == group  # the Savage-Dickey ratio: the prior over the posterior, at zero
        block = covariance[np.ix_(own, own)] / variances[group]
        distance = weights[own] @ np.linalg.solve(block, weights[own]) / variances[group]
        if (distance + np.linalg.slogdet(block)[1]) / 2 < _LEAST_EVIDENCE:
            variances[group] = _UNUSED
            weights, covariance, _ = posterior()
    weights, covariance, log_size = posterior()
    misfit = target @ (target - white @ weights) / noise + len(y) * np.log(noise) + log_size
    evidence = float(np.log(trust).sum() - misfit / 2)
    weights[variances[groups] == _UNUSED] = 0
    residuals = y - x @ weights
    return Pooled(weights, covariance, variances, noise, arma, trust, white, residuals, evidence)


def _whiten(columns: np.ndarray, arma: tuple[float, float]) -> np.ndarray:
    """u from e, down each column."""
    from scipy.signal import lfilter  # here, as predictions need no SciPy

    return lfilter([1, -arma[0]], [1, -arma[1]], columns, axis=0) if arma[0] else columns


def _trust(errors: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The weight of each row, as 1 / its spread: less in a noisy grade, and for a large error."""
    usual = max(float(np.median(np.abs(errors))) / 0.6745, 1e-12)
    squares = np.minimum((errors / usual) ** 2, 25)
    own = ((np.bincount(classes, squares) + _FREEDOM) / (np.bincount(classes) + _FREEDOM))[classes]
    return np.sqrt((_FREEDOM + 1) / (_FREEDOM * own + (errors / usual) ** 2))
