"""How results wander from batch to batch in ways that the readings do not show.

For batches that end a time t apart, the covariance of the drift is

    Σ variance[k] exp(-t / time[k]) (1 if part k is shared or they are of one group, else 0)

over four parts: a fast and a slow one that all groups share, and the same for each group alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from softsensor.models.gp.matern import matern
from softsensor.storage import Stored

OWN = np.array([False, False, True, True])  # which parts belong to one group
# Log-normal priors, wide enough for the results to decide.
USUAL_SHARES = np.array([0.05, 0.15, 0.03, 0.1])  # of the results' variance
FAST, SLOW = 2.0, 0.25  # in batches, and as a share of the record
VARIANCE_SPREAD, TIME_SPREAD, NOISE_SPREAD = 2.5, 1.2, 0.6  # the last: of a group's own noise
EVIDENT = 4.0  # the gain in log-likelihood that shows drift, which chance seldom reaches
HINTED = 1.5  # standard errors of the correlation of neighbours; with less, no drift is fitted
LEAST_RESULTS = 12
BLOCK, MOST_BLOCKS = 120, 8  # results whose likelihood is exact; the latest blocks are multiplied
SMOOTHED = 1000  # results that are solved for at once


@dataclass(frozen=True, eq=False)
class Drift(Stored, id="batch_drift"):
    variances: np.ndarray  # of each part
    times: np.ndarray

    def parts(self, gaps: np.ndarray, same: np.ndarray) -> list[np.ndarray]:
        """Each part's covariance, for these times between batches; `same`: of one group."""
        return [
            variance * np.exp(-np.minimum(gaps / time, 50)) * (same if own else 1)
            for variance, time, own in zip(self.variances, self.times, OWN, strict=True)
        ]

    def __call__(self, gaps: np.ndarray, same: np.ndarray) -> np.ndarray:
        return np.sum(self.parts(gaps, same), axis=0)


