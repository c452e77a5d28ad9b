"""Scales readings, stands in for failed tags, and says when the readings are not to be trusted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softsensor.preprocessing.stream import Points
from softsensor.sensor.predictions import BLAMED, Status
from softsensor.storage import Stored

_SAMPLE = 20_000  # rows that the statistics come from
_EXPLAINED = 0.95  # the share of the variance that T² watches; SPE watches the rest
_MARGIN = 1.5  # times the largest index of training, less its top thousandth
_LEAST_REPEATS = 20


@dataclass(frozen=True, eq=False)
class Checked:
    rows: np.ndarray  # as the model takes them: float32, with no gaps
    status: np.ndarray
    blame: np.ndarray  # points x BLAMED tag numbers, worst first; -1 for none
    # 2 x points x tags: variances of the tags' errors, through failure and through extrapolation
    unsure: np.ndarray | None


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

    @cached_property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The model never sees a reading beyond these."""
        reach = 2 * (self.high - self.low)
        return self.low - reach, self.high + reach

    @property
    def spreads(self) -> np.ndarray:
        """One standard deviation of each tag, as the model takes it; 0 for a constant tag."""
        return (self.high > self.low) * (1.0 if self.standardise else self.scale)

    def check(self, points: Points) -> Checked:
        with np.errstate(over="ignore"):
            rows = ((points.values - self.centre) / self.scale).clip(*self.limits)
        missing, stuck = np.isnan(rows), points.repeats > self.most_repeats
        status = np.full(len(rows), Status.ok.value, np.int8)
        blame = np.full((len(rows), BLAMED), -1, np.int32)
        unsure = self._fill(rows, missing) if missing.any() else None
        pull = rows @ self.distance
        outside = np.einsum("ij,ij->i", pull, rows) > 1
        if unsure is not None or outside.any() or stuck.any():
            beyond = (rows - rows.clip(self.low, self.high)) * outside[:, None]
            unsure = np.stack([(0.0 if unsure is None else unsure) + 2 * stuck, beyond**2])
            # A tag's share of the blame is what putting it alone right would take off the index.
            shares = pull[outside] ** 2 / self.distance.diagonal()
            shares *= shares > shares.max(axis=1, keepdims=True) / 3
            status[outside], blame[outside] = Status.outside_training, _worst(shares)
            for failed, name in ((stuck, Status.input_stuck), (missing, Status.input_missing)):
                hit = failed.any(axis=1)
                status[hit], blame[hit] = name, _worst(failed[hit].astype(float))
        if not self.standardise:
            rows = rows * self.scale + self.centre
        return Checked(rows.astype(np.float32), status, blame, unsure)

    def _fill(self, rows: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Puts each missing tag's expected value, given the others, in its place."""
        unsure = np.zeros(rows.shape)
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
            unsure[cells] = covariance.diagonal()
        return unsure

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


def _worst(shares: np.ndarray) -> np.ndarray:
    shares = np.concatenate([shares, np.zeros((len(shares), BLAMED))], axis=1)
    order = np.argsort(-shares, axis=1, kind="stable")[:, :BLAMED]
    return np.where(np.take_along_axis(shares, order, axis=1) > 0, order, -1)
