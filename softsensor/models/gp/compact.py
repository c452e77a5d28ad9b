"""A small `dynamic_gp` on the significant tags and lags alone, which idle ones cannot mislead."""

from dataclasses import dataclass

import numpy as np
import torch

from softsensor.models.gp.dynamic import DynamicGp
from softsensor.models.narrowing import fit_narrowed
from softsensor.models.screening import Picks, significant
from softsensor.models.task import Fit, Task

# The window reaches half as far again as the lag that holds this share of the picks' evidence.
_EVIDENCE_SHARE, _REACH = 0.75, 1.5
_MOST_SHORTENING = 9  # a few rows are always kept, to average the readings' noise
_LARGEST_SHARE = 0.25  # of all tags x lags: with more, it would only repeat `dynamic_gp`


@dataclass(frozen=True)
class _OnSignificantTags(DynamicGp):
    def tags(self, task: Task, labels: np.ndarray) -> np.ndarray:
        return np.unique(significant(task, labels).tags)


def fit_compact(task: Task, full: DynamicGp) -> Fit | None:
    """None if most of the tags and lags matter. Each fold picks its own tags."""
    picks, tags = significant(task, np.arange(len(task.labels))), task.readings.shape[1]
    window = needed_window(picks, task.window)
    if len(set(picks.tags)) * window > _LARGEST_SHARE * tags * task.window:
        return None
    gp = _OnSignificantTags(  # with fewer parameters to fit, a part of each budget does
        kernel_labels=-(-full.kernel_labels // 2),
        iterations=full.iterations // 2,
        landmarks=full.landmarks // 4,
        basis=full.basis // 3,
    )
    return fit_narrowed(gp, task, torch.arange(tags), window)


def needed_window(picks: Picks, longest: int) -> int:
    weights = picks.evidence + 1e-12
    lag = np.quantile(picks.lags, _EVIDENCE_SHARE, weights=weights, method="inverted_cdf")
    return int(min(max(_REACH * lag + 2, longest // _MOST_SHORTENING + 1), longest))
