"""Regression on segment means at several time scales, which learns what matters and when."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from softsensor.models.checks import check_positive
from softsensor.models.task import BatchTask, Fit
from softsensor.preprocessing.batch.unfolding import Segments, even_segments, segment_edges
from softsensor.storage import Stored

SCALES = (1, 2, 4, 8, 16)  # segments to a batch
MOST_FEATURES = 4000  # with many tags, the finest scales are dropped
FOLDS = 5
FINEST_SATURATED, FINEST_BENT = 4, 2  # scales
BENT_SHARE = 0.2  # of the prior variance of a straight term


@dataclass(frozen=True, eq=False)
class Terms(Stored, id="additive_terms"):
    """The segment means and extras; and of some, a saturating and a V-shaped function."""

    segments: Segments
    spread: Tensor  # of each feature
    saturated: Tensor  # the places of those features
    bent: Tensor

    def __call__(self, rows: Tensor) -> Tensor:
        x = self.segments(rows)
        z = x / self.spread
        saturated = 1.5 * self.spread * torch.tanh(z / 1.5)
        bent = 2 * self.spread * (1 + z.square()).sqrt()
        return torch.cat([x, saturated[:, self.saturated], bent[:, self.bent]], dim=1)


@dataclass(frozen=True, eq=False)
class Additive(Stored, id="additive"):
    terms: Terms
    weights: Tensor
    intercept: float
    variance: float

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        mean = self.terms(rows) @ self.weights + self.intercept
        return mean, torch.full_like(mean, self.variance)


@dataclass(frozen=True)
class Relevance:
    curved: bool
    draws: int  # of each fold's chain
    for_batches: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_positive(draws=self.draws)

    def fit(self, task: BatchTask) -> Fit:
        from softsensor.models.batch._shrinkage import fit_shrinkage, grouped_prior  # and SciPy

        layout, rows = task.layout, torch.from_numpy(task.rows)
        counts = {len(segment_edges(layout.steps, scale)) - 1 for scale in SCALES}
        scales = [n for n in sorted(counts) if n <= 2 or 2 * n * layout.tags <= MOST_FEATURES]
        segments = even_segments(layout, *scales)
        # Each feature's scale; 0 for an extra.
        scale = np.r_[np.repeat(scales, np.multiply(scales, layout.tags)), [0] * layout.extras]
        saturated, bent = (
            torch.from_numpy(np.flatnonzero(self.curved & (scale <= finest)))
            for finest in (FINEST_SATURATED, FINEST_BENT)
        )
        terms = Terms(segments, segments(rows).std(dim=0) + 1e-3, saturated, bent)

        x, y = terms(rows)[task.labelled].numpy(), task.labels[task.labelled]
        centre = x.mean(axis=0)
        prior = grouped_prior(*_prior(terms, scale, x.var(axis=0)))
        fitted, held_out = fit_shrinkage(x - centre, y, prior, FOLDS, self.draws, task.seed)
        weights, error = fitted[:-1], task.error(held_out)
        intercept = float(fitted[-1] - centre @ weights)
        predictor = Additive(terms, torch.from_numpy(weights), intercept, error)
        return Fit(predictor, held_out)


def _prior(terms: Terms, scale: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, list]:
    """Terms that share a tag, a time scale, a segment or a shape tend to matter together."""
    layout, inputs = terms.segments.layout, terms.segments.inputs()
    parts = [np.arange(len(scale)), terms.saturated.numpy(), terms.bent.numpy()]
    feature = np.concatenate(parts)
    shape = np.repeat([0, 1, 2], [len(part) for part in parts])
    scale, tag = scale[feature], inputs[feature]
    segment = np.where(scale > 0, feature // layout.tags, -1)

    # At first each scale explains as much as any other, and all terms half of the variance.
    usual = np.where(scale > 0, 1 / scale.clip(1), 2.5) * np.where(shape == 2, BENT_SHARE, 1)
    usual *= 0.5 / max(variance @ usual, 1e-3)
    groupings = [
        (2.0, np.zeros_like(feature)),
        (2.0, tag),
        (1.0, scale),
        (2.0, segment),
        (1.5, feature),
        (1.5, shape),
        (1.0, 3 * tag + shape),
    ]
    return usual, groupings
