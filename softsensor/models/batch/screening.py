"""Finds the sensors and time regions that matter, by their importance in a PLS model (VIP)."""

from dataclasses import dataclass

import numpy as np

from softsensor.models.linear.regression import pls_components
from softsensor.models.task import BatchTask
from softsensor.preprocessing.batch.unfolding import even_segments, segment_edges

REGIONS = 20
COMPONENTS = 2
LEAST_SHARE = 0.1  # of the strongest region's or sensor's evidence


@dataclass(frozen=True, eq=False)
class Screen:
    edges: np.ndarray  # the regions' first steps, and then the number of steps
    importance: np.ndarray  # regions x tags: squared VIP, whose mean is 1
    extra_importance: np.ndarray
    regions: np.ndarray  # which are kept
    tags: np.ndarray
    extras: np.ndarray

    def columns(self) -> np.ndarray:
        steps = np.repeat(self.regions, np.diff(self.edges))
        return np.flatnonzero(np.r_[np.outer(steps, self.tags).ravel(), self.extras])


def squared_vip(x: np.ndarray, y: np.ndarray, components: int) -> np.ndarray:
    x, y = x - x.mean(axis=0), y - y.mean()
    rotation, slopes = pls_components(x, y, min(components, x.shape[1]))
    explained = slopes**2 * np.sum((x @ rotation) ** 2, axis=0)
    if not explained.any():
        return np.ones(x.shape[1])
    weights = np.linalg.qr(rotation).Q
    return x.shape[1] * weights**2 @ explained / explained.sum()


def screen(task: BatchTask) -> Screen:
    """Keeps whole regions and sensors. With few batches, single cells stand out by chance."""
    layout, labelled = task.layout, task.labelled
    features = even_segments(layout, REGIONS).standardised(task.rows).of(task.rows[labelled])
    importance = squared_vip(features, task.labels[labelled], COMPONENTS)
    cells, extras = np.split(importance, [len(importance) - layout.extras])
    cells = cells.reshape(-1, layout.tags)
    evidence = np.maximum(cells - 1, 0) ** 2
    regions = _strong(evidence.sum(axis=1))
    tags = _strong(evidence[regions].sum(axis=0))
    kept_extras = extras >= max(1, cells[np.ix_(regions, tags)].mean())
    return Screen(segment_edges(layout.steps, REGIONS), cells, extras, regions, tags, kept_extras)


def _strong(evidence: np.ndarray) -> np.ndarray:
    return evidence >= LEAST_SHARE * evidence.max()
