"""A simulated polymer reactor that makes several grades in campaigns, with a drifting catalyst."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

TAGS = ("hydrogen", "temperature", "pressure", "catalyst", "comonomer", "level", "ambient", "speed")
TARGET, GRADE = "Viscosity", "Product"
_USUAL = np.array([12.0, 80, 22, 4, 35, 60, 15, 900])
_SPREADS = np.array([0.4, 1.2, 0.3, 0.12, 1.0, 2.5, 4, 15])
_GAINS = np.array([-2.0, -1.4, 0.8, 1.0, 0.7, 0, 0, 0])  # for one spread
_DEAD_TIMES, _LAGS = (4, 2, 1, 6, 3, 0, 0, 0), (8, 5, 3, 10, 8, 1, 1, 1)  # in rows
_CHANGE_DEAD_TIME, _CHANGE_LAG, _SET_POINT_LAG = 4, 9, 3
_LAB_NOISE, _DRIFT, _DRIFT_ROWS = 0.35, 0.8, 1500
_ROW = pd.Timedelta(minutes=10)


@dataclass(frozen=True)
class Grade:
    name: str
    level: float = 60.0
    gains: float | Sequence[float] = 1.0  # times the usual: for all tags, or for the first five
    set_points: Sequence[float] = (0, 0, 0, 0, 0)  # of those five, in spreads from the usual
    noise: float = 1.0  # times the lab's usual
    share: float = 1.0  # of the campaigns, beside the other grades'
    first_row: int = 0  # it is not made before


THREE_GRADES = (
    Grade("Film"),
    Grade("Pipe", 85.0, (1.4, 1.2, 0.8, 1.3, 1.0), (-4, -2, 0, 0, 3)),
    Grade("Fibre", 44.0, (0.6, 0.8, 1.3, 0.7, 1.4), (5, 0, 2, 0, -2)),
)


def reactor(
    grades: Sequence[Grade] = THREE_GRADES,
    rows: int = 12_000,
    seed: int = 0,
    campaign: int = 300,
    every: int = 24,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The readings with each row's product, and a lab result for one row in `every`.

    A campaign lasts about so many rows. With one seed, any grades meet the same disturbances.
    """
    from scipy.signal import lfilter

    def lagged(values: np.ndarray, dead: int, lag: float) -> np.ndarray:
        kept, late = np.exp(-1 / lag), values[(np.arange(rows) - dead).clip(0)]
        return lfilter([1 - kept], [1, -kept], late - late[0], axis=0) + late[0]

    def wandering(shape: tuple[int, ...], lag: float) -> np.ndarray:
        kept = np.exp(-1 / lag)
        return lfilter([np.sqrt(1 - kept**2)], [1, -kept], random.normal(size=shape), axis=0)

    random, made = np.random.default_rng(seed), _campaigns(grades, rows, seed, campaign)
    causes, drift = wandering((rows, len(TAGS)), 40), _DRIFT * wandering((rows,), _DRIFT_ROWS)
    gains = np.array([_GAINS * np.pad(np.ones(5) * each.gains, (0, 3)) for each in grades])
    set_points = np.array([np.pad(np.array(each.set_points, float), (0, 3)) for each in grades])
    pushes = gains[made] * causes
    pushes[:, 1] *= 1 + 0.15 * causes[:, 1]  # the rate grows with the temperature
    quality = lagged(
        np.array([each.level for each in grades])[made], _CHANGE_DEAD_TIME, _CHANGE_LAG
    )
    quality += drift + sum(map(lagged, pushes.T, _DEAD_TIMES, _LAGS))
    quality += np.array([each.noise for each in grades])[made] * random.normal(0, _LAB_NOISE, rows)
    causes += lagged(set_points[made], 0, _SET_POINT_LAG) + random.normal(0, 0.1, causes.shape)
    times = pd.date_range("2025-01-06", periods=rows, freq=_ROW)
    readings = pd.DataFrame((_USUAL + _SPREADS * causes).round(3), columns=list(TAGS))
    readings.insert(0, GRADE, np.array([each.name for each in grades])[made])
    readings.insert(0, "Time", times)
    lab = pd.DataFrame({"Sampled": times, TARGET: quality.round(2)})
    return readings, lab[every::every].reset_index(drop=True)


def _campaigns(grades: Sequence[Grade], rows: int, seed: int, length: int) -> np.ndarray:
    """Each row's grade. The next is the one that is furthest behind its share, give or take."""
    random, counts = np.random.default_rng([seed, 1]), np.zeros(len(grades))
    shares, made = np.array([each.share for each in grades]), list[int]()
    while len(made) < rows:
        turns = (counts + random.uniform(0, 1.5, len(grades))) / shares
        turns[[each.first_row > len(made) for each in grades]] = np.inf
        if made and np.isfinite(turns).sum() > 1:
            turns[made[-1]] = np.inf
        counts[grade := int(turns.argmin())] += 1
        made += [grade] * int(length * random.uniform(0.5, 1.5))
    return np.array(made[:rows])
