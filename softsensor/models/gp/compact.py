"""A small `dynamic_gp` on the significant tags and lags alone, which idle ones cannot mislead."""

from dataclasses import dataclass

import numpy as np
import torch

from softsensor.models.gp.dynamic import DynamicGp
from softsensor.models.narrowing import fit_narrowed
from softsensor.models.screening import Picks, significant, with_required
from softsensor.models.task import Fit, Task

_REACH = 1.5  # times the lag that the window must hold: a response has a tail
# A pick that explains this share, with evidence that drift cannot give, is held whatever its lag.
_DECISIVE_SHARE, _DECISIVE_EVIDENCE = 0.35, 40.0
_MOST_SHORTENING = 9  # a few rows are always kept, to average the readings' noise
_LARGEST_SHARE = 0.25  # of all tags x lags: with more, it would only repeat `dynamic_gp`


@dataclass(frozen=True)
class _OnSignificantTags(DynamicGp):
    def tags(self, task: Task, labels: np.ndarray) -> np.ndarray:
        return with_required(task, significant(task, labels).tags)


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
    """Holds the picks' median lag, by their evidence: a few weak ones lie far back by chance."""
    median = np.quantile(picks.lags, 0.5, weights=picks.evidence + 1e-12, method="inverted_cdf")
    decisive = (picks.explained > _DECISIVE_SHARE) & (picks.evidence > _DECISIVE_EVIDENCE)
    lag = picks.lags[decisive].max(initial=median)
    return int(min(max(_REACH * lag + 2, longest // _MOST_SHORTENING + 1), longest))
