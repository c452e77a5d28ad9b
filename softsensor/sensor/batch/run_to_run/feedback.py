"""Corrects each batch by the results of the batches around it: run-to-run feedback.

A result less the model's prediction is its group's level, plus drift, plus noise. For a new batch,
with k its covariance with the nearest known residuals r and K theirs,

    correction = level + kᵀ K⁻¹ r        variance = noise + k₀ - kᵀ K⁻¹ k
"""

from collections import deque
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from softsensor.data.batches import BatchSet
from softsensor.errors import SoftSensorError
from softsensor.sensor.batch.run_to_run.drift import Drift
from softsensor.storage import Stored

NEAREST, NEAREST_OWN = 40, 16  # results that correct a batch: of any group, and of its own
DOUBTFUL = 4.0  # standard deviations; a result further off waits for the next one
LEARNT = 3  # results, after which a grade that training did not see counts as known
MEMORY = 0.98  # of the mean square of recent errors: about the last 50 results count
TOLERATED = 1.2  # that mean square, in variances, which is still put down to chance


@dataclass(frozen=True, eq=False)
class Corrections:
    """One entry for each batch, on the standardised scale of the target."""

    offset: np.ndarray
    variance: np.ndarray  # of the result about the corrected prediction
    unknown: np.ndarray  # whether its grade has too few results
    disputed: np.ndarray  # whether the last result of its group is in doubt


