"""Tells a failed transmitter's readings from those of a process that has really moved."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from softsensor.storage import Stored

# Distances are in widths of the tag's range in training.
_JUMP = 1.0  # no process leaves its range by this much, in one step of this size
_LOST = 2.0  # a model takes no reading from further out, so cannot follow a jump to there
_WILD = 20.0  # nor gets this far from it, and further than the range is from zero
_CLEAR_OF_ZERO = 0.25  # a range that far from zero makes zero a failure
_NEAR_ZERO = 0.02  # of the way from zero to the range: a dead transmitter's own noise
_TAIL = 3.0  # beyond the middle 98% of the readings, that still counts towards the range
_USUAL = 0.05  # a level with this share of the readings is a state of the plant, not a failure
_LEVELS = 20  # a tag with fewer values is a set point or a switch, which does jump
_SAMPLE = 20_000  # readings of a tag that its range comes from


@dataclass(frozen=True, eq=False)
class FailureLimits(Stored, id="failure_limits"):
    """A reading has failed if it is wild, a zero far from the tag's range, or a leap out of that
    range. A leap stays a failure while the value stands still or is too far out to be followed."""

    calm: np.ndarray  # 2 x tags: between these, no reading has failed
    far: np.ndarray  # 2 x tags: a jump beyond these is a leap
    wild: np.ndarray  # 2 x tags
    jump: np.ndarray  # the least change that is a jump
    zero: np.ndarray  # readings smaller in size than this have failed

    @classmethod
    def of(cls, values: np.ndarray, *grades: np.ndarray) -> Self:
        """From the training readings (rows x tags) of a running unit, failures among them.

        The range also holds the medians of these parts of them, however few rows each has.
        """
        low, high, analogue = np.array([_usual_range(column) for column in values.T]).T
        for part in grades:
            middle = np.ma.median(np.ma.masked_invalid(part[:: len(part) // _SAMPLE + 1]), axis=0)
            low, high = np.fmin(low, middle.filled(np.nan)), np.fmax(high, middle.filled(np.nan))
        width = np.where(high > low, high - low, np.inf)  # a constant tag has no effect
        reach, clearance = _wild_reach(low, high, width), np.maximum(low, -high)
        zero = analogue * (clearance > _CLEAR_OF_ZERO * width) * _NEAR_ZERO * clearance
        jump = np.where(analogue > 0, _JUMP * width, np.inf)
        far, wild = np.array([low - jump, high + jump]), np.array([low - reach, high + reach])
        calm = np.array([np.maximum(far[0], wild[0]), np.minimum(far[1], wild[1])])
        calm[0] = np.where((zero > 0) & (low > 0), np.maximum(calm[0], zero), calm[0])
        calm[1] = np.where((zero > 0) & (high < 0), np.minimum(calm[1], -zero), calm[1])
        return cls(calm, far, wild, jump, zero)

    def is_wild(self, values: np.ndarray) -> np.ndarray:
        return (values < self.wild[0]) | (values > self.wild[1])

    def failed(
        self,
        values: np.ndarray,
        last: np.ndarray,
        had_failed: np.ndarray,
        trusted: np.ndarray | None = None,
    ) -> np.ndarray:
        """Whether each tag's newest reading has failed, at each row (rows x tags).

        `last` is each tag's reading before these, and `had_failed` says whether that one had. In
        `trusted` rows, only a wild reading fails.
        """
        doubtful = (values < self.calm[:1]) | (values > self.calm[1:]) | had_failed[None]
        failed = np.zeros(values.shape, bool)
        for tag in np.flatnonzero(doubtful.any(axis=0)) if np.count_nonzero(doubtful) else ():
            rows = np.flatnonzero(np.isfinite(values[:, tag]))
            read, jump = values[rows, tag], self.jump[tag]
            changes = np.abs(np.diff(read, prepend=last[tag]))
            beyond = np.maximum(self.far[0, tag] - read, read - self.far[1, tag])
            fails = (np.abs(read) < self.zero[tag]) | ((beyond > 0) & ~(changes <= jump))
            sound = (changes != 0) & (beyond <= jump * (_LOST / _JUMP - 1))
            if trusted is not None:
                fails, sound = fails & ~trusted[rows], sound | trusted[rows]
            fails |= (read < self.wild[0, tag]) | (read > self.wild[1, tag])
            rows, fails = rows[fails | sound], fails[fails | sound]  # the rest keep the verdict
            verdicts = np.append(had_failed[tag], fails)
            failed[:, tag] = verdicts[rows.searchsorted(np.arange(len(values)), "right")]
        return failed


def _wild_reach(low: np.ndarray, high: np.ndarray, width: np.ndarray) -> np.ndarray:
    return np.maximum(_WILD * width, np.maximum(np.abs(low), np.abs(high)))


def _usual_range(column: np.ndarray) -> tuple[float, float, bool]:
    """The lowest and highest sound reading, and whether the tag takes many values.

    A failed transmitter repeats one value, so the range comes from the distinct ones.
    """
    sample = column[:: len(column) // _SAMPLE + 1]
    if np.isfinite(sample).mean() < 0.5:
        sample = column
    sample = sample[np.isfinite(sample)]
    levels = np.unique(sample)
    if len(levels) < _LEVELS:
        return (levels[0], levels[-1], False) if len(levels) else (0.0, 0.0, False)
    outer = max(2, len(levels) // 100)
    low, high = levels[outer], levels[-1 - outer]
    tail = _TAIL * (high - low)
    low, high = levels[(levels >= low - tail) & (levels <= high + tail) & (levels != 0)][[0, -1]]
    reach = _wild_reach(low, high, high - low)
    usual = np.quantile(sample, [_USUAL, 1 - _USUAL], method="nearest")
    usual = usual[(usual >= low - reach) & (usual <= high + reach)]
    return usual.min(initial=low), usual.max(initial=high), True
