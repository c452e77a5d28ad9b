"""What the engines of continuous and batch sensors share. Times are the plant's, in nanoseconds."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from softsensor.deploy.live.settings import LiveSettings, tags_of
from softsensor.deploy.live.state import LiveState
from softsensor.io.values.streamed import as_readings

NUMBERS = ("prediction", "std", "lower", "upper")
# A numeric status node gets the place in this list.
STATUSES = (
    *("ok", "warming_up", "off", "input_missing", "input_stuck", "outside_training"),
    *("lab_overdue", "few_labels", "stopped", "lab_disagrees", "degraded", "unknown_grade"),
    *("too_early", "in_sample"),
)


class Sample(NamedTuple):
    time: int  # the source time: that of the last change
    value: Any  # None unless its status is Good
    confirmed: int = 0  # when the server last knew it to hold


class Result(NamedTuple):
    """What stands on the lab's node."""

    time: int
    value: Any
    batch: Any = None


class Receipt(NamedTuple):
    """What became of a lab result."""

    sampled: int  # for a batch's final result, its start
    value: float
    receipt: str
    batch: str = ""


@dataclass(frozen=True)
class Output:
    time: int
    status: str
    quality: str = "bad"  # good, uncertain or bad
    numbers: tuple[float, ...] = (np.nan,) * 4  # as in `NUMBERS`
    blame: tuple[str, ...] = ()
    batch: str = ""
    progress: float = np.nan  # of the batch
    ahead: tuple[float, ...] = (np.nan,) * 3  # as in `AHEAD`


class Engine(ABC):
    """Samples come in the order of `settings.inputs`."""

    past_spacing: int  # between the rows that are taken from the server's history

    def __init__(self, state: LiveState, settings: LiveSettings) -> None:
        self.state, self.settings, self.sensor = state, settings, state.sensor
        self.tags = tags_of(state.sensor)
        self.labels: tuple[str, ...] = ()  # the columns of text that lead each of `rows`
        # These two are for the caller to log and take away.
        self.receipts: list[Receipt] = []
        self.rows: list[tuple[int, list[Any]]] = []

    @property
    @abstractmethod
    def line(self) -> Hashable:
        """It changes whenever the prediction deserves a line in the log."""

    @property
    @abstractmethod
    def health(self) -> str:
        """Whether it tracks the lab's results: healthy, degraded or unknown."""

    @abstractmethod
    def poll(self, now: int, samples: Sequence[Sample], stalled: int = 0) -> Output:
        """`stalled` is for how long the plant's clock has stood at `now`."""

    @abstractmethod
    def flush(self) -> None:
        """Brings the state up to the last poll."""

    @abstractmethod
    def take_result(self, result: Result, after_outage: bool) -> bool:
        """Takes what stands on the lab's node, and says whether that is a new result."""

    @abstractmethod
    def take_listed(self, now: int, listed: Mapping[Any, float]) -> tuple[bool, bool]:
        """Takes what the lab's files hold, by sample time or batch.

        Says whether any of it is new, and whether any must be offered again later.
        """

    @abstractmethod
    def unseen(self, now: int, samples: Sequence[Sample] = ()) -> tuple[int, int]:
        """From when on the server's past readings and past lab results are of use."""

    @abstractmethod
    def catch_up(self, now: int, histories: Sequence[Sequence[Sample]]) -> None:
        """Takes each input's past samples, as if they had been polled."""

    @abstractmethod
    def logged_from(self, now: int) -> int:
        """From when on logged readings are of use."""

    @abstractmethod
    def replay(self, now: int, readings: Iterable[pd.DataFrame], lab: pd.DataFrame | None) -> None:
        """Takes logged readings and lab results that the state lacks. It logs none again."""

    def is_warm(self, now: int) -> bool:
        """Whether it has had all of its inputs for as far back as it looks."""
        return now >= self.state.warm_from

    def take_other(self, target: str, result: Receipt) -> bool:
        """Takes a result of another target, and says whether the sensor has a use for it."""
        return False

    def expect_other(self, target: str, lab: pd.DataFrame) -> None:  # noqa: B027
        """The same for logged results, before a `replay`."""

    def _number(self, result: Result) -> float:
        return as_readings([result.value], self.sensor.file_options).item()

    def _output(
        self, now: int, status: str, numbers: Sequence[float], blame: Iterable[str], *batch: Any
    ) -> Output:
        """The interval takes a correction at once, and widens to hold the ramped prediction."""
        state, length, (prediction, std, lower, upper) = self.state, self.settings.ramp, numbers
        state.ramps = [(start, size) for start, size in state.ramps if abs(now - start) < length]
        if state.ramps:
            target = self.sensor.target
            prediction -= sum(size * (1 - abs(now - start) / length) for start, size in state.ramps)
            least = 0.0 if target.log and target.lower is None else target.lower
            most = np.inf if target.upper is None else target.upper
            prediction = float(np.clip(prediction, least, most))
        ramped = prediction, std, min(lower, prediction), max(upper, prediction)
        quality = "good" if status == "ok" else "uncertain"
        return Output(now, status, quality, ramped, tuple(blame), *batch)


def as_of(history: Sequence[Sample], times: np.ndarray) -> tuple[list[Sample], np.ndarray]:
    """The samples in order, after an empty one, and the place of the newest at each time."""
    samples = [Sample(-1, None), *sorted(history, key=lambda sample: sample.time)]
    return samples, np.searchsorted([sample.time for sample in samples], times, "right") - 1
