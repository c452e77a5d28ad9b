"""The fitted part of the lab feedback, and the step that takes its state past one result."""

import math
from dataclasses import dataclass, replace

import numpy as np

from softsensor.models.gp.residual import Residual
from softsensor.preprocessing.resampling import NEVER
from softsensor.sensor.feedback.calibration import Calibration
from softsensor.sensor.feedback.kalman import KalmanState
from softsensor.storage import Stored

# The columns of a result's entry. All are on the model's scale.
VALUE = 0  # the result
MODEL = 1  # the model's mean for it, before feedback
EXTRA_VARIANCE = 2  # that failed tags add to that mean; infinite for a typo in training
ISSUED = slice(3, 6)  # what the sensor said then: mean, spread and inflation; NaN if nothing
BASIS = slice(6, None)

_TYPO_SPREADS = 5.0  # an innovation of this many spreads is no chance, even with heavy tails
_TYPO_SIZE = 2.0  # standard deviations of the target; a smaller typo does little harm
_ALIKE = 2.5  # two innovations within this factor show the same step
_RUN_MEMORY, _RUN_CLIP, _RUN_LIMIT = 0.7, 3.0, 5.0  # two large innovations make a step; one cannot


@dataclass(frozen=True, eq=False)
class FeedbackState(Stored, id="feedback_state"):
    kalman: KalmanState
    calibration: Calibration
    sampled: int = NEVER  # the time of the last result
    typo: bool = False  # whether that was set aside
    innovation: float = 0.0  # and how far off it was
    run: float = 0.0  # a fading sum of the innovations, in spreads


@dataclass(frozen=True)
class FeedbackModel(Stored, id="feedback_model"):
    """It holds no state, so one fit can serve several journals, such as one for each grade."""

    residual: Residual
    guarded: bool  # whether it sets typos aside and looks for steps
    gap: float  # the usual steps between results
    enough_scores: int = 0  # for a purely conformal interval

    def update(
        self, state: FeedbackState, sampled: int, step: int, entry: np.ndarray
    ) -> FeedbackState:
        value, model, extra_variance, issued, spread, inflation = entry[: BASIS.start].tolist()
        if math.isinf(extra_variance):
            return replace(state, sampled=sampled, typo=True, innovation=0.0)
        residual, calibration, run = self.residual, state.calibration, 0.0
        kalman, noise = state.kalman.predict(residual, step), extra_variance * self.guarded
        innovation, variance = kalman.innovation(
            value - model, entry[BASIS], residual.noise + noise
        )
        if self.guarded:
            limit = max(_TYPO_SPREADS * math.sqrt(variance * calibration.recent), _TYPO_SIZE)
            outlier = abs(innovation) > limit
            undoes_step = abs(innovation + kalman.offset) < abs(innovation) / 4
            if outlier and not (undoes_step or 1 / _ALIKE < state.innovation / innovation < _ALIKE):
                return replace(state, sampled=sampled, typo=True, innovation=innovation)
            # A step must outlast the short residual, so results close together count for less.
            weight = residual.independence(step - state.kalman.step)
            size = innovation + float(kalman.mean[0])
            usual = variance - kalman.covariance[0, 0] + residual.short
            score = size / math.sqrt(max(usual, variance) * calibration.usual)
            run = _RUN_MEMORY**weight * state.run + weight * min(max(score, -_RUN_CLIP), _RUN_CLIP)
            if abs(run) > _RUN_LIMIT or (outlier and weight > 0.5):
                kalman, run = kalman.allow_step(residual, size**2), 0.0
                variance += size**2 + residual.short
            elif outlier:
                kalman = kalman.inflate_covariance(innovation**2)
                variance += innovation**2
        if not math.isnan(issued):
            calibration = calibration.update((value - issued) / spread, inflation)
        kalman = kalman.update(innovation, variance, entry[BASIS])
        return FeedbackState(kalman, calibration, sampled, False, innovation, run)
