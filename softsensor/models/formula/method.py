"""Fits a formula: its inputs, their gains, and the bias update."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from softsensor.errors import SoftSensorError
from softsensor.models.checks import check_from_zero, check_positive
from softsensor.models.formula.bias import BiasRule, after_bias
from softsensor.models.formula.candidates import Candidates
from softsensor.models.formula.equation import Equation, Input, Term
from softsensor.models.formula.levels import (
    fitted_levels,
    settled_levels,
    with_best_own_share,
    with_best_transition,
)
from softsensor.models.formula.search import Regression, Search
from softsensor.models.task import LEAST_VARIANCE, Fit, Task, time_folds

_BIAS_GAINS = (1.0, 0.8, 0.6, 0.45, 0.3, 0.2, 0.14, 0.1, 0.07, 0.05, 0.03, 0.02, 0.01, 0.005)
# Within the lab's delay, the bias takes up at least this share of an error. That adds 2.6% to the
# error of a plant that never drifts, and follows one that begins to.
_LEAST_UPTAKE = 0.1
_ERROR_LIMIT = 3.0  # times the formula's RMSE, and at least the target's standard deviation
_AS_GOOD = 1.01  # fewer inputs are preferred while they err no more than this times the best
_STANDARD_ERRORS = 1.0  # or no more than chance would explain
_CLEARLY = 0.95  # of the RMSE: what a logarithm, a ratio or a tag's second path must get below
_NEGLIGIBLE = 0.005  # of the target's standard deviation; no gain under this is worth anything
_FIRST_VARIANCE = 0.25  # of the errors, as a share of the target's, before any formula is fitted
_FURTHER = 2  # inputs beyond the limit, for which the page shows the error too
_LABELS_AN_INPUT = 4  # at least
_MOST_LABELS, _MOST_TAGS = 3000, 80  # in the search, whose time grows with their product
_RECENT = 500  # results that the last bias is worked out from, as in the sensor's journal
_STRETCHES, _T95 = 20, 2.093  # of time, for the gains' ranges; Student's t with one fewer


class _Trial(NamedTuple):
    """A search on all the labels, and the same search without each fold."""

    path: list[list[Input]]
    errors: np.ndarray  # the cross-validated RMSE of each formula in the path
    best: int  # a place in the path
    folds: list[list[Input]]  # each fold's own formula of that size


@dataclass(frozen=True)
class Formula:
    inputs: int = 6
    transforms: bool = True
    bias_gain: float | None = None
    bias_limit: float = 4.0
    compare: bool = True

    in_plant_units: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_positive(inputs=self.inputs, bias_limit=self.bias_limit)
        check_from_zero(1, bias_gain=self.bias_gain or 0)

    def fit(self, task: Task) -> Fit:
        if task.batches is not None:
            raise SoftSensorError("model=formula is for continuous plants. Use model=auto.")
        centre, spread = float(task.labels.mean()), float(task.labels.std()) or 1.0
        if task.grades is not None:  # the labels come in units of their spread within a grade
            spread = 1.0
        task = replace(task, labels=(task.labels - centre) / spread)
        few = _regression(task, slice(None, None, -(-len(task.labels) // _MOST_LABELS)))
        if len(required := few.candidates.required()) > self.inputs:
            raise SoftSensorError(
                f"{len(required)} inputs are included, and the formula may have {self.inputs}. "
                "Include fewer, or raise model.inputs."
            )
        few = with_best_transition(few, [])
        terms = _screened(few)
        for _ in range(2):  # the inputs and the bias update's gain each depend on the other
            inputs = Search(few, terms, np.ones(len(few.labels)), False).path(self._most(few))[-1]
            few = self._with_best_bias(with_best_transition(few, inputs), inputs)
        trial = self._best_trial(few, terms, inputs)

        inputs = trial.path[trial.best]
        whole = replace(_regression(task, slice(None)), transition=few.transition)
        whole.variance, whole.independence = few.variance, few.independence
        whole = self._with_best_bias(whole, inputs)
        held_out, folds = np.empty(len(task.labels)), task.folds
        for fold, own in enumerate(trial.folds):
            held_out[folds == fold] = _means(whole, own, folds != fold)[folds == fold]
        # New data needs the update more than the data that the gains were fitted to.
        error, gain = min(
            (_rms(after_bias(task.labels - held_out, gain, whole.known)), gain)
            for gain in self._bias_gains(whole)
        )
        bias = BiasRule(gain, max(_ERROR_LIMIT * error, 1.0), self.bias_limit)
        bias = with_best_own_share(bias, whole, task.labels - held_out)
        equation = _equation(whole, inputs, bias, centre, spread)
        errors = (math.nan,) * len(required) + tuple((spread * trial.errors).tolist())
        variance = max((spread * error) ** 2, LEAST_VARIANCE)
        return Fit(
            replace(equation, variance=variance, errors=errors),
            centre + spread * held_out,
            bias=replace(bias, error_limit=spread * bias.error_limit, limit=spread * bias.limit),
        )

    def _most(self, regression: Regression) -> int:
        return min(self.inputs, max(len(regression.labels) // _LABELS_AN_INPUT, 1))

    def _bias_gains(self, regression: Regression) -> list[float]:
        if regression.candidates.task.delay is None:
            return [0.0]
        if self.bias_gain is not None:
            return [self.bias_gain]
        unknown = np.median(np.arange(len(regression.known)) + 1 - regression.known)
        return [gain for gain in _BIAS_GAINS if gain * unknown >= _LEAST_UPTAKE]

    def _with_best_bias(self, regression: Regression, inputs: list[Input]) -> Regression:
        """With the update's gain that suits these inputs, and the size of the errors left."""
        count = len(regression.labels)
        trials = [regression.with_bias_gain(gain) for gain in self._bias_gains(regression)]
        each = [trial.errors(inputs, np.ones(count)) for trial in trials]
        best, errors = min(zip(trials, each, strict=True), key=lambda pair: _rms(pair[1]))
        link = np.clip(errors[1:] @ errors[:-1] / (errors @ errors + 1e-300), 0, 0.95)
        best.variance, best.independence = _rms(errors) ** 2, float((1 - link) / (1 + link))
        return best

    def _best_trial(
        self, regression: Regression, terms: tuple[Term, ...], pilot: list[Input]
    ) -> _Trial:
        """Plain tags, each used once, unless something less plain clearly errs less."""
        best, options = self._trial(regression, terms, False), [(terms, True)]
        tags = sorted({each.term.tag for each in pilot})
        if self.transforms and (transforms := regression.candidates.transforms(tags)):
            options = [((*terms, *transforms), False), *options, ((*terms, *transforms), True)]
        everything, most = np.ones(len(regression.labels)), self._most(regression)
        for option, repeats in options:
            found = Search(regression, option, everything, repeats).path(most)[-1]
            present = [each for each in best.path if len(each) <= len(found)][-1]
            new, old = (_rms(regression.errors(each, everything)) for each in (found, present))
            if new < _CLEARLY * old - _NEGLIGIBLE:
                trial = self._trial(self._with_best_bias(regression, found), option, repeats)
                if trial.errors[trial.best] < _CLEARLY * best.errors[best.best] - _NEGLIGIBLE:
                    best = trial
        return best

    def _trial(self, regression: Regression, terms: tuple[Term, ...], repeats: bool) -> _Trial:
        count, most = len(regression.labels), self._most(regression)
        folds = time_folds(count)
        path, *paths = (
            Search(regression, terms, 1.0 * (folds != fold), repeats).path(most + _FURTHER)
            for fold in range(-1, folds.max() + 1)
        )
        squares = np.zeros((min(map(len, [path, *paths])), count))
        for fold, own in enumerate(paths):
            for row, inputs in zip(squares, own, strict=False):
                row += (folds == fold) * regression.errors(inputs, 1.0 * (folds != fold)) ** 2
        first = int(not path[0] and len(squares) > 1)  # a formula has an input, if any tag varies
        best = first + _fewest(squares[first : max(most - len(path[0]), 0) + 1])
        fitted = [_rms(regression.errors(inputs, np.ones(count))) for inputs in path[: best + 1]]
        while best > first and fitted[best - 1] <= _AS_GOOD * fitted[best]:
            best -= 1  # the folds needed one more, and all the labels together do not
        errors = np.sqrt(squares.mean(axis=1))
        return _Trial(path, errors, best, [own[best] for own in paths])


