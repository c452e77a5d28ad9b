"""A model with its scaling and checks, for finished batches or for one stage of running ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softsensor.models.mean import mean_of_others
from softsensor.models.task import LEAST_VARIANCE, Fit, Predictor
from softsensor.preprocessing.batch.alignment import Alignment
from softsensor.preprocessing.batch.trace import Trace
from softsensor.preprocessing.batch.unfolding import (
    Layout,
    Scaling,
    find_spikes,
    fit_scaling,
    unfold,
)
from softsensor.sensor.batch.region import Region, doubt, fit_region
from softsensor.storage import Stored

MISSING_SHARE = 0.2  # of a tag's steps
STUCK_STEPS = 5  # at least, and a tenth of all steps after every training batch has moved
DONORS = 12
REACH = (0.5, 5.0)  # the least and the most, in units of the furthest training result


def unfolded(
    alignment: Alignment, traces: Sequence[Trace], steps: int | None = None
) -> tuple[Tensor, Layout]:
    """Rows in plant units, with gaps: of whole batches, or of their first `steps` as they ran."""
    aligned = [alignment.running(t, steps) if steps else alignment.finished(t) for t in traces]
    readings = torch.from_numpy(np.stack([values for values, _ in aligned]))
    conditions = np.stack([trace.batch.conditions for trace in traces])
    extras = np.hstack([conditions, np.stack([durations for _, durations in aligned])])
    extras[np.isinf(extras)] = np.nan
    layout = Layout(readings.shape[1], readings.shape[2], extras.shape[1])
    return unfold(readings, torch.from_numpy(extras)), layout


@dataclass(frozen=True, eq=False)
class StageInputs(Stored, id="stage_inputs"):
    """All that a stage learns without lab results."""

    scaling: Scaling
    region: Region
    moved: Tensor  # of each tag: the step by which it had moved in every training batch
    donors: Tensor  # a few scaled training rows, to stand in for failed inputs

    def faults(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Which inputs are missing, and which are stuck: each cases x (tags, then extras)."""
        layout = self.scaling.layout
        absent, extras = layout.split(rows.isnan() & self.scaling.scale.isfinite())
        missing = torch.cat([absent.double().mean(dim=1) > MISSING_SHARE, extras], dim=1)
        overdue = layout.steps - self.moved >= max(STUCK_STEPS, layout.steps / 10)
        flat = (_first_move(rows, self.scaling) == layout.steps) & overdue
        stuck = torch.cat([flat, torch.zeros_like(extras)], dim=1)
        return missing, stuck & ~missing


@dataclass(frozen=True, eq=False)
class Prepared:
    inputs: StageInputs
    rows: np.ndarray  # scaled, with gaps filled
    distances: np.ndarray  # of each batch from the region of the others
    spiked: np.ndarray  # the batches with absurd readings, which were treated as gaps


