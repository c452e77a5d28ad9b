"""Scales readings, stands in for failed tags, and says how far wrong each may be."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from softsensor.preprocessing.stream import Points
from softsensor.sensor.predictions import Status
from softsensor.storage import Stored

_SAMPLE = 20_000  # rows that the statistics come from
_EXPLAINED = 0.95  # the share of the variance that T² watches; SPE watches the rest
_MARGIN = 1.5  # times the largest index of training, less its top thousandth
_CULPRITS = 5  # tags that are sought behind a row outside training
_LEAST_REPEATS = 8  # points, and so longer than a missing reading is held
_HELD_ERROR, _STUCK_ERROR = 1.0, 2**0.5  # the second is the spread between two unrelated readings

# The kinds of fault: no reading, a frozen one, one beyond the range of training, and one that
# disagrees with the other tags.
FAULTS = (Status.input_missing, Status.input_stuck, *[Status.outside_training] * 2)


class Checked(NamedTuple):
    rows: np.ndarray  # as the model takes them: float32, with no gaps
    errors: np.ndarray | None  # points x FAULTS x tags, in standard deviations; None if all are 0


@dataclass(frozen=True, eq=False)
class Health(Stored, id="health"):
    """Statistics of the training readings. All but the first two are in standard units."""

    centre: np.ndarray
    scale: np.ndarray
    low: np.ndarray  # the range of training
    high: np.ndarray
    correlation: np.ndarray
    distance: np.ndarray  # x' distance x is T² and SPE combined; above 1 is outside training
    most_repeats: np.ndarray
    standardise: bool  # False: the model takes plant units
    restricted: np.ndarray | None = None  # marks the tags that may stand in for no other

    @cached_property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The model never sees a reading beyond these."""
        reach = 2 * (self.high - self.low)
        return self.low - reach, self.high + reach

    @cached_property
    def _as_rows(self) -> list[np.ndarray]:
        """The limits in plant units, the centre and the scale. A single row needs no broadcast."""
        limits = [each * self.scale + self.centre for each in self.limits]
        return [each[None] for each in (*limits, self.centre, self.scale)]

    @property
    def spreads(self) -> np.ndarray:
        """One standard deviation of each tag, as the model takes it; 0 for a constant tag."""
        return (self.high > self.low) * (1.0 if self.standardise else self.scale)

    def check(self, points: Points) -> Checked:
        low, high, centre, scale = self._as_rows
        rows = (np.minimum(np.maximum(points.values, low), high) - centre) / scale
        missing, stuck = np.isnan(rows), points.repeats > self.most_repeats[None]
        filled = self._stand_in(rows, missing) if (holed := np.count_nonzero(missing)) else 0.0
        outside = np.vecdot(rows.dot(self.distance), rows) > 1
        errors = None
        if holed or any(map(np.count_nonzero, (outside, stuck, points.failed))):
            errors = np.zeros((len(rows), len(FAULTS), rows.shape[1]), np.float32)
            errors[:, 0] = np.where(missing, filled, points.failed * _HELD_ERROR)
            errors[:, 1][stuck & ~points.failed] = _STUCK_ERROR
            beyond = np.abs(rows[outside] - rows[outside].clip(self.low, self.high))
            errors[outside, 2], errors[outside, 3] = beyond, self._disagreements(rows[outside])
            errors[:, 3][stuck | points.failed | missing] = 0  # those have their cause
        if not self.standardise:
            rows = rows * self.scale + self.centre
        return Checked(rows.astype(np.float32), errors)

    def _disagreements(self, rows: np.ndarray) -> np.ndarray:
        """How far the fewest tags would have to move to bring each row back inside training.

        With D the `distance`, moving tag j by -(Dx)_j / D_jj takes (Dx)_j² / D_jj off the index.
        One tag is moved at a time, since a faulty one makes the others look wrong too.
        """
        mended, left = rows.copy(), np.arange(len(rows))
        for _ in range(_CULPRITS):
            pull = mended[left] @ self.distance
            still = np.vecdot(pull, mended[left]) > 1
            if not still.any():
                break
            left, moves = left[still], pull[still] / self.distance.diagonal()
            tags = (moves * pull[still]).argmax(axis=1)
            mended[left, tags] -= moves[np.arange(len(left)), tags]
        return np.abs(mended - rows)

    def _stand_in(self, rows: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """As `_fill`, which is not told the readings of the `restricted` tags."""
        if self.restricted is None:
            return self._fill(rows, missing)
        filled = rows.copy()
        errors = self._fill(filled, missing | (self.restricted & missing.any(1, keepdims=True)))
        rows[missing] = filled[missing]
        return errors

    def _fill(self, rows: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Puts each missing tag's expected value, given the others, in its place, and returns the
        standard deviation of its error.

        With P the inverse of the correlation, the missing tags m have the mean -P_mm^-1 P_mo x_o
        and the covariance P_mm^-1.
        """
        errors = np.zeros(rows.shape)
        rows[missing] = 0
        holed = np.flatnonzero(missing.any(axis=1))
        patterns: dict[bytes, list[int]] = {}
        for row, pattern in zip(holed.tolist(), np.packbits(missing[holed], axis=1), strict=True):
            patterns.setdefault(pattern.tobytes(), []).append(row)
        for alike in patterns.values():
            tags = np.flatnonzero(missing[alike[0]])
            links = self._precision[tags]
            covariance = np.linalg.inv(links[:, tags])
            cells = np.array(alike)[:, None], tags
            rows[cells] = -rows[alike] @ links.T @ covariance
            errors[cells] = np.sqrt(covariance.diagonal())
        return errors

    @cached_property
    def _precision(self) -> np.ndarray:
        return np.linalg.inv(self.correlation + 0.02 * np.eye(len(self.centre)))


def fit_health(values: np.ndarray, repeats: np.ndarray, standardise: bool) -> Health:
    """From the training points at which the unit ran."""
    centre, scale, low, high = np.array([_tag_statistics(column) for column in values.T]).T
    sample = values[:: -(-len(values) // _SAMPLE)]
    with np.errstate(over="ignore"):
        sample = np.nan_to_num(((sample - centre) / scale).clip(low, high))
    correlation = sample.T @ sample / len(sample)
    variances, axes = np.linalg.eigh(correlation)
    minor = np.cumsum(variances) <= (1 - _EXPLAINED) * variances.sum() + 1e-9
    # Few rows understate the spread off the main axes, hence the floor.
    spe = variances[minor].sum() / max(minor.sum(), 1) + 1e-3 + len(centre) / len(sample)
    distance = axes / np.where(minor, spe, variances) @ axes.T
    index = np.einsum("ij,ij->i", sample @ distance, sample)
    distance /= _MARGIN * max(float(np.quantile(index, 0.999)), 1.0)
    most_repeats = np.array([_most_repeats(column) for column in repeats.T])
    return Health(centre, scale, low, high, correlation, distance, most_repeats, standardise)


def _tag_statistics(column: np.ndarray) -> tuple[float, float, float, float]:
    """Centre, scale and range, unmoved by a few wild readings."""
    column = column[np.isfinite(column)]
    if not len(column):
        return 0.0, 1.0, 0.0, 0.0
    low, high = np.quantile(column, [0.01, 0.99], method="nearest")
    if high > low:
        column = column[(column >= low - 3 * (high - low)) & (column <= high + 3 * (high - low))]
    centre, scale = column.mean(), column.std()
    if scale <= 1e-12 * abs(centre):
        return centre, 1.0, 0.0, 0.0
    return centre, scale, (column.min() - centre) / scale, (column.max() - centre) / scale


def _most_repeats(repeats: np.ndarray) -> int:
    """A tag is stuck once it has stood still for far longer than it usually does."""
    runs = repeats[np.append(repeats[1:] == 0, True)] + 1
    if len(runs) < 10:  # a set point or a switch
        return 2**62
    return max(_LEAST_REPEATS, 5 * int(np.quantile(runs, 0.99, method="higher")))
