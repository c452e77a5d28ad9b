"""Weighs each fault of the inputs by what it does to the prediction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softsensor.models.task import CHUNK
from softsensor.sensor.history import History
from softsensor.sensor.monitoring.health import FAULTS
from softsensor.sensor.predictions import BLAMED, Status
from softsensor.storage import Stored

# Effects, as shares of the prediction's standard deviation.
_NOTICEABLE = 0.4  # less adds under 8% to the error, and raises no status
_DOMINANT = 0.7  # more is over half of the variance, and so goes before what the lab shows
_BLAMED_SHARE = 1 / 3  # of the worst tag's effect, for another to be named with it

_CAUSES = np.array([*FAULTS, Status.warming_up], np.int8)
# The faults whose variance joins the interval's: failed tags, and those beyond their range.
_VARIANCES = np.array([[1.0, 0.0], [1.0, 0.0], [0.0, 1.0], [0.0, 0.0]])
_WARMING_UP = Status.warming_up.value
_UNUSUAL = 3  # the place in FAULTS of a reading that disagrees with the others
_RANKS = np.argsort([status.value for status in Status.by_priority()])


@dataclass(frozen=True, eq=False)
class Effects(Stored, id="fault_effects"):
    """How far wrong inputs move the model's mean, on the model's scale.

    With e[k] a tag's likely error k points ago, in its standard deviations, its effect is
    max(sum_k response[k] e[k], e[0] sum_k response[k]): what the window's errors do, or what the
    present one will do if it lasts. The tags' effects add as independent errors.
    """

    response: np.ndarray  # window x tags, oldest first
    warm_up: np.ndarray  # (window,): the error of a window whose run has this age
    pooled: bool = False  # formats 1 and 2 know no lags, and average the squared errors

    @cached_property
    def lasting(self) -> np.ndarray:
        """For each tag, the effect of a lasting error of one standard deviation."""
        return self.response.sum(axis=0)

    def matter(self, std: float) -> np.ndarray:
        """Whether the loss of each tag would show in a prediction with this standard deviation."""
        return self.lasting > _NOTICEABLE * std

    def weigh(self, history: History, count: int, errors: np.ndarray | None) -> None:
        """Fills in the likely cause of error of the history's last `count` rows, and its effect.

        `errors` is count x faults x tags, or None if those rows have none.
        """
        added, columns = history.last(count), history.columns
        warm_up = self.warm_up.take(columns["ages"][added], mode="clip")
        warm_up[columns["idle"][added]] = 0  # there the cause is that nothing is read
        status, effect = columns["status"][added], columns["effect"][added]
        status[:], effect[:] = _WARMING_UP, warm_up
        if errors is None and history.errors is None:
            return
        table = history.with_errors(count, errors)
        faults, tags = np.nonzero(table.any(axis=0) & (self.lasting > 0))
        table = table[:, faults, tags]
        rows, windows = history.error_windows(count, table.sum(axis=1) > 0)
        size = CHUNK // (history.window * len(tags) + 1) + 1
        for start in range(0, len(rows), size):
            part, places = rows[start : start + size], windows[start : start + size]
            squares, variances = self._squares(table.take(places, axis=0), faults, tags)
            sizes = np.column_stack([squares @ np.eye(len(FAULTS))[faults], warm_up[part] ** 2])
            cause = _CAUSES[sizes.argmax(axis=1)]
            shares = np.zeros((len(part), len(self.lasting)))
            np.maximum.at(shares.T, tags, (squares * (_CAUSES[faults] == cause[:, None])).T)
            status[part], effect[part] = cause, np.sqrt(sizes.sum(axis=1))
            history["blame"][added][part] = _worst(np.sqrt(shares))
            history["fault_variance"][added][part] = variances

    def _squares(
        self, errors: np.ndarray, faults: np.ndarray, tags: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The squared effect of each column of errors (cases x window x columns), and the
        variances (cases x 2) that they add."""
        lasting, groups = self.lasting[tags], _VARIANCES[faults]
        so_far = np.einsum("ikj,kj->ij", errors, self.response[:, tags].astype(np.float32))
        squares = np.maximum(so_far, errors[:, -1] * lasting) ** 2
        variances = squares @ groups
        if self.pooled:
            by_lag = (errors * lasting) ** 2 @ groups
            variances = np.maximum(by_lag[:, -1], by_lag.mean(axis=1))
            squares = np.where(faults == _UNUSUAL, (errors[:, -1] * lasting) ** 2, squares)
        # A tag that is missing now counts in full: its stand-in cannot see a change of its own.
        missing = (errors[:, -1] > 0) & (_CAUSES[faults] == Status.input_missing)
        return np.maximum(squares, missing * lasting**2), variances


def chosen_status(
    cause: np.ndarray, effect: np.ndarray, std: np.ndarray, of_lab: np.ndarray
) -> np.ndarray:
    """The inputs' cause where its effect shows, unless the lab's status matters more."""
    if not np.count_nonzero(shows := effect > _NOTICEABLE * std):
        return of_lab
    first = (_RANKS[cause] < _RANKS[of_lab]) | (effect > _DOMINANT * std)
    return np.where(shows & first, cause, of_lab)


def _worst(effects: np.ndarray) -> np.ndarray:
    effects = np.concatenate([effects, np.zeros((len(effects), BLAMED))], axis=1)
    order = np.argsort(-effects, axis=1, kind="stable")[:, :BLAMED]
    effects = np.take_along_axis(effects, order, axis=1)
    return np.where(effects > _BLAMED_SHARE * effects[:, :1], order, -1)
