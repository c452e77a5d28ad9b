"""Where lab results come in: each waits until it is known, then joins the feedback's journal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from softsensor.data.record import Lab
from softsensor.preprocessing.resampling import Grid
from softsensor.sensor.feedback.journal import Feedback
from softsensor.sensor.feedback.model import BASIS, EXTRA_VARIANCE, ISSUED, MODEL, VALUE
from softsensor.sensor.history import History
from softsensor.sensor.model import Model, Outputs
from softsensor.sensor.predictions import Status
from softsensor.sensor.quantiles import interval_factor
from softsensor.storage import Stored

Receipt = Literal[
    "used", "suspect", "repeat", "waiting", "too_old", "no_readings", "no_feedback", "future"
]
# It is called with a count and a span, whenever that span of the last points has been predicted.
Watcher = Callable[[int, slice], None]

NO_LAB = Lab(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
_TYPOS = 1000  # that are remembered
_POWERS = np.array([1, 1, 2, 1, 1, 0])  # of the target's unit, in the first columns of an entry
# With no readings at all, the prediction is the mean of the results over so many windows: enough to
# span a plant's cycles, and few enough to follow its drift.
_LEVEL_WINDOWS, _LEVEL_RESULTS = 4, 10


@dataclass(eq=False)
class LabCorrector(Stored, id="lab_corrector"):
    grid: Grid
    feedback: Feedback
    overdue_after: int  # grid steps since the last sample that has a result
    waiting: Lab = NO_LAB  # in the order of `known`
    typos: list[int] = field(default_factory=list)  # sample times of results set aside
    scores: np.ndarray = field(default_factory=lambda: np.empty(0))  # as of the last point
    _factors: tuple = field(init=False, repr=False, default=(None, (), ()))  # with what gave them

    def copy(self) -> Self:
        return replace(self, feedback=self.feedback.copy())

    def expect(self, lab: Lab) -> None:
        """Queues results. None informs the prediction for its own sample time."""
        lab = lab[np.isfinite(lab.values)]
        older = self.waiting[~np.isin(self.waiting.sampled, lab.sampled)]
        sampled, values = np.append(older.sampled, lab.sampled), np.append(older.values, lab.values)
        known = np.append(older.known, np.maximum(lab.known, lab.sampled + 1))
        self.waiting = Lab(sampled, known, values)[np.lexsort((sampled, known))]

    def enter(self, lab: Lab, model: Model, history: History) -> Receipt:
        """Takes one result that is known already."""
        sampled, before = int(lab.sampled[0]), self.feedback.journal
        self.waiting = self.waiting[self.waiting.sampled != sampled]
        usable, _, times, entries, _ = self._entries(lab, model, history)
        if sampled <= self.feedback.settled.sampled:
            return "too_old"
        if not usable[0]:
            return "too_old" if history.has_forgotten(sampled) else "no_readings"
        self._add(times, entries)
        if self.feedback.journal is before:
            return "repeat"
        return "suspect" if sampled in self.typos else "used"

    def withdraw(self, sampled: int) -> bool:
        kept = self.waiting.sampled != sampled
        self.waiting = self.waiting[kept]
        self.typos = [time for time in self.typos if time != sampled]
        return self.feedback.withdraw(sampled) or not kept.all()

    def correct(
        self,
        outputs: Outputs,
        model: Model,
        history: History,
        levels: tuple[float, ...],
        watchers: Sequence[Watcher] = (),
    ) -> tuple[np.ndarray, np.ndarray]:
        """Corrects the model's outputs at the history's last points, as the results fall due.

        Writes the predictions into the history. Returns each point's `factors`, and the
        status that the lab results give it.
        """
        count = len(outputs.mean)
        last = history.last(count)
        steps, predicted = history.columns["steps"][last], history.columns["predicted"][last]
        factors, status = np.empty((count, len(levels))), np.empty(count, np.int8)

        def predict(span: slice) -> None:
            state, line, of_lab = self.feedback.state, predicted[span], self.feedback.status
            line[:, 0], line[:, 1], line[:, 2], unknown = self.forecast(
                outputs, steps, history, span
            )
            self.scores = state.calibration.scores
            factors[span], status[span] = self.factors(levels), int(of_lab)
            last_step = state.kalman.step + self.overdue_after
            if of_lab is Status.ok and steps.item(span.stop - 1) > last_step:
                status[span][steps[span] > last_step] = Status.lab_overdue.value
            if unknown is not None:
                status[span][unknown] = Status.unknown_grade.value
            for watcher in watchers:
                watcher(count, span)

        start = 0
        known = self.waiting.known
        if due := len(known) and int(known.searchsorted(history["times"][-1], "right")):
            lab, self.waiting = self.waiting[:due], self.waiting[due:]
            usable, *found = self._entries(lab, model, history)
            rows, times, entries, units = (column[usable] for column in found)
            arrivals = history["times"][-count:].searchsorted(lab.known[usable])
            points, firsts = np.unique(arrivals, return_index=True)
            edges, issued = [*firsts.tolist(), len(rows)], history["predicted"]
            for point, group in zip(points.tolist(), map(slice, edges, edges[1:]), strict=True):
                if point > start:
                    predict(slice(start, point))
                start = point
                entries[group, ISSUED] = issued.take(rows[group], axis=0)[:, :3] / units[group]
                self._add(times[group], entries[group])
        predict(slice(start, count))
        return factors, status

    def forecast(
        self, outputs: Outputs, steps: np.ndarray, history: History, span: slice
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
        """The mean, the spread, its inflation, and whether the grade is unknown, for a span of the
        outputs. Those are for the history's last points, and are to hold at these steps."""
        feedback, count, basis = self.feedback, len(steps), outputs.basis[span]
        failed, beyond, unknown = outputs.failed[span], outputs.beyond[span], None
        unit = None if outputs.unit is None else outputs.unit[span]
        correction, variance, inflation = feedback.forecast(steps[span], basis)
        variance = variance * outputs.stretch[span]
        if (any_failed := np.count_nonzero(failed)) or np.count_nonzero(beyond):
            variance += (failed + beyond) / (inflation if unit is None else inflation * unit) ** 2
        mean = outputs.mean[span] + (correction if unit is None else correction * unit)
        if grades := feedback.state.grades:
            unknown, added = feedback.unknown_grades(history["readings"][-count:, -1][span], basis)
            variance += added
        # Where no tag has a reading, the correction does not fit the readings' stand-ins.
        if any_failed and (blind := history["idle"][-count:][span] & (failed > 0)).any():
            if grades:
                mean[blind] = basis[blind, feedback.model.residual.grades] @ grades.means
            elif len(feedback.journal):
                mean[blind] = feedback.recent_level(_LEVEL_WINDOWS * history.window, _LEVEL_RESULTS)
        spread = np.sqrt(variance)
        return mean, spread if unit is None else spread * unit, inflation, unknown

    def factors(self, levels: tuple[float, ...]) -> list[float]:
        """Half widths of intervals, in spreads; negative where too few results stand behind one."""
        if self._factors[0] is not self.scores or self._factors[1] != levels:
            enough = self.feedback.model.enough_scores
            found = [interval_factor(self.scores, level, enough) for level in levels]
            self._factors = self.scores, levels, [-size if few else size for size, few in found]
        return self._factors[2]

    def _entries(self, lab: Lab, model: Model, history: History) -> tuple[np.ndarray, ...]:
        """Which results can be used, their rows in the history, their lines for the journal, and
        the units in which those hold what was issued."""
        times = np.column_stack(
            [lab.sampled, self.grid.floor(lab.sampled), self.grid.ceil(lab.known)]
        )
        rows = history.find(lab.sampled, lab.known)
        found = (history["steps"][rows] == times[:, 1]) & history.usable(rows)
        entries = np.zeros((len(lab), self.feedback.journal.shape[1]))
        entries[:, VALUE] = model.scale.forward(lab.values).clip(-1e100, 1e100)
        units = np.ones(len(lab))
        if found.any():
            outputs = model.at(history, rows[found])
            entries[found, MODEL], entries[found, EXTRA_VARIANCE] = outputs.mean, outputs.failed
            entries[found, BASIS] = outputs.basis
            entries[found, ISSUED] = history["predicted"][rows[found], :3]
            units[found] = 1.0 if outputs.unit is None else outputs.unit
        units = units[:, None] ** _POWERS
        entries[:, : BASIS.start] /= units
        usable = found if found.all() else found | np.isin(lab.sampled, self.feedback.times[:, 0])
        return usable, rows, times, entries, units[:, ISSUED]

    def _add(self, times: np.ndarray, entries: np.ndarray) -> None:
        judged = self.feedback.add(times, entries)
        if self.typos and judged and self.typos[-1] >= judged[0].sampled:
            self.typos = [time for time in self.typos if time < judged[0].sampled]
        if new := [state.sampled for state in judged if state.typo]:
            self.typos = [*self.typos, *new][-_TYPOS:]
