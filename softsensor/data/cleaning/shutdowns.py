"""Finds the spells in which the unit was down, where the user gives no running condition."""

import re
from dataclasses import dataclass, replace

import numpy as np

from softsensor.data.cleaning.running import is_off, sampled_while_off
from softsensor.data.cleaning.selection import while_running
from softsensor.data.clock import DAY
from softsensor.data.notes import Notes
from softsensor.data.record import Lab, Readings, Record, Running
from softsensor.errors import argument

_FLOW = re.compile(r"(?i)feed|flow|reflux|charge|throughput|zulauf|(\b|\d|_)F[ITCR]{1,3}[\W_]?\d")
_DRIVE = re.compile(r"(?i)load|speed|power")
_CANDIDATES = 8  # tags that are tried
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
        return argument(f"running={self.tag}>{self.level:g}")

    @property
    def suggestion(self) -> str:
        return f"{self.finding}. If the unit is down then, give {self.key}."


def with_shutdowns(record: Record, notes: Notes) -> tuple[Record, tuple[str, ...]]:
    """Sets a running condition where the evidence is clear, and otherwise suggests one.

    The held-out period is evidence for the final sensor only.
    """
    readings = record.readings[: record.readings.times.searchsorted(record.test_start)]
    undo = "To keep those rows, give running=none."
    found, evidence = _confirmed(readings, record.lab[record.lab.sampled < record.test_start])
    if found and evidence:
        lab = while_running(record.lab, record.readings, found.running, notes)
        return replace(record, running=found.running, lab=lab), (
            f"{found.finding} before the held-out period, and {evidence}, so the unit is taken "
            f"to be off: {found.key}. {undo}",
        )
    found, evidence = _confirmed(record.readings, record.lab)
    if found and evidence:
        return replace(record, late_running=found.running), (
            f"{found.finding}, and {evidence}, so a sensor that is fitted to all the data takes "
            f"the unit to be off. To score it that way too, give {found.key}. {undo}",
        )
    return record, (found.suggestion,) if found else ()


def _confirmed(readings: Readings, lab: Lab) -> tuple[Shutdowns | None, str | None]:
    """The first candidate with evidence, and that evidence; else the first candidate."""
    candidates = find_shutdowns(readings)
    for found in candidates[:_CANDIDATES]:
        if evidence := _evidence(found.running, readings, lab):
            return found, evidence
    return next(iter(candidates), None), None


def _evidence(running: Running, readings: Readings, lab: Lab) -> str | None:
    """A lab and a pump may both keep working hours, so routine spells need more evidence."""
    off = is_off(readings, running)
    if off.all() or not off.any():
        return None
    expected = off.mean() * len(lab)
    paused = expected >= 3 and sampled_while_off(lab, readings, running).sum() <= expected / 5
    routine = off.mean() > _LONGEST or _keeps_hours(readings, off)
    moved, stopped, started = _changes(readings.values, off)
    if (paused or off.mean() <= _LONGEST) and moved.sum() >= max(3, 2 * len(moved) / 3):
        return "most tags were far from their range then"
    flows = np.array([bool(_FLOW.search(tag)) for tag in readings.tags])
    flows &= _usual(readings.values, ~off) > 0
    all_flows = (flows & stopped).sum() >= max(2, 2 * flows.sum() / 3)
    if all_flows and not routine:
        return "the other flows stopped too"
    if paused and not routine:
        return "the lab paused then"
    together = stopped.sum() >= 3 and not started and not (flows & ~stopped).any()
    if (paused or (together and not routine)) and _bear_on(readings, stopped, off, lab):
        return "the lab paused then" if paused else "other tags that bear on the target stopped too"
    return None


def _keeps_hours(readings: Readings, off: np.ndarray) -> bool:
    """Whether the spells begin at one time of day, or take up the weekends."""
    starts = readings.times[1:][off[1:] & ~off[:-1]]
    if not readings.clock.dated:
        gaps = np.diff(starts)
        return len(gaps) >= 3 and bool(np.median(np.abs(gaps / np.median(gaps) - 1)) < 0.1)
    weekend = (readings.times // DAY + 3) % 7 >= 5  # 1970 began on a Thursday
    alike = len(starts) >= 3 and abs(np.exp(2j * np.pi * (starts % DAY) / DAY).mean()) > 0.8
    return bool(alike or (off & weekend).sum() > 0.7 * max(weekend.sum(), off.sum()))


def _usual(values: np.ndarray, rows: np.ndarray, share: float = 0.5) -> np.ndarray:
    """Each tag's quantile in these rows; NaN where it has no reading."""
    chosen = np.flatnonzero(rows)
    ordered = np.sort(values[chosen[:: len(chosen) // _SAMPLE + 1]], axis=0)  # NaN goes last
    places = (share * (np.isfinite(ordered).sum(axis=0) - 1)).round().astype(int).clip(0)
    return ordered[places, np.arange(values.shape[1])]


def _changes(values: np.ndarray, off: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Of the tags that move, which leave their range in the spells; of all, which fall to zero;
    and whether one rises from zero, as a spare pump or another train does."""
    low, middle, high = (_usual(values, ~off, share) for share in (0.1, 0.5, 0.9))
    during = _usual(values, off)
    shift = np.abs(during - middle)
    moved = (shift > 1.5 * (high - low))[(shift > 0) | (np.isfinite(shift) & (high > low))]
    return moved, np.abs(during) < 0.1 * low, bool((np.abs(middle) < 0.1 * during).any())


def _bear_on(readings: Readings, tags: np.ndarray, off: np.ndarray, lab: Lab) -> bool:
    """Whether, while the unit runs, the tags' changes from one sample to the next explain the
    results' changes, by an F test at about the 0.01% level."""
    rows = (readings.times.searchsorted(lab.sampled, "right") - 1).clip(0)
    x = readings.values[rows][:, np.flatnonzero(tags)[:_CANDIDATES]]
    good = ~off[rows] & np.isfinite(x).all(axis=1)
    x, y = np.diff(x[good], axis=0), np.diff(lab.values[good])
    count, width = x.shape
    if not width or count < 3 * width + 8:
        return False
    left = ((y - x @ np.linalg.lstsq(x, y)[0]) ** 2).sum()
    return bool((y @ y - left) * (count - width) > (20 + 4 * width) * left)


def find_shutdowns(readings: Readings) -> list[Shutdowns]:
    """The tags that fall to nearly nothing for long spells, as a feed does; the likeliest first."""
    sample = readings[:: len(readings) // _SAMPLE + 1]
    candidates = []
    for tag, column in zip(sample.tags, sample.values.T.copy(), strict=True):
        good = np.isfinite(column)
        usual = np.quantile(column[good], 0.8) if good.any() else 0
        down, low = good & (np.abs(column) < 0.1 * usual), good & (column < 0.4 * usual)
        spells = (np.diff(down[good].astype(int), prepend=0) == 1).sum()
        if spells and down.sum() >= max(_SPELL_ROWS * spells, 0.8 * low.sum(), 0.003 * good.sum()):
            candidates.append((tag, 0.4 * usual, low))
    votes = np.sum([low for _, _, low in candidates], axis=0)  # a shutdown shows in several tags
    candidates.sort(
        key=lambda one: (
            -round(votes[one[2]].mean()),
            not _FLOW.search(one[0]),
            not _DRIVE.search(one[0]),
        )
    )
    return [Shutdowns(tag, float(f"{at:.2g}"), float(low.mean())) for tag, at, low in candidates]
