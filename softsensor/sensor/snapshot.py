"""A continuous sensor at one moment, as plain tensor operations that ONNX can export."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from softsensor.data.notes import listed
from softsensor.errors import SoftSensorError
from softsensor.sensor.feedback.journal import Feedback
from softsensor.sensor.feedback.kalman import OFFSETS
from softsensor.sensor.history import History
from softsensor.sensor.model import Model
from softsensor.sensor.monitoring.health import Health

EXAMPLES = 64  # windows on which an export is checked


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
            kalman, steps = feedback.state.kalman, np.array([step])
            (kept,), unknown, (arising,) = kalman.forecast_terms(feedback.model.residual, steps)
            square = feedback.inflation(steps) ** 2
            mean, covariance = kept * kalman.mean, kalman.covariance * np.outer(kept, kept)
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


def example_windows(health: Health, history: History, tags: Sequence[str]) -> np.ndarray:
    """The sensor's own recent windows; one has a missing reading, and one lies far outside."""
    rounding = np.spacing(np.abs(health.centre).astype(np.float32))
    if blurred := np.flatnonzero((health.spreads > 0) & (rounding > health.scale / 20)).tolist():
        raise SoftSensorError(
            f"The tag {listed(tags[tag] for tag in blurred)} varies too little for its size "
            "to be given as float32. Subtract a constant from it, or exclude it, and train again."
        )
    first = min(history.window, history.count) - 1
    rows = np.linspace(first, history.count - 1, EXAMPLES).astype(int)
    windows = history.windows(rows).double().numpy()
    if health.standardise:
        windows = windows * health.scale + health.centre
    # A tree's thresholds are training values, where the last digit would decide the branch.
    windows += 0.01 * health.scale * np.random.default_rng(0).normal(size=windows.shape)
    windows[0, -1, 0] = np.nan
    windows[1] += 10 * health.scale
    return windows.astype(np.float32)
