"""A model's errors over time, as a Gaussian process. For results d steps apart with drivers u, v:

k = noise [same result] + short (1 + d / short_time) exp(-d / short_time)
    + drift exp(-d / drift_time) + gain u'v exp(-d / gain_time)
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softsensor.models.gp.likelihood import minimise, misfit
from softsensor.storage import Stored

_EXACT = 160  # up to this many errors, the exact likelihood is cheap
_STRETCH, _STRETCHES, _STRIDES = 64, 6, 4  # beyond it: sets of errors, at a cost that stays flat
_LEAST_NOISE = 1e-5  # keeps the covariance positive definite in float32
_LOG2_E = math.log2(math.e)


@dataclass(frozen=True)
class Residual(Stored, id="residual"):
    """Variances, and time constants in grid steps."""

    noise: float
    short: float = 0.0  # Matérn 3/2
    short_time: float = 1.0
    drift: float = 0.0  # Ornstein-Uhlenbeck
    drift_time: float = 1.0
    gain: float = 0.0  # of each driver's gain, also Ornstein-Uhlenbeck
    gain_time: float = 1.0
    drivers: int = 0  # the first columns of the basis; the model's own follow
    wander: float = 0.0  # of each weight on the model's own basis, in one step
    # With grades, the drivers are followed by each one's share, whose weight is a random walk.
    grade_levels: tuple[float, ...] = ()  # its variance at first
    grade_wander: float = 0.0

    @property
    def grades(self) -> slice:
        """The columns of the basis that hold the grades' shares."""
        return slice(self.drivers, self.drivers + len(self.grade_levels))

    def independence(self, wait: int) -> float:
        """From 0 to 1: about how much of an independent result one is after this wait."""
        share = self.short / (self.short + self.noise)
        return 1 - share * math.exp(-max(wait, 0) / (3 * self.short_time))


def residual_covariance(logs: Tensor, gaps: Tensor, drivers: Tensor) -> Tensor:
    """From the logarithms of the first seven fields of `Residual`.

    `gaps` holds the steps between labels, and `drivers` the products of their drivers.
    """
    noise, short, short_time, drift, drift_time, gain, gain_time = logs.exp()

    def fading(variance: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """variance exp(-gaps / time), and the gaps up to where tiny numbers would be slow."""
        near = gaps.clamp_max(30 * time.item())
        return torch.addcmul(variance.log2(), near, -_LOG2_E / time).exp2_(), near

    decay, near = fading(short, short_time)
    total = torch.addcmul(fading(drift, drift_time)[0].add(decay), decay, near * (1 / short_time))
    total.addcmul_(drivers, fading(gain, gain_time)[0])
    return total.add_((noise + _LEAST_NOISE).expand(gaps.shape[-1]).diag())


def residual_prior(steps: np.ndarray, window: int, variance: float) -> tuple[Tensor, Tensor]:
    """Means and standard deviations of those seven logarithms."""
    span = max(float(np.ptp(steps)), 4.0 * window)
    noise, short, drift, gain = variance * np.array([0.3, 0.4, 0.2, 0.05])
    usual = torch.tensor([noise, short, max(window / 6, 2), drift, span / 4, gain, span / 8])
    return usual.log().float(), torch.tensor([2.0, 1.5, 1.0, 2.0, 1.5, 2.0, 1.5])


def gaps_between(steps: np.ndarray) -> Tensor:
    return torch.from_numpy(np.abs(steps[..., :, None] - steps[..., None, :])).float()


def fit_residual(
    steps: np.ndarray,
    errors: np.ndarray,
    drivers: np.ndarray,
    basis: np.ndarray,
    window: int,
    period: int | None = None,
    shares: np.ndarray | None = None,
) -> Residual:
    """The most probable residual, given a model's out-of-sample errors at these steps.

    The prior's time constants are shares of the steps' span, or of `period` if there is one.
    With the `shares` of the grades in each result, each grade also drifts by itself.
    """
    unit, span = max(float(np.mean(errors**2)), 1e-8), max(float(np.ptp(steps)), 1.0)
    sets = _stretches(len(errors))
    gaps, values = gaps_between(steps[sets]), torch.from_numpy(errors[sets] / math.sqrt(unit))
    centre, spread = residual_prior(np.array([0, period or span]), window, 1.0)

    def products(columns: np.ndarray) -> tuple[Tensor, float]:
        size = float(np.mean(np.sum(columns**2, axis=1))) or 1.0
        scaled = torch.from_numpy(columns[sets] / math.sqrt(size)).float()
        return scaled @ scaled.mT, size

    def most_probable(covariance: Callable[[Tensor], Tensor], count: int) -> Tensor:
        def loss(units: Tensor) -> Tensor:
            return misfit(covariance(units), values, freedom=8) + units @ units / 2

        return minimise(loss, torch.zeros(count), steps=25)

    driven, drivers_size = products(drivers)
    own = None if shares is None else products(shares)[0] * (-gaps / span).exp()

    def covariance(units: Tensor) -> Tensor:
        total = residual_covariance(centre + spread * units[:7], gaps, driven)
        return total if own is None else total + _grade_drift(units[7]) * own

    fitted = most_probable(covariance, 7 + (own is not None))
    logs = centre + spread * fitted[:7]
    noise, short, short_time, drift, drift_time, gain, gain_time = logs.exp().tolist()
    wander = 0.0
    if basis.size:
        # Over the whole record, the weights' random walk is a share of the errors' variance.
        walk, basis_size = products(basis)
        rest, walk = covariance(fitted), walk * (-gaps / span).exp()
        units = most_probable(lambda u: u[0].exp() * rest + (2 * u[1] - 3).exp() * walk, 2)
        # Half of the rate that this implies: the folds' own errors also look like wandering.
        wander = math.exp(2 * units[1] - 3) * unit / (span * basis_size)
    return Residual(
        noise=(noise + _LEAST_NOISE) * unit,
        short=short * unit,
        short_time=short_time,
        drift=drift * unit,
        drift_time=drift_time,
        gain=gain * unit / drivers_size,
        gain_time=gain_time,
        drivers=drivers.shape[1],
        wander=wander,
        grade_wander=0.0 if own is None else 2 * float(_grade_drift(fitted[7])) * unit / span,
    )


def _grade_drift(units: Tensor) -> Tensor:
    """A grade's own drift, as a share of the errors' variance, from a standard normal prior."""
    return 0.15 * (1.5 * units).exp()


def unforeseen(errors: np.ndarray, steps: np.ndarray, delay: int | None) -> np.ndarray:
    """Errors (labels x models) less what the last known one foretells: what feedback leaves."""
    if delay is None:
        return errors
    known = steps.searchsorted(steps - max(delay, 1), "right") - 1
    before = errors[known] * (known >= 0)[:, None]
    best = np.argmin(np.mean(errors**2, axis=0))
    link = errors[:, best] @ before[:, best] / (errors[:, best] @ errors[:, best] + 1e-300)
    return errors - np.clip(link, 0, 1) * before


def _stretches(count: int) -> np.ndarray:
    """Sets of labels whose likelihoods are multiplied: some close together, some far apart."""
    if count <= _EXACT:
        return np.arange(count)[None]
    sets = []
    for stride in np.unique(np.geomspace(1, count // _STRETCH, _STRIDES).astype(int)):
        many = min(_STRETCHES, count // _STRETCH)
        starts = np.linspace(0, count - 1 - stride * (_STRETCH - 1), many).astype(int)
        sets.append(starts[:, None] + stride * np.arange(_STRETCH))
    return np.vstack(sets)
