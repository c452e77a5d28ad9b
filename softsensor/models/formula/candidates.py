"""The inputs that a formula may choose from, and their filtered values at the lab results."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import torch

from softsensor.models.formula.bias import smoothed
from softsensor.models.formula.equation import Input, Term
from softsensor.models.task import Task
from softsensor.preprocessing.lags import lag_knots, run_ages

# How many dead times and filters are tried: to pick a tag, and then to tune it.
_ROUGH, _FINE = (9, 4), (48, 14)
_NEAR_STEPS, _NEAR_POWERS = 3, (1.04 ** np.arange(-5, 6)).tolist()  # and lastly, about the best
_QUICKEST, _SLOWEST = 0.5, 150.0  # time constants, in steps; nor is one over half of the window
_TRANSITIONS = (12, 10)  # dead times and filters that are tried for a change of grade
_LEAST_SPREAD = 0.02  # of a tag's whole spread, as a set point has none within a grade
_GRADE = Term(-1)
_NO_FLOOR = -1e30
_FLOOR = 0.5  # of a tag's least reading in training
_CLEAR_OF_ZERO = 1e-3  # of its largest reading: the least that a logarithm or a ratio needs
_WIDE = 1.2  # between the largest and least reading; over less, a logarithm is a straight line


@dataclass(frozen=True, eq=False)
class Candidates:
    """All that depends on the readings and on what is known of the plant, but on no label."""

    task: Task
    rows: np.ndarray

    @cached_property
    def zeros(self) -> np.ndarray:
        zeros = self.task.zeros
        return np.full(self.task.readings.shape[1], np.nan) if zeros is None else zeros

    @cached_property
    def extremes(self) -> np.ndarray:
        """Each tag's least and largest reading: 2 x tags."""
        return torch.stack(self.task.readings.aminmax(dim=0)).double().numpy()

    def tags(self) -> list[Term]:
        return [Term(tag) for tag in np.flatnonzero(np.ptp(self.extremes, axis=0)).tolist()]

    def transforms(self, tags: list[int]) -> list[Term]:
        """The logarithms and ratios of those of these tags that stay above zero."""
        low, high = self.extremes - self.zeros
        tags = [tag for tag in tags if low[tag] > _CLEAR_OF_ZERO * high[tag] > 0]
        wide = [tag for tag in tags if high[tag] > _WIDE * low[tag]]
        ratios = [Term(a, divisor=b) for a, b in product(tags, wide) if a != b]
        allowed = [term for term in ratios if len(self._signs(term)) < 2 and self._delays(term)]
        return [Term(tag, log=True) for tag in wide] + allowed

    def floors(self, terms: list[Term]) -> np.ndarray:
        floors = np.full(len(self.zeros), _NO_FLOOR)
        tags = [tag for term in terms if not term.is_plain for tag in term.tags]
        floors[tags] = (self.zeros + _FLOOR * (self.extremes[0] - self.zeros))[tags]
        return floors

    def required(self) -> list[Term]:
        return [Term(tag) for tag in self.task.constraints.required]

    def sign(self, term: Term) -> int:
        """That which its gain must have, or 0."""
        return next(iter(self._signs(term)), 0)

    def shapes(self, term: Term, fine: bool) -> list[Input]:
        """The term with each dead time and filter that is worth a trial."""
        (delays, filters), allowed = _FINE if fine else _ROUGH, self._delays(term)
        dead_times = allowed.start + np.unique(np.rint(lag_knots(len(allowed), delays)))
        slowest = min((self.task.window - 1) / 2, _SLOWEST)
        times = np.geomspace(_QUICKEST, slowest, 2 * filters - 1) if slowest else np.empty(0)
        factors = {0.0, *(round(math.exp(-1 / time), 4) for time in times[2 - 2 * fine :: 2])}
        return [Input(term, int(d), a) for a, d in product(sorted(factors), dead_times)]

    def transitions(self) -> list[Input]:
        """The dead times and filters to try for a change of grade. It may outlast the window."""
        (delays, filters), window = _TRANSITIONS, self.task.window
        times = np.geomspace(_QUICKEST, min(2 * window, _SLOWEST), filters)
        factors = [0.0, *(round(math.exp(-1 / time), 4) for time in times)]
        dead_times = np.unique(np.rint(lag_knots(window, delays)))
        return [Input(_GRADE, int(d), a) for a, d in product(factors, dead_times)]

    def shares(self, transitions: list[Input]) -> Iterator[np.ndarray]:
        """For each transition, the grades' shares in the product: grades x rows."""
        numbers, ages, factor = self.task.grades, self._ages[self.rows], None
        assert numbers is not None
        grades = range(numbers[self.task.rows].max() + 1)
        for each in transitions:
            if each.factor != factor:
                factor = each.factor
                filtered = np.array([self._filtered(1.0 * (numbers == g), factor) for g in grades])
            yield filtered[:, self.rows - np.minimum(each.dead_time, ages)]

    def neighbours(self, best: Input) -> list[Input]:
        """That input, and those between it and the next of the fine `shapes`."""
        dead_times = [d for d in self._delays(best.term) if abs(d - best.dead_time) <= _NEAR_STEPS]
        factors = {round(best.factor**power, 4) for power in _NEAR_POWERS}
        if not best.factor and self.task.window > 1:
            factors |= {0.04, 0.08}
        return [Input(best.term, d, a) for a, d in product(sorted(factors), dead_times)]

    def values(self, inputs: list[Input]) -> np.ndarray:
        """f at each row, in standard units of its term: inputs x rows, float32.

        As in the running sensor, a filter starts anew after each jump in time.
        """
        table = np.empty((len(inputs), len(self.rows)), np.float32)
        ages, done = self._ages[self.rows], None
        for place, each in enumerate(inputs):
            if done is None or each.term != done.term:
                series, newest = self._series(each.term)
            if done is None or (each.term, each.factor) != (done.term, done.factor):
                filtered = self._filtered(series, each.factor)
            table[place], done = filtered[self.rows - np.minimum(each.dead_time, ages)], each
            if newest is not None:
                table[place] += newest * np.where(ages, (1 - each.factor) * (not each.dead_time), 1)
        return table

    def scale(self, term: Term) -> tuple[float, float]:
        """The mean and the standard deviation within a grade, which `values` takes out."""
        values = self._of(term, self.task.readings)
        spread = float(values.std()) or 1.0
        if (grades := self.task.grades) is not None:
            means = np.bincount(grades, values) / np.bincount(grades).clip(1)
            spread = max(float((values - means[grades]).std()), _LEAST_SPREAD * spread)
        return float(values.mean()), spread

    def _signs(self, term: Term) -> set[int]:
        signs = self.task.constraints.signs
        ways = zip(term.tags, (1, -1), strict=False)  # a ratio falls as its divisor rises
        return {way * signs[tag] for tag, way in ways if tag in signs}

    def _delays(self, term: Term) -> range:
        known, anything = self.task.constraints.dead_times, (0, self.task.window - 1)
        least, most = zip(*(known.get(tag, anything) for tag in term.tags), strict=True)
        return range(max(least), min(most) + 1)

    @cached_property
    def _ages(self) -> np.ndarray:
        return run_ages(np.diff(self.task.steps, prepend=0) != 1, -1)

    def _of(self, term: Term, readings: torch.Tensor) -> np.ndarray:
        return term.of(readings, self.zeros, self.floors([term])).double().numpy()

    def _series(self, term: Term) -> tuple[np.ndarray, np.ndarray | None]:
        """The term on the grid, and how far from that it stood at each sample's own time."""
        (centre, spread), last_rows = self.scale(term), self.task.last_rows
        series = (self._of(term, self.task.readings) - centre) / spread
        if last_rows is None:
            return series, None
        return series, (self._of(term, last_rows[self.rows]) - centre) / spread - series[self.rows]

    def _filtered(self, series: np.ndarray, factor: float) -> np.ndarray:
        if not factor:
            return series
        filtered, starts = smoothed(series, factor), np.arange(len(series)) - self._ages
        return filtered + (series - filtered)[starts] * np.exp(self._ages * math.log(factor))
