"""A continuous sensor at one moment, as plain tensor operations that ONNX can export."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from softsensor.sensor.feedback.journal import Feedback
from softsensor.sensor.feedback.kalman import OFFSETS
from softsensor.sensor.model import Model


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Later lab results, the health checks and the conformal bounds stay outside it."""

    model: Model
    tensors: dict[str, Tensor]

    @classmethod
    def of(cls, model: Model, feedback: Feedback | None, step: int) -> Self:
        health = model.health
        low, high = health.limits
        arrays = {"centre": health.centre, "scale": health.scale, "low": low, "high": high}
        if feedback:
            belief, steps = feedback.state.belief, np.array([step])
            (lasting,), unknown, (arising,) = belief.reach(feedback.residual, steps)
            square = feedback.inflation(steps) ** 2
            mean, covariance = lasting * belief.mean, belief.covariance * np.outer(lasting, lasting)
            arrays |= {
                "bias": mean[:OFFSETS].sum(),
                "weights": mean[OFFSETS:],
                "constant": square * (covariance[:OFFSETS, :OFFSETS].sum() + unknown),
                "linear": square * 2 * covariance[:OFFSETS, OFFSETS:].sum(axis=0),
                "quadratic": square * (covariance[OFFSETS:, OFFSETS:] + np.diag(arising)),
            }
        return cls(model, {name: torch.tensor(array).float() for name, array in arrays.items()})

    def __call__(self, readings: Tensor) -> tuple[Tensor, Tensor]:
        """The prediction and its spread from cases x window x tags, all in plant units.

        A reading of NaN counts as the tag's training mean.
        """
        t = self.tensors
        windows = (readings - t["centre"]) / t["scale"]
        windows = torch.where(windows.isnan(), 0.0, windows).maximum(t["low"]).minimum(t["high"])
        if not self.model.health.standardise:
            windows = windows * t["scale"] + t["centre"]
        mean, variance, stretch, basis = self.model.expand(windows)
        if "bias" in t:
            mean = mean + t["bias"] + basis @ t["weights"]
            variance = ((basis @ t["quadratic"] + t["linear"]) * basis).sum(dim=1)
            variance = (variance + t["constant"]) * stretch
        std = variance.clamp(min=0).sqrt()
        return self.model.scale.back(mean), self.model.scale.back_std(mean, std)
