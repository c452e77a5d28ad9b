"""A batch's readings as functions of time, so that the sampling rate no longer matters."""

from collections import Counter
from dataclasses import replace

import numpy as np

from softsensor.data.batches import Batch, BatchSet
from softsensor.data.record import HUGE
from softsensor.errors import SoftSensorError

SHORT_GAP = 3.5  # of a tag's usual spacing
LEAST_COVERED = 0.25  # of a period, for its mean to count


class Trace:
    """Straight lines between readings. A long gap in a tag stays a gap."""

    def __init__(self, batch: Batch, end: float = 0.0) -> None:
        self.batch = batch
        self.end = end  # in seconds or, where batches have no dates, its place in their order
        self.quality = batch.quality if np.isfinite(batch.quality) else np.nan
        self.times, values = batch.times - batch.times[0], batch.values
        if len(values) == 1:
            self.times, values = np.array([0, np.finfo(float).tiny]), values[[0, 0]]
        self.values = _bridge_short_gaps(self.times, values)
        self.duration = float(self.times[-1])

        # Integrating around each tag's first reading keeps the precision of large ones.
        firsts = np.isnan(self.values).argmin(axis=0)
        self._level = np.nan_to_num(self.values[firsts, np.arange(len(firsts))])
        self._spacing = np.diff(self.times)[:, None]
        heights = (self.values[1:] + self.values[:-1]) / 2 - self._level
        gaps = np.isnan(heights)
        self._area = _running_sum(np.where(gaps, 0, heights) * self._spacing)
        self._lost = _running_sum(gaps * self._spacing) if gaps.any() else None

        self.phases: tuple[str, ...] = ()
        if batch.phases is not None:
            firsts = np.flatnonzero(np.r_[True, batch.phases[1:] != batch.phases[:-1]])
            self.phases = tuple(str(phase) for phase in batch.phases[firsts])
            self.phase_starts = self.times[firsts]

    def means(self, edges: np.ndarray) -> np.ndarray:
        """Each tag's mean between successive edges; NaN where there is too little to tell."""
        rows = np.searchsorted(self.times, edges, "right").clip(1, len(self.times) - 1) - 1
        into = (edges - self.times[rows])[:, None]
        before, after = self.values[rows], self.values[rows + 1]
        share = into / np.maximum(self._spacing[rows], np.finfo(float).tiny)
        height = before - self._level + (after - before) * share / 2
        area = np.diff(self._area[rows] + np.nan_to_num(height) * into, axis=0)
        covered = width = np.diff(edges)[:, None]
        if self._lost is not None:
            covered = width - np.diff(self._lost[rows] + np.isnan(height) * into, axis=0)
        return self._level + area / np.where(covered > LEAST_COVERED * width, covered, np.nan)


def read_traces(batches: BatchSet) -> list[Trace]:
    if not batches.batches:
        raise SoftSensorError("There are no batches. Check the file and its batch_id column.")
    name, count = Counter(batch.name for batch in batches.batches).most_common(1)[0]
    if count > 1:
        raise SoftSensorError(f"{count} batches are named {name!r}. Give each its own id.")
    for batch in batches.batches:
        if not (np.abs(batch.values) < HUGE).any():
            raise SoftSensorError(
                f"Batch {batch.name!r} has no readings. Add them, or leave that batch out."
            )
        if not (np.diff(batch.times) >= 0).all():
            raise SoftSensorError(f"The times of batch {batch.name!r} are out of order. Sort them.")
    dated, each = batches.dated, [_with_inputs(batch, batches) for batch in batches.batches]
    return [Trace(b, b.end if dated else place) for place, b in enumerate(each)]


def _with_inputs(batch: Batch, batches: BatchSet) -> Batch:
    """Short gaps are bridged first, so that tags which are logged at different times meet."""
    if not batches.knowledge:
        return batch
    values = _bridge_short_gaps(batch.times, batch.values)
    return replace(batch, values=batches.knowledge.as_inputs(values, batches.tags))


def _running_sum(values: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(values) + 1, values.shape[1]))
    np.cumsum(values, axis=0, out=sums[1:])
    return sums


def _bridge_short_gaps(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Also serves a tag that is logged more slowly than the others."""
    good = np.abs(values) < HUGE
    if good.all():
        return values
    values = np.where(good, values, np.nan)
    for tag in np.flatnonzero(~good.all(axis=0) & good.any(axis=0)):
        known, absent = times[good[:, tag]], np.flatnonzero(~good[:, tag])
        usual = np.median(np.diff(known)) if len(known) > 1 else 0.0
        bounds = np.r_[times[0], known, times[-1]]
        gap = np.diff(bounds)[np.searchsorted(known, times[absent])]
        short = absent[gap <= SHORT_GAP * usual]
        values[short, tag] = np.interp(times[short], known, values[good[:, tag], tag])
    return values
