"""Columns of the readings that come from the lab, and would give the answer away."""

from collections.abc import Collection

import numpy as np

from softsensor.data.files import names
from softsensor.data.options import DataOptions
from softsensor.data.record import Readings, Record


def other_lab_columns(
    readings: Readings, moments: np.ndarray, suspects: Collection[str], options: DataOptions
) -> list[str]:
    """`moments` are the times at which the target changes. A tag that the user names is kept."""
    named = {names.find(name, readings.tags) for name in options.tags}
    return [
        tag
        for at, tag in enumerate(readings.tags)
        if at not in named and _is_lab_column(readings, tag, moments, tag in suspects)
    ]


def _is_lab_column(readings: Readings, tag: str, moments: np.ndarray, suspect: bool) -> bool:
    """Whether a tag is named as the lab's, or is a suspect that changes only with the target."""
    if names.LAB.search(tag):
        return True
    if not suspect or 2 * len(moments) > len(readings):
        return False
    rows = slice(max(0, len(readings) // 2 - 50_000), len(readings) // 2 + 50_000)
    times, values = readings.times[rows], readings.values[rows, readings.tags.index(tag)]
    times, values = times[np.isfinite(values)], values[np.isfinite(values)]
    changes = times[1:][np.diff(values) != 0]
    together = np.isin(changes, moments).sum()
    return bool(together >= max(3, 0.9 * len(changes)))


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
