"""When the unit runs: the user's condition, or one that the data shows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from softsensor.data.files import names
from softsensor.data.options import parse_number, parse_range
from softsensor.data.record import Lab, Readings, Record, Running
from softsensor.errors import SoftSensorError

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_FLOW = re.compile(r"(?i)feed|flow|load|speed|power|\bF[ITC]|^\d*F[ITC]")
_SPELL_ROWS = 6


@dataclass(frozen=True)
class Shutdowns:
    tag: str
    level: float  # the tag is above this while the unit runs
    share: float  # of the rows

    @property
    def finding(self) -> str:
        return f"{self.tag!r} is near zero in {self.share:.1%} of the rows"

    @property
    def key(self) -> str:
        return f"'running={self.tag}>{self.level:g}'"

    @property
    def suggestion(self) -> str:
        return f"{self.finding}. If the unit is down then, give {self.key}."


def parse_running(text: str, tags: Sequence[str]) -> Running | None:
    """`FI102>50`, `FI102<=80`, `50<FI102<80`, `FI102=50..80`, `Pump=1` or `none`."""
    if text.lower() == "none":
        return None
    parts = re.fullmatch(
        rf"\s*(?:({_NUMBER})\s*(<=?))?\s*(.+?)\s*([<>]=?|==?)\s*([^<>=]+?)\s*", text
    )
    if not parts:
        raise SoftSensorError(
            f"Write running like 'FI102>50' or 'FI102=50..80', not like {text!r}."
        )
    start, start_sign, name, sign, value = parts.groups()
    tag = tags[names.require("running tag", name, tags)]
    if ".." in value:
        lower, upper = parse_range(value, "running")
        return Running(tag, -np.inf if lower is None else lower, np.inf if upper is None else upper)

    def bound(text: str, sign: str, inward: float) -> float:
        number = parse_number(text, "running")
        return number if "=" in sign else float(np.nextafter(number, inward))

    lower = bound(start, start_sign, np.inf) if start else -np.inf
    return Running(
        tag,
        lower if sign[0] == "<" else bound(value, sign, np.inf),
        np.inf if sign[0] == ">" else bound(value, sign, -np.inf),
    )


def is_off(readings: Readings, running: Running) -> np.ndarray:
    """For each row, whether the tag's last reading was outside its bounds."""
    values = readings.values[:, readings.tags.index(running.tag)]
    last = values[np.maximum.accumulate(np.isfinite(values) * np.arange(len(values)))]
    return (last < running.lower) | (last > running.upper)


def sampled_while_off(lab: Lab, readings: Readings, running: Running) -> np.ndarray:
    rows = readings.times.searchsorted(lab.sampled, "right")
    return np.append(False, is_off(readings, running))[rows]


def with_shutdowns(record: Record) -> tuple[Record, tuple[str, ...]]:
    """Sets a running condition if the lab, too, paused while a tag was near zero. Else suggests it.

    Only the training period is evidence.
    """
    readings = record.readings[: record.readings.times.searchsorted(record.test_start)]
    if found := find_shutdowns(readings):
        running = Running(found.tag, float(np.nextafter(found.level, np.inf)))
        lab = record.lab[record.lab.sampled < record.test_start]
        expected = is_off(readings, running).mean() * len(lab)
        if expected >= 3 and sampled_while_off(lab, readings, running).sum() <= expected / 5:
            note = (
                f"{found.finding} before the held-out period, and the lab paused then, so the "
                f"unit is taken to be off: {found.key}. To keep those rows, give running=none."
            )
            return replace(record, running=running), (note,)
    found = find_shutdowns(record.readings)
    return record, (found.suggestion,) if found else ()


def find_shutdowns(readings: Readings) -> Shutdowns | None:
    """From a tag that falls to nearly nothing for long spells, as a feed does."""
    sample = readings[:: len(readings) // 10_000 + 1]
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
