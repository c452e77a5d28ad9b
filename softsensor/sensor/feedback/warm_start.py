"""Runs the lab feedback over the last training results, so that a new sensor starts calibrated."""

import numpy as np

from softsensor.sensor.feedback.journal import JOURNAL, Feedback
from softsensor.sensor.feedback.model import (
    BASIS,
    EXTRA_VARIANCE,
    ISSUED,
    MODEL,
    VALUE,
    FeedbackModel,
)

_SETTLING = 20  # results before the journal


def warm_start(
    model: FeedbackModel,
    size: int,
    times: np.ndarray,
    values: np.ndarray,
    fitted: np.ndarray,
    held_out: np.ndarray,
    typos: np.ndarray,
    drivers: np.ndarray,
) -> Feedback:
    """The calibration comes from the held-out predictions, corrected as they would have been
    live; the correction itself from the final model's. `values` are on the model's scale.

    The model has learnt from these results already, so they do not move its weights again.
    """
    entries = np.zeros((len(values), BASIS.start + size))
    entries[:, VALUE], entries[:, MODEL], entries[:, ISSUED] = values, held_out, np.nan
    width = BASIS.start + drivers.shape[1]
    entries[:, BASIS.start : width] = drivers

    fair = np.flatnonzero(np.isfinite(held_out))[-JOURNAL - _SETTLING :]
    rehearsal = Feedback.start(model, drivers.shape[1], int(times[fair[0], 1]))
    # Results are entered in the order of their samples, each once it and those before are known.
    known = np.maximum.accumulate(np.maximum(times[:, 2], times[:, 1] + 1)[fair])
    entered = 0
    for row, ready in zip(fair, known.searchsorted(times[fair, 1], "right"), strict=True):
        for earlier in fair[entered:ready]:
            rehearsal.add(times[earlier, None], entries[earlier, None, :width])
        entered = ready
        if entered:
            (correction,), (variance,), (inflation,) = rehearsal.forecast(
                times[row, 1:2], drivers[row, None]
            )
            entries[row, ISSUED] = held_out[row] + correction, np.sqrt(variance), inflation

    entries[:, MODEL], entries[typos, EXTRA_VARIANCE] = fitted, np.inf
    kept = np.union1d(fair, np.arange(len(values))[-JOURNAL:])
    feedback = Feedback.start(model, size, int(times[0, 1]))
    feedback.add(times[kept], entries[kept])
    return feedback
