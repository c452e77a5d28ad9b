"""What training shows of sudden changes in a model's errors."""

import numpy as np

_LARGE_SHARE, _LARGE_COUNT = 0.005, 5  # a change is usual if this share, and this many, are larger
_MARGIN = 1.5  # times the largest usual change, since a new one may be a little larger
_STEP_SPREADS = 4.0  # robust spreads of the changes; noise alone seldom goes that far
_LEAST_STEPS = 3  # fewer are events, not a habit of the plant
_LEAST_SHARE = 0.3  # of the squared changes; below it, following steps could gain little


def usual_change(errors: np.ndarray) -> float:
    """The size up to which a change from one error to the next is no sign of a typo."""
    changes = np.sort(np.abs(np.diff(errors)))
    return (
        _MARGIN * changes[-min(max(_LARGE_COUNT, int(_LARGE_SHARE * len(changes))), len(changes))]
    )


def find_steps(held_out: np.ndarray, fitted: np.ndarray, least: float) -> np.ndarray:
    """The lasting step at each of n results, or zeros unless steps are usual.

    The first arguments are errors, (n,). A step below `least` is lost among the sensor's errors.
    """
    changes = np.diff(held_out, prepend=held_out[0])
    around = np.pad(changes, 1)
    steps = np.abs(changes) > max(_STEP_SPREADS * np.median(np.abs(changes)) / 0.6745, least)
    for rest in (around[:-2], around[2:], changes - np.diff(fitted, prepend=fitted[0])):
        steps &= np.abs(rest) < np.abs(changes) / 2  # no spike, no ramp and no edge of a fold
    usual = steps.sum() >= _LEAST_STEPS and changes[steps] @ changes[steps] > _LEAST_SHARE * (
        changes @ changes
    )
    return changes * steps * usual