def prepare(rows: Tensor, layout: Layout) -> Prepared:
    spikes = find_spikes(rows, layout)
    rows = rows.masked_fill(spikes, torch.nan)
    scaling = fit_scaling(rows, layout)
    scaled = scaling(scaling.fill(rows))
    region, distances = fit_region(scaled.numpy(), layout)
    readings, _ = layout.split(rows)
    moved = torch.where(readings.isnan().any(dim=1), -1, _first_move(rows, scaling)).amax(dim=0)
    donors = scaled[:: -(-len(rows) // DONORS)].float()
    inputs = StageInputs(scaling, region, torch.where(moved < 0, layout.steps, moved), donors)
    return Prepared(inputs, scaled.numpy(), distances, np.flatnonzero(spikes.any(dim=1)))


def _first_move(rows: Tensor, scaling: Scaling) -> Tensor:
    """Cases x tags: the first step that differs from the start, or the number of steps."""
    readings, _ = scaling.layout.split(rows)
    scale, _ = scaling.layout.split(scaling.scale[None])
    differs = (readings - readings[:, :1]).abs() > 1e-6 * scale
    differs |= readings[:, :1].isnan()
    return torch.where(differs.any(dim=1), differs.byte().argmax(dim=1), readings.shape[1])


@dataclass(frozen=True, eq=False)
class Estimate:
    """On the standardised scale of the target."""

    mean: np.ndarray
    std: np.ndarray  # calibrated
    raw_std: np.ndarray  # the model's own
    status: np.ndarray
    blamed: np.ndarray  # cases x (tags, then extras): the inputs behind the status


@dataclass(frozen=True, eq=False)
class Stage(Stored, id="stage"):
    inputs: StageInputs
    predictor: Predictor
    reach: float  # no prediction lies further from the mean result
    widening: float  # of the model's variance, so that it matches the held-out errors
    scores: np.ndarray  # the held-out errors, in calibrated standard deviations
    spread: float  # the usual calibrated standard deviation
    skill: float  # 1 - held-out squared error / the constant's

    @property
    def steps(self) -> int:
        return self.inputs.scaling.layout.steps

    def __call__(self, scaled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, its calibrated variance, and the model's own variance."""
        mean, variance = self.predictor(scaled.clamp(-1e3, 1e3))
        mean = mean.clamp(-self.reach, self.reach)
        return mean, self.widening * variance + doubt(self.inputs.region(scaled), mean), variance

    def estimate(self, rows: Tensor) -> Estimate:
        """From rows in plant units, which may have gaps and failed tags."""
        scaling, region = self.inputs.scaling, self.inputs.region
        missing, stuck = self.inputs.faults(rows)
        failed = self._columns(stuck) | (self._columns(missing) & rows.isnan())
        scaled = scaling(scaling.fill(rows.masked_fill(failed, torch.nan))).clamp(-1e9, 1e9)
        mean, variance, raw = self(scaled)
        for case in failed.any(dim=1).nonzero()[:, 0]:
            others = self(torch.where(failed[case], self.inputs.donors, scaled[case]))[0]
            variance[case] += (others - mean[case]).square().mean()

        blame = torch.zeros(missing.shape, dtype=rows.dtype)
        blame.index_add_(
            1, torch.from_numpy(region.segments.inputs()), region.contributions(scaled)
        )
        outside = blame.sum(dim=1) > 1
        worst = outside[:, None] & (blame >= blame.amax(dim=1, keepdim=True) / 2)
        status = np.select(
            [outside.numpy(), missing.any(dim=1).numpy(), stuck.any(dim=1).numpy()],
            ["outside_training", "input_missing", "input_stuck"],
            "ok",
        )
        blamed = (worst | missing | stuck).numpy()
        return Estimate(mean.numpy(), variance.sqrt().numpy(), raw.sqrt().numpy(), status, blamed)

    def _columns(self, inputs: Tensor) -> Tensor:
        tags = self.inputs.scaling.layout.tags
        return unfold(inputs[:, None, :tags].expand(-1, self.steps, -1), inputs[:, tags:])


def calibrate(prepared: Prepared, labels: np.ndarray, fit: Fit) -> Stage:
    labelled = np.isfinite(labels)
    known = labels[labelled]
    reach = _reach(known, fit.held_out)
    held_out = fit.held_out.clip(-reach, reach)
    squares = (known - held_out) ** 2 + LEAST_VARIANCE
    added = doubt(torch.from_numpy(prepared.distances[labelled]), torch.from_numpy(held_out))
    variance, widening = fit.held_out_variance, 1.0
    if variance is None:
        variance = fit.predictor(torch.from_numpy(prepared.rows[labelled]))[1].numpy()
    for _ in range(30):  # until the scores have a mean square of 1
        scores = np.sqrt(squares / (widening * variance + added.numpy()))
        widening *= float(np.mean(scores**2))
    spread = float(np.sqrt(widening * variance.mean()))
    constant = np.mean((known - mean_of_others(known)) ** 2) + LEAST_VARIANCE
    skill = float(1 - squares.mean() / constant)
    return Stage(prepared.inputs, fit.predictor, reach, widening, scores, spread, skill)


def _reach(labels: np.ndarray, held_out: np.ndarray) -> float:
    """A model may extrapolate only as far as its skill warrants."""
    unexplained = np.clip(
        np.mean((labels - held_out.clip(labels.min(), labels.max())) ** 2), 1e-3, 1
    )
    return float(np.clip(np.sqrt(1 - unexplained) / unexplained, *REACH) * np.abs(labels).max())
