"""Lab results by the age of their batch."""

from collections.abc import Sequence

import numpy as np

from softsensor.data.record import Lab, Target
from softsensor.data.trajectories import Trajectory
from softsensor.sensor.feedback.typos import find_typos

_KNOTS = 101  # ages at which the usual course is worked out
_LARGE = 0.25  # of the usual course's range; a smaller departure harms a fit little
_SHARED = (
    0.3  # of a departure: if the sample before had that much, the batch has really gone astray
)


def by_age(lab: Lab, start: int, reach: int) -> tuple[Lab, np.ndarray]:
    """The results with times from the batch's start, and their places in `lab`.

    The last sample from within `reach` before the first row counts as drawn at that row.
    """
    sampled = lab.sampled - start
    kept = np.flatnonzero((sampled >= -reach) & np.isfinite(lab.values))
    kept = kept[max(int(sampled[kept].searchsorted(0, "right")) - 1, 0) :]
    return Lab(sampled[kept].clip(0), (lab.known[kept] - start).clip(0), lab.values[kept]), kept


def paired(batch: Trajectory, reach: int) -> tuple[Lab, np.ndarray]:
    """By age, the results that have a row within `reach` before them, and those rows."""
    lab, ages = by_age(batch.lab, int(batch.times[0]), reach)[0], batch.ages
    rows = ages.searchsorted(lab.sampled, "right") - 1
    near = lab.sampled - ages[rows] <= reach
    return lab[near], rows[near]


def joined(labs: Sequence[Lab]) -> Lab:
    """The batches' results, one batch after another."""
    columns = zip(*((lab.sampled, lab.known, lab.values) for lab in labs), strict=True)
    return Lab(*map(np.concatenate, columns))


def usual_course(labs: Sequence[Lab], ages: np.ndarray) -> np.ndarray:
    """At these ages, the median of the batches' lines through their results.

    Only those batches count that were sampled around that age.
    """
    labs = [lab for lab in labs if len(lab)]
    shares = np.linspace(0, 1, _KNOTS)
    knots = np.unique(np.quantile(joined(labs).sampled, shares, method="nearest"))
    lines = [np.interp(knots, lab.sampled, lab.values, np.nan, np.nan) for lab in labs]
    return np.interp(ages, knots, np.nanmedian(lines, axis=0))


def typos_among(labs: Sequence[Lab], inputs: np.ndarray, target: Target) -> np.ndarray:
    """Marks the results whose departure from the usual course their neighbours do not share."""
    every, plain = joined(labs), Target(target.name, keep_typos=target.keep_typos)
    usual = usual_course(labs, every.sampled)
    away = every.values - usual
    follows = np.concatenate([np.arange(len(lab)) > 0 for lab in labs])
    shared = follows & (np.roll(away, 1) * away > _SHARED * away**2)
    large = np.abs(away) > _LARGE * np.ptp(usual)
    return find_typos(away, inputs, plain) & large & ~shared
