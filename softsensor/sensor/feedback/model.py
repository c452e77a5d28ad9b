"""The fitted part of the lab feedback, and the step that takes its state past one result."""

import math
from dataclasses import dataclass, replace

import numpy as np

from softsensor.models.formula.bias import BiasRule
from softsensor.models.gp.residual import Residual
from softsensor.preprocessing.resampling import NEVER
from softsensor.sensor.feedback.calibration import Calibration
from softsensor.sensor.feedback.grades import GradeRecord
from softsensor.sensor.feedback.kalman import OFFSETS, KalmanState
from softsensor.sensor.feedback.tracking import ALARM, Tracking, cusum, loss
from softsensor.sensor.quantiles import interval_factor
from softsensor.storage import Stored

# The columns of a result's entry. All are on the model's scale.
VALUE = 0  # the result
MODEL = 1  # the model's mean for it, before feedback
EXTRA_VARIANCE = 2  # that failed tags add to that mean; infinite for a typo in training
ISSUED = slice(3, 6)  # what the sensor said then: mean, spread and inflation; NaN if nothing
BASIS = slice(6, None)

_TYPO_SPREADS = 5.0  # an innovation of this many spreads is no chance, even with heavy tails
_STEP_SPREADS = 3.5  # where steps are usual; a false one costs no more than the lab's noise
# Some 10 missed results on, the cap on the variance may take off no more than half of it.
_OVERDUE, _OVERDUE_SHARE = 10, 0.5
_LEAST_SCORES = 19  # behind a 95% interval; a miss counts from then on, and from one spread
_CONSTANT_MEMORY = 50  # results; the mean of these errs by 1% more than the true one
KNOWN_SHARE = 0.95  # of the product; with less of known grades, a result moves no formula's bias
_LARGEST_DOUBT = 1e6  # keeps the interval finite in float32
_ALIKE = 2.5  # two innovations within this factor show the same step
_RUN_MEMORY, _RUN_CLIP, _RUN_LIMIT = 0.7, 3.0, 5.0  # two large innovations make a step; one cannot


@dataclass(frozen=True, eq=False)
class FeedbackState(Stored, id="feedback_state"):
    kalman: KalmanState
    calibration: Calibration
    sampled: int = NEVER  # the time of the last result
    step: int = NEVER  # and its grid step
    typo: bool = False  # whether that was set aside
    innovation: float = 0.0  # and how far off it was
    run: float = 0.0  # a fading sum of the innovations, in spreads
    last: float = 0.0  # the last result that was believed
    constant: float = 0.0  # and the running mean of those
    tracking: Tracking = Tracking()
    fallback: "FeedbackState | None" = None  # from before the present run of large errors
    agreement: float = 0.0  # a CUSUM of the evidence that the fallback fits the results again
    grades: GradeRecord | None = None

    @property
    def doubt(self) -> float:
        """How far off the last result was, if it is set aside and awaits the next."""
        return min(abs(self.innovation), _LARGEST_DOUBT) if self.typo else 0.0


