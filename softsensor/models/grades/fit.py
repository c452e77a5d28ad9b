"""Fits any model to a plant with grades, in three steps.

1. A linear model finds the transition, and each grade's level and gains.
2. The chosen model learns what is left, from the tags' departures from their operating points.
3. The levels and gains are fitted again, around that model's out-of-sample predictions.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from softsensor.models.grades.data import GradeData
from softsensor.models.grades.own import (
    ABSOLUTE,
    LEVELS,
    OVERALL,
    RELATIVE,
    TAGS,
    Columns,
    GradeFit,
    fit_own,
)
from softsensor.models.grades.predictor import (
    GradedPredictor,
    filtered,
    transition_spread,
)
from softsensor.models.grades.transition import Transition
from softsensor.models.task import Fit

SPARE = 16  # places for grades that come after training

_MOST_GAINS = 400  # of all grades together, which bounds the time of a fit
_ROUNDS, _FEW_ROUNDS = 4, 2  # of fitting the levels and the transition in turn
# Feedback goes on teaching so many gains: those of the trained grades and of the first new ones.
_LEARNT_GAINS, _LEARNT_SPARE = 36, 3
_LEAST_GAIN, _UNSEEN_GAIN = 0.1, 0.2  # how far a grade's gains may differ, though none has so far
_LEAST_LEVEL = 0.25  # the same for its level, as a share of the errors' variance
# An unseen level's variance: twice the spread of the known ones, and three of one grade's results.
_UNSEEN_BETWEEN, _UNSEEN_WITHIN = 4.0, 9.0
_LEAST_FREEDOM = 0.2  # so that errors are raised by a little over twice at most
_TRANSITION_SHARES = np.geomspace(1e-4, 1, 25)
_USUAL_TRANSITION, _TRANSITION_WIDTH = 0.02, 1.5  # their log-normal prior


@dataclass(frozen=True, eq=False)
class LinearGrades:
    """The first step's findings, in the units of its labels."""

    fit: GradeFit
    linear: Tensor  # window x tags: the common response to the readings
    filters: Tensor
    filtered_tags: Tensor
    features: Columns  # what those give at each label
    changes: np.ndarray  # as `fit_own` takes them
    offsets: np.ndarray  # what the operating points add at each label
    left: np.ndarray  # of the labels, for the shared model


