"""The steps of training that differ for a plant with grades."""

from dataclasses import fields, replace

import numpy as np
import pandas as pd
import torch

from softsensor.data.notes import listed
from softsensor.data.record import Lab, Record
from softsensor.models.grades.data import GradeData
from softsensor.models.grades.fit import SPARE, LinearGrades, around, fit_linear
from softsensor.models.grades.predictor import OperatingPoints
from softsensor.models.knowledge.graded import shaped_by_grade, with_shaping
from softsensor.models.narrowing import fit_narrowed, varying_tags, with_tags
from softsensor.models.task import Fit, Method, Task
from softsensor.preprocessing.lags import run_ages
from softsensor.preprocessing.target import Logarithm, TargetScale, fit_target_scale
from softsensor.sensor.feedback.typos import find_typos
from softsensor.sensor.grades.model import GradedModel, with_numbers
from softsensor.sensor.grades.tracker import GradeRows, GradeTracker
from softsensor.sensor.state import SensorState
from softsensor.sensor.training_rows import TrainingRows, wrap_predictor
from softsensor.sensor.transform import choose_logarithm

_MOVED = 1.0  # spreads within a grade: a tag whose centres differ by less keeps one centre
_ENOUGH_WINDOWS = 4  # of readings, for a grade's centre to be more than chance
_LEAST_SCALE = 0.02  # of a tag's whole spread, as a set point has none within a grade
_SAMPLE, _RARE = 20_000, 0.002  # rows that the operating points come from; the share outside
_LOG_RATIO, _LOG_EVIDENCE = 1.5, 8.0  # levels so far apart, and so much evidence, call for a log
_SPREAD_PRIOR = 8  # results that the other grades count for, in the spread of one
_FEW_RESULTS = 10
_RESTING = 0.8  # of a grade's rows repeat the last reading, where it leaves a tag unused
_NEGLIGIBLE = 0.5  # of the errors' spread: what may be left of a change at the window's end
_LONGER, _LONGEST, _MOST_ROWS = 1.15, 4, 400  # a window grows by these factors, and to these rows


