"""Finds where a file without times stands in relation to the training rows."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from softsensor.data.record import Readings
from softsensor.sensor.history import History
from softsensor.sensor.monitoring.health import Health
from softsensor.storage import Stored

_MOST = 2000  # rows that are remembered, or compared with
_BY_CHANCE = 0.02  # of unrelated rows that may be as near as one that surely comes next
_LONGEST_STEP = 2.0  # times the 99% point of the distances from row to row


@dataclass(frozen=True, eq=False)
class RowFingerprints(Stored, id="row_fingerprints"):
    """Digests of training rows that occur only once, with their row numbers."""

    rows: np.ndarray
    digests: np.ndarray

    @classmethod
    def of(cls, readings: Readings) -> Self:
        if readings.clock.dated:
            readings = readings[:0]
        digests, places, counts = np.unique(
            _digests(readings), return_index=True, return_counts=True
        )
        once = np.flatnonzero(counts == 1)
        once = once[np.argsort(-places[once])][:: len(once) // _MOST + 1]
        return cls(readings.times[places[once]], digests[once])

    def shift(self, readings: Readings, latest: int) -> int:
        """What to add to the file's row numbers.

        A file that repeats training rows is laid over them. Any other comes after row `latest`.
        """
        if not len(readings) or readings.times[0] > latest:
            return 0
        digests = _digests(readings)
        _, ours, theirs = np.intersect1d(self.digests, digests, return_indices=True)
        if len(ours):
            shifts, votes = np.unique(self.rows[ours] - readings.times[theirs], return_counts=True)
            shift = int(shifts[votes.argmax()])
            covered = np.isin(self.rows - shift, readings.times).sum()
            if 2 * votes.max() > covered and votes.max() >= min(3, len(readings) // 100):
                return shift
        return latest + 1 - int(readings.times[0])


def continuity(
    history: History, health: Health, row: np.ndarray
) -> Literal["sure", "possible", "none"]:
    """Whether a row of readings is the one after the history's last, judged by its distance."""
    tags = np.isfinite(row) & (health.spreads > 0)
    if health.standardise:
        row = (row - health.centre) / health.scale
    past = (
        history["readings"][history.grid_rows[-_MOST:], : len(tags)][:, tags] / health.spreads[tags]
    )
    if len(past) <= 2 * history.window:
        return "possible"
    distance = np.linalg.norm(past[-1] - row[tags] / health.spreads[tags])
    if distance > _LONGEST_STEP * np.quantile(np.linalg.norm(np.diff(past, axis=0), axis=1), 0.99):
        return "none"
    others = np.linalg.norm(past[: -history.window] - past[-1], axis=1)
    return "sure" if np.mean(others <= distance) <= _BY_CHANCE else "possible"


def _digests(readings: Readings) -> np.ndarray:
    with np.errstate(over="ignore"):
        bits = np.nan_to_num(readings.values.astype(np.float32)).view(np.uint32)
    odd = (2 * np.arange(bits.shape[1], dtype=np.uint64) + 3) ** 11 * np.uint64(0x9E3779B97F4A7C15)
    return np.einsum("ij,j->i", bits, odd)
