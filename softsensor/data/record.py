"""A continuous process: its readings and its lab results.

Times are int64: nanoseconds since 1970 (UTC where the data has a zone), or row numbers where it
has no times. Durations have the same unit.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from softsensor.data.knowledge.knowledge import Knowledge
from softsensor.errors import printable
from softsensor.storage import Stored

HUGE = 1e30  # control systems and historians write the largest float where they have no reading


@dataclass(frozen=True)
class Clock(Stored, id="clock"):
    """What the integer times mean."""

    dated: bool = False  # False: they are row numbers
    zone: str | None = None  # an IANA name or an offset such as "+01:00"; None: local times
    folds: tuple[int, ...] = ()  # in local times, the end of each repeated autumn hour


@dataclass(frozen=True, eq=False)
class Readings:
    """Readings as logged, at any spacing."""

    times: np.ndarray  # strictly ascending
    values: np.ndarray  # rows x tags, float64; NaN where bad or absent
    tags: tuple[str, ...]
    clock: Clock = Clock()
    grades: np.ndarray | None = None  # the name of each row's grade; "" until one is named

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        grades = None if self.grades is None else self.grades[rows]
        return replace(self, times=self.times[rows], values=self.values[rows], grades=grades)

    def grades_at(self, times: np.ndarray) -> np.ndarray:
        """The grade of the last row at or before each time, or of the first."""
        assert self.grades is not None
        return self.grades[(self.times.searchsorted(times, "right") - 1).clip(0)]


@dataclass(frozen=True, eq=False)
class Lab(Stored, id="lab"):
    """Lab results, one for each sample time."""

    sampled: np.ndarray  # strictly ascending
    known: np.ndarray  # when each result was reported; never before `sampled`
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, results: slice | np.ndarray) -> Self:
        return type(self)(self.sampled[results], self.known[results], self.values[results])


@dataclass(frozen=True)
class Running(Stored, id="running"):
    """The unit runs while this tag is within these bounds."""

    tag: str
    lower: float = -np.inf
    upper: float = np.inf


@dataclass(frozen=True)
class Target(Stored, id="target"):
    """The quality to predict."""

    name: str
    unit: str = ""
    lower: float | None = None
    upper: float | None = None
    log: bool | None = None  # None: training chooses
    keep_typos: bool = False  # no result is set aside, however far off
    presume_log: bool = False  # if `log` is None, skewed results need no further evidence for one

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", printable(self.name))  # it may be as the user typed it

    def admits(self, values: np.ndarray | float) -> Any:
        """Whether each value is finite and one that the quality can take."""
        lower = -np.inf if self.lower is None else self.lower
        upper = np.inf if self.upper is None else self.upper
        lower = max(lower, 0) if self.log else lower
        return np.isfinite(values) & (lower <= values) & (values <= upper)


@dataclass(frozen=True, eq=False)
class Record:
    """All that is known of a continuous process, with its split by time."""

    readings: Readings
    lab: Lab  # every result; evaluation hides some
    target: Target
    lab_delay: int
    validation_start: int  # a time
    test_start: int  # a time
    units: dict[str, str] = field(default_factory=dict)  # by tag
    descriptions: dict[str, str] = field(default_factory=dict)  # by tag
    running: Running | None = None
    step: int | None = None  # of the grid; None: derived from the training data
    memory: int | None = None  # how far back the model looks; None: derived
    hold: int | None = None  # how long a reading stands in for missing ones; None: derived
    file_options: dict[str, Any] = field(default_factory=dict)  # how to read more such files
    notes: tuple[str, ...] = ()  # what was done to the data, in plain sentences
    simulated: bool = False
    paper: "Record | None" = None  # the same data as the paper's fixed inputs, one a tag
    knowledge: Knowledge = field(default_factory=Knowledge)
    # What a shutdown in the held-out period shows. It follows from the rest.
    late_running: Running | None = field(default=None, compare=False)

    def whole(self) -> "Record":
        """For the final sensor, which learns from the held-out period too."""
        running = self.running or self.late_running
        return replace(self, validation_start=self.test_start, running=running)
