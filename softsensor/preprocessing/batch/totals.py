"""A running batch's rows as a model's inputs: its tags, its grade, its age and running totals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from softsensor.data.knowledge.derived import check_usable
from softsensor.data.trajectories import Trajectory
from softsensor.io.tables.labels import plain_name
from softsensor.preprocessing.derived import HeldReadings, RowDerivation
from softsensor.preprocessing.failures import FailureLimits
from softsensor.storage import Stored

AGE = "batch age"
_MOST_UNREAD = 0.1  # of a batch's age; a tag that was out for longer has no total worth using
_COUNTER = 0.8  # of its range, that a tag which is a total already moves one way in every batch
_UNRESET = 1.5  # times its rise in a batch: a totaliser whose starts differ by more is never reset
_FLOOR = 0.01  # the quantile of a tag's readings from which its total counts


@dataclass(frozen=True, eq=False)
class Totals(Stored, id="running_totals"):
    """Where the totals stand at the last row. Each array has one entry for each total."""

    age: int
    sums: np.ndarray
    held: np.ndarray  # the tag's last sound reading, less its floor
    seen: np.ndarray  # the age at that reading
    unread: np.ndarray  # for how long in all no reading has stood
    firsts: np.ndarray  # for each counter instead: its first reading, or NaN
    sources: HeldReadings | None = None  # where there are derived tags


@dataclass(frozen=True, eq=False)
class BatchInputs(Stored, id="trajectory_inputs"):
    """A total is T(t) = ∫ (x - floor) dt from the first row, with each reading x held until the
    next. The floor keeps the total of a temperature from merely repeating the age."""

    tags: tuple[str, ...]
    grades: tuple[str, ...]  # each has an input of 1 or 0; an unseen grade leaves them missing
    totalled: np.ndarray  # the numbers of the tags that have a total
    floors: np.ndarray
    sound: np.ndarray  # 2 x totals: a reading beyond these is a failure, and is not added
    holds: np.ndarray  # for how long a reading stands
    counters: np.ndarray  # totalisers that are never reset; each counts from its first reading
    age_unit: int
    derivation: RowDerivation | None = None  # gives `tags` from the measured ones

    @classmethod
    def fit(
        cls,
        batches: Sequence[Trajectory],
        tags: tuple[str, ...],
        holds: np.ndarray,
        age_unit: int,
        derivation: RowDerivation | None = None,
    ) -> Self:
        if derivation:
            tags, holds = derivation.inputs, derivation.input_holds
            batches = [replace(b, values=derivation.rows(b.ages, b.values)[0]) for b in batches]
        values = np.concatenate([batch.values for batch in batches])
        limits = FailureLimits.of(values)
        # A real excursion counts, however far it goes. A dead transmitter's zero does not.
        sound = np.where(np.abs(limits.calm) == limits.zero, limits.calm, limits.wild)
        sound = np.where(limits.zero > 0, sound, limits.wild)
        values = np.where((values < sound[0]) | (values > sound[1]), np.nan, values)
        varies = _range(values) > 0
        check_usable(tags, varies.tolist(), derivation.knowledge.wanted if derivation else ())
        counts = np.median([_moves_one_way(batch.values) for batch in batches], axis=0) > 0.5
        totalled = np.flatnonzero(varies & ~counts)
        floors = np.array([np.nanquantile(values[:, tag], _FLOOR) for tag in totalled])
        firsts = np.array([_first(batch.values) for batch in batches])
        rises = np.abs(np.array([_first(batch.values[::-1]) for batch in batches]) - firsts)
        counters = np.flatnonzero(counts & (_range(firsts) > _UNRESET * np.fmax.reduce(rises)))
        grades = tuple(dict.fromkeys(batch.grade for batch in batches))
        grades = grades if len(grades) > 1 else ()
        sound, holds = sound[:, totalled], holds[totalled]
        return cls(tags, grades, totalled, floors, sound, holds, counters, age_unit, derivation)

    @property
    def measured(self) -> tuple[str, ...]:
        """The tags that `rows` takes."""
        return self.derivation.tags if self.derivation else self.tags

    @property
    def names(self) -> tuple[str, ...]:
        grades = (f"grade {grade}" for grade in self.grades)
        return (*self.tags, *grades, *(f"total of {self.tags[tag]}" for tag in self.totalled), AGE)

    def start(self) -> Totals:
        zeros = np.zeros(len(self.totalled))
        firsts = np.full(len(self.counters), np.nan)
        return Totals(0, zeros, zeros, zeros.astype(np.int64), zeros, firsts)

    def marks(self, grade: str) -> list[bool]:
        return [plain_name(grade) == plain_name(one) for one in self.grades]

    def rows(
        self, ages: np.ndarray, values: np.ndarray, grade: str, before: Totals
    ) -> tuple[np.ndarray, Totals]:
        """The inputs (rows x names) for the next rows, and the totals after them.

        A row's inputs depend on no later row, and any chunking gives the same numbers.
        """
        sources = None
        if self.derivation:
            values, sources = self.derivation.rows(ages, values, before.sources)
        firsts, read = before.firsts, values[:, self.totalled]
        if len(self.counters):
            values, firsts = values.copy(), _first(np.vstack([firsts, values[:, self.counters]]))
            values[:, self.counters] -= firsts
        good = (read >= self.sound[0]) & (read <= self.sound[1]) & np.isfinite(read)
        newest = np.maximum.accumulate(good * np.arange(1, len(ages) + 1)[:, None], axis=0)
        newest = np.vstack([0 * newest[:1], newest])  # 0 stands for what came before these rows
        held = np.take_along_axis(np.vstack([before.held, read - self.floors]), newest, axis=0)
        seen = np.where(newest > 0, ages[newest - 1], before.seen)
        waits = np.diff(ages, prepend=before.age)[:, None]
        overdue = (ages[:, None] - seen[:-1] - self.holds).clip(0, waits)
        sums = np.cumsum(np.vstack([before.sums, held[:-1] * (waits / self.age_unit)]), axis=0)
        unread = np.cumsum(np.vstack([before.unread, overdue]), axis=0)
        totals = np.where(unread[1:] > _MOST_UNREAD * ages[:, None], np.nan, sums[1:])
        same = self.marks(grade)
        marks = np.where(any(same), same, np.nan)
        columns = [values, np.tile(marks, (len(ages), 1)), totals, ages / self.age_unit]
        return np.column_stack(columns), Totals(
            int(ages[-1]), sums[-1], held[-1], seen[-1], unread[-1], firsts, sources
        )

    def whole(self, batch: Trajectory) -> np.ndarray:
        return self.rows(batch.ages, batch.values, batch.grade, self.start())[0]


def _first(values: np.ndarray) -> np.ndarray:
    """Each column's first reading, or NaN."""
    return values[np.isfinite(values).argmax(axis=0), np.arange(values.shape[1])]


def _range(values: np.ndarray) -> np.ndarray:
    return np.fmax.reduce(values) - np.fmin.reduce(values)


def _moves_one_way(values: np.ndarray) -> np.ndarray:
    """For each tag: whether it climbs or falls all through this batch, as a totaliser does."""
    found = np.zeros(values.shape[1], bool)
    for tag, column in enumerate(values.T):
        if len(column := column[np.isfinite(column)]) > 1:
            steps = np.diff(column[np.linspace(0, len(column) - 1, 21).astype(int)])
            steady = abs(steps.sum()) > _COUNTER * np.abs(steps).sum()
            found[tag] = steady and np.count_nonzero(steps) > len(steps) / 2
    return found
