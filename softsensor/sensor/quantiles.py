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
    """The t for which P(|T| <= t) = level, with 1 degree of freedom or more.

    Importing SciPy would double the start-up of `predict`. With t = sqrt(freedom) tan(angle), the
    density is cos(angle) ** (freedom - 1), which the midpoint rule integrates well.
    """
    edges = np.linspace(0, min(math.pi / 2, 12 / math.sqrt(freedom)), 4001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    angle = np.interp(level * mass[-1], np.append(0, mass), edges)
    return math.sqrt(freedom) * math.tan(angle)


def interval_factor(scores: np.ndarray, level: float) -> tuple[float, bool]:
    """The conformal quantile of out-of-sample |error| / std, and whether `scores` are too few.

    With too few for the level, it is Student's t, but no less than the largest score.
    """
    rank = math.ceil((len(scores) + 1) * level - 1e-9)
    if rank > len(scores):
        return max(student_t(level, max(len(scores) - 1, 1)), scores.max(initial=0.0)), True
    return float(np.partition(scores, rank - 1)[rank - 1]), False
