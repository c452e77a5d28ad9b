"""Columns of the readings that come from the lab, and would give the answer away."""

from collections.abc import Collection

import numpy as np

from softsensor.data import names
from softsensor.data.options import DataOptions
from softsensor.data.record import Lab, Readings, Record


def other_lab_columns(
    readings: Readings, lab: Lab, suspects: Collection[str], options: DataOptions
) -> list[str]:
    """Tags named as the lab's, and suspects that come with its results. `tags=` overrules."""
    named = {names.find(name, readings.tags) for name in options.tags}
    sparse = 2 * len(lab) <= len(readings)
    return [
        tag
        for at, tag in enumerate(readings.tags)
        if at not in named
        and (names.LAB.search(tag) or (sparse and tag in suspects and _follows(readings, at, lab)))
    ]


def _follows(readings: Readings, tag: int, lab: Lab) -> bool:
    """Whether a tag is filled only with the results, or changes only and often with them."""
    middle = int(np.searchsorted(readings.times, lab.sampled[len(lab) // 2])) if len(lab) else 0
    near = readings[max(0, middle - 50_000) : middle + 50_000]
    good = np.isfinite(near.values[:, tag])
    filled = near.times[good]
    changes = filled[1:][np.diff(near.values[good, tag]) != 0]
    results = np.ptp(np.searchsorted(lab.sampled, near.times[[0, -1]]))

    def with_results(times: np.ndarray, least: float) -> bool:
        if not least <= len(times) <= 2 * results:
            return False
        return any(np.isin(times, moments).mean() >= 0.9 for moments in (lab.sampled, lab.known))

    return with_results(filled, 3) or with_results(changes, max(3, 0.3 * results))


def copies(record: Record) -> tuple[str, ...]:
    """A sentence for each tag that equals the target, up to scale, when it is sampled or known."""
    readings, lab = record.readings, record.lab[:: len(record.lab) // 2000 + 1]
    alike = np.zeros(len(readings.tags), bool)
    for moments in (lab.sampled, lab.known):
        inside = moments <= readings.times[-1]
        values = readings.values[np.searchsorted(readings.times, moments[inside], "right") - 1]
        for at, column in enumerate(values.T):
            good = np.isfinite(column)
            x, y = column[good], lab.values[inside][good]
            if len(x) >= 8 and np.ptp(x) and np.ptp(y):
                alike[at] |= abs(np.corrcoef(x, y)[0, 1]) > 0.999 or np.mean(x == y) > 0.8
    return tuple(
        f"{tag!r} looks like a copy of the target. If it comes from the lab, give 'exclude={tag}'."
        for tag, flag in zip(readings.tags, alike, strict=True)
        if flag
    )
