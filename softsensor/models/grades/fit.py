"""Fits any model to a plant with grades, in three steps.

1. A linear model finds the transition, and each grade's level and gains.
2. The chosen model learns what is left, from the tags' departures from their operating points.
3. The levels and gains are fitted again, around that model's out-of-sample predictions.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from softsensor.models.grades.pooling import UNUSED, Pooled, fit_pooled
from softsensor.models.grades.predictor import (
    GradedPredictor,
    OperatingPoints,
    filtered,
    grade_shares,
    transition_spread,
)
from softsensor.models.grades.transition import Transition
from softsensor.models.screening import screen
from softsensor.models.task import Fit, Task
from softsensor.preprocessing.lags import averaged, lag_averages

SPARE = 16  # places for grades that come after training

_KNOTS, _MOST_TAGS, _MOST_GAINS = 10, 16, 400  # these bound the time of a fit
_MOST_LABELS = 3000  # that the levels and gains are fitted to
_ROUNDS = 4  # of fitting the levels and the transition in turn
# Feedback goes on teaching so many gains: those of the trained grades and of the first new ones.
_LEARNT_GAINS, _LEARNT_SPARE = 36, 3
_LEAST_GAIN, _UNSEEN_GAIN = 0.1, 0.2  # how far a grade's gains may differ, though none has so far
_LEAST_LEVEL = 0.25  # the same for its level, as a share of the errors' variance
# An unseen level's variance: twice the spread of the known ones, and three of one grade's results.
_UNSEEN_BETWEEN, _UNSEEN_WITHIN = 4.0, 9.0
_TRANSITION_SHARES = np.geomspace(1e-4, 1, 25)
_USUAL_TRANSITION, _TRANSITION_WIDTH = 0.02, 1.5  # their log-normal prior

# The groups of weights. Those of the tags' common responses follow.
_CONSTANT, _LEVELS, _OVERALL, _RELATIVE, _ABSOLUTE, _TAGS = range(6)
_OPTIONAL = range(_ABSOLUTE, _CONSTANT, -1)


@dataclass(frozen=True, eq=False)
class GradeData:
    """What the fits need of the readings. `task` has the grades' numbers as its last column."""

    task: Task
    points: OperatingPoints
    follows_tags: bool  # False: only levels, which change at once

    @property
    def count(self) -> int:
        return len(self.points.centres) - 1

    @cached_property
    def numbers(self) -> Tensor:
        """Labels x window."""
        return self.columns(lambda readings, numbers: numbers).long()

    @cached_property
    def current(self) -> np.ndarray:
        return self.numbers[:, -1].numpy()

    @cached_property
    def shared(self) -> Task:
        """The task as the shared model sees it."""

        def moved(rows: Tensor) -> Tensor:
            return self.points.departures(rows[:, :-1], rows[:, -1].long())

        last_rows = None if self.task.last_rows is None else moved(self.task.last_rows)
        return replace(self.task, readings=moved(self.task.readings), last_rows=last_rows, cache={})

    @cached_property
    def fitted(self) -> np.ndarray:
        """The labels that levels and gains are fitted to: the newest, and enough of each grade."""
        own = [np.flatnonzero(self.current == grade) for grade in range(self.count)]
        newest = [labels[-_MOST_LABELS // (2 * self.count) :] for labels in own]
        return np.union1d(np.concatenate(newest), np.arange(len(self.current))[-_MOST_LABELS:])

    @cached_property
    def tags(self) -> Tensor:
        """Those of the linear model."""
        labels = self.task.labels - self.by_grade(self.task.labels)[self.current]
        task = replace(self.shared, labels=labels / (labels.std() or 1))
        tags = screen(task, self.fitted, _MOST_TAGS) if self.follows_tags else np.empty(0, int)
        return torch.from_numpy(tags)

    @cached_property
    def averages(self) -> Tensor:
        averages, widths = lag_averages(self.task.window, _KNOTS)
        return averages * (widths / widths.mean()).sqrt()[:, None]

    @cached_property
    def lagged(self) -> np.ndarray:
        """Labels x (knots x tags)."""
        if not len(self.tags):
            return np.empty((len(self.current), 0))
        scale = self.points.scale
        return self.columns(
            lambda readings, _: averaged(readings / scale, self.averages, self.tags).flatten(1)
        ).numpy()

    def columns(self, function: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """A function of the readings and the grades' numbers in each label's window."""
        found = self.task.apply(lambda w: function(w[..., :-1], w[..., -1].long()), self.task.rows)
        return torch.from_numpy(found)

    def by_grade(self, values: np.ndarray) -> np.ndarray:
        return np.array([np.median(values[self.current == grade]) for grade in range(self.count)])


@dataclass(frozen=True, eq=False)
class GradeFit:
    """y = shared · weights + Σ_g s_g (level_g + gains_g · z)."""

    pooled: Pooled
    transition: Transition
    constant: float
    weights: np.ndarray
    levels: np.ndarray  # (grades,)
    gains: np.ndarray  # grades x features
    own: np.ndarray  # the sum over g, at each label

    @property
    def matters(self) -> bool:
        return bool(self.levels.any() or self.gains.any())


@dataclass(frozen=True, eq=False)
class LinearGrades:
    """The first step's findings, in the units of its labels."""

    fit: GradeFit
    linear: Tensor  # window x tags: the common response to the readings
    filters: Tensor
    filtered_tags: Tensor
    groups: np.ndarray  # of those features
    features: np.ndarray  # labels x features
    offsets: np.ndarray  # what the operating points add at each label
    left: np.ndarray  # of the labels, for the shared model


def fit_linear(data: GradeData, labels: np.ndarray) -> LinearGrades:
    """The first step."""
    window, tags, scale = data.task.window, data.tags, data.points.scale
    groups = _TAGS + np.tile(np.arange(len(tags)), len(data.averages))
    lags, none = torch.arange(window).flip(0).float(), np.empty((len(labels), 0))

    def response_of(fit: GradeFit) -> Tensor:
        return data.averages.T @ torch.from_numpy(fit.weights).float().view(
            len(data.averages), len(tags)
        )

    def run(z: np.ndarray, kinds: np.ndarray, start: Transition, rounds: int) -> GradeFit:
        return _fit_own(data, labels, data.lagged, groups, z, kinds, start, rounds)

    at_once = Transition(window, 0.0, np.zeros(2), np.zeros(2))
    fit = run(none, groups[:0], Transition.prior(window, window / 8) if len(tags) else at_once, 2)
    response, filters, chosen, kinds = response_of(fit), torch.empty(window, 0), tags, groups[:0]
    features = none
    if len(tags):
        shape = response.square().sum(dim=1).sqrt() + 1e-12
        usual_lag = float(lags @ shape**2 / shape.square().sum())
        most = max(_MOST_GAINS // data.count // 2, 1)
        order = response.sum(dim=0).abs().add(response.norm(dim=0)).argsort(descending=True)[:most]
        # A gain may differ in proportion, or also where the common one is about zero.
        common = (shape / shape.sum())[:, None].expand(-1, len(order))
        filters, chosen = torch.cat([response[:, order], common], dim=1), tags[order].repeat(2)
        kinds = np.repeat([_RELATIVE, _ABSOLUTE], len(order))
        features = data.columns(
            lambda x, n: filtered(data.points.away(x, n), filters, chosen)
        ).numpy()
        z = np.column_stack([features[:, : len(order)].sum(axis=1), features])
        fit = run(z, np.r_[_OVERALL, kinds], Transition.prior(window, usual_lag), _ROUNDS)
    linear = torch.zeros(window, len(scale))
    linear[:, tags] = response_of(fit) / scale[tags]
    offsets = data.columns(
        lambda x, numbers: (
            (x - data.points.departures(x, numbers) * scale).flatten(1) @ linear.flatten()
        )
    ).numpy()
    left = labels - offsets - fit.own
    return LinearGrades(fit, linear, filters, chosen, kinds, features, offsets, left)


def around(
    data: GradeData, labels: np.ndarray, first: LinearGrades, unit: float, shared: Fit
) -> tuple[Fit, tuple[float, ...]]:
    """The third step, and the variance that is left in each place's level.

    The labels are on the model's scale, whose 1 is `unit` of the first step's.
    """
    count, every = data.count, np.arange(len(labels))
    with torch.inference_mode():
        common = np.where(
            np.isfinite(shared.held_out),
            shared.held_out,
            data.shared.means(shared.predictor, every),
        )
    units = np.where(first.groups == _RELATIVE, unit, 1.0)
    z, kinds = np.column_stack([common, first.features / units]), np.r_[_OVERALL, first.groups]
    z *= data.follows_tags
    # What the model misses in all grades alike stays its own error, so z also gets common weights.
    y, missed = labels - first.offsets / unit - common, z - z.mean(axis=0)
    fit = _fit_own(data, y, missed, _TAGS + kinds - _OVERALL, z, kinds, first.fit.transition, 2, 0)
    errors = y - fit.constant - fit.own
    errors[data.fitted] += fit.pooled.left_out() - fit.pooled.residuals

    # What is still unknown of the levels and gains, for the lab feedback to learn.
    least = np.where(kinds == _ABSOLUTE, UNUSED, _LEAST_GAIN**2)
    prior = np.maximum(fit.pooled.variances[np.r_[_LEVELS, kinds]], np.r_[0, least])
    prior[0] = max(prior[0], _LEAST_LEVEL * fit.pooled.noise)
    unknown = fit.pooled.uncertainties(np.tile(prior, count)).reshape(count, -1)
    spare = np.tile(
        np.maximum(prior[1:], least * (_UNSEEN_GAIN / _LEAST_GAIN) ** 2), (_LEARNT_SPARE, 1)
    )
    spreads = np.sqrt(np.vstack([unknown[:, 1:], spare]))
    worth = spreads * z.std(axis=0)
    worth[count:] /= np.arange(1, _LEARNT_SPARE + 1)[:, None]
    learnt = np.argsort(-worth, axis=None, kind="stable")[
        : min(_LEARNT_GAINS, (worth > 1e-6).sum())
    ]
    places, features = np.divmod(learnt, z.shape[1])

    means, response = data.by_grade(labels), torch.from_numpy(fit.transition.response).float()
    unseen = float(_UNSEEN_BETWEEN * means.var(ddof=min(count - 1, 1)) + _UNSEEN_WITHIN)
    means = torch.from_numpy(np.r_[means, np.full(SPARE + 1, means.mean())]).float()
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
        learnt_places=torch.from_numpy(places),
        learnt_features=torch.from_numpy(features),
        learnt_spreads=torch.from_numpy(spreads.flat[learnt]).float(),
        means=means,
        unseen_variance=unseen,
        transition_share=_transition_share(errors, coming),
    )
    held_out = np.where(np.isfinite(shared.held_out), labels - errors, np.nan)
    variances = (*unknown[:, 0].tolist(), *[unseen] * SPARE)
    return replace(shared, predictor=predictor, held_out=held_out), variances


def _fit_own(
    data: GradeData,
    labels: np.ndarray,
    shared: np.ndarray,
    shared_groups: np.ndarray,
    z: np.ndarray,
    kinds: np.ndarray,
    transition: Transition,
    rounds: int,
    narrow_from: int = 1,
) -> GradeFit:
    """Fits the weights and the transition in turn. `kinds` holds the group of each column of z."""
    count, rows, width = data.count, data.fitted, shared.shape[1]
    z = np.column_stack([np.ones(len(z)), z])
    groups = np.r_[_CONSTANT, shared_groups, np.tile(np.r_[_LEVELS, kinds], count)].astype(int)
    numbers, pooled = data.numbers[rows].clamp(max=count).numpy(), None
    # The gains are departures that average zero over the results, so none takes the model's place.
    usual = np.outer(np.bincount(data.current[rows]) / len(rows), np.arange(z.shape[1]) > 0)
    for done in range(rounds + 1):
        shares = grade_shares(data.numbers, torch.from_numpy(transition.response), count).numpy()
        own = (shares[rows, :, None] - usual) * z[rows, None]
        x = np.column_stack([z[rows, 0], shared[rows], own.reshape(len(rows), -1)])
        # Until the transition is about right, its errors are no outliers.
        classes = data.current[rows] if done >= rounds - 1 else None
        optional = _OPTIONAL if done == rounds else range(0)
        pooled = fit_pooled(x, labels[rows], groups, optional, pooled, classes)
        weights = pooled.weights[1 + width :].reshape(count, -1)
        weights = weights - np.sum(usual * weights, axis=0)
        if done < rounds and transition.reach.any():
            each = np.pad(z[rows] @ weights.T, ((0, 0), (0, 1)))
            levels = np.take_along_axis(each, numbers, axis=1)
            transition = transition.updated(pooled, levels, narrow=done >= narrow_from)
    assert pooled
    constant, common = float(pooled.weights[0]), pooled.weights[1 : 1 + width]
    added = np.sum(shares @ weights * z, axis=1)
    return GradeFit(pooled, transition, constant, common, weights[:, 0], weights[:, 1:], added)


def _transition_share(errors: np.ndarray, coming: np.ndarray) -> float:
    """The most probable k, for errors with the variance of a settled grade + k × `coming`."""
    settled = errors[coming <= np.median(coming)]
    variances = max(np.mean(settled**2), 1e-12) + _TRANSITION_SHARES[:, None] * coming
    misfits = np.sum(np.log(variances) + np.minimum(errors**2 / variances, 25), axis=1)
    misfits += (np.log(_TRANSITION_SHARES / _USUAL_TRANSITION) / _TRANSITION_WIDTH) ** 2
    return float(_TRANSITION_SHARES[misfits.argmin()])
