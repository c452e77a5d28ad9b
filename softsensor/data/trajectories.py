"""Batches that are sampled as they run, so that the quality is wanted on every row."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from softsensor.data.clock import HOUR, SECOND, format_duration
from softsensor.data.knowledge.knowledge import Knowledge
from softsensor.data.record import Clock, Lab, Readings, Target
from softsensor.errors import unknown_name
from softsensor.storage import Stored

PREDICTS = ("auto", "final", "trajectory")


def check_predicts(value: str) -> None:
    if value not in PREDICTS:
        raise unknown_name("batch.predicts", str(value), PREDICTS)


@dataclass(frozen=True)
class TimeAxis(Stored, id="time_axis"):
    """What the batches' integer times mean. They count nanoseconds, or bare numbers times 10^9."""

    clock: Clock = Clock()  # it is dated if the times are the plant's, and not ages
    timed: bool = False  # False: row numbers, or numbers of an unknown unit
    unit: int = SECOND  # what the number 1 stands for in a column of ages

    @property
    def age_unit(self) -> int:
        """Of ages as they are shown: hours, or the unit of the file's own ages."""
        return HOUR if self.clock.dated else self.unit

    def describe(self, duration: float) -> str:
        return format_duration(duration, Clock(True)) if self.timed else f"{duration / SECOND:g}"


@dataclass(frozen=True, eq=False)
class Trajectory:
    name: str
    times: np.ndarray  # int64, strictly ascending; the batch's age counts from the first
    values: np.ndarray  # rows x tags, float64; NaN where missing
    lab: Lab  # on the same axis
    campaign: str = ""
    grade: str = ""

    @property
    def ages(self) -> np.ndarray:
        return self.times - self.times[0]


@dataclass(frozen=True, eq=False)
class TrajectorySet:
    predicts: ClassVar[str] = "trajectory"

    batches: tuple[Trajectory, ...]  # in production order
    tags: tuple[str, ...]
    target: Target
    axis: TimeAxis
    lab_delay: int  # from a sample to its result
    conditions: tuple[str, ...] = ()  # those of the tags that are known at the start, and constant
    units: dict[str, str] = field(default_factory=dict)  # by tag
    file_options: dict[str, Any] = field(default_factory=dict)  # how to read more such files
    notes: tuple[str, ...] = ()  # what was done to the data, in plain sentences
    simulated: bool = False
    knowledge: Knowledge = field(default_factory=Knowledge)


def end_to_end(batches: Sequence[Trajectory], tags: Sequence[str]) -> tuple[Readings, Lab]:
    """The batches one after another on one axis, for the checks of continuous data."""
    lengths = np.array([batch.ages[-1] for batch in batches])
    starts = np.cumsum(lengths + max(lengths.max() // 20, 1)) - lengths
    times, results = [], []
    for batch, start in zip(batches, starts, strict=True):
        lab, shift = batch.lab, start - batch.times[0]
        lab = lab[(lab.sampled >= batch.times[0]) & (lab.sampled <= batch.times[-1])]
        times.append(batch.times + shift)
        results.append((lab.sampled + shift, lab.known + shift, lab.values))
    values = np.concatenate([batch.values for batch in batches])
    readings = Readings(np.concatenate(times), values, tuple(tags), Clock(True))
    return readings, Lab(*map(np.concatenate, zip(*results, strict=True)))