def fit_linear(data: GradeData, labels: np.ndarray) -> LinearGrades:
    """The first step. It starts with levels alone, for the responses that the gains multiply."""
    window, tags, scale = data.task.window, data.tags, data.points.scale
    lagged = Columns(data.lagged, TAGS + np.tile(np.arange(len(tags)), len(data.averages)))
    features = Columns(np.empty((len(labels), 0)), np.empty(0, int))
    filters, chosen, changes = torch.empty(window, 0), tags, np.empty((0, data.count + 1))

    def response_of(fit: GradeFit) -> Tensor:
        weights = torch.from_numpy(fit.weights).float().view(len(data.averages), len(tags))
        return data.averages.T @ weights

    at_once = Transition(window, 0.0, np.zeros(2), np.zeros(2))
    start = Transition.prior(window, window / 8) if len(tags) else at_once
    fit = fit_own(data, labels, lagged, features, changes, start, _FEW_ROUNDS)
    if len(tags):
        response, most = response_of(fit), max(_MOST_GAINS // data.count // 2, 1)
        shape = response.norm(dim=1) + 1e-12
        order = (response.sum(dim=0).abs() + response.norm(dim=0)).argsort(descending=True)[:most]
        # A gain may differ in proportion, or also where the common one is about zero.
        usual = (shape / shape.sum())[:, None].expand(-1, len(order))
        filters, chosen = torch.cat([response[:, order], usual], dim=1), tags[order].repeat(2)
        z = data.columns(lambda x, n: filtered(data.points.away(x, n), filters, chosen)).numpy()
        features = Columns(z, np.repeat([RELATIVE, ABSOLUTE], len(order)))
        # What the operating points add may come at another pace than the rest of a grade's level.
        by_tags = ((data.points.centres / scale)[:, tags] @ response.sum(dim=0)).numpy()
        changes = np.array([by_tags, np.append(fit.levels, 0)])
        start = Transition.prior(
            window, float(torch.arange(window).flip(0).float() @ shape**2 / (shape @ shape))
        )
        overall = features.after(z[:, : len(order)].sum(axis=1), OVERALL)
        fit = fit_own(data, labels, lagged, overall, changes, start, _ROUNDS)
    linear = torch.zeros(window, len(scale))
    linear[:, tags] = response_of(fit) / scale[tags]

    def offsets_of(readings: Tensor, numbers: Tensor) -> Tensor:
        centres = readings - data.points.departures(readings, numbers) * scale
        return centres.flatten(1) @ linear.flatten()

    offsets = data.columns(offsets_of).numpy()
    left = labels - offsets - fit.own
    return LinearGrades(fit, linear, filters, chosen, features, changes, offsets, left)


def around(
    data: GradeData, labels: np.ndarray, first: LinearGrades, unit: float, shared: Fit
) -> tuple[Fit, tuple[float, ...]]:
    """The third step, and the variance that is left in each place's level.

    The labels are on the model's scale, whose 1 is `unit` of the first step's.
    """
    count, is_fair = data.count, np.isfinite(shared.held_out)
    with torch.inference_mode():
        fitted = data.shared.means(shared.predictor, np.arange(len(labels)))
    common, units = (
        np.where(is_fair, shared.held_out, fitted),
        np.where(first.features.groups == RELATIVE, unit, 1.0),
    )
    z = replace(first.features, values=first.features.values / units).after(
        common * data.follows_tags, OVERALL
    )
    # What the model misses in all grades alike stays its own error, so z also gets common weights.
    missed = Columns(z.values - z.values.mean(axis=0), TAGS + z.groups - OVERALL)
    y = labels - first.offsets / unit - common
    fit = fit_own(data, y, missed, z, first.changes / unit, first.fit.transition, _FEW_ROUNDS)
    errors = y - fit.constant - fit.own
    errors[data.fitted] += fit.pooled.left_out() - fit.pooled.residuals
    # The first step has seen every label too, which flatters the errors where there are few.
    errors /= np.sqrt(max(1 - first.fit.pooled.leverage.mean() ** 2, _LEAST_FREEDOM))
    level_variances, places, features, spreads = _still_unknown(fit, z)

    usual, response = data.by_grade(labels), torch.from_numpy(fit.transition.response).float()
    unseen = unseen_variance(usual)
    means = torch.from_numpy(np.r_[usual, np.full(SPARE + 1, usual.mean())]).float()
    coming = transition_spread(means[data.numbers.clamp(max=count)], response).double().numpy()
    predictor = GradedPredictor(
        shared=shared.predictor,
        points=data.points,
        linear=first.linear / unit,
        response=response,
        filters=first.filters / torch.from_numpy(units).float(),
        filtered_tags=first.filtered_tags,
        levels=torch.from_numpy(fit.constant + np.r_[fit.levels, np.zeros(SPARE)]).float(),
        gains=torch.from_numpy(np.pad(fit.gains, ((0, SPARE), (0, 0)))).float(),
        bends=torch.from_numpy(fit.bends).float(),
        learnt_places=torch.from_numpy(places),
        learnt_features=torch.from_numpy(features),
        learnt_spreads=torch.from_numpy(spreads).float(),
        means=means,
        unseen_variance=unseen,
        transition_share=max(transition_share(errors, coming), fit.transition.doubt),
    )
    held_out = np.where(is_fair, labels - errors, np.nan)
    variances = (*level_variances.tolist(), *[unseen] * SPARE)
    return replace(shared, predictor=predictor, held_out=held_out), variances


def _still_unknown(fit: GradeFit, z: Columns) -> tuple[np.ndarray, ...]:
    """What the lab feedback is left to learn: the variance of each trained grade's level, and the
    place, feature and standard deviation of the gains that would matter most."""
    pooled, count = fit.pooled, len(fit.levels)
    found, may_differ = pooled.variances[z.groups], z.groups != ABSOLUTE
    level = max(pooled.variances[LEVELS], _LEAST_LEVEL * pooled.noise)
    prior = np.append(level, np.maximum(found, may_differ * _LEAST_GAIN**2))
    unknown = pooled.uncertainties(np.tile(prior, count)).reshape(count, -1)
    spare = np.tile(np.maximum(found, may_differ * _UNSEEN_GAIN**2), (_LEARNT_SPARE, 1))
    spreads = np.sqrt(np.vstack([unknown[:, 1:], spare]))
    worth = spreads * z.values.std(axis=0)
    worth[count:] /= np.arange(1, _LEARNT_SPARE + 1)[:, None]
    learnt = np.argsort(-worth, axis=None, kind="stable")[:_LEARNT_GAINS]
    learnt = learnt[worth.flat[learnt] > 1e-6]
    return unknown[:, 0], *np.divmod(learnt, len(z.groups)), spreads.flat[learnt]


def unseen_variance(usual: np.ndarray) -> float:
    """Of a new grade's level, from the known grades' usual results."""
    return float(_UNSEEN_BETWEEN * usual.var(ddof=min(len(usual) - 1, 1)) + _UNSEEN_WITHIN)


def transition_share(errors: np.ndarray, coming: np.ndarray) -> float:
    """The most probable k, for errors with the variance of a settled grade + k × `coming`."""
    settled = errors[coming <= np.median(coming)]
    variances = max(np.mean(settled**2), 1e-12) + _TRANSITION_SHARES[:, None] * coming
    misfits = np.sum(np.log(variances) + np.minimum(errors**2 / variances, 25), axis=1)
    misfits += (np.log(_TRANSITION_SHARES / _USUAL_TRANSITION) / _TRANSITION_WIDTH) ** 2
    return float(_TRANSITION_SHARES[misfits.argmin()])