@dataclass(frozen=True, eq=False)
class BatchFeedback(Stored, id="batch_feedback"):
    drift: Drift
    levels: np.ndarray  # of each group
    level_variances: np.ndarray
    unseen_variance: float  # of the level of a grade with no results
    noises: np.ndarray  # of each group, as a multiple of the final stage's variance
    unseen_noise: float
    # The training results, in the order in which their batches ended:
    ends: np.ndarray
    groups: np.ndarray
    residuals: np.ndarray
    variances: np.ndarray
    dated: bool  # whether times are seconds, or else count batches
    spacing: float  # the usual time from one batch to the next
    latest: float  # when the last training batch ended
    delay: float  # from a batch's end to its result
    drifts: bool  # whether training showed drift
    keep_typos: bool = False

    def with_delay_of(self, batches: BatchSet) -> Self:
        """With these batches' own lab delay, if they have one."""
        if batches.lab_delay is None:
            return self
        if batches.dated and not self.dated:
            raise SoftSensorError(
                "This sensor was trained on batches without dates. Leave lab_delay out."
            )
        return replace(self, delay=batches.lab_delay * (1 if batches.dated else self.spacing))

    def correct(
        self,
        ends: np.ndarray,
        groups: np.ndarray,
        unseen: np.ndarray,
        errors: np.ndarray,
        variances: np.ndarray,
        hindsight: bool = True,
    ) -> Corrections:
        """Takes the batches in the order in which they ended.

        `unseen` numbers the grades that training did not see, and is otherwise -1; such a batch's
        group is the nearest. `errors` are the results less the model's means, or NaN, and each acts
        once it is known. The training results are part of the sensor, as its weights are, so with
        `hindsight` they correct a batch that ran between them from both sides.
        """
        journal, order = (
            _Journal(self, len(ends), unseen.max() + 1),
            np.argsort(ends, kind="stable"),
        )
        levels = self.levels[groups]
        groups = np.where(unseen < 0, groups, len(self.levels) + unseen)
        offset, variance, surprise = np.zeros((3, len(ends)))
        unknown, disputed = np.zeros((2, len(ends)), bool)
        waiting: deque[int] = deque()
        for case in order:
            end, group = ends[case], groups[case]
            while waiting and ends[waiting[0]] < end and ends[waiting[0]] + self.delay <= end:
                done = waiting.popleft()
                found = ends[done], groups[done], errors[done] - levels[done], variances[done]
                journal.enter(*found, errors[done] - offset[done], surprise[done])
            bias, doubt = journal.estimate(end, group, hindsight)
            offset[case], surprise[case] = levels[case] + bias, variances[case] + doubt
            variance[case] = surprise[case] * max(1, journal.mean_square / TOLERATED)
            if group in journal.doubted:  # the interval holds both possibilities
                disputed[case] = True
                variance[case] = (np.sqrt(variance[case]) + abs(journal.doubted[group][1]) / 2) ** 2
            unknown[case] = journal.needed[group] > 0
            if np.isfinite(errors[case]):
                waiting.append(case)
        return Corrections(offset, variance, unknown, disputed)

    def lasting(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's offset for the next batch, and the variance that holds with no more results.

        The drift forgets where it was, so in the long run its present value is an error too.
        """
        journal, end = _Journal(self, 0, 0), self.latest + self.spacing
        bias = np.array([journal.estimate(end, g, True)[0] for g in range(len(self.levels))])
        drifted = bias**2 + self.drift.variances.sum() if self.drifts else 0
        doubt = np.array([journal.estimate(end, g, True)[1] for g in range(len(self.levels))])
        return self.levels + bias, np.maximum(doubt, drifted)


class _Journal:
    """The results that are known so far.

    A spell is a time in which a group has one level. Each group starts with one, and two like
    surprises in a row start another.
    """

    def __init__(self, feedback: BatchFeedback, room: int, unseen: int) -> None:
        self.feedback, self.count = feedback, len(feedback.ends)
        self.ends, self.groups, self.spells, self.residuals, self.variances = (
            np.pad(values, (0, room))
            for values in (
                feedback.ends,
                feedback.groups,
                feedback.groups,
                feedback.residuals,
                feedback.variances,
            )
        )
        self.level_variances = np.r_[feedback.level_variances, [feedback.unseen_variance] * unseen]
        self.present = np.arange(len(self.level_variances))  # each group's spell
        self.needed = np.where(np.isin(self.present, feedback.groups), 0, LEARNT)
        self.doubted: dict[int, tuple[tuple[float, int, float, float], float]] = {}
        self.mean_square = 1.0

    def enter(
        self, end: float, group: int, residual: float, noise: float, error: float, variance: float
    ) -> None:
        """`error` and `variance` are those of the prediction that was made for its batch."""
        entries, earlier = [(end, group, residual, noise)], self.doubted.pop(group, None)
        limit = DOUBTFUL * np.sqrt(variance * max(1, self.mean_square))
        if earlier and abs(error - earlier[1]) < min(abs(error), 1.5 * limit):
            entries.insert(0, earlier[0])
            self._start_spell(group, error)
        elif abs(error) > limit and self.feedback.keep_typos:
            self._start_spell(group, error)
        elif abs(error) > limit:
            self.doubted[group] = entries[0], error
            return
        else:
            self.mean_square += (1 - MEMORY) * (error**2 / variance - self.mean_square)
        for entry in entries:
            at = self.count
            self.ends[at], self.groups[at], self.residuals[at], self.variances[at] = entry
            self.spells[at] = self.present[group]
            self.count += 1
            self.needed[group] -= 1

    def estimate(self, end: float, group: int, hindsight: bool) -> tuple[float, float]:
        """The mean and variance of the drift and the level's error, for a batch of this group."""
        ages, drift = end - self.ends[: self.count], self.feedback.drift
        known = np.arange(self.count)
        if not hindsight:
            known = known[(ages > 0) & (ages >= self.feedback.delay)]
        own = known[self.groups[known] == group]
        near = np.union1d(_nearest(known, ages, NEAREST), _nearest(own, ages, NEAREST_OWN))
        ends, groups = np.append(self.ends[near], end), np.append(self.groups[near], group)
        spells = np.append(self.spells[near], self.present[group])
        covariance = drift(np.abs(ends[:, None] - ends), groups[:, None] == groups)
        covariance += (spells[:, None] == spells) * self.level_variances[spells]
        noise = self.variances[near] + 1e-9 * covariance.diagonal()[:-1]
        among, with_new = covariance[:-1, :-1] + np.diag(noise), covariance[-1, :-1]
        weights = np.linalg.solve(among, with_new)
        return weights @ self.residuals[near], max(covariance[-1, -1] - weights @ with_new, 0)

    def _start_spell(self, group: int, jump: float) -> None:
        before = self.level_variances[self.present[group]]
        self.present[group] = len(self.level_variances)
        self.level_variances = np.append(self.level_variances, before + jump**2)


def _nearest(places: np.ndarray, ages: np.ndarray, most: int) -> np.ndarray:
    if len(places) <= most:
        return places
    return places[np.argpartition(np.abs(ages[places]), most)[:most]]
