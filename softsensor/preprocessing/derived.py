"""Adds the derived tags to a stream of readings."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from softsensor.data.knowledge.derived import DerivedTag, dependence, with_derived
from softsensor.data.knowledge.knowledge import Knowledge
from softsensor.storage import Stored


@dataclass(frozen=True)
class Derivation(Stored, id="derivation"):
    """On the grid, where tags that are logged at different times meet, and failures are gone."""

    tags: tuple[str, ...]  # the measured ones
    derived: tuple[DerivedTag, ...]

    def values(self, values: Any, library: Any = np) -> Any:
        """From ... x tags to ... x (tags + derived)."""
        return with_derived(values, self.tags, self.derived, library)

    def worst(self, marks: np.ndarray) -> np.ndarray:
        """Extends points x tags with the largest mark among each derived tag's sources: it has
        failed, or is stuck, if one of those is."""
        return np.column_stack([marks, *(marks[:, own].max(axis=1) for own in self.sources)])

    @cached_property
    def sources(self) -> np.ndarray:
        """Derived x tags."""
        return dependence(self.tags, self.derived)


@dataclass(frozen=True, eq=False)
class HeldReadings(Stored, id="held_readings"):
    values: np.ndarray  # each tag's last reading
    times: np.ndarray


@dataclass(frozen=True, eq=False)
class RowDerivation(Stored, id="row_derivation"):
    """On raw rows, as a running total needs. A source that a row lacks keeps its last reading."""

    tags: tuple[str, ...]  # the measured ones
    knowledge: Knowledge
    holds: np.ndarray  # for how long each one's reading stands

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.knowledge.inputs(self.tags)

    @property
    def input_holds(self) -> np.ndarray:
        return np.array([self.holds[own].min() for own in self._sources])

    def rows(
        self, times: np.ndarray, values: np.ndarray, before: HeldReadings | None = None
    ) -> tuple[np.ndarray, HeldReadings]:
        """Rows x inputs, and what the next rows need. Any chunking gives the same numbers."""
        before = before or HeldReadings(np.full(len(self.tags), np.nan), 0 * self.holds)
        read = np.isfinite(values)
        newest = np.maximum.accumulate(read * np.arange(1, len(times) + 1)[:, None], axis=0)
        held = np.take_along_axis(np.vstack([before.values, values]), newest, axis=0)
        seen = np.where(newest > 0, times[newest - 1], before.times)
        standing = np.where(times[:, None] - seen <= self.holds, held, np.nan)
        inputs = self.knowledge.as_inputs(standing, self.tags)
        return np.where(read @ self._sources.T, inputs, np.nan), HeldReadings(held[-1], seen[-1])

    @cached_property
    def _sources(self) -> np.ndarray:
        """Inputs x tags."""
        used = np.isin(self.knowledge.columns(self.tags), self.inputs)
        return self.knowledge.sources(self.tags)[used]
