"""The condition under which the unit runs."""

import re
from collections.abc import Sequence

import numpy as np

from softsensor.data import names
from softsensor.data.options import parse_number, parse_range
from softsensor.data.record import Lab, Readings, Running
from softsensor.errors import SoftSensorError

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"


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
