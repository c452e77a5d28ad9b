"""A batch process: trajectories of any length, each with at most one lab result."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from softsensor.data.knowledge.knowledge import Knowledge
from softsensor.data.record import Target
from softsensor.errors import SoftSensorError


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
    predicts: ClassVar[str] = "final"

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
    knowledge: Knowledge = field(default_factory=Knowledge)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The tags that a model sees: derived ones too, and none that only serve to derive."""
        return self.knowledge.inputs(self.tags)

    @property
    def dated(self) -> bool:
        return all(np.isfinite(batch.end) for batch in self.batches)

    @property
    def in_order(self) -> bool:
        """Whether they are known to be in the order in which they ran.

        A file without dates may be sorted by quality, which would pass for drift. Giving a
        `lab_delay` vouches for its order.
        """
        return self.dated or self.lab_delay is not None

    def with_inputs(self, tags: tuple[str, ...], conditions: tuple[str, ...]) -> Self:
        """With just these inputs, which are matched by name."""
        if (tags, conditions) == (self.tags, self.conditions):
            return self
        columns = _places("tag", tags, self.tags)
        places = _places("initial condition", conditions, self.conditions)
        matched = tuple(
            replace(batch, values=batch.values[:, columns], conditions=batch.conditions[places])
            for batch in self.batches
        )
        return replace(self, batches=matched, tags=tags, conditions=conditions)


def _places(kind: str, needed: Sequence[str], given: Sequence[str]) -> list[int]:
    if absent := [name for name in needed if name not in given]:
        raise SoftSensorError(
            f"The sensor needs the {kind} {', '.join(map(repr, absent))}, which the batches lack. "
            "Add that column. It may be empty, which widens the interval."
        )
    return [given.index(name) for name in needed]
