"""How many standard deviations an interval must span to hold a given share of the results."""

import math
from functools import lru_cache

import numpy as np

from softsensor.errors import SoftSensorError


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise SoftSensorError(f"An interval's level lies between 0 and 1, as 0.95; not {level}.")


@lru_cache(maxsize=1024)
def student_t(level: float, freedom: float) -> float:
    """The t for which P(|T| <= t) = level."""
    from scipy.special import stdtrit  # here, as most predictions need no SciPy

    return float(stdtrit(freedom, (1 + level) / 2))


def interval_factor(scores: np.ndarray, level: float) -> tuple[float, bool]:
    """The conformal quantile of out-of-sample |error| / std, and whether `scores` are too few.

    With too few for the level, it is Student's t, but no less than the largest score.
    """
    rank = math.ceil((len(scores) + 1) * level - 1e-9)
    if rank > len(scores):
        return max(student_t(level, max(len(scores) - 1, 1)), scores.max(initial=0.0)), True
    return float(np.partition(scores, rank - 1)[rank - 1]), False
