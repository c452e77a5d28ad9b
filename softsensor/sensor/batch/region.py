"""The region that the training batches span, and how far a batch lies outside it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softsensor.preprocessing.axes import principal_axes
from softsensor.preprocessing.batch.unfolding import Layout, Segments, even_segments
from softsensor.storage import Stored

SEGMENTS = 10
MOST_AXES = 200


@dataclass(frozen=True, eq=False)
class Region(Stored, id="batch_region"):
    """A Mahalanobis distance with a ridge: T² along the strong latent axes, and SPE off them."""

    segments: Segments
    axes: Tensor  # features x latent axes
    allowance: Tensor  # of each axis: the share of a departure along it that is usual
    limit: float

    def contributions(self, rows: Tensor) -> Tensor:
        """Cases x features. A case is outside the region where their sum passes 1."""
        features = self.segments(rows)
        unusual = features - (features @ self.axes * self.allowance) @ self.axes.T
        return features * unusual / self.limit

    def __call__(self, rows: Tensor) -> Tensor:
        return self.contributions(rows).sum(dim=1)

    def latent(self, rows: Tensor) -> Tensor:
        return self.segments(rows) @ self.axes


def fit_region(rows: np.ndarray, layout: Layout) -> tuple[Region, np.ndarray]:
    """Also gives each batch's distance from the region of the others."""
    segments = even_segments(layout, SEGMENTS)
    features = segments.of(rows)
    axes = principal_axes(features, MOST_AXES)
    scores, count = features @ axes, len(rows)
    squares = np.sum(scores**2, axis=0)
    lengths = np.sum(features**2, axis=1)
    # The ridge is the energy of a usual batch, or of a usual feature if that is larger.
    ridge = np.median(lengths) * max(1, count / features.shape[1]) or 1.0
    allowance = squares / (squares + ridge)
    inside = np.maximum(lengths - scores**2 @ allowance, 0)
    # Sherman-Morrison takes each batch out of the covariance, and out of the mean.
    growth = count / (count - 1)
    distances = growth**2 * inside / np.maximum(1 - growth * inside / ridge, 1e-9)
    limit = _limit(distances)
    region = Region(segments, torch.from_numpy(axes), torch.from_numpy(allowance), limit)
    return region, distances / limit


def _limit(distances: np.ndarray) -> float:
    """Well past the usual batch, by a rule that a few faulty ones cannot stretch."""
    low, middle, high, top = np.quantile(distances, [0.25, 0.5, 0.75, 0.9])
    if middle < 1e-12:  # most batches are the same
        return 1.0
    fence = high * (high / max(low, middle / 10)) ** 2
    return float(max(fence, 1.5 * top, 2 * middle))


def doubt(distance: Tensor, mean: Tensor) -> Tensor:
    """Variance to add outside the region. Far out, the interval holds the usual results too."""
    return (1 - 1 / distance.clamp(min=1)) ** 2 * (1 + mean**2)
