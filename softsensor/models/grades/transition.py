"""How the quality moves from one grade's level to the next: a dead time, then a first-order lag."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from softsensor.models.grades.pooling import Pooled

_POINTS = 15  # on each axis of the grid
_NARROWING = 4  # at most, from one grid to the next
_PRIOR_WIDTH = 0.8  # of log(1 + the mean lag), around that of the tags' responses


def responses(dead: np.ndarray, lag: np.ndarray, window: int) -> np.ndarray:
    """Count x window, oldest row first: the weight of each row's grade. Times are in rows.

    k rows after a change, the new grade has the share 1 - exp(-(k + 1 - dead) / lag), scaled to
    reach 1 at the window's end.
    """
    since = (np.arange(window + 1) - np.minimum(dead, window - 1)[:, None]).clip(0)
    steps = -np.expm1(-since / np.maximum(lag, 1e-3)[:, None])
    return (np.diff(steps, axis=1) / steps[:, -1:])[:, ::-1]


@dataclass(frozen=True, eq=False)
class Transition:
    """A posterior over log(1 + dead time) and log(1 + lag), on a grid that narrows as it learns."""

    window: int
    usual_lag: float  # the mean lag of the tags' responses, in rows
    centre: np.ndarray
    reach: np.ndarray
    misfits: np.ndarray | None = None  # -2 log likelihood, at each point of the grid

    @classmethod
    def prior(cls, window: int, usual_lag: float) -> Self:
        half = np.full(2, np.log1p(window / 2) / 2)
        return cls(window, usual_lag, half, half)

    @property
    def response(self) -> np.ndarray:
        """The posterior mean, (window,)."""
        return self._odds @ self._responses

    @property
    def doubt(self) -> float:
        """The variance of a change's progress, over that change's `transition_spread`."""
        steps = self._responses[:, ::-1].cumsum(axis=1)
        left = (1 - self._odds @ steps) / 2
        variance = self._odds @ (steps - self._odds @ steps) ** 2
        return float(variance.sum() / max(np.sum(left * (1 - left)), 1e-9))

    def duration(self, left: float) -> float:
        """The rows until only this share of a change is left, however long the window is."""
        dead, lag = np.expm1(self._odds @ self._points)
        return float(dead - lag * np.log(left))

    def updated(self, fit: Pooled, levels: np.ndarray) -> Self:
        """Given a fit that used `response`, and the level on each row of each result's window."""
        grid = self
        if self.misfits is not None:
            mean = self._odds @ self._points
            spread = np.sqrt(self._odds @ (self._points - mean) ** 2)
            reach = np.clip(3 * spread, self.reach / _NARROWING, self.reach)
            grid = type(self)(self.window, self.usual_lag, np.maximum(mean, reach), reach)
        misfits = fit.misfits(levels @ (grid._responses - self.response).T)
        return type(self)(self.window, self.usual_lag, grid.centre, grid.reach, misfits)

    @cached_property
    def _points(self) -> np.ndarray:
        axis = np.linspace(-1, 1, _POINTS)
        return self.centre + self.reach * np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)

    @cached_property
    def _responses(self) -> np.ndarray:
        dead, lag = np.expm1(self._points).T
        return responses(dead, lag, self.window)

    @cached_property
    def _odds(self) -> np.ndarray:
        mean_lags = self._responses @ np.arange(self.window)[::-1]
        misfits = (np.log((1 + mean_lags) / (1 + self.usual_lag)) / _PRIOR_WIDTH) ** 2
        misfits += 0.0 if self.misfits is None else self.misfits
        odds = np.exp((misfits.min() - misfits) / 2)
        return odds / odds.sum()
