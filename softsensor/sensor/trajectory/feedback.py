"""Fits the feedback by a batch's own results, to the errors on held-out batches."""

from dataclasses import dataclass, replace

import numpy as np

from softsensor.models.gp.residual import Residual, fit_residual
from softsensor.sensor.feedback.calibration import Calibration
from softsensor.sensor.feedback.journal import Feedback
from softsensor.sensor.feedback.model import BASIS, ISSUED, MODEL, VALUE, FeedbackModel

_APART = 10_000  # usual durations between batches on one axis, so that they share no error
_ENOUGH_SCORES = 100  # as for a continuous sensor
_REPLAYED = 1000  # the newest results, which the calibration comes from


@dataclass(frozen=True, eq=False)
class BatchErrors:
    """The n training results beside their held-out predictions, in units of the spread there."""

    batches: np.ndarray  # ascending
    times: np.ndarray  # (n, 3), as in the journal, counted from each batch's start
    values: np.ndarray
    held_out: np.ndarray


def fit_batch_feedback(
    data: BatchErrors, duration: int, residual: Residual | None, keep_typos: bool
) -> Feedback:
    """The feedback as every batch starts it: calibrated, and with no result.

    `duration` is the usual one, in grid steps. A model's own `residual` gets the plain filter.
    """
    steps, errors, guarded = data.times[:, 1], data.values - data.held_out, residual is None
    if residual is None:
        none, apart = np.empty((len(errors), 0)), steps + data.batches * duration * _APART
        residual = fit_residual(apart, errors, none, none, duration // 2, 4 * duration)
    gaps = np.diff(steps)[np.diff(data.batches) == 0]
    gap = max(float(np.median(gaps)), 1.0) if len(gaps) else float(duration)
    model = FeedbackModel(
        residual, guarded, gap, _ENOUGH_SCORES, keep_typos=keep_typos, provisional=guarded
    )
    # The first pass finds the errors' usual size. The second starts from it, as a live batch does.
    usual = max(float(np.mean(_replay(model, Calibration(), data)[0] ** 2)), 1e-6)
    model, start = replace(model, trained_until=-1), Calibration(np.ones(len(errors)), usual, usual)
    scores, inflations = _replay(model, start, data)
    return _start(model, Calibration(np.abs(scores) / inflations, usual, usual))


def _start(model: FeedbackModel, calibration: Calibration) -> Feedback:
    feedback = Feedback.start(model, 0, 0)
    kalman = feedback.settled.kalman
    if not model.guarded:  # the random walk of `last_lab` starts from a known level
        kalman = replace(kalman, covariance=0 * kalman.covariance)
    feedback.settled = replace(feedback.settled, kalman=kalman, calibration=calibration)
    return feedback


def _replay(model: FeedbackModel, calibration: Calibration, data: BatchErrors) -> np.ndarray:
    """2 x results: each error over the filter's spread as it was issued, and its inflation."""
    entries = np.zeros((len(data.values), BASIS.start))
    entries[:, VALUE], entries[:, MODEL] = data.values, data.held_out
    first = int(data.batches.searchsorted(data.batches[-_REPLAYED:][0]))
    for batch in np.unique(data.batches[first:]):
        feedback, rows = _start(model, calibration), np.flatnonzero(data.batches == batch)
        waiting: list[int] = []
        for row in rows.tolist():
            step = data.times[row, 1:2]
            for earlier in [one for one in waiting if data.times[one, 2] <= step]:
                feedback.add(data.times[earlier, None], entries[earlier, None])
                waiting.remove(earlier)
            (shift,), (variance,), (inflation,) = feedback.forecast(step, np.empty((1, 0)))
            entries[row, ISSUED] = data.held_out[row] + shift, np.sqrt(variance), inflation
            waiting.append(row)
    issued, spread, inflation = entries[first:, ISSUED].T
    return np.array([(data.values[first:] - issued) / spread, inflation])
