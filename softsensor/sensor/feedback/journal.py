"""The running part of the lab feedback: a journal of recent results, and the state after each.

The state depends on which results are in the journal, not on the order in which they came, so a
late, corrected or withdrawn result is a replay from its place.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from softsensor.sensor.feedback.calibration import Calibration
from softsensor.sensor.feedback.kalman import OFFSETS, KalmanState
from softsensor.sensor.feedback.model import (
    BASIS,
    EXTRA_VARIANCE,
    MODEL,
    VALUE,
    FeedbackModel,
    FeedbackState,
)
from softsensor.sensor.predictions import Status
from softsensor.storage import Stored

JOURNAL = 500  # results that can still be corrected or withdrawn, at least
# A state holds a covariance matrix, so 500 of them would be most of a sensor's memory. Kept are:
_RECENT = 8  # those of so many results before the earliest that was needed last
_BLOCK = 100  # and one in so many, at which the journal is cut as it grows
_ROOM = 50  # results that are appended between two copies of the journal


@dataclass(eq=False)
class Feedback(Stored, id="feedback"):
    model: FeedbackModel
    settled: FeedbackState  # before the journal
    times: np.ndarray  # for each result: its sample time, that step, and the step when it came
    journal: np.ndarray  # their entries
    _states: list[FeedbackState | None] = field(init=False, repr=False, default_factory=list)
    _room: np.ndarray | None = field(init=False, repr=False, default=None)  # see `_append`

    @classmethod
    def start(cls, model: FeedbackModel, size: int, step: int) -> Self:
        kalman = KalmanState.prior(model.residual, size, step)
        state = FeedbackState(kalman, Calibration(), grades=model.grades)
        return cls(model, state, np.empty((0, 3), np.int64), np.empty((0, BASIS.start + size)))

    def copy(self) -> Self:
        twin = replace(self)
        twin._states = self._states.copy()
        return twin

    def restarted(self, step: int) -> Self:
        """For another period: the same calibration, and no memory of the results."""
        fresh = self.start(self.model, len(self.settled.kalman.mean) - OFFSETS, step)
        grades = self.state.grades and self.state.grades.restarted()
        fresh.settled = replace(fresh.settled, calibration=self.state.calibration, grades=grades)
        return fresh

    @property
    def state(self) -> FeedbackState:
        if len(self._states) < len(self.journal) or (self._states and not self._states[-1]):
            self._replay()
            self._thin(len(self.journal))
        return (self._states and self._states[-1]) or self.settled

    def _replay(self) -> None:
        """Adds the states that are due. If it needs one that was not kept, it starts anew."""
        states = self._states
        if states and not states[-1]:
            states.clear()
        for place in range(len(states), len(self.journal)):
            sampled, step, _ = self.times[place].tolist()
            before = then = states[-1] if states else self.settled
            if (known := self._last_known(place, step)) < place - 1:
                then = states[known] if known >= 0 else self.settled
            if before is None or then is None:
                states.clear()
                return self._replay()
            states.append(self.model.update(before, sampled, step, self.journal[place], then))
        return None

    def _last_known(self, count: int, step: int) -> int:
        """The last of the first `count` results that had come by this step, or -1."""
        for place in range(count - 1, max(count - 3, -1), -1):  # it is seldom further back
            if self.times.item(place, 2) <= step:
                return place
        return int((self.times[:count, 2] <= step).nonzero()[0].max(initial=-1))

    def _thin(self, changed: int) -> None:
        """`changed` is the first place that the last results have changed."""
        if not self._states:
            return
        needed = min(changed, max(self._last_known(len(self.times), self.times.item(-1, 1)), 0))
        for place in range(needed - _RECENT, -1, -1):
            if (place + 1) % _BLOCK:
                if self._states[place] is None:
                    break
                self._states[place] = None

    def forecast(self, steps: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, ...]:
        """The correction to the model, the filter's variance, and the inflation of its spread."""
        return self.model.forecast(self.state, steps, basis)

    @property
    def status(self) -> Status:
        """What the results so far say of the next predictions."""
        state = self.state
        if state.tracking.degraded:
            return Status.degraded
        return Status.lab_disagrees if state.doubt else Status.ok

    def unknown_grades(self, numbers: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, ...]:
        """Whether the grade at each of k points is still unknown, and the variance that this adds
        before the product shows it. `numbers` holds the points' grades."""
        grades, columns = self.state.grades, self.model.residual.grades
        assert grades
        own, shares = numbers[:, None] == np.arange(len(grades.means)), basis[:, columns]
        levels = self.state.kalman.covariance.diagonal()[OFFSETS:][columns] * grades.unknown()
        unknown = grades.holds_unknown(own + shares) | ~own.any(axis=1)
        return unknown, (own * (1 - shares**2)) @ levels

    def recent_level(self, steps: int, least: int) -> float:
        """The mean result of so many steps before the newest, or of the `least` newest ones."""
        first = int(self.times[:, 1].searchsorted(self.times[-1, 1] - steps))
        values = self.journal[min(first, max(len(self.times) - least, 0)) :, VALUE]
        return float(values.clip(*np.quantile(values, [0.1, 0.9], method="nearest")).mean())

    def place(self, sampled: int) -> int | None:
        """Where the journal holds the result of this sample."""
        place = int(self.times[:, 0].searchsorted(sampled))
        return place if place < len(self.times) and self.times[place, 0] == sampled else None

    def add(self, times: np.ndarray, entries: np.ndarray) -> list[FeedbackState]:
        """Enters results, or corrects them. Returns the states that this makes or changes."""
        self._replay()
        last = self.times.item(-1, 0) if len(self.times) else self.settled.sampled
        if len(times) == 1 and times.item(0) > last:
            kept = len(self.times)
            self._append(times, entries[0])
        else:
            kept = self._merge(times, entries)
        del self._states[kept:]
        self._replay()
        judged = [state for state in self._states[kept:] if state]
        self._thin(kept if len(times) == 1 else len(self.times))
        if (old := (len(self.times) - JOURNAL) // _BLOCK * _BLOCK) > 0:
            self.settled, self._states = self._states[old - 1] or self.settled, self._states[old:]
            self.times, self.journal = self.times[old:], self.journal[old:].copy()
        return judged

    def withdraw(self, sampled: int) -> bool:
        if (place := self.place(sampled)) is None:
            return False
        self.times = np.delete(self.times, place, 0)
        self.journal = np.delete(self.journal, place, 0)
        del self._states[place:]
        return True

    def _append(self, times: np.ndarray, entry: np.ndarray) -> None:
        """The journal is the start of a longer array, so that a result seldom moves the others."""
        count, room = len(self.journal), self._room
        if room is None or self.journal.base is not room or count == len(room):
            self._room = room = np.concatenate([self.journal, np.empty((_ROOM, len(entry)))])
        room[count] = entry
        self.times, self.journal = np.concatenate([self.times, times]), room[: count + 1]

    def _merge(self, times: np.ndarray, entries: np.ndarray) -> int:
        """Returns how many of the journal's first results stay as they were."""
        news = times[:, 0] > self.settled.sampled
        for index in np.flatnonzero(news):
            place = self.place(times[index, 0])
            if place is not None:
                known, value = self.journal[place, VALUE], entries[index, VALUE]
                news[index] = not math.isclose(known, value, rel_tol=1e-9, abs_tol=1e-9)
                entries[index, MODEL:] = self.journal[place, MODEL:]
                entries[index, EXTRA_VARIANCE] = np.nan_to_num(
                    entries[index, EXTRA_VARIANCE], posinf=0.0
                )
        if not news.any():
            return len(self.times)
        kept = int(self.times[:, 0].searchsorted(times[news, 0].min()))
        times = np.concatenate([times[news], self.times])
        _, order = np.unique(times[:, 0], return_index=True)
        self.times = times[order]
        self.journal = np.concatenate([entries[news], self.journal])[order]
        return kept