@dataclass(frozen=True, eq=False)
class ResultSeries:
    """In the order in which their batches ended."""

    ends: np.ndarray
    groups: np.ndarray
    values: np.ndarray
    features: np.ndarray | None = None  # results x features, whose own effect is not drift

    @property
    def spacing(self) -> float:
        """The usual time from one result's batch to the next."""
        gaps = np.diff(self.ends)
        return float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0

    def hints_at_drift(self) -> bool:
        """Whether neighbours are alike: among all results, or within their groups."""
        values = self.values - np.median(self.values)
        limit = 3 * np.median(np.abs(values))
        values = values.clip(-limit, limit) - values.clip(-limit, limit).mean()
        return len(values) >= LEAST_RESULTS and any(
            own[1:] @ own[:-1] * np.sqrt(len(own)) > HINTED * (own @ own)
            for own in (values, values[np.argsort(self.groups, kind="stable")])
        )

    def pairs(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """For blocks x results: the gaps, which share a group, and the kernels besides drift.

        Those are the groups' levels, and a linear and a Matérn kernel on any features.
        """
        ends, groups = self.ends[places], self.groups[places]
        same = groups[:, :, None] == groups[:, None]
        kernels = [same.astype(float)]
        if self.features is not None:
            x = torch.from_numpy(self.features[places])
            curved = torch.stack([matern(block / 2, block / 2) for block in x])
            kernels += [(x @ x.mT).numpy(), curved.numpy()]
        return np.abs(ends[:, :, None] - ends[:, None]), same, kernels


@dataclass(frozen=True, eq=False)
class DriftFit:
    drift: Drift | None  # None: the results show none
    noises: np.ndarray  # the variance in each group
    amplitudes: np.ndarray  # the variances of the kernels besides drift
    log_likelihood: float = 0.0

    def covariance(self, parts: Sequence[np.ndarray], groups: np.ndarray) -> np.ndarray:
        return np.sum(parts, axis=0) + self.noises[groups][..., None] * np.eye(groups.shape[-1])

    def of_others(self, results: ResultSeries) -> np.ndarray:
        """The drift at each result, as all the other results show it."""
        count, found = len(results.values), []
        if self.drift is None:
            return np.zeros(count)
        for places in np.array_split(np.arange(count), -(-count // SMOOTHED)):
            gaps, same, kernels = results.pairs(places[None])
            drift = self.drift(gaps, same)
            parts = [drift, *(a * k for a, k in zip(self.amplitudes, kernels, strict=True))]
            precision = _inverse(self.covariance(parts, results.groups[places]))[0][0]
            dual = precision @ results.values[places]
            own = np.sum(drift[0] * precision, axis=1) * dual / precision.diagonal()
            found.append(drift[0] @ dual - own)
        return np.concatenate(found)


def fit_drift(results: ResultSeries, groups: int, search: bool = True) -> DriftFit:
    """The most probable noise of each group and, with `search`, any drift that is evident."""
    steady = _most_probable(results, groups, drifting=False)
    if not search:
        return steady
    drifting = _most_probable(results, groups, drifting=True)
    return drifting if drifting.log_likelihood - steady.log_likelihood > EVIDENT else steady


def _inverse(covariance: np.ndarray) -> tuple[np.ndarray, float]:
    """Also half the log-determinant."""
    root = torch.linalg.cholesky(torch.from_numpy(covariance))
    return torch.cholesky_inverse(root).numpy(), float(root.diagonal(0, -2, -1).log().sum())


def _most_probable(results: ResultSeries, groups: int, drifting: bool) -> DriftFit:
    """The gradient of -log p by a parameter θ is tr((K⁻¹ - a aᵀ) dK/dθ) / 2, with a = K⁻¹ y."""
    from scipy.optimize import minimize

    count = len(results.values)
    blocks = min(-(-count // BLOCK), MOST_BLOCKS)
    places = np.arange(count)[-blocks * min(BLOCK, count // blocks) :].reshape(blocks, -1)
    gaps, same, kernels = results.pairs(places)
    y, own = results.values[places][..., None], results.groups[places]
    unit, fast = float(np.mean(y**2)) + 1e-12, FAST * results.spacing
    slow = max(SLOW * float(np.ptp(results.ends)), 5 * fast)
    priors = [
        (unit * np.array([0.3]), VARIANCE_SPREAD),  # the noise
        (np.ones(groups), NOISE_SPREAD),
        (unit * np.full(len(kernels), 0.1), VARIANCE_SPREAD),
        (unit * USUAL_SHARES, VARIANCE_SPREAD),
        (np.array([fast, slow, fast, slow]), TIME_SPREAD),
    ][: 5 if drifting else 3]
    usual = np.concatenate([values for values, _ in priors])
    spread = np.concatenate([np.full(len(values), std) for values, std in priors])
    cuts = np.cumsum([len(values) for values, _ in priors])[:-1]

    def evaluate(units: np.ndarray) -> tuple[DriftFit, np.ndarray]:
        noise, noises, amplitudes, *rest = np.split(usual * np.exp(spread * units), cuts)
        fit = DriftFit(Drift(*rest) if rest else None, noise * noises + 1e-6 * unit, amplitudes)
        drifts = fit.drift.parts(gaps, same) if fit.drift else []
        parts = [a * kernel for a, kernel in zip(amplitudes, kernels, strict=True)] + drifts
        precision, half_log = _inverse(fit.covariance(parts, own))
        dual = precision @ y
        slope = (precision - dual * dual.swapaxes(1, 2)) / 2
        by_noise = (
            np.bincount(own.ravel(), slope.diagonal(0, 1, 2).ravel(), groups) * noise * noises
        )
        by_time = [np.vdot(slope * gaps, part) for part in drifts] / (
            rest[1] if rest else np.ones(0)
        )
        gradient = np.r_[by_noise.sum(), by_noise, [np.vdot(slope, p) for p in parts], by_time]
        log_likelihood = -half_log - float(np.vdot(y, dual)) / 2
        return DriftFit(fit.drift, fit.noises, amplitudes, log_likelihood), gradient * spread

    def loss(units: np.ndarray) -> tuple[float, np.ndarray]:
        fit, gradient = evaluate(units)
        return units @ units / 2 - fit.log_likelihood, gradient + units

    limits, options = [(-4, 4)] * len(usual), {"maxiter": 25, "ftol": 1e-4}
    best = minimize(loss, 0 * usual, jac=True, method="L-BFGS-B", bounds=limits, options=options)
    return evaluate(best.x)[0]
