"""Puts batches of unequal length on common steps of progress.

A batch is cut into parts: one for alignment by time, one a phase, or one between each two levels
of an indicator tag. Each part is stretched over its own steps, and its duration is kept.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

import numpy as np

from softsensor.errors import SoftSensorError
from softsensor.preprocessing.batch.trace import Trace
from softsensor.storage import Stored

INDICATOR_PARTS = 16
MOST_PHASES = 200


@dataclass(frozen=True, eq=False)
class Alignment(Stored, id="batch_alignment"):
    steps: np.ndarray  # of each part
    usual: np.ndarray  # each part's median duration
    phases: tuple[str, ...] = ()
    indicator: int | None = None  # its place among the tags
    levels: np.ndarray | None = None  # of the indicator, where the second and later parts start

    @property
    def firsts(self) -> np.ndarray:
        """The first step of each part, and then the number of steps."""
        return np.r_[0, np.cumsum(self.steps)]

    @property
    def part_names(self) -> list[str]:
        if self.levels is not None:
            return [*(f"up to {level:.4g}" for level in self.levels), "the rest"]
        return list(self.phases) or ["the batch"]

    def bounds(self, trace: Trace) -> tuple[np.ndarray, int]:
        """When each part starts and the last one ends, and the last part that has begun."""
        starts = np.full(len(self.steps) + 1, np.inf)
        if self.phases:
            self._find_phases(trace, starts)
        elif self.levels is not None:
            starts[1:-1] = _crossings(trace, trace.values[:, self.indicator], self.levels)
        starts[0] = 0
        current = int(np.flatnonzero(np.isfinite(starts))[-1])
        # A part that was skipped takes no time.
        return np.minimum.accumulate(np.minimum(starts, trace.duration)[::-1])[::-1], current

    def progress(self, trace: Trace) -> int:
        """The steps that a running batch has behind it, if its present part is of usual length."""
        bounds, part = self.bounds(trace)
        elapsed = trace.duration - bounds[part]
        share = elapsed / self.usual[part] if elapsed < self.usual[part] else 1.0
        return int(self.firsts[part] + share * self.steps[part] + 1e-9)

    def finished(self, trace: Trace) -> tuple[np.ndarray, np.ndarray]:
        """Steps x tags, and the parts' durations."""
        bounds, _ = self.bounds(trace)
        edges = np.interp(np.arange(self.firsts[-1] + 1), self.firsts, bounds)
        return trace.means(edges), np.diff(bounds)

    def running(self, trace: Trace, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The first steps, and the earlier parts' durations, from what was known by then.

        The length of the present part is not known yet, so it runs on the clock, unstretched.
        """
        bounds, _ = self.bounds(trace)
        part = int(np.searchsorted(self.firsts, steps)) - 1
        marks = np.r_[bounds[: part + 1], bounds[part] + self.usual[part]]
        edges = np.interp(np.arange(steps + 1), self.firsts[: part + 2], marks)
        return trace.means(np.minimum(edges, bounds[part + 1])), np.diff(bounds[: part + 1])

    def _find_phases(self, trace: Trace, starts: np.ndarray) -> None:
        """A phase that is unknown or out of order counts as more of the one before it."""
        if not set(trace.phases) & set(self.phases):
            raise SoftSensorError(
                f"Batch {trace.batch.name!r} has none of the phases that batches are aligned by "
                f"({', '.join(self.phases)}). Give its phase column, or train with "
                "batch.alignment=time."
            )
        matcher = SequenceMatcher(None, self.phases, trace.phases, autojunk=False)
        for part, own, length in matcher.get_matching_blocks():
            starts[part : part + length] = trace.phase_starts[own : own + length]


def fit_alignment(
    traces: Sequence[Trace], steps: int, by_phase: bool = False, indicator: int | None = None
) -> Alignment:
    """The parts share at most about `steps` steps, by their usual durations."""
    phases = _usual_phases(traces) if by_phase else ()
    levels = None if indicator is None else _levels(traces, indicator)
    parts = len(phases) or (1 if levels is None else INDICATOR_PARTS)
    blank = Alignment(np.ones(parts, int), np.ones(parts), phases, indicator, levels)
    usual = np.median([np.diff(blank.bounds(trace)[0]) for trace in traces], axis=0)
    steps = min(steps, int(np.median([len(trace.times) for trace in traces])) - 1)
    shares = usual / usual.sum() if usual.any() else usual
    return replace(blank, steps=np.round(steps * shares).astype(int).clip(1), usual=usual)


def _usual_phases(traces: Sequence[Trace]) -> tuple[str, ...]:
    counts = Counter(trace.phases for trace in traces)
    phases = max(counts, key=lambda phases: (counts[phases], len(phases)))
    if not 0 < len(phases) <= MOST_PHASES:
        raise SoftSensorError(
            f"Aligning by phase needs 1 to {MOST_PHASES} phases a batch, and the usual batch has "
            f"{len(phases)}. Name the right phase column, or use batch.alignment=time."
        )
    return phases


def _levels(traces: Sequence[Trace], indicator: int) -> np.ndarray:
    """Evenly spaced levels over the range that nearly every batch passes through."""
    readings = [trace.values[:, indicator] for trace in traces]
    known = [values[np.isfinite(values)] for values in readings]
    ends = np.array([values[[0, -1]] for values in known if len(values)]).reshape(-1, 2)
    if len(ends):
        sign = np.sign(np.median(ends[:, 1] - ends[:, 0]))
        first, last = np.quantile(sign * ends[:, 0], 0.8), np.quantile(sign * ends[:, 1], 0.2)
        if last > first:
            return sign * np.linspace(first, last, INDICATOR_PARTS + 1)[1:-1]
    raise SoftSensorError(
        "The indicator does not rise or fall over the batches, so it cannot measure their "
        "progress. Name another tag, or use batch.alignment=time."
    )


def _crossings(trace: Trace, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """When each level is first reached; infinite if it is not."""
    known = np.isfinite(values)
    if not known.any():
        raise SoftSensorError(
            f"Batch {trace.batch.name!r} has no reading of the indicator that batches are aligned "
            "by. Leave that batch out, or train with batch.alignment=time."
        )
    sign = np.sign(levels[-1] - levels[0])
    peak, times = np.maximum.accumulate(sign * values[known]), trace.times[known]
    return np.interp(sign * levels, peak, times, right=np.inf)
