"""How many standard deviations an interval must span to hold a given share of the results."""

import math
from functools import lru_cache
from statistics import NormalDist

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


@lru_cache(maxsize=64)
def _normal(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2)


def interval_factor(scores: np.ndarray, level: float, enough: int = 0) -> tuple[float, bool]:
    """The conformal quantile of out-of-sample |error| / std, and whether `scores` are too few.

    With too few for the level, it is Student's t, but no less than the largest score. A quantile
    of n < `enough` scores is noisy, so it has the weight n / `enough`, and theory has the rest.
    """
    count = len(scores)
    rank = math.ceil((count + 1) * level - 1e-9)
    if too_few := rank > count:
        theory = student_t(level, max(count - 1, 1))
        found = max(theory, scores.max(initial=0.0))
    else:
        theory = _normal(level)
        found = np.partition(scores, rank - 1)[rank - 1]
    if count < enough:
        found = theory + (found - theory) * count / enough
    return float(found), too_few
