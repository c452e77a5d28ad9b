"""Lab feedback: a journal of the recent results, and what the sensor makes of them.

The state depends on which results are in the journal, not on the order in which they came, so a
late, corrected or withdrawn result is a replay from its place.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from softsensor.models.gp.residual import Residual
from softsensor.preprocessing.resampling import NEVER
from softsensor.sensor.feedback.calibration import Calibration
from softsensor.sensor.feedback.kalman import OFFSETS, KalmanState, first_belief, novelty
from softsensor.storage import Stored

JOURNAL = 500  # results that can still be corrected or withdrawn

# The columns of the journal. All are on the model's scale.
VALUE = 0  # the result
MODEL = 1  # the model's mean for it, before feedback
DOUBT = 2  # the variance that failed tags add to that; infinite for a typo in training
ISSUED = slice(3, 6)  # what the sensor said then: mean, spread and inflation; NaN if nothing
BASIS = slice(6, None)

_SUSPECT = 5.0  # spreads of surprise beyond which one result is not believed
_LEAST = 2.0  # and the least size of that surprise, in standard deviations of the target
_RUN_MEMORY, _RUN_CLIP, _RUN_LIMIT = 0.7, 3.0, 5.0  # surprises of one sign that mean a step


@dataclass(frozen=True, eq=False)
class State(Stored, id="feedback_state"):
    belief: KalmanState
    calibration: Calibration
    sampled: int = NEVER  # the time of the last result
    suspect: bool = False  # whether that was set aside
    surprise: float = 0.0  # and how far off it was
    run: float = 0.0  # a fading sum of the surprises, in spreads


@dataclass(eq=False)
class Feedback(Stored, id="feedback"):
    residual: Residual
    guarded: bool  # whether it sets suspect results aside and looks for steps
    gap: float  # the usual steps between results
    settled: State  # before the journal
    times: np.ndarray  # the sample time and the step of each result in the journal
    journal: np.ndarray
    _states: list[State] = field(init=False, repr=False, default_factory=list)  # after each one

    @classmethod
    def start(cls, residual: Residual, guarded: bool, gap: float, size: int, step: int) -> Self:
        state = State(first_belief(residual, size, step), Calibration())
        journal = np.empty((0, BASIS.start + size))
        return cls(residual, guarded, gap, state, np.empty((0, 2), np.int64), journal)

    def copy(self) -> Self:
        twin = replace(self)
        twin._states = self._states.copy()
        return twin

    def restarted(self, step: int) -> Self:
        """For another period: the same calibration, and no memory of the results."""
        size = len(self.settled.belief.mean) - OFFSETS
        fresh = self.start(self.residual, self.guarded, self.gap, size, step)
        fresh.settled = replace(fresh.settled, calibration=self.state.calibration)
        return fresh

    @property
    def state(self) -> State:
        states = self.states()
        return states[-1] if states else self.settled

    def states(self) -> list[State]:
        """The state after each result in the journal."""
        states = self._states
        for place in range(len(states), len(self.journal)):
            states.append(self._after(states[-1] if states else self.settled, place))
        return states

    def forecast(self, steps: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, ...]:
        """The correction to the model, the filter's variance, and the inflation of its spread."""
        return *self.state.belief.forecast(self.residual, steps, basis), self.inflation(steps)

    def inflation(self, steps: np.ndarray) -> np.ndarray:
        state = self.state
        return state.calibration.inflation(np.maximum(steps - state.belief.step, 0) / self.gap)

    def place(self, sampled: int) -> int | None:
        """Where the journal holds the result of this sample."""
        place = int(self.times[:, 0].searchsorted(sampled))
        return place if place < len(self.times) and self.times[place, 0] == sampled else None

    def add(self, times: np.ndarray, entries: np.ndarray) -> list[State]:
        """Enters results, or corrects them. Returns the states that this makes or changes."""
        self.states()
        last = self.times[-1, 0] if len(self.times) else self.settled.sampled
        if len(times) == 1 and times[0, 0] > last:
            kept = len(self.times)
            self.times = np.concatenate([self.times, times])
            self.journal = np.concatenate([self.journal, entries])
        else:
            kept = self._merge(times, entries)
        del self._states[kept:]
        judged = self.states()[kept:]
        if (old := len(self.times) - JOURNAL) > 0:
            self.settled, self._states = self._states[old - 1], self._states[old:]
            self.times, self.journal = self.times[old:], self.journal[old:]
        return judged

    def withdraw(self, sampled: int) -> bool:
        if (place := self.place(sampled)) is None:
            return False
        self.times, self.journal = (
            np.delete(self.times, place, 0),
            np.delete(self.journal, place, 0),
        )
        del self._states[place:]
        return True

    def _merge(self, times: np.ndarray, entries: np.ndarray) -> int:
        """Returns how many of the journal's first results stay as they were."""
        news = times[:, 0] > self.settled.sampled
        for index in np.flatnonzero(news):
            place = self.place(times[index, 0])
            if place is not None:
                known, value = self.journal[place, VALUE], entries[index, VALUE]
                news[index] = not math.isclose(known, value, rel_tol=1e-9, abs_tol=1e-9)
                entries[index, MODEL:] = self.journal[place, MODEL:]
                entries[index, DOUBT] = np.nan_to_num(entries[index, DOUBT], posinf=0.0)
        if not news.any():
            return len(self.times)
        kept = int(self.times[:, 0].searchsorted(times[news, 0].min()))
        times = np.concatenate([times[news], self.times])
        _, order = np.unique(times[:, 0], return_index=True)
        self.times, self.journal = (
            times[order],
            np.concatenate([entries[news], self.journal])[order],
        )
        return kept

    def _after(self, state: State, place: int) -> State:
        (sampled, step), entry = self.times[place].tolist(), self.journal[place]
        value, model, doubt, issued, spread, inflation = entry[: BASIS.start].tolist()
        if math.isinf(doubt):
            return replace(state, sampled=sampled, suspect=True, surprise=0.0)
        belief, calibration = state.belief.moved(self.residual, step), state.calibration
        noise = self.residual.noise + doubt * self.guarded
        surprise, variance = belief.surprise(value - model, entry[BASIS], noise)
        run = 0.0
        if self.guarded:
            wild = abs(surprise) > max(_SUSPECT * math.sqrt(variance * calibration.recent), _LEAST)
            # It is believed if it is like the one before, or back at the level before a step.
            undoes_step = abs(surprise + belief.level) < abs(surprise) / 4
            if wild and not (undoes_step or 0.4 < state.surprise / surprise < 2.5):
                return replace(state, sampled=sampled, suspect=True, surprise=surprise)
            # A step must outlast the short residual, so results close together count for less.
            news = novelty(self.residual, step - state.belief.step)
            offset = surprise + float(belief.mean[0])
            usual = variance - belief.covariance[0, 0] + self.residual.short
            score = offset / math.sqrt(max(usual, variance) * calibration.usual)
            run = _RUN_MEMORY**news * state.run + news * min(max(score, -_RUN_CLIP), _RUN_CLIP)
            if abs(run) > _RUN_LIMIT or (wild and news > 0.5):
                belief, run = belief.stepped(self.residual, offset**2), 0.0
                variance += offset**2 + self.residual.short
            elif wild:
                belief, variance = belief.jolted(surprise**2), variance + surprise**2
        if not math.isnan(issued):
            calibration = calibration.after((value - issued) / spread, inflation)
        belief = belief.updated(surprise, variance, entry[BASIS])
        return State(belief, calibration, sampled, False, surprise, run)
