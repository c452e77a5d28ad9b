"""What a model's errors look like over time: lab noise, a short smooth part and a slow drift."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softsensor.models.likelihood import minimise, misfit
from softsensor.storage import Stored

_EXACT = 160  # up to this many errors, the likelihood is exact
_STRETCH, _STRETCHES, _STRIDES = 48, 10, 4


@dataclass(frozen=True)
class Residual(Stored):
    """Variances, and time constants in grid steps."""

    noise: float
    short: float = 0.0  # Matérn 3/2
    short_time: float = 1.0
    drift: float = 0.0  # Ornstein-Uhlenbeck
    drift_time: float = 1.0
    wander: float = 0.0  # of each weight on the model's basis, in one step


def residual_covariance(logs: Tensor, gaps: Tensor) -> Tensor:
    """From the logarithms of the first five fields of `Residual`, and the gaps between labels."""
    noise, short, short_time, drift, drift_time = logs[:5].exp()
    near = (gaps / short_time).clamp(max=30)  # beyond this, exp() is slow
    far = (gaps / drift_time).clamp(max=30)
    white = (noise + 1e-5) * torch.eye(gaps.shape[-1])
    return short * (1 + near) * (-near).exp() + drift * (-far).exp() + white


def residual_prior(steps: np.ndarray, window: int, variance: float) -> tuple[Tensor, Tensor]:
    """Means and standard deviations of those five logarithms."""
    span = max(float(np.ptp(steps)), 4.0 * window)
    usual = [0.3 * variance, 0.4 * variance, max(window / 6, 2), 0.2 * variance, span / 4]
    return torch.tensor(usual).log(), torch.tensor([2.0, 1.5, 1.0, 2.0, 1.5])


def gaps_between(steps: np.ndarray) -> Tensor:
    return torch.from_numpy(np.abs(steps[..., :, None] - steps[..., None, :])).float()


def fit_residual(steps: np.ndarray, errors: np.ndarray, basis: np.ndarray, window: int) -> Residual:
    """The most probable residual, given a model's out-of-sample errors and its basis there."""
    unit = max(float(np.mean(errors**2)), 1e-8)
    sets = _stretches(len(errors))
    gaps, values = gaps_between(steps[sets]), torch.from_numpy(errors[sets] / math.sqrt(unit))
    centre, spread = residual_prior(steps, window, 1.0)
    # Over the whole record, the weights' random walk is about as large as a sixth parameter says.
    span, size = max(float(np.ptp(steps)), 1.0), float(np.mean(np.sum(basis**2, axis=1))) or 1.0
    centre, spread = (
        torch.cat([centre, torch.tensor([-3.0])]),
        torch.cat([spread, 2 * torch.ones(1)]),
    )
    loadings = torch.from_numpy(basis[sets] / math.sqrt(size)).float()
    walk = loadings @ loadings.mT * (-gaps / span).exp()

    def loss(units: Tensor) -> Tensor:
        logs = centre + spread * units
        covariance = residual_covariance(logs, gaps) + logs[5].exp() * walk
        return misfit(covariance, values, freedom=8) + units @ units / 2

    logs = centre + spread * minimise(loss, torch.zeros(6), steps=25)
    noise, short, short_time, drift, drift_time, wander = logs.exp().tolist()
    wander *= 2 * unit / (span * size)
    return Residual(
        (noise + 1e-5) * unit, short * unit, short_time, drift * unit, drift_time, wander
    )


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
