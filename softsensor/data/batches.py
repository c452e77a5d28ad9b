"""A batch process: trajectories of any length, each with at most one lab result."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from softsensor.data.record import Target


@dataclass(frozen=True, eq=False)
class Batch:
    name: str
    times: np.ndarray  # float64, ascending from 0: seconds, or row numbers in a file with no times
    values: np.ndarray  # steps x tags, float64; NaN where missing
    conditions: np.ndarray  # initial conditions, float64; NaN where missing
    quality: float = np.nan  # NaN: no lab result
    phases: np.ndarray | None = None  # the phase's name at each step
    campaign: str = ""
    grade: str = ""
    end: float = np.nan  # of its readings, in seconds on the plant's clock; NaN if not known


@dataclass(frozen=True, eq=False)
class BatchSet:
    batches: tuple[Batch, ...]  # in production order
    tags: tuple[str, ...]
    conditions: tuple[str, ...]
    target: Target
    indicator: str | None = None  # a tag that measures a batch's progress, to align by
    units: dict[str, str] = field(default_factory=dict)  # by tag
    file_options: dict[str, Any] = field(default_factory=dict)  # how to read more such files
    notes: tuple[str, ...] = ()  # what was done to the data, in plain sentences
    simulated: bool = False
    lab_delay: float | None = None  # from a batch's end: seconds if `dated`, and else batches

    @property
    def dated(self) -> bool:
        return all(np.isfinite(batch.end) for batch in self.batches)
