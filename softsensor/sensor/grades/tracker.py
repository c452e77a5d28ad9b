"""Follows which grade is being made, and numbers the grades as the model knows them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from softsensor.data.grades import grade_key, grade_runs
from softsensor.preprocessing.resampling import NEVER
from softsensor.storage import Stored


class GradeRows(NamedTuple):
    """The row before some rows of readings, then each of them."""

    times: np.ndarray
    numbers: np.ndarray
    changed: np.ndarray  # the time of the last change of grade

    def at(self, times: np.ndarray) -> "GradeRows":
        rows = self.times.searchsorted(times, "right") - 1
        return GradeRows(times, self.numbers[rows], self.changed[rows])


@dataclass(eq=False)
class GradeTracker(Stored, id="grade_tracker"):
    names: tuple[str, ...]  # by number: those of training, then new ones in the order of coming
    places: int  # that the model has; a grade beyond them gets this number
    current: str = ""
    changed: int = NEVER

    def copy(self) -> Self:
        return replace(self)

    def restarted(self) -> Self:
        return replace(self, current="", changed=NEVER)

    def push(self, times: np.ndarray, grades: np.ndarray) -> GradeRows:
        """Takes the next rows' grades. A blank one is the grade of the row before."""
        starts, numbers, changes = grade_runs(grades), [self._number(self.current)], [self.changed]
        for time, name in zip(times[starts].tolist(), grades[starts].tolist(), strict=True):
            if name and grade_key(name) != grade_key(self.current):
                self.current, self.changed = name, time
            numbers.append(self._number(self.current))
            changes.append(self.changed)
        lengths = np.diff([-1, *starts, len(times)])
        return GradeRows(np.append(NEVER, times), *np.repeat([numbers, changes], lengths, axis=1))

    def _number(self, name: str) -> int:
        keys, key = list(map(grade_key, self.names)), grade_key(name)
        if key in keys:
            return keys.index(key)
        if not name or len(keys) == self.places:
            return self.places
        self.names = (*self.names, name)
        return len(keys)