@dataclass(frozen=True)
class FeedbackModel(Stored, id="feedback_model"):
    """It holds no state, so one fit can serve several journals.

    The defaults are what formats 1 and 2 did.
    """

    residual: Residual
    guarded: bool  # whether it sets typos aside, looks for steps and judges the tracking
    gap: float  # the usual steps between results
    enough_scores: int = 0  # for a purely conformal interval
    most_variance: float = math.inf  # of a forecast, before calibration
    trained_until: float = math.inf  # the step of the last training result
    typo_size: float = 2.0  # no smaller innovation is set aside
    keep_typos: bool = False  # none is
    step_variance: float = 0.0  # that steps add in one grid step, where they are usual
    provisional: bool = False  # whether doubt widens the interval, and a bad run can be undone
    grades: GradeRecord | None = None  # before any result
    bias: BiasRule | None = None  # if given, it makes the correction, and the filter the variance

    def interval_factor(self, state: FeedbackState) -> float:
        """The half width of the 95% interval, in spreads."""
        return interval_factor(state.calibration.scores, 0.95, self.enough_scores)[0]

    def forecast(
        self, state: FeedbackState, steps: np.ndarray, basis: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The correction, its variance and the inflation of its spread, each (k,), at k steps."""
        waits = state.kalman.waits(steps)
        correction, variance = state.kalman.forecast(self.residual, waits, basis)
        if self.step_variance:
            variance += self.step_variance * waits
        if np.count_nonzero(variance > self.most_variance):
            share = -_OVERDUE_SHARE * np.expm1(-waits / (_OVERDUE * self.gap))
            if state.grades:  # nothing bounds the error of a grade that is still unknown
                share[state.grades.holds_unknown(basis[:, self.residual.grades])] = 1
            variance = np.minimum(variance, np.maximum(self.most_variance, share * variance))
        if state.grades:
            variance = variance * state.grades.noise_of(basis[:, self.residual.grades])
        inflation = state.calibration.inflation(waits, self.gap)
        if margin := self.margin(state):
            variance = (np.sqrt(variance) + margin / inflation) ** 2
        return correction, variance, inflation

    def margin(self, state: FeedbackState) -> float:
        """What the std gains, so that the 95% interval also holds the level of a doubted result."""
        if not (self.provisional and state.doubt):
            return 0.0
        return state.doubt / max(self.interval_factor(state), 0.1)

    def update(
        self, state: FeedbackState, sampled: int, step: int, entry: np.ndarray, then: FeedbackState
    ) -> FeedbackState:
        """The state after a result. `then` is the state from which its prediction was issued."""
        value, _, extra_variance, issued, spread, inflation = entry[: BASIS.start].tolist()
        # Predictions that were issued from the same results share their error.
        weight = min((step - state.step) / max(step - then.step, 1), 1.0)
        tracking, fallback, agreement = state.tracking, state.fallback, 0.0
        if fallback and tracking.alarm:
            agreement = cusum(state.agreement, self._evidence(fallback, step, entry), weight)
            if agreement >= ALARM:
                state, tracking, fallback, weight = fallback, fallback.tracking, None, 0.0
        kalman, calibration, typo, innovation, run = self._filter(state, step, entry)
        if self.bias and not typo:
            kalman = self._with_bias(self.bias, state, kalman, entry)
        grades, shares, is_settled = state.grades, entry[BASIS][self.residual.grades], True
        if grades and then.grades:  # results are compared with their own grade's level and noise
            noise, level = then.grades.noise_of(shares), shares @ grades.means
            is_settled, square = grades.is_settled(shares), ((value - issued) / spread) ** 2
            if not typo:
                grades = grades.updated(shares, value, square * noise / inflation**2, weight)
            value, issued, spread = np.array([value - level, issued - level, spread]) / noise**0.5
        if self.guarded and weight and is_settled and math.isfinite(issued + extra_variance):
            std, judged = spread * inflation, len(then.calibration.scores) >= _LEAST_SCORES
            score = abs(value - issued) / std
            missed = typo or (judged and score > 1 and score > self.interval_factor(then))
            tracking = tracking.update(
                value, issued, std, missed, (then.constant, then.last), weight
            )
            fallback = (fallback or state) if self.provisional and any(tracking.cusums) else None
        last, constant = state.last, state.constant
        if not typo:
            last, constant = value, constant + (value - constant) / _CONSTANT_MEMORY
        return FeedbackState(
            kalman,
            calibration,
            sampled,
            step,
            typo,
            innovation,
            run,
            last,
            constant,
            tracking,
            fallback,
            agreement,
            grades,
        )

    def _with_bias(
        self, rule: BiasRule, state: FeedbackState, filtered: KalmanState, entry: np.ndarray
    ) -> KalmanState:
        """The filter's new covariance, with the correction that the rule makes of the old one.

        A new grade's bias is its whole level, which the filter finds from its first results.
        """
        columns, grades, residual = self.residual.grades, state.grades, entry[VALUE] - entry[MODEL]
        bias, own = state.kalman.offset, state.kalman.mean[OFFSETS:][columns]
        shares = entry[BASIS][columns]
        if not grades:
            bias = rule.update(bias, residual)
        elif shares @ ~grades.unknown() < KNOWN_SHARE:
            own = np.where(grades.unknown(), filtered.mean[OFFSETS:][columns], own)
        else:
            trained = np.arange(len(own)) < grades.trained
            bias, own = rule.update_grades(bias, own, shares, residual, trained)
        return filtered.with_level(bias, columns, own)

    def _evidence(self, fallback: FeedbackState, step: int, entry: np.ndarray) -> float:
        """The log likelihood ratio of a result under the fallback and under a constant."""
        (correction,), (variance,), (inflation,) = self.forecast(
            replace(fallback, typo=False), np.array([step]), entry[None, BASIS]
        )
        error = entry[VALUE] - entry[MODEL] - correction
        level = entry[BASIS][self.residual.grades] @ fallback.grades.means if fallback.grades else 0
        constant = loss(entry[VALUE] - level - fallback.constant, 1.0)
        return float(constant - loss(error, math.sqrt(variance) * inflation))

    def _filter(
        self, state: FeedbackState, step: int, entry: np.ndarray
    ) -> tuple[KalmanState, Calibration, bool, float, float]:
        """The filter and calibration after a result, and its `typo`, `innovation` and `run`."""
        value, model, extra_variance, issued, spread, inflation = entry[: BASIS.start].tolist()
        residual, calibration, run = self.residual, state.calibration, 0.0
        known_typo = math.isinf(extra_variance)
        shares, own_noise, is_first = entry[BASIS][residual.grades], 1.0, False
        if state.grades:  # nothing can tell that the first result of a new grade is a typo
            own_noise = float(state.grades.noise_of(shares))
            is_first = bool(state.grades.holds_unknown(shares, least=0.5))
        wider = max(own_noise, 1.0)
        added = extra_variance if self.guarded and not known_typo else 0.0
        noise = residual.noise * own_noise + added
        kalman = state.kalman.predict(residual, step)
        innovation, variance = kalman.innovation(value - model, entry[BASIS], noise)
        if known_typo:  # at the end of training, it may yet prove to be a step
            return state.kalman, calibration, True, innovation * self.provisional, state.run
        if self.guarded:
            limit = max(
                _TYPO_SPREADS * math.sqrt(variance * wider * calibration.recent), self.typo_size
            )
            confirms = innovation != 0 and 1 / _ALIKE < state.innovation / innovation < _ALIKE
            outlier = abs(innovation) > limit or (confirms and state.typo and self.provisional)
            undoes_step = abs(innovation + kalman.offset) < abs(innovation) / 4
            if outlier and not (confirms or undoes_step or self.keep_typos or is_first):
                return state.kalman, calibration, True, innovation, state.run
            # A step must outlast the short residual, so results close together count for less.
            weight = residual.independence(step - state.kalman.step)
            size = innovation + float(kalman.mean[0])
            usual = variance - kalman.covariance[0, 0] + residual.short
            score = size / math.sqrt(max(usual, variance) * wider * calibration.usual)
            run = _RUN_MEMORY**weight * state.run + weight * min(max(score, -_RUN_CLIP), _RUN_CLIP)
            usual_step = self.step_variance and innovation**2 > _STEP_SPREADS**2 * variance
            if usual_step or abs(run) > _RUN_LIMIT or (outlier and (weight > 0.5 or is_first)):
                kalman, run = kalman.allow_step(residual, size**2, shares), 0.0
                variance += size**2 + residual.short
            elif outlier:
                kalman = kalman.inflate_covariance(innovation**2)
                variance += innovation**2
        if not math.isnan(issued):
            is_live = step > self.trained_until
            calibration = calibration.update((value - issued) / spread, inflation, is_live)
        return (
            kalman.update(innovation, variance, entry[BASIS]),
            calibration,
            False,
            innovation,
            run,
        )
