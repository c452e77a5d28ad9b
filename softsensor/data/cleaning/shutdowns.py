"""Finds the spells in which the unit was down, where the user gives no running condition."""

import re
from dataclasses import dataclass, replace

import numpy as np

from softsensor.data.cleaning.running import is_off, sampled_while_off
from softsensor.data.cleaning.selection import while_running
from softsensor.data.notes import Notes
from softsensor.data.record import Lab, Readings, Record, Running

_FLOW = re.compile(r"(?i)feed|flow|load|speed|power|\bF[ITC]|^\d*F[ITC]")
_SPELL_ROWS = 6
_SAMPLE = 10_000  # rows
_LONGEST = 0.3  # of the rows; a state that lasts longer is more likely a way to run the unit


@dataclass(frozen=True)
class Shutdowns:
    tag: str
    level: float  # the tag is above this while the unit runs
    share: float  # of the rows

    @property
    def running(self) -> Running:
        return Running(self.tag, float(np.nextafter(self.level, np.inf)))

    @property
    def finding(self) -> str:
        return f"{self.tag!r} is near zero in {self.share:.1%} of the rows"

    @property
    def key(self) -> str:
        return f"'running={self.tag}>{self.level:g}'"

    @property
    def suggestion(self) -> str:
        return f"{self.finding}. If the unit is down then, give {self.key}."


def with_shutdowns(record: Record, notes: Notes) -> tuple[Record, tuple[str, ...]]:
    """Sets a running condition where the evidence is clear, and otherwise suggests one.

    The held-out period is evidence for the final sensor only.
    """
    readings = record.readings[: record.readings.times.searchsorted(record.test_start)]
    found = find_shutdowns(readings)
    lab = record.lab[record.lab.sampled < record.test_start]
    undo = "To keep those rows, give running=none."
    if found and (evidence := _evidence(found.running, readings, lab)):
        lab = while_running(record.lab, record.readings, found.running, notes)
        return replace(record, running=found.running, lab=lab), (
            f"{found.finding} before the held-out period, and {evidence}, so the unit is taken "
            f"to be off: {found.key}. {undo}",
        )
    found = find_shutdowns(record.readings)
    if found and (evidence := _evidence(found.running, record.readings, record.lab)):
        return replace(record, late_running=found.running), (
            f"{found.finding}, and {evidence}, so a sensor that is fitted to all the data takes "
            f"the unit to be off. To score it that way too, give {found.key}. {undo}",
        )
    return record, (found.suggestion,) if found else ()


def _evidence(running: Running, readings: Readings, lab: Lab) -> str | None:
    off = is_off(readings, running)
    expected = off.mean() * len(lab)
    if expected >= 3 and sampled_while_off(lab, readings, running).sum() <= expected / 5:
        return "the lab paused then"
    if off.mean() <= _LONGEST and _most_tags_leave(readings.values, off):
        return "most tags were far from their range then"
    return None


def _most_tags_leave(values: np.ndarray, off: np.ndarray) -> bool:
    """Of the tags that move, two thirds and at least three. An idle pump or train moves fewer."""
    spells = (np.flatnonzero(rows) for rows in (off, ~off))
    down, up = (values[rows[:: len(rows) // _SAMPLE + 1]].T for rows in spells)
    left = []
    for during, usual in zip(down, up, strict=True):
        during, usual = during[np.isfinite(during)], usual[np.isfinite(usual)]
        if len(during) and len(usual):
            low, middle, high = np.quantile(usual, [0.1, 0.5, 0.9])
            if (shift := abs(np.median(during) - middle)) or high > low:
                left.append(shift > 1.5 * (high - low))
    return sum(left) >= max(3, 2 * len(left) / 3)


def find_shutdowns(readings: Readings) -> Shutdowns | None:
    """From a tag that falls to nearly nothing for long spells, as a feed does."""
    sample = readings[:: len(readings) // _SAMPLE + 1]
    candidates = []
    for tag, column in zip(sample.tags, sample.values.T.copy(), strict=True):
        good = np.isfinite(column)
        usual = np.quantile(column[good], 0.8) if good.any() else 0
        down, low = good & (np.abs(column) < 0.1 * usual), good & (column < 0.4 * usual)
        spells = (np.diff(down[good].astype(int), prepend=0) == 1).sum()
        if spells and down.sum() >= max(_SPELL_ROWS * spells, 0.8 * low.sum(), 0.003 * good.sum()):
            candidates.append((tag, 0.4 * usual, low))
    if not candidates:
        return None
    votes = np.sum([low for _, _, low in candidates], axis=0)  # a shutdown shows in several tags
    tag, level, low = max(
        candidates, key=lambda one: (round(votes[one[2]].mean()), bool(_FLOW.search(one[0])))
    )
    return Shutdowns(tag, float(f"{level:.2g}"), float(low.mean()))
