"""Splits training results into their groups' levels, drift, and what a model is to explain."""

from dataclasses import dataclass, replace

import numpy as np

from softsensor.data.batches import BatchSet
from softsensor.models.linear.regression import fit_ridge
from softsensor.models.task import LEAST_VARIANCE
from softsensor.preprocessing.batch.unfolding import even_segments
from softsensor.sensor.batch.gains import GAIN_SPREAD
from softsensor.sensor.batch.inputs import Prepared
from softsensor.sensor.batch.run_to_run.drift import Drift, ResultSeries, fit_drift
from softsensor.sensor.batch.run_to_run.feedback import BatchFeedback
from softsensor.sensor.batch.stage import Stage

# A new grade may lie well beyond the few that are known. Its level has this many times their
# variance, plus this many times the variance within one.
UNSEEN = 4.0
# Where batches show no drift, some is still allowed for, so that later results can reveal it.
# It costs about 1% of the error. It is a share of the noise, and lasts at least so many batches.
DORMANT_SHARE, DORMANT_BATCHES = 0.1, 100
LEAST_UNIT = 1e-4  # for results that are the same throughout each group
GAINS = 3  # that usually matter, and that a new group has to learn
LEAST_SCORED = 3  # results in a group; with fewer, its level has absorbed their errors
MOST_SCORED = 1000  # the latest results, on which the interval is calibrated


@dataclass(frozen=True, eq=False)
class Levels:
    """In the units of the labels that the model is given."""

    means: np.ndarray  # of each group
    variances: np.ndarray  # of those means
    unseen_variance: float
    drift: np.ndarray  # at each batch, as the other results show it; 0 if none is evident
    unit: float  # of those labels, on the scale that the results came in
    weights: np.ndarray  # of each batch in its group's level; all 0 where there is one group
    pivots: np.ndarray  # the batches whose results the model is not given

    def centres(self, prepared: Prepared, places: np.ndarray) -> np.ndarray:
        """Groups x columns: the scaled batch that has each level. `prepared` is of `places`."""
        shares = (prepared.groups == np.arange(len(self.means))[:, None]) * self.weights[places]
        return shares / shares.sum(axis=1, keepdims=True).clip(1e-12) @ prepared.rows


def fit_levels(prepared: Prepared, ends: np.ndarray, values: np.ndarray, in_order: bool) -> Levels:
    """`values` are standardised results, or NaN.

    Departures from a group's plain mean add up to zero, so the others would give away a result
    that a model holds out. The level is therefore mean + (pivot - mean) / (√n + 1), for n results
    of which the first is the pivot. The departures of the other n - 1 from it are independent.

    Drift is taken out so that a model cannot learn it from a tag that merely tells the time, as a
    usage counter does, and then fail on the batches to come.
    """
    known, count = np.flatnonzero(np.isfinite(values)), prepared.groups.max() + 1
    known = known[np.argsort(ends[known], kind="stable")]
    groups, y = prepared.groups[known], values[known]
    sizes = np.bincount(groups, minlength=count)
    means, seen = np.bincount(groups, y, count) / sizes.clip(1), sizes > 0
    within = np.sum((y - means[groups]) ** 2) / max(len(y) - seen.sum(), 1) + LEAST_VARIANCE
    between = means[seen].var(ddof=1) if seen.sum() > 1 else 0.0
    unseen = UNSEEN * (between + within)
    variances = np.where(seen, within / sizes.clip(1), unseen)
    weights, pivots = np.zeros(len(values)), known[:0]
    if count > 1:
        pivots, pull = known[np.unique(groups, return_index=True)[1]], 1 / (np.sqrt(sizes) + 1)
        weights[known] = ((1 - pull) / sizes.clip(1))[groups]
        weights[pivots] += pull[seen]
        means = np.where(seen, np.bincount(groups, weights[known] * y, count), means[seen].mean())

    y, drift = y - means[groups], np.zeros(len(values))
    if in_order:
        segments = even_segments(prepared.inputs.scaling.layout, 10).standardised(prepared.rows)
        x = segments.of(prepared.rows)[known]
        series = ResultSeries(
            ends[known], groups, y, x / (np.median(np.linalg.norm(x, axis=1)) or 1)
        )
        unexplained = replace(series, values=y - fit_ridge(x, y).held_out)
        if series.hints_at_drift() or unexplained.hints_at_drift():
            drift[known] = fit_drift(series, count).of_others(series)
    unit = float(np.std(y - drift[known])) if count > 1 or drift.any() else 1.0
    unit = max(unit, LEAST_UNIT)
    scaled = means / unit, variances / unit**2, unseen / unit**2, drift / unit
    return Levels(*scaled, unit, weights, pivots)


def fit_feedback(
    levels: Levels,
    results: ResultSeries,
    stage: Stage,
    batches: BatchSet,
    latest: float,
    follow: bool,
) -> tuple[BatchFeedback | None, Stage]:
    """From the held-out residuals, which still hold the drift. `follow`: it may follow drift.

    The stage's scores become those of a replay, in which only earlier results correct a batch.
    Batches in an unknown order get their groups' levels only, and one such group no feedback.
    """
    count, dormant = len(levels.means), follow and batches.in_order
    search = dormant and results.hints_at_drift()
    noises, drift = np.full(count, stage.spread**2), None
    if search or count > 1:
        found = fit_drift(results, count, search)
        if found.drift or count > 1:
            noises, drift = found.noises, found.drift
    if not (drift or count > 1 or dormant or batches.batches[0].grade):
        return None, stage
    # A group's own gains are unknown at first, and each result tells a part of them.
    unknown, sizes = GAIN_SPREAD**2 * max(stage.skill, 0), np.bincount(results.groups, None, count)
    unseen_noise = float(noises.max() + unknown)
    if count > 1:
        noises = noises + unknown / (1 + unknown * sizes / (GAINS * noises))
    lasts = max(DORMANT_BATCHES * results.spacing, float(np.ptp(results.ends)))
    shares = np.array([0, 0.5, 0, 0.5]) * DORMANT_SHARE * dormant
    feedback = BatchFeedback(
        drift=drift or Drift(shares * noises.min(), np.full(4, lasts)),
        levels=levels.means,
        level_variances=levels.variances * (count > 1 or drift is not None),
        unseen_variance=levels.unseen_variance,
        noises=noises / stage.spread**2,
        unseen_noise=unseen_noise / stage.spread**2,
        ends=results.ends,
        groups=results.groups,
        residuals=results.values,
        variances=noises[results.groups],
        spacing=results.spacing,
        drifts=drift is not None,
        dated=batches.dated,
        latest=latest,
        delay=batches.lab_delay or 0.0,
        keep_typos=batches.target.keep_typos,
    )
    if drift is None and count == 1:
        return feedback, stage
    many = np.bincount(results.groups)[results.groups] >= LEAST_SCORED
    cases = np.flatnonzero(many | ~many.any())[-MOST_SCORED:]
    ends, groups, none = results.ends[cases], results.groups[cases], np.full(len(cases), np.nan)
    replay = feedback.correct(ends, groups, 0 * groups - 1, none, noises[groups], hindsight=False)
    errors = results.values[cases] + levels.means[groups] - replay.offset
    return feedback, replace(stage, scores=np.abs(errors) / np.sqrt(replay.variance))
