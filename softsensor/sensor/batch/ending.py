"""Tells a finished batch from a running one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from softsensor.preprocessing.batch.alignment import Alignment
from softsensor.preprocessing.batch.trace import Trace
from softsensor.preprocessing.batch.unfolding import Scaling
from softsensor.storage import Stored

CANDIDATES = 24
EVIDENCE = 5  # independent readings in each tag's misfit: at most, and at most one in 10 steps
WITH_RESULT = 1.5  # times the margin: a batch with a lab result has probably ended
LEAST_MARGIN = 16.0  # four standard deviations, squared
LEAST_SPREAD = 0.01  # of a log duration


@dataclass(frozen=True, eq=False)
class Ending(Stored, id="batch_ending"):
    """A batch is running if it fits the first part of the mean batch clearly better than the
    whole, in shape and in duration."""

    shape: np.ndarray  # the mean batch: steps x tags
    noise: np.ndarray  # of each tag: its variance between batches
    remaining: np.ndarray  # the mean log of the time from each part's start to the end
    spread: np.ndarray  # its standard deviation
    margin: float = LEAST_MARGIN

    def has_ended(self, alignment: Alignment, trace: Trace) -> bool:
        if alignment.phases and alignment.bounds(trace)[1] < len(alignment.phases) - 1:
            return False
        margin = self.margin * (WITH_RESULT if np.isfinite(trace.quality) else 1)
        return self.shortfall(alignment, trace) <= margin

    def shortfall(self, alignment: Alignment, trace: Trace) -> float:
        """Twice the log-likelihood ratio of running to finished."""
        bounds, part = alignment.bounds(trace)
        start, shape = bounds[part], self.shape[alignment.firsts[part] :]
        spacing = trace.times[-1] - trace.times[-2]
        elapsed = trace.duration - start + spacing
        spread = self.spread[part] + spacing / elapsed
        evidence, costs = min(EVIDENCE, len(shape) / 10), []
        for steps in np.unique(np.linspace(1, len(shape), CANDIDATES).round().astype(int)):
            means = trace.means(np.linspace(start, trace.duration, steps + 1))
            squares = (means - shape[:steps]) ** 2 / self.noise
            misfit = np.nansum(squares, axis=0) / np.isfinite(squares).sum(axis=0).clip(1)
            surprise = (np.log(elapsed * len(shape) / steps) - self.remaining[part]) / spread
            costs.append(evidence * np.log1p(misfit).sum() + surprise**2)
        return float(costs[-1] - min(costs))


def fit_ending(alignment: Alignment, traces: Sequence[Trace], scaling: Scaling) -> Ending:
    """From finished batches and the scaling of their aligned readings."""
    shape, scale = scaling.layout.split(torch.stack([scaling.mean, scaling.scale]))[0].numpy()
    left = [trace.duration - alignment.bounds(trace)[0][:-1] for trace in traces]
    spacings = np.array([[trace.times[-1] - trace.times[-2]] for trace in traces])
    logs = np.log(left + spacings)
    noise = np.median(scale, axis=0) ** 2
    ending = Ending(shape, noise, logs.mean(axis=0), np.maximum(logs.std(axis=0), LEAST_SPREAD))
    usual = np.quantile([ending.shortfall(alignment, trace) for trace in traces[-100:]], 0.95)
    return replace(ending, margin=max(LEAST_MARGIN, 2 * float(usual)))