class TrainingGrades:
    def __init__(self, record: Record, data: TrainingRows) -> None:
        assert record.readings.grades is not None
        self.record, self.data, whole = record, data, data.whole
        self.codes, self.names = pd.factorize(record.readings.grades)
        self.point_times = whole["times"][~whole["idle"] & ~whole["provisional"]]

    def typos(self, lab: Lab, places: np.ndarray) -> np.ndarray:
        """Each result is judged by its distance from the levels of the grades in its window."""
        own = self._codes_at(self._row_times(lab))
        results, grades = pd.Series(lab.values), np.arange(len(self.names))
        levels = results.groupby(own).median().reindex(grades).to_numpy()
        recent = (places[:, None] - np.arange(self.data.whole.window)).clip(0)
        near = np.column_stack([own, self._codes_at(self.point_times)[recent]])
        away = (results - levels[own]).abs()
        count, spreads = away.groupby(own).agg(["size", "median"]).reindex(grades).to_numpy().T
        spreads = (count * spreads + _SPREAD_PRIOR * away.median()) / (count + _SPREAD_PRIOR)
        inside = lab.values.clip(np.nanmin(levels[near], axis=1), np.nanmax(levels[near], axis=1))
        spread = np.nanmax(spreads[near], axis=1)
        scores = (lab.values - inside) / np.where(spread > 0, spread, 1)
        readings = pd.DataFrame(self.data.readings[places].numpy())
        readings -= readings.groupby(own).transform("median")
        return find_typos(scores, readings.to_numpy(), replace(self.record.target, log=None))

    def start(self, method: Method[Task], task: Task, lab: Lab, places: np.ndarray) -> int | None:
        """The first step of the fit, for a task in plant units that has these results.

        Returns the rows that a window needs, if this one is too short to hold a change of grade.
        """
        task, follows_tags = (
            self._numbered(task, lab, places),
            not hasattr(method, "in_plant_units"),
        )
        self.linear = GradeData(task, self._operating_points(task), follows_tags)
        self.scale, self.first = self._first_step(self.linear)
        fit = self.first.fit
        if not fit.levels.any():
            return None
        left = (
            _NEGLIGIBLE
            * np.sqrt(fit.pooled.noise)
            / np.ptp(self.linear.by_grade(self.scale.forward(task.labels))).clip(1e-9)
        )
        rows = min(fit.transition.duration(min(left, 1)), _LONGEST * task.window, _MOST_ROWS)
        return int(rows) if rows > _LONGER * task.window else None

    def fit(self, method: Method[Task]) -> tuple[Fit, Task, GradedModel]:
        """The other steps. Also returns the task as the model takes it."""
        data, scale, first, shaped = self.linear, self.scale, self.first, None
        task, known, follows_tags = data.task, data.task.constraints, data.follows_tags
        if known.signs or known.dead_times or known.unused:
            shaped = shaped_by_grade(replace(task, labels=scale.forward(task.labels)), data.count)
            data = GradeData(shaped.task, self._operating_points(shaped.task), follows_tags)
            first = fit_linear(data, shaped.task.labels)
        centre, unit = float(first.left.mean()), float(first.left.std()) or 1.0
        scale = replace(scale, centre=scale.centre + centre * scale.scale, scale=unit * scale.scale)
        task = replace(task, labels=scale.forward(task.labels))
        shared = replace(data.shared, labels=(first.left - centre) / unit)
        fit = fit_narrowed(method, shared, varying_tags(shared.readings), shared.window)
        labels = (shaped.task.labels - centre) / unit if shaped else task.labels
        fit, variances = around(data, labels, first, unit, fit)
        fit = with_shaping(fit, shaped, unit) if shaped else fit
        if fit.residual and (walk := fit.residual.drift / fit.residual.drift_time):
            # The model's own feedback is a random walk, so each grade gets one.
            fit = replace(fit, residual=replace(fit.residual, drift=0.0, grade_wander=2 * walk))
        plain = wrap_predictor(fit, task, self.data.health, scale)
        parts = {field.name: getattr(plain, field.name) for field in fields(plain)}
        fit = replace(fit, notes=(*fit.notes, *self._notes(data, first)))
        self.model = GradedModel(**parts, level_variances=variances, rests=self._rests(task))
        return fit, task, self.model

    def running(self, state: SensorState) -> SensorState:
        """The state at the end of training, with the grades in it. It follows `fit`."""
        history, columns = state.history, state.history.columns
        numbers = np.zeros(len(columns["times"]))
        numbers[: history.count] = self.rows.at(history["times"]).numbers
        columns["readings"] = with_numbers(columns["readings"], numbers)
        if history.errors is not None:
            history.errors, times = history.errors.copy(), history["times"][history.grid_rows]
            grades = self.rows.at(times[-history.window :])
            self.model.excuse(
                history.errors[-len(grades.times) :], grades, state.stream.resampler.grid.step
            )
        return replace(state, grades=self.tracker)

    def _row_times(self, lab: Lab) -> np.ndarray:
        return self.data.whole["times"][self.data.whole.find(lab.sampled, lab.sampled)]

    def _codes_at(self, times: np.ndarray) -> np.ndarray:
        return self.codes[(self.record.readings.times.searchsorted(times, "right") - 1).clip(0)]

    def _numbered(self, task: Task, lab: Lab, places: np.ndarray) -> Task:
        """Numbers the grades, first those that have results, and adds that column to the task."""
        times, last_times = self.record.readings.times, self.point_times.copy()
        if task.last_rows is not None:
            last_times[places] = self._row_times(lab)
        trained = tuple(self.names[np.unique(self._codes_at(last_times[task.rows]))].tolist())
        self.trained, self.tracker = trained, GradeTracker(trained, len(trained) + SPARE)
        self.rows: GradeRows = self.tracker.push(times, self.names[self.codes])

        def numbered(rows: torch.Tensor, times: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(with_numbers(rows.numpy(), self.rows.at(times).numbers))

        readings = numbered(task.readings, self.point_times)
        last_rows = None if task.last_rows is None else numbered(task.last_rows, last_times)
        return replace(task, readings=readings, last_rows=last_rows, cache={})

    def _rests(self, task: Task) -> np.ndarray:
        readings = task.readings.numpy()
        still = pd.DataFrame(readings[1:, :-1] == readings[:-1, :-1]).groupby(
            readings[1:, -1].astype(int)
        )
        return still.mean().reindex(range(len(self.trained))).to_numpy() > _RESTING

    def _operating_points(self, task: Task) -> OperatingPoints:
        numbers, count = task.readings[:, -1].long().numpy(), len(self.trained)
        ages = run_ages(np.diff(numbers, prepend=-1) != 0, 0)
        every = len(numbers) // _SAMPLE + 1
        readings, numbers, ages = (
            task.readings[::every, :-1].numpy(),
            numbers[::every],
            ages[::every],
        )
        settled, centres = ages >= task.window // 4, np.zeros((count + 1, readings.shape[1]))
        for grade in range(count):
            own = numbers == grade
            if own.any():
                centres[grade] = np.median(readings[own & (settled | ~settled[own].any())], axis=0)
        kept = (numbers < count) & (settled | (settled.mean() < 0.5))
        away = readings[kept] - centres[numbers[kept]]
        spread = away.std(axis=0).clip(_LEAST_SCALE)
        rows = np.bincount(numbers, minlength=count)[:count] * every
        trust = np.sqrt(np.minimum(rows / (_ENOUGH_WINDOWS * task.window), 1))
        moved = (np.abs(centres[:count]) * trust[:, None]).max(axis=0) > _MOVED * spread
        centres[count] = centres[:count].mean(axis=0)
        centres, scale = centres * moved, np.where(moved, spread, 1)
        usual = np.quantile(
            (readings[kept] - centres[numbers[kept]]) / scale, [_RARE, 1 - _RARE], 0
        )
        return OperatingPoints(*(torch.tensor(each).float() for each in (centres, scale, *usual)))

    def _first_step(self, data: GradeData) -> tuple[TargetScale, LinearGrades]:
        """On the scale that suits the results: grades far apart often differ by a factor."""
        target, y = self.record.target, data.task.labels

        def on(logarithm: Logarithm | None) -> tuple[TargetScale, LinearGrades, float]:
            scale = fit_target_scale(target, y, True, logarithm)
            first, nudge = fit_linear(data, scale.forward(y)), 1e-6 * (y.std() or 1)
            slopes = (scale.forward(y + nudge) - scale.forward(y))[data.fitted] / nudge
            return scale, first, first.fit.pooled.evidence + np.log(slopes.clip(1e-300)).sum()

        (scale, first, evidence), levels = on(None), data.by_grade(y)
        if target.log is False or not data.follows_tags:
            return scale, first
        if not first.fit.matters:
            task = with_tags(data.shared, varying_tags(data.shared.readings))
            logarithm = choose_logarithm(task, target)
            return on(logarithm)[:2] if logarithm else (scale, first)
        if not target.log and y.min() > 0 and levels.max() > _LOG_RATIO * levels.min():
            logged = on(Logarithm(0.0, float(y.min()) / 10, 10 * float(y.max())))
            if logged[2] > evidence + _LOG_EVIDENCE:
                return logged[:2]
        return scale, first

    def _notes(self, data: GradeData, first: LinearGrades) -> list[str]:
        notes, counts = [], np.bincount(data.current)
        if not first.fit.matters and data.count > 1:
            notes.append("The grades did not differ in training, beyond what the readings show.")
        if few := [name for name, n in zip(self.trained, counts, strict=True) if n < _FEW_RESULTS]:
            notes.append(f"Grades with few results, which borrow from the rest: {listed(few)}.")
        return notes