def _fewest(squares: np.ndarray) -> int:
    """The first formula that errs as little as the best, but for chance or a trifle.

    `squares` holds their squared errors, formulas x labels.
    """
    errors = np.sqrt(squares.mean(axis=1))
    excess = squares - squares[errors.argmin()]
    chance = _STANDARD_ERRORS * excess.std(axis=1) / math.sqrt(excess.shape[1])
    trifle = max(_AS_GOOD * errors.min(), _NEGLIGIBLE)
    return int(np.argmax((excess.mean(axis=1) <= chance) | (errors <= trifle)))


def _regression(task: Task, labels: slice) -> Regression:
    rows = task.rows[labels]
    steps = task.steps[rows]
    known = steps.searchsorted(steps - max(task.delay or 0, 1), "right")
    gain = 0.0 if task.delay is None else _LEAST_UPTAKE
    return Regression(Candidates(task, rows), task.labels[labels], known, gain, _FIRST_VARIANCE)


def _screened(regression: Regression) -> tuple[Term, ...]:
    """The tags that follow the target best by themselves, where there are too many to search."""
    terms = regression.candidates.tags()
    if len(terms) <= _MOST_TAGS:
        return tuple(terms)

    def likeness(term: Term) -> float:
        shapes = regression.candidates.shapes(term, fine=False)
        columns = regression.corrected(regression.candidates.values(shapes))
        sizes = np.vecdot(columns, columns) + regression.ridge
        return float(np.max((columns @ regression.target) ** 2 / sizes))

    return tuple(sorted(terms, key=likeness)[-_MOST_TAGS:])


