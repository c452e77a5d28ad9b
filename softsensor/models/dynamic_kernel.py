"""The prior of `dynamic_gp`, and its fit by marginal likelihood.

Its inputs are each tag's averages around the lag knots: cases x tags x knots, newest first.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from softsensor.features.lags import lag_averages, lag_knots
from softsensor.models.likelihood import minimise, misfit
from softsensor.models.network import Tensors
from softsensor.models.residual import gaps_between, residual_covariance, residual_prior

KNOTS = 28
X = dict(
    local=1.3,
    rl=1.3,
    index=1,
    matern=1,
    amp=0.4,
    own=0,
    csd=0.5,
    wsd=0.7,
    w0=0.35,
    c0=0.3,
    inv=0.4,
    isd=0.08,
    smooth=0.5,
    tails=3,
    per=0,
    knee=0.1,
    direct=0.25,
    gain=0.6,
)


def closeness(a: Tensor, b: Tensor) -> Tensor:
    """The kernel between two sets of places."""
    squares = (a * a).sum(dim=1, keepdim=True) + (b * b).sum(dim=1) - 2 * a @ b.T
    if X["matern"]:
        distance = (5 * squares).clamp(1e-8, 900).sqrt()
        return (1 + distance + distance * distance / 3) * (-distance).exp()
    return (-squares.clamp(0, 60) / 2).exp()


@dataclass(frozen=True, eq=False)
class Kernel:
    window: int
    parameters: Tensors

    def linear(self, x: Tensor) -> Tensor:
        """Features whose weights are standard normal under the prior."""
        p, knots = self.parameters, x.shape[2]
        order = torch.arange(knots)
        cosines = torch.cos(math.pi * (order[:, None] + 0.5) * order / knots)
        spectrum = 1 / (1 + (order * p["smoothness"].exp()) ** 2)
        gains = (p["gain"] + p["gains"] + p["relevance"]).exp()[:, None]
        lagged = (x * (gains * self.envelopes)) @ (cosines * spectrum)
        direct = x[:, :, 0] * (p["direct"] + p["directs"] + p["relevance"]).exp()
        return torch.cat([lagged.flatten(1), direct], dim=1)

    def places(self, x: Tensor) -> Tensor:
        """Where each case stands for the nonlinear part: the tags now and filtered, and one mix."""
        p = self.parameters
        both = torch.stack([(x * self.envelopes).sum(dim=2), x[:, :, 0]], dim=1)
        mix = (both * p["mix"]).sum(dim=(1, 2))[:, None] * p["mix_scale"].exp() * X["index"]
        scales = (p["curvature"] + p["curvatures"] + p["relevance"]).exp()
        return torch.cat([(both * scales).flatten(1), mix], dim=1)

    @cached_property
    def envelopes(self) -> Tensor:
        """For each tag, a bump over the lags that says where its response lies; it sums to 1."""
        p = self.parameters
        lags, widths = _lag_axis(self.window)
        bumps = (
            (lags - p["delays"][:, None] - p["delay"]) / (p["widths"] + p["width"]).exp()[:, None]
        ) ** 2
        return torch.softmax((widths - bumps / 2).clamp(min=-1e4), dim=1).clamp(min=1e-9)

    @property
    def amplitude(self) -> Tensor:
        return self.parameters["amplitude"].exp()


@lru_cache
def _lag_axis(window: int) -> tuple[Tensor, Tensor]:
    """The knots on a logarithmic axis from 0 to 1, and the logarithms of their widths."""
    lags = np.log1p(lag_knots(window, KNOTS) / 2) / math.log1p(max(window - 1, 1) / 2)
    return torch.from_numpy(lags).float(), lag_averages(window, KNOTS)[1].log()


def fit_kernel(x: Tensor, y: Tensor, steps: np.ndarray, window: int, iterations: int) -> Kernel:
    tags = x.shape[1]
    each, zero = -math.log(tags) / 2, torch.zeros(tags)
    residual, residual_spread = residual_prior(steps, window, 0.3)
    isd = X["isd"] * min(1, len(y) / (X["per"] * tags + 1e-9)) ** 0.5
    prior = {  # the mean and standard deviation of each parameter
        "relevance": (zero, X["rl"]),
        "gain": (each + math.log(X["gain"]), 1.0),
        "gains": (zero, X["local"] / 2),
        "direct": (each + math.log(X["direct"]), 1.5),
        "directs": (zero, X["local"] / 2),
        "delay": (X["c0"], 0.3),
        "delays": (zero, X["csd"]),
        "width": (math.log(X["w0"]), 0.7),
        "widths": (zero, X["wsd"]),
        "smoothness": (math.log(X["smooth"]), 1.0),
        "amplitude": (math.log(X["amp"]), 1.2),
        "curvature": (
            torch.full((2, 1), each + math.log(X["inv"])) - torch.tensor([[0.0], [0.7]]),
            1.0,
        ),
        "curvatures": (torch.zeros(2, tags), X["local"]),
        "mix": (torch.zeros(2, tags), isd),
        "mix_scale": (0.0, 0.01),
        "residual": (residual, residual_spread),
    }
    centres = {name: torch.as_tensor(centre) for name, (centre, _) in prior.items()}
    centre = torch.cat([value.flatten() for value in centres.values()])
    spread = torch.cat([(s + 0 * centres[name]).flatten() for name, (_, s) in prior.items()])
    gaps = gaps_between(steps)
    local = torch.cat(
        [
            torch.full((v.numel(),), (n.endswith("s") and n != "smoothness") or n == "relevance")
            for n, v in centres.items()
        ]
    )

    def kernel(units: Tensor) -> Kernel:
        parts = (centre + spread * units).split([value.numel() for value in centres.values()])
        return Kernel(
            window, {n: p.view(centres[n].shape) for n, p in zip(centres, parts, strict=True)}
        )

    def loss(units: Tensor) -> Tensor:
        trial = kernel(units)
        linear, places = trial.linear(x), trial.places(x)
        covariance = linear @ linear.T + trial.amplitude**2 * closeness(places, places) + 1
        covariance = covariance + residual_covariance(trial.parameters["residual"], gaps)
        return (
            misfit(covariance, y)
            + torch.where(
                local,
                X["tails"] * (1 + (units / X["knee"]) ** 2).sqrt() * X["knee"]
                if X["tails"]
                else units**2 / 2,
                units**2 / 2,
            ).sum()
        )

    start = torch.zeros_like(centre)
    if X["index"]:
        from softsensor.models.linear import fit_ridge

        both = torch.cat([(x * kernel(start).envelopes).sum(dim=2), x[:, :, 0]], dim=1)
        start[-6 - 2 * tags : -6] = (
            torch.from_numpy(fit_ridge(both.numpy(), y.double().numpy()).weights).clamp(-1, 1)
            * 0.3
            / isd
        )
    return kernel(minimise(loss, start, iterations))
