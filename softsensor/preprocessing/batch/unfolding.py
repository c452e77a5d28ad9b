"""One row for each batch: its aligned readings, step after step, and then its extras."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from softsensor.storage import Stored

POOLED_SHARE = 0.25  # of a tag's variance over all steps, added to that of each of its columns
CONSTANT_SCALE = 0.05  # of its size: the unit for an input that is the same in every batch
SPIKE = 30  # times the departure from the median batch that nine batches in ten stay within
LEAST_SEGMENT_VARIANCE = 0.01


@dataclass(frozen=True)
class Layout(Stored, id="batch_layout"):
    steps: int
    tags: int
    extras: int  # initial conditions, then durations

    def split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Cases x steps x tags, and cases x extras."""
        width = self.steps * self.tags
        return rows[:, :width].unflatten(1, (self.steps, self.tags)), rows[:, width:]


@dataclass(frozen=True, eq=False)
class Scaling(Stored, id="batch_scaling"):
    """Departures from the mean batch, in units of the spread between batches."""

    layout: Layout
    mean: Tensor
    scale: Tensor  # infinite for a column that training never saw

    def __call__(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / self.scale

    def fill(self, rows: Tensor) -> Tensor:
        """In a gap, a tag keeps its last departure from the mean batch. Extras take the mean."""
        if not rows.isnan().any():
            return rows
        readings, extras = self.layout.split(self(rows))
        steps = torch.arange(self.layout.steps)[:, None]
        last = torch.where(readings.isnan(), 0, steps).cummax(dim=1).values
        held = unfold(readings.gather(1, last), extras)
        return torch.where(rows.isnan(), self.mean + (held * self.scale).nan_to_num(), rows)


def unfold(readings: Tensor, extras: Tensor) -> Tensor:
    return torch.cat([readings.flatten(1), extras], dim=1)


def find_spikes(rows: Tensor, layout: Layout, typical: np.ndarray) -> Tensor:
    """A mask of readings so absurd, as -9999 is, that they would swamp their tag's scale.

    The rows with the numbers in `typical` show what is usual.
    """
    middle = rows[typical].nanmedian(dim=0, keepdim=True).values
    departures, extras = layout.split((rows - middle).abs())
    usual = departures[typical].nan_to_num().kthvalue(max(1, int(0.9 * len(typical))), dim=0).values
    shape, _ = layout.split(middle)
    swing = (shape - shape.nanmedian(dim=1, keepdim=True).values).abs().nan_to_num().amax(dim=1)
    limit = torch.maximum(SPIKE * usual.square().mean(dim=0).sqrt(), swing)
    spikes = (departures > limit) & (departures > SPIKE * usual) & (limit > 0)
    return unfold(spikes, torch.zeros_like(extras, dtype=torch.bool))


def fit_scaling(rows: Tensor, layout: Layout) -> Scaling:
    """A column that is nearly constant borrows its tag's spread, so it cannot blow up."""
    mean = rows.nanmean(dim=0, keepdim=True)
    variance, extra_variance = layout.split((rows - mean).square().nanmean(dim=0, keepdim=True))
    size, extra_size = layout.split(mean.abs().nan_to_num())
    pooled, size = variance.nanmean(dim=1, keepdim=True), size.amax(dim=1, keepdim=True)
    scale = unfold(
        _unless_constant(variance + POOLED_SHARE * pooled, size),
        _unless_constant(extra_variance, extra_size),
    )
    return Scaling(layout, mean[0].nan_to_num(), torch.where(mean.isnan(), torch.inf, scale)[0])


def _unless_constant(variance: Tensor, size: Tensor) -> Tensor:
    spread = variance.sqrt()
    return torch.where(spread > 1e-12 * size, spread, CONSTANT_SCALE * size + (size == 0))


def segment_edges(steps: int, count: int) -> np.ndarray:
    return np.unique(np.linspace(0, steps, count + 1).round().astype(int))


@dataclass(frozen=True, eq=False)
class Segments(Stored, id="batch_segments"):
    """Each tag's mean over stretches of the batch, stretch after stretch, and then the extras."""

    layout: Layout
    pool: Tensor  # segments x steps
    scale: Tensor  # of each feature

    def __call__(self, rows: Tensor) -> Tensor:
        readings, extras = self.layout.split(rows)
        return unfold(self.pool @ readings, extras) / self.scale

    def of(self, rows: np.ndarray) -> np.ndarray:
        return self(torch.from_numpy(rows)).numpy()

    def standardised(self, rows: np.ndarray) -> Self:
        variance = torch.from_numpy(self.of(rows).var(axis=0))
        return replace(self, scale=self.scale * (variance + LEAST_SEGMENT_VARIANCE).sqrt())

    def spread(self, weights: np.ndarray) -> np.ndarray:
        """The weights on the unfolded columns that equal these weights on the features."""
        features = replace(self.layout, steps=len(self.pool))
        means, extras = features.split(torch.from_numpy(weights)[None] / self.scale)
        return unfold(self.pool.T @ means, extras)[0].numpy()

    def inputs(self) -> np.ndarray:
        """Each feature's place among the tags and then the extras."""
        tags, extras = self.layout.tags, self.layout.extras
        return np.r_[np.tile(np.arange(tags), len(self.pool)), tags + np.arange(extras)]


def even_segments(layout: Layout, *counts: int) -> Segments:
    """For each count, the whole batch cut into that many stretches."""
    steps = np.arange(layout.steps)
    cuts = [segment_edges(layout.steps, count)[:, None] for count in counts]
    inside = np.vstack([(edges[:-1] <= steps) & (steps < edges[1:]) for edges in cuts])
    pool = torch.from_numpy(inside / inside.sum(axis=1, keepdims=True))
    return Segments(layout, pool, pool.new_ones(len(pool) * layout.tags + layout.extras))
