"""Adds the derived tags to grid points.

They are calculated on the grid, where tags that are logged at different times meet, and where a
failed reading has been thrown out already.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from softsensor.data.knowledge.derived import DerivedTag, dependence, with_derived
from softsensor.storage import Stored


@dataclass(frozen=True)
class Derivation(Stored, id="derivation"):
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
