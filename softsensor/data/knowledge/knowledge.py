"""The knowledge that a sensor is given, by the names of its tags."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from softsensor.data.knowledge.derived import DerivedTag, dependence, with_derived
from softsensor.storage import Stored


@dataclass(frozen=True)
class Knowledge(Stored, id="knowledge"):
    derived: tuple[DerivedTag, ...] = ()  # each after those that it uses
    unused: tuple[str, ...] = ()  # tags that only serve to derive others, and are no inputs
    include: tuple[str, ...] = ()
    signs: dict[str, int] = field(default_factory=dict)  # 1 or -1
    dead_times: dict[str, tuple[int, int]] = field(default_factory=dict)  # least and most

    def __bool__(self) -> bool:
        return bool(self.derived or self.include or self.signs or self.dead_times)

    @property
    def wanted(self) -> set[str]:
        """The inputs that were asked for: the derived ones, and those of `include`."""
        return {*(tag.name for tag in self.derived), *self.include} - {*self.unused}

    def columns(self, tags: Sequence[str]) -> tuple[str, ...]:
        """The measured tags, and then the derived ones."""
        return (*tags, *(tag.name for tag in self.derived))

    def inputs(self, tags: Sequence[str]) -> tuple[str, ...]:
        """Those of the columns that a model may use."""
        return tuple(name for name in self.columns(tags) if name not in self.unused)

    def as_inputs(self, values: np.ndarray, tags: Sequence[str]) -> np.ndarray:
        """From rows x tags to rows x inputs."""
        used = [name not in self.unused for name in self.columns(tags)]
        return with_derived(values, tags, self.derived)[:, used]

    @property
    def export_metadata(self) -> dict[str, dict[str, str]]:
        return {"derived": {tag.name: tag.formula for tag in self.derived}} if self.derived else {}

    def sources(self, tags: Sequence[str]) -> np.ndarray:
        """Whether each column depends on each measured tag: columns x tags."""
        return np.vstack([np.eye(len(tags), dtype=bool), dependence(tags, self.derived)])

    def restricted(self, tags: Sequence[str]) -> np.ndarray:
        """Marks the columns that must not reach the prediction by any other way than the model.

        Lab feedback adapts no gain on them, and they stand in for no missing tag.
        """
        columns = np.array(self.columns(tags), object)
        marks = np.isin(columns, [*self.unused, *self.signs, *self.dead_times])
        if self.signs or self.dead_times:
            sources = self.sources(tags)
            named = sources[np.isin(columns, [*self.signs, *self.dead_times])].any(axis=0)
            marks |= sources[:, named].any(axis=1)
        return marks
