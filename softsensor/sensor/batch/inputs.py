"""What a stage learns of its inputs without lab results: groups, scaling, and how tags fail."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softsensor.preprocessing.batch.alignment import Alignment
from softsensor.preprocessing.batch.groups import Groups
from softsensor.preprocessing.batch.trace import Trace
from softsensor.preprocessing.batch.unfolding import (
    Layout,
    Scaling,
    find_spikes,
    fit_scaling,
    unfold,
)
from softsensor.sensor.batch.region import Region, fit_region
from softsensor.storage import Stored

STUCK_STEPS = 5  # at least, and a tenth of all steps, beyond what training saw
FROZEN = 1.5  # times the longest that a tag stood still in training
STILL = 1e-6  # of a tag's scale: a smaller change is rounding
DONORS = 12  # more would slow down each batch that has a fault
TYPICAL = 150  # batches of each group, which are enough for medians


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
    scaling: Scaling
    region: Region
    moved: Tensor  # of each tag: the step by which it had moved in every training batch
    donors: Tensor  # a few scaled training rows, to stand in for failed inputs
    groups: Groups | None = None  # None: all batches are one group
    longest_still: Tensor | None = None  # of each tag: the most steps that it stood still
    ignored_gaps: float = 0.0  # the share of a tag's steps that may be missing, whatever it weighs

    def centred(self, rows: Tensor, grades: Tensor) -> tuple[Tensor, Tensor]:
        """Rows in plant units without their groups' shifts, and those groups."""
        if self.groups is None:
            return rows, torch.zeros_like(grades)
        groups = self.groups.nearest(rows, grades, self.scaling)
        return self.groups.centred(rows, groups, self.scaling.mean), groups

    def unscaled(self, scaled: Tensor, groups: Tensor) -> Tensor:
        """Rows in plant units, from departures from these groups."""
        rows = self.scaling.mean + scaled * self.scaling.scale.nan_to_num(posinf=0.0)
        return rows + self.groups.shifts[groups].nan_to_num() if self.groups else rows

    def faults(self, rows: Tensor, centred: Tensor) -> tuple[Tensor, Tensor]:
        """The readings that are missing, and those that are stuck: each cases x columns."""
        scaling, layout = self.scaling, self.scaling.layout
        absent, extras = layout.split(centred.isnan() & scaling.scale.isfinite())
        lacking = absent.double().mean(dim=1, keepdim=True) > self.ignored_gaps
        margin = max(STUCK_STEPS, layout.steps / 10)
        flat = (_first_move(rows, scaling) == layout.steps) & (layout.steps - self.moved >= margin)
        stuck = flat[:, None].expand_as(absent)
        if self.longest_still is not None:
            stuck = stuck | (_still_steps(rows, scaling) > FROZEN * self.longest_still + margin)
        stuck = stuck & ~(absent if self.ignored_gaps == 0 else lacking)
        return unfold(absent & lacking, extras), unfold(stuck, torch.zeros_like(extras))


@dataclass(frozen=True, eq=False)
class Prepared:
    inputs: StageInputs
    rows: np.ndarray  # centred by group and scaled, with gaps filled
    groups: np.ndarray  # of each batch
    distances: np.ndarray  # of each batch from the region of the others
    spiked: np.ndarray  # the batches with absurd readings, which were treated as gaps


def prepare(rows: Tensor, layout: Layout, groups: np.ndarray, grades: np.ndarray) -> Prepared:
    """`groups` and `grades` number those of each batch, from 0 and with none left out."""
    members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
    samples = [own[:: -(-len(own) // TYPICAL)] for own in members]
    typical, shifts, centred = np.concatenate(samples), None, rows
    if len(members) > 1:
        medians = torch.stack([rows[own].nanmedian(dim=0).values for own in samples])
        centred = rows - (medians - medians.nanmedian(dim=0).values)[groups]
    spikes = find_spikes(centred, layout, typical)
    centred = rows = rows.masked_fill(spikes, torch.nan)
    if len(members) > 1:
        means = torch.stack([rows[own].nanmean(dim=0) for own in members])
        first = torch.from_numpy(grades[[own[0] for own in members]])
        shifts = Groups(first, means - means.nanmean(dim=0))
        centred = shifts.centred(rows, torch.from_numpy(groups), means.nanmean(dim=0))
    scaling = fit_scaling(centred, layout)
    scaled = scaling(scaling.fill(centred))
    region, distances = fit_region(scaled.numpy(), layout)
    readings, _ = layout.split(rows)
    moved = torch.where(readings.isnan().any(dim=1), -1, _first_move(rows, scaling)).amax(dim=0)
    inputs = StageInputs(
        scaling,
        region,
        torch.where(moved < 0, layout.steps, moved),
        scaled[:: -(-len(rows) // DONORS)].float(),
        shifts,
        _still_steps(rows[typical], scaling).amax(dim=(0, 1)),
    )
    return Prepared(inputs, scaled.numpy(), groups, distances, np.flatnonzero(spikes.any(dim=1)))


def _first_move(rows: Tensor, scaling: Scaling) -> Tensor:
    """Cases x tags: the first step that differs from the start, or the number of steps."""
    readings, _ = scaling.layout.split(rows)
    scale, _ = scaling.layout.split(scaling.scale[None])
    differs = (readings - readings[:, :1]).abs() > STILL * scale
    differs |= readings[:, :1].isnan()
    return torch.where(differs.any(dim=1), differs.byte().argmax(dim=1), readings.shape[1])


def _still_steps(rows: Tensor, scaling: Scaling) -> Tensor:
    """Cases x steps x tags: the length of the run of equal values that each reading is in."""
    readings, _ = scaling.layout.split(rows)
    scale, _ = scaling.layout.split(scaling.scale[None])
    changes = ~(readings.diff(dim=1, prepend=readings[:, :1]).abs() <= STILL * scale)
    runs = changes.cumsum(dim=1) - changes[:, :1].long()
    return torch.zeros_like(runs).scatter_add_(1, runs, torch.ones_like(runs)).gather(1, runs)
