"""Bayesian linear regression whose features learn their prior variances, alone and in groups.

The log of a feature's variance is a sum of normal effects, one for each group that it belongs to.
The coefficients integrate out, and Hamiltonian Monte Carlo draws the effects. With a few dozen
cases, averaging over the draws predicts much better than the likeliest effects do.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

LEVEL_VARIANCE = 1.0  # of the intercept
USUAL_NOISE, LEAST_NOISE = 0.25, 1e-5
MOST_EFFECT = 12.0  # keeps the covariance well enough conditioned to factorise
LEAPS = 6
MOST_SAMPLED = 100  # cases that one chain looks at

Energy = Callable[[np.ndarray], tuple[float, np.ndarray]]  # -log posterior, and its gradient


@dataclass(frozen=True, eq=False)
class Prior:
    """Its parameters are standard normal: the effects, and last the noise's."""

    usual: np.ndarray  # each feature's variance when all effects are zero
    effects: np.ndarray  # groupings x features: the parameter that acts on each
    strengths: np.ndarray  # of each grouping: the standard deviation of its effects

    @property
    def size(self) -> int:
        return int(self.effects.max()) + 2

    def variances(self, parameters: np.ndarray) -> tuple[np.ndarray, float]:
        """Of the coefficients, and of the noise."""
        logs = np.minimum(self.strengths @ parameters[self.effects], MOST_EFFECT)
        noise = USUAL_NOISE * np.exp(min(2 * parameters[-1], MOST_EFFECT))
        return self.usual * np.exp(logs), noise + LEAST_NOISE


def grouped_prior(usual: np.ndarray, groupings: Sequence[tuple[float, np.ndarray]]) -> Prior:
    """Each grouping has a strength, and a group number for each feature."""
    groups = [np.unique(numbers, return_inverse=True)[1] for _, numbers in groupings]
    firsts = np.cumsum([0, *(numbers.max() + 1 for numbers in groups[:-1])])
    strengths = np.array([strength for strength, _ in groupings])
    return Prior(usual, np.stack(groups) + firsts[:, None], strengths)


def posterior_energy(x: np.ndarray, y: np.ndarray, prior: Prior) -> Energy:
    places, size, diagonal = prior.effects.ravel(), prior.size, np.diag_indices(len(y))
    # Getting fresh memory in each call would take longer than the products. The gradient only
    # steers the proposals, so float32 is enough for it.
    scaled, narrow, white_x = np.empty_like(x), x.astype(np.float32), np.empty(x.shape, np.float32)

    def energy(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        variances, noise = prior.variances(parameters)
        np.multiply(x, np.sqrt(variances), out=scaled)
        covariance = scaled @ scaled.T + LEVEL_VARIANCE
        covariance[diagonal] += noise
        factor, failed = dpotrf(covariance, lower=True)
        if failed:
            return np.inf, parameters
        whitening, _ = dtrtri(factor, lower=True)
        white_y = whitening @ y
        dual = white_y @ whitening
        np.matmul(whitening.astype(np.float32), narrow, out=white_x)
        by_feature = (np.einsum("ij,ij->j", white_x, white_x) - (dual @ x) ** 2) * variances / 2
        gradient = np.bincount(places, np.outer(prior.strengths, by_feature).ravel(), size)
        gradient[-1] = (np.vdot(whitening, whitening) - dual @ dual) * (noise - LEAST_NOISE)
        value = (white_y @ white_y + parameters @ parameters) / 2 + np.log(factor[diagonal]).sum()
        return value, gradient + parameters

    return energy


def sample(energy: Energy, size: int, draws: int, random: np.random.Generator) -> list[np.ndarray]:
    """Starts near the mode. The step shrinks after a rejection and grows after an acceptance."""
    point = minimize(energy, np.zeros(size), jac=True, method="L-BFGS-B", options={"maxiter": 12}).x
    value, gradient = energy(point)
    step, points = 0.25, []
    for _ in range(draws):
        first = random.standard_normal(size)
        proposal, momentum = point, first - step / 2 * gradient
        for _ in range(LEAPS):
            proposal = proposal + step * momentum
            new_value, new_gradient = energy(proposal)
            momentum = momentum - step * new_gradient
        momentum += step / 2 * new_gradient
        gain = value - new_value + (first @ first - momentum @ momentum) / 2
        accepted = gain > -random.exponential()
        if accepted:
            point, value, gradient = proposal, new_value, new_gradient
        step *= 1.06 if accepted else 0.7
        points.append(point)
    return points[draws // 8 :]


def condition(
    x: np.ndarray, y: np.ndarray, variances: np.ndarray, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """The mean coefficients, the intercept last, and the leave-one-out predictions."""
    spread = np.sqrt(np.r_[variances, LEVEL_VARIANCE])
    scaled = np.column_stack([x, np.ones(len(y))]) * spread
    if len(y) <= len(spread):
        inverse = np.linalg.inv(scaled @ scaled.T + noise * np.eye(len(y)))
        dual = inverse @ y
        return spread * (dual @ scaled), y - dual / inverse.diagonal()
    solved = scaled @ np.linalg.inv(scaled.T @ scaled + noise * np.eye(len(spread)))
    weights, leverage = y @ solved, np.einsum("ij,ij->i", solved, scaled)
    return spread * weights, y - (y - scaled @ weights) / np.maximum(1 - leverage, 1e-12)


@threadpool_limits.wrap(1)  # SciPy's own BLAS may have loaded after the caller set its limit
def fit_shrinkage(
    x: np.ndarray, y: np.ndarray, prior: Prior, folds: int, draws: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, the intercept last, and held-out predictions.

    Leave-one-out is far too kind once the variances have seen the label that is left out. So each
    fold has a chain that never sees its labels. One longer chain sees all, and all are averaged.
    """
    random, cases = np.random.default_rng(seed), np.arange(len(y))
    coefficients, held_out = [], np.empty(len(y))
    for held in [*(cases[first::folds] for first in range(min(folds, len(y)))), cases[:0]]:
        seen = random.permutation(np.setdiff1d(cases, held))[:MOST_SAMPLED]
        energy = posterior_energy(x[seen], y[seen], prior)
        points = sample(energy, prior.size, draws if len(held) else 3 * draws, random)
        every = max(1, (len(y) // MOST_SAMPLED) ** 2)  # many cases need few draws, and cost more
        fits = [condition(x, y, *prior.variances(point)) for point in points[::-every]]
        coefficients += [weights for weights, _ in fits]
        held_out[held] = np.mean([left_out[held] for _, left_out in fits], axis=0)
    return np.mean(coefficients, axis=0), held_out
