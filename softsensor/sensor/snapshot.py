"""A continuous sensor at one moment, as plain tensor operations that ONNX can export."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from softsensor.data.notes import listed
from softsensor.errors import SoftSensorError
from softsensor.preprocessing.derived import Derivation
from softsensor.sensor.feedback.journal import Feedback
from softsensor.sensor.feedback.kalman import OFFSETS
from softsensor.sensor.grades.model import GradedModel
from softsensor.sensor.history import History
from softsensor.sensor.model import Model
from softsensor.sensor.monitoring.health import Health

EXAMPLES = 64  # windows on which an export is checked
_OPEN_LOOP = 2.0  # times the live sensor's largest variance, since no status can warn of drift
_MOST_VARIANCE = 2.5  # times that of the training results; an unrelated result errs by 2


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Its std allows for getting no more lab results. The status and the bounds stay outside."""

    model: Model
    tensors: dict[str, Tensor]
    derivation: Derivation | None = None

    @classmethod
    def of(cls, model: Model, feedback: Feedback | None, step: int) -> Self:
        health = model.health
        low, high = health.limits
        arrays = {"centre": health.centre, "scale": health.scale, "low": low, "high": high}
        if feedback:
            arrays |= _open_loop(feedback, step)
        return cls(model, {name: torch.tensor(array).float() for name, array in arrays.items()})

    def __call__(self, readings: Tensor, grade: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The prediction and its spread from cases x window x tags, all in plant units.

        A reading of NaN counts as the tag's training mean. `grade` is cases x window: the number
        of each row's grade, or -1 for one that the sensor has not met.
        """
        t = self.tensors
        if self.derivation:
            readings = self.derivation.values(readings.double(), torch).float()
        windows = (readings - t["centre"]) / t["scale"]
        windows = torch.where(windows.isnan(), 0.0, windows).maximum(t["low"]).minimum(t["high"])
        if not self.model.health.standardise:
            windows = windows * t["scale"] + t["centre"]
        if grade is not None:
            places = len(t["grade_noise"])
            numbers = torch.where(grade < 0, places, grade).clamp(max=places)
            windows = torch.cat([windows, numbers[..., None].float()], dim=2)
        mean, variance, stretch, basis = self.model.expand(windows)
        if "correction" in t:
            h = torch.cat([torch.ones_like(mean[:, None]), basis], dim=1)
            mean = mean + h @ t["correction"]
            variance = (h @ t["covariance"] * h).sum(dim=1).minimum(t["most_variance"])
            variance = (variance + (h @ t["fading"]) ** 2) * stretch * t["calibration"]
        if isinstance(self.model, GradedModel):
            shares = self.model.predictor.shares(windows)
            variance = (
                variance * (1 + shares @ (t["grade_noise"] - 1)) + shares**2 @ t["grade_doubt"]
            )
            variance = variance + self.model.predictor.change_variance(windows)
        std = variance.clamp(min=0).sqrt() + t.get("margin", 0.0)
        return self.model.scale.back(mean), self.model.scale.back_std(mean, std)


def _open_loop(feedback: Feedback, step: int) -> dict[str, np.ndarray]:
    """The correction at this step, and its error if it is held and no more results come.

    With h = (1, basis), the correction is h'c. Long after, the filter would expect h'c' with the
    variance h'Ch, so the held correction has the squared error h'Ch + (h'(c - c'))². "Long" is
    the span of the journal's results.
    """
    model, state = feedback.model, feedback.state
    kalman, calibration = state.kalman, state.calibration
    span = int(np.ptp(feedback.times[:, 1])) if len(feedback.times) else 0
    waits = kalman.waits(np.array([step, step + span]))
    *loadings, (_, offset_noise), (_, weight_noise) = kalman.forecast_terms(model.residual, waits)
    now, later = np.concatenate(loadings, 1)
    merge = np.eye(len(now))[OFFSETS - 1 :]  # adds up the offsets, and keeps the weights
    merge[0, :OFFSETS] = 1
    noise = np.diag([offset_noise + model.step_variance * span, *weight_noise])
    grades = {}
    if state.grades:
        levels = kalman.covariance.diagonal()[OFFSETS:][model.residual.grades]
        grades = {"grade_noise": state.grades.noise, "grade_doubt": levels * state.grades.unknown()}
    return grades | {
        "correction": merge @ (now * kalman.mean),
        "fading": merge @ ((now - later) * kalman.mean),
        "covariance": (merge * later) @ kalman.covariance @ (merge * later).T + noise,
        "most_variance": np.array(min(_OPEN_LOOP * model.most_variance, _MOST_VARIANCE)),
        "calibration": np.array(max(calibration.usual, calibration.recent)),
        "margin": np.array(model.margin(state)),
    }


def example_windows(health: Health, history: History, tags: Sequence[str]) -> np.ndarray:
    """The sensor's own recent windows; one has a missing reading, and one lies far outside."""
    centre, scale, spreads = (a[: len(tags)] for a in (health.centre, health.scale, health.spreads))
    rounding = np.spacing(np.abs(centre).astype(np.float32))
    if blurred := np.flatnonzero((spreads > 0) & (rounding > scale / 20)).tolist():
        raise SoftSensorError(
            f"The tag {listed(tags[tag] for tag in blurred)} varies too little for its size "
            "to be given as float32. Subtract a constant from it, or exclude it, and train again."
        )
    first = min(history.window, history.count) - 1
    rows = np.linspace(first, history.count - 1, EXAMPLES).astype(int)
    windows = history.windows(rows)[..., : len(tags)].astype(float)
    if health.standardise:
        windows = windows * scale + centre
    # A tree's thresholds are training values, where the last digit would decide the branch.
    windows += 0.01 * scale * np.random.default_rng(0).normal(size=windows.shape)
    windows[0, -1, 0] = np.nan
    windows[1] += 10 * scale
    return windows.astype(np.float32)


def example_grades(count: int, window: int) -> np.ndarray:
    """To go with those windows: any two of so many grades, or -1, with a change between them."""
    random = np.random.default_rng(0)
    before, after = random.integers(-1, count, (2, EXAMPLES, 1))
    return np.where(
        np.arange(window) < random.integers(-window, window, (EXAMPLES, 1)), before, after
    )
