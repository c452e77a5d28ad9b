"""Tells a finished batch from a running one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from softsensor.preprocessing.batch.alignment import Alignment
from softsensor.preprocessing.batch.trace import Trace
from softsensor.sensor.batch.inputs import Prepared
from softsensor.storage import Stored

CANDIDATES = 24
EVIDENCE = 5  # independent readings in each tag's misfit: at most, and at most one in 10 steps
WITH_RESULT = 1.5  # times the margin: a batch with a lab result has probably ended
LEAST_MARGIN = 16.0  # four standard deviations, squared
LEAST_SPREAD = 0.01  # of a log duration
TRIED = 100  # finished batches, the latest, that set the margins
# Tags that are exported a little apart, or a batch that waits, must not pass for its end.
SILENT_SHARE, SILENT_PAUSES = 0.5, 5  # of a usual batch; times the usual longest pause in one


@dataclass(frozen=True, eq=False)
class Ending(Stored, id="batch_ending"):
    """A batch is running if it fits the first part of its group's mean batch clearly better than
    the whole, in shape and in duration."""

    shape: np.ndarray  # the mean batch: steps x tags
    noise: np.ndarray  # of each tag: its variance between batches
    remaining: np.ndarray  # the mean log of the time from each part's start to the end
    spread: np.ndarray  # its standard deviation
    margin: float = LEAST_MARGIN

    def costs(self, alignment: Alignment, trace: Trace) -> list[float]:
        """Twice the negative log-likelihood, if it has covered more and more of the mean batch."""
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
        return costs


def has_ended(endings: Sequence[Ending], alignment: Alignment, trace: Trace) -> bool:
    """By the one of these endings that fits the batch best."""
    if alignment.phases and alignment.bounds(trace)[1] < len(alignment.phases) - 1:
        return False
    fits = ((ending.costs(alignment, trace), ending.margin) for ending in endings)
    costs, margin = min(fits, key=lambda fit: min(fit[0]))
    return costs[-1] - min(costs) <= margin * (WITH_RESULT if np.isfinite(trace.quality) else 1)


def fit_endings(
    alignment: Alignment, traces: Sequence[Trace], prepared: Prepared
) -> tuple[Ending, ...]:
    """One for each group of these finished batches."""
    scaling, groups = prepared.inputs.scaling, prepared.inputs.groups
    means = scaling.mean + (groups.shifts.nan_to_num() if groups else torch.zeros(1, 1))
    shapes, scale = (scaling.layout.split(each)[0].numpy() for each in (means, scaling.scale[None]))
    noise = np.median(scale[0], axis=0) ** 2
    left = [trace.duration - alignment.bounds(trace)[0][:-1] for trace in traces]
    logs = np.log(left + np.array([[trace.times[-1] - trace.times[-2]] for trace in traces]))
    members = [np.flatnonzero(prepared.groups == group) for group in range(len(shapes))]
    remaining = np.array([logs[own].mean(axis=0) for own in members])
    spread = np.maximum((logs - remaining[prepared.groups]).std(axis=0), LEAST_SPREAD)
    endings = []
    for shape, usual, own in zip(shapes, remaining, members, strict=True):
        ending = Ending(shape, noise, usual, np.maximum(spread, logs[own].std(axis=0)))
        costs = [ending.costs(alignment, traces[at]) for at in own[-TRIED // len(shapes) :]]
        shortfall = float(np.quantile([each[-1] - min(each) for each in costs], 0.95))
        endings.append(replace(ending, margin=max(LEAST_MARGIN, 2 * shortfall)))
    return tuple(endings)


def longest_silence(traces: Sequence[Trace]) -> float:
    """A batch has ended if the file goes on for longer than this after its last reading."""
    pauses = [np.diff(trace.times).max() for trace in traces]
    usual = np.median([trace.duration for trace in traces])
    return float(max(SILENT_SHARE * usual, SILENT_PAUSES * np.quantile(pauses, 0.9)))
