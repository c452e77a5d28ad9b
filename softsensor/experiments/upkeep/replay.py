"""A trained sensor with the data since its training, in one form for every kind of process.

A case is the unit in which the tags are compared with training: a grid step, or a batch.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from softsensor.data.record import Lab, Target

UNSCORED = ("off", "in_sample", "too_early", "stopped")


class Scatter(NamedTuple):
    """Of the model's errors before lab feedback, as training saw them."""

    size: float  # their root mean square, on the scale of `Replay.scaled`
    errors: np.ndarray  # in time order; empty if the sensor keeps none


class Change(NamedTuple):
    """How the data from before a case is brought up to date. With no correction, it is thinned."""

    case: int
    tag: int | None = None  # whose readings gain `size`
    size: float | None = None  # with no tag: what the results gain
    factor: float | None = None  # by which the results grow instead

    @property
    def moves_results(self) -> bool:
        return self.tag is None and self.size is not None

    def results(self, values: Any, target: Target) -> Any:
        moved = values * self.factor if self.factor else values + self.size
        return np.where(target.admits(moved), moved, values)


class Replay(ABC):
    """Arrays "by line" follow the lines of predictions.csv."""

    core: Any
    notes: tuple[str, ...] = ()
    trained_on: Any = None  # the run's own data, if it is at hand

    @abstractmethod
    def predict(self, fed: np.ndarray | None = None) -> pd.DataFrame:
        """The lines. `fed` marks those whose results are fed back; by default all are."""

    @abstractmethod
    def uncorrected(self, tag: int = 0, offsets: np.ndarray | None = None) -> np.ndarray:
        """By line: the model's own prediction, with these offsets (by case) taken off a tag."""

    @abstractmethod
    def context(self) -> pd.DataFrame:
        """By line: its `case`, its `duration`, its `time` on the plant's clocks or NaT, and
        `last_lab`, the last result that was known, or NaN."""

    @abstractmethod
    def cases(self) -> np.ndarray:
        """Cases x tags: the mean readings."""

    @abstractmethod
    def training_cases(self) -> np.ndarray:
        """The same for the training data, as far as it is at hand."""

    @abstractmethod
    def name(self, case: int) -> str:
        """As in "since 2025-03-01 08:00" or "since batch B12"."""

    @abstractmethod
    def scatter(self, rmse: float) -> Scatter:
        """`rmse` is the error of the training run, with lab feedback."""

    @abstractmethod
    def joined(self, held: int, change: Change | None) -> Any:
        """`trained_on` and the new data, with the cases from `held` on held out."""

    @abstractmethod
    def described(self, options: Any) -> Any:
        """The given data from before the end of training, as `trained_on`; None if it is not."""

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """On the scale on which the model's errors are alike in size."""
        return values

    @property
    def may_correct_tags(self) -> bool:
        """Not where a sensor knows its training data by the readings, for want of dates."""
        return False

    def reliance(self) -> np.ndarray:
        """Each tag's share of the model's response."""
        return np.full(len(self.core.tags), 1.0)

    @cached_property
    def lines(self) -> pd.DataFrame:
        return self.predict()

    @cached_property
    def results(self) -> pd.DataFrame:
        """The lines that can be scored, with their context. The index is the line."""
        lines = self.lines
        scored = np.isfinite(lines["measured"] - lines["prediction"])
        scored &= ~lines["status"].isin(UNSCORED) & (lines.get("progress", 1) == 1)
        own = lines.loc[scored, ["measured", "prediction", "std", "lower", "upper", "status"]]
        return own.join(self.places)

    @cached_property
    def places(self) -> pd.DataFrame:
        return self.context()


# After a change, the results from before it are thinned to this share of those since. The models
# take no weights, and a few old results still pin down what the new ones leave open.
OLD_SHARE = 0.25
LEAST_KEPT = 24  # old and new results together


def fewer_old(old: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Which results to keep. The marks say which are from before a change, and which train."""
    places, since = np.flatnonzero(old), int(np.sum(trained & ~old))
    count = min(max(round(OLD_SHARE * since), LEAST_KEPT - since), len(places))
    kept = ~old
    kept[places[np.linspace(0, len(places) - 1, count).round().astype(int)]] = True
    return kept


def last_result(lab: Lab, times: np.ndarray, newest: Lab) -> np.ndarray:
    """The values of `newest` at these times, with NaN until a result of `lab` is known."""
    return np.where(times >= np.maximum(lab.known, lab.sampled + 1).min(), newest.values, np.nan)