def _means(regression: Regression, inputs: list[Input], used: np.ndarray) -> np.ndarray:
    """At every label and before the bias, by gains that are fitted to the `used` labels."""
    means = regression.solve(inputs, 1.0 * used)[1:] @ regression.candidates.values(inputs)
    means += fitted_levels(regression, regression.labels - means) @ regression.shares
    return means + np.mean((regression.labels - means)[used])


def _equation(
    regression: Regression, inputs: list[Input], bias: BiasRule, centre: float, spread: float
) -> Equation:
    """In the task's units. The intercept takes up the last bias, so the sensor starts with none.

    The gains' ranges come from leaving out one stretch of time after another (the jackknife).
    """
    candidates, count = regression.candidates, len(regression.labels)
    gains = regression.solve(inputs, np.ones(count))[1:]
    stretches = np.arange(count) * min(_STRETCHES, count) // count
    others = [regression.solve(inputs, 1.0 * (stretches != s))[1:] for s in np.unique(stretches)]
    reach = _T95 * np.std(others, axis=0) * math.sqrt(len(others) - 1)
    signs = regression.signs(inputs)[1:]
    ranges = np.array([gains - reach, gains + reach])
    ranges[signs * ranges < 0] = 0

    residuals = regression.labels - gains @ candidates.values(inputs)
    levels, shares = fitted_levels(regression, residuals), regression.shares
    if regression.transition:
        levels += settled_levels(
            bias, (residuals - levels @ shares)[-_RECENT:], shares[:, -_RECENT:]
        )
        intercept, levels = float(levels.mean()), levels - levels.mean()
    else:
        intercept = _settled_intercept(residuals, bias)
    fitted = []
    for each, gain, (low, high) in zip(inputs, gains.tolist(), ranges.T.tolist(), strict=True):
        mean, size = candidates.scale(each.term)
        unit, intercept = spread / size, intercept - gain * mean / size
        fitted.append(replace(each, gain=gain * unit, gain_range=(low * unit, high * unit)))
    floors = candidates.floors([each.term for each in inputs])
    equation = Equation(
        tuple(fitted), centre + spread * intercept, 0.0, candidates.zeros, floors, ()
    )
    return replace(
        equation, levels=tuple((spread * levels).tolist()), transition=regression.transition
    )


def _settled_intercept(residuals: np.ndarray, bias: BiasRule) -> float:
    """The intercept with which the bias is zero after the last of these results."""
    from scipy.optimize import brentq

    if not bias.gain:
        return float(residuals.mean())
    recent = residuals[-_RECENT:]
    return brentq(lambda level: bias.final(recent - level), recent.min() - 1, recent.max() + 1)


def _rms(errors: np.ndarray) -> float:
    return math.sqrt(np.mean(errors**2))
