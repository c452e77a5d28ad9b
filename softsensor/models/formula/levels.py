"""A formula's grades: each one's level, and the transition from one to the next.

The share s of a grade in the product is delayed and filtered like an input, whose u is 1 while
that grade is made. The formula gains Σ level × s.
"""

from dataclasses import replace

import numpy as np

from softsensor.models.formula.bias import BiasRule
from softsensor.models.formula.equation import Input
from softsensor.models.formula.search import Regression, input_cost

# The share of an update that goes to the grade's own bias. Half follows both a drift of the plant
# and one of a grade, though training has shown neither, so another must clearly err less.
_HALF, _OTHER_SHARES, _CLEARLY = 0.5, (0.1, 0.25, 0.75, 0.9), 0.95
_TRIAL_RESULTS = 1000  # the last ones, on which those are tried
_RIDGE = 1e-3  # in results; it only pulls a level that no result shows towards the rest
_SETTLING_ROUNDS = 3


def with_best_transition(regression: Regression, inputs: list[Input]) -> Regression:
    """With the dead time and filter that fit best beside these inputs."""
    candidates = regression.candidates
    if candidates.task.grades is None:
        return regression
    plain = replace(regression, transition=None)
    design, count = plain.design(inputs), regression.independence * len(regression.labels)

    def best_of(trials: list[Input]) -> Input:
        costs = []
        for each, shares in zip(trials, candidates.shares(trials), strict=True):
            columns = np.vstack([design, plain.corrected(shares)])
            errors = plain.target - _weights(columns, plain.target) @ columns
            costs.append(count * np.log(errors @ errors + 1e-12) + input_cost(each))
        return trials[int(np.argmin(costs))]

    rough = best_of(candidates.transitions())
    return replace(regression, transition=best_of(candidates.neighbours(rough)))


def fitted_levels(regression: Regression, residuals: np.ndarray) -> np.ndarray:
    """Each grade's level, about their mean, from what the inputs leave of the labels."""
    plain = replace(regression, transition=None)
    columns = np.vstack([plain.level, plain.corrected(regression.shares)])
    levels = _weights(columns, plain.corrected(residuals - residuals.mean()))[1:]
    return levels - levels.mean() if len(levels) else levels


def with_best_own_share(rule: BiasRule, regression: Regression, errors: np.ndarray) -> BiasRule:
    """The rule that leaves least of these errors, as it shares out each update."""
    if regression.transition is None:
        return rule
    first = max(len(errors) - _TRIAL_RESULTS, 0)
    errors, shares = errors[first:], regression.shares.T[first:]
    known = (regression.known[first:] - first).clip(0)

    def squares(trial: BiasRule) -> float:
        left = errors - np.vecdot(trial.course(errors, shares)[known], shares)
        return float(left @ left)

    half = replace(rule, own_share=_HALF)
    other = min((replace(rule, own_share=share) for share in _OTHER_SHARES), key=squares)
    return other if squares(other) < _CLEARLY**2 * squares(half) else half


def settled_levels(rule: BiasRule, residuals: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """What each level must gain, to take up its grade's whole bias after the last result."""
    added = np.full(len(shares), residuals.mean())
    for _ in range(_SETTLING_ROUNDS):
        added += rule.course(residuals - added @ shares, shares.T)[-1]
    return added


def _weights(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    return np.linalg.solve(columns @ columns.T + _RIDGE * np.eye(len(columns)), columns @ target)
