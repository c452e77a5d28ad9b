"""What is known of a task's tags, by their columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from torch import Tensor


@dataclass(frozen=True)
class Constraints:
    required: tuple[int, ...] = ()  # these must be inputs
    # 1: a rise of the column may only raise the prediction; -1: only lower it. The signs that
    # follow from those given, through derived tags, are here too.
    signs: dict[int, int] = field(default_factory=dict)
    dead_times: dict[int, tuple[int, int]] = field(default_factory=dict)  # least and most steps
    unused: tuple[int, ...] = ()  # these only serve to derive others, and must not be inputs

    def __bool__(self) -> bool:
        return bool(self.required or self.signs or self.dead_times or self.unused)

    def inputs(self, columns: Tensor) -> Tensor:
        """Those of these columns that a model may use."""
        return columns[[column not in self.unused for column in columns.tolist()]]

    def narrowed(self, columns: Sequence[int]) -> Self:
        """For a task that has these columns alone."""
        new = {old: place for place, old in enumerate(columns)}
        return type(self)(
            tuple(new[old] for old in self.required if old in new),
            {new[old]: sign for old, sign in self.signs.items() if old in new},
            {new[old]: steps for old, steps in self.dead_times.items() if old in new},
            tuple(new[old] for old in self.unused if old in new),
        )
