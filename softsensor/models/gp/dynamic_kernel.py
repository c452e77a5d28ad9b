"""The prior of `dynamic_gp`, k = 1 + φ(x)·φ(x') + a² Matérn(z(x), z(x')) + residual, and its fit.

x is each tag's averages around the lag knots: cases x tags x knots, newest first.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from softsensor.models.gp.likelihood import inverse, minimise, misfit
from softsensor.models.gp.matern import matern
from softsensor.models.gp.residual import gaps_between, residual_covariance, residual_prior
from softsensor.models.linear.regression import fit_ridge
from softsensor.preprocessing.lags import lag_averages, lag_knots
from softsensor.training.member import Tensors

KNOTS = 28  # enough to place a dead time within a tenth of its length
_OUTLIER = 7.0  # times its expected square: beyond this, a left-out error counts as extra noise
_LAPLACE_RATE = 3.0  # of the prior on a tag's departures: most are small, and a few large


@dataclass(frozen=True, eq=False)
class Kernel:
    """Most parameters are logarithms. Those named `own_...` are each tag's departures."""

    window: int
    parameters: Tensors

    def linear(self, x: Tensor) -> Tensor:
        """φ, cases x (tags x knots + tags): each tag's smooth response, and its direct one."""
        order = torch.arange(x.shape[2])
        cosines = torch.cos(math.pi * (order[:, None] + 0.5) * order / len(order))
        spectrum = 1 / (1 + (order * self.parameters["smoothness"].exp()) ** 2)
        lagged = (x * (self._size("gain")[:, None] * self.envelopes)) @ (cosines * spectrum)
        return torch.cat([lagged.flatten(1), x[:, :, 0] * self._size("direct")], dim=1)

    def embedding(self, x: Tensor) -> Tensor:
        """z, cases x (2 x tags + 1): each of `levels` over its length scale, and a mix of them."""
        levels = self.levels(x)
        mix = (levels * self.parameters["own_mix"]).sum(dim=(1, 2))
        return torch.cat([(levels * self._size("curvature")).flatten(1), mix[:, None]], dim=1)

    def levels(self, x: Tensor) -> Tensor:
        """Cases x 2 x tags: each tag filtered by its envelope, and as it is now."""
        return torch.stack([(x * self.envelopes).sum(dim=2), x[:, :, 0]], dim=1)

    def residual(self, x: Tensor, gaps: Tensor) -> Tensor:
        now = x[:, :, 0].to(gaps.dtype)
        logs = self.parameters["residual"].to(gaps.dtype)
        return residual_covariance(logs, gaps, now @ now.T / x.shape[1])

    @cached_property
    def envelopes(self) -> Tensor:
        """Tags x knots, each row ∝ exp(-(log lag - delay)² / 2 width²) and summing to 1."""
        p, (lags, widths) = self.parameters, _lag_axis(self.window)
        delays, spreads = p["delay"] + p["own_delay"], (p["width"] + p["own_width"]).exp()
        bumps = ((lags - delays[:, None]) / spreads[:, None]) ** 2 / 2
        return torch.softmax(widths - bumps, dim=1).clamp(min=1e-9)

    @property
    def amplitude(self) -> Tensor:
        """a, the standard deviation of the nonlinear part."""
        return self.parameters["amplitude"].exp()

    def _size(self, name: str) -> Tensor:
        p = self.parameters
        return (p[name] + p[f"own_{name}"] + p["own_relevance"]).exp()


def fit_kernel(x: Tensor, y: Tensor, steps: np.ndarray, window: int, iterations: int) -> Kernel:
    """Tags are alike unless the labels say otherwise: their departures have Laplace priors."""
    prior = _prior(x.shape[1], steps, window)
    sizes = [centre.numel() for centre, _ in prior.values()]
    centre = torch.cat([centre.flatten() for centre, _ in prior.values()])
    spread = torch.cat([(0 * centre + spread).flatten() for centre, spread in prior.values()])
    own = torch.tensor([name.startswith("own_") for name in prior])
    own = own.repeat_interleave(torch.tensor(sizes))
    gaps, fixed = gaps_between(steps), torch.ones(len(y), len(y))  # of the level and the outliers

    def kernel(point: Tensor) -> Kernel:
        parts = zip(prior, (centre + spread * point).split(sizes), strict=True)
        return Kernel(window, {name: part.view(prior[name][0].shape) for name, part in parts})

    def covariance(point: Tensor) -> Tensor:
        trial = kernel(point)
        linear, z = trial.linear(x), trial.embedding(x)
        total = torch.addcmul(fixed, trial.amplitude**2, matern(z, z))
        # The gradient of a symmetric product is twice that through one of its factors.
        total.addmm_(2 * linear - linear.detach(), linear.detach().T)
        return total.add_(trial.residual(x, gaps))

    def loss(point: Tensor) -> Tensor:
        penalties = torch.where(own, _LAPLACE_RATE * (0.01 + point**2).sqrt(), point**2 / 2)
        return misfit(covariance(point), y) + penalties.sum()

    # The mix has no gradient at zero, so it starts along the best straight line.
    point = torch.zeros_like(centre)
    line = fit_ridge(kernel(point).levels(x).flatten(1).numpy(), y.double().numpy()).weights
    point[: len(line)] = 0.3 * torch.from_numpy(line).clamp(-1, 1) / spread[0]
    point = minimise(loss, point, iterations // 2)
    precision = inverse(covariance(point))
    left_out = precision @ y.double() / precision.diag()
    fixed.diagonal().add_((left_out**2 - _OUTLIER / precision.diag()).clamp(min=0))
    return kernel(minimise(loss, point, iterations // 2))


def _prior(tags: int, steps: np.ndarray, window: int) -> dict[str, tuple[Tensor, Tensor | float]]:
    """The centre and the scale of each parameter, for standardised readings and labels."""
    zero, each = torch.zeros(tags), 1 / math.sqrt(tags)

    def log(value: float | list[list[float]]) -> Tensor:
        return torch.tensor(value).log()

    return {
        "own_mix": (torch.zeros(2, tags), 0.08 * min(1, len(steps) / (20 * tags)) ** 0.5),
        "own_relevance": (zero, 1.3),
        "gain": (log(1.1 * each), 1.0),
        "own_gain": (zero, 0.65),
        "direct": (log(0.25 * each), 1.5),
        "own_direct": (zero, 0.65),
        "delay": (torch.tensor(0.45), 0.3),
        "own_delay": (zero, 0.5),
        "width": (log(0.35), 0.7),
        "own_width": (zero, 0.7),
        "smoothness": (log(0.3), 1.0),
        "amplitude": (log(0.4), 1.2),
        "curvature": (log([[0.4 * each], [0.2 * each]]), 1.0),
        "own_curvature": (torch.zeros(2, tags), 1.3),
        "residual": residual_prior(steps, window, 0.3),
    }


@lru_cache
def _lag_axis(window: int) -> tuple[Tensor, Tensor]:
    """The knots on a logarithmic axis from 0 to 1, and the logarithms of their widths."""
    lags = np.log1p(lag_knots(window, KNOTS) / 2) / math.log1p(max(window - 1, 1) / 2)
    return torch.from_numpy(lags).float(), lag_averages(window, KNOTS)[1].log()
