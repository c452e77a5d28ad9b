"""Live values as numbers, by the rules that hold for the cells of a file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from softsensor.data import names
from softsensor.data.record import HUGE
from softsensor.io.values.markers import sentinels_of
from softsensor.io.values.spelling import STATES, parse, result_below
from softsensor.io.values.units import SAME, TARGET, Conversion, known_unit, suffix_conversion


def as_readings(
    values: Sequence[Any],
    hints: Mapping[str, Any],
    tags: Sequence[str] = (),
    conversions: Mapping[int, Conversion] | None = None,
) -> np.ndarray:
    """NaN for None, status words, infinities and the sentinels of training.

    `tags` says whose each value is; with none, they are the target's. `hints` is what the sensor
    remembers of its files.
    `conversions` holds, by place, those of values that come in another unit than the sensor's.
    """
    tags = tags or [TARGET] * len(values)
    pairs = zip(values, tags, strict=True)
    numbers = np.array([v if type(v) is float else _number(v, tag, hints) for v, tag in pairs])
    numbers[np.abs(numbers) >= HUGE] = np.nan
    for code in hints.get("sentinels", ()):
        for at in np.flatnonzero((numbers == code) | (numbers == float(np.float32(code)))).tolist():
            if numbers[at] in sentinels_of(tags[at], hints):
                numbers[at] = np.nan
    for at, (scale, shift) in (conversions or {}).items():
        if not (isinstance(values[at], str) and parse(values[at], ".").suffix):
            numbers[at] = scale * numbers[at] + shift
    return numbers


def _number(value: Any, tag: str, hints: Mapping[str, Any]) -> float:
    if isinstance(value, str):
        return _from_text(value.strip(), tag, hints)
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def _from_text(text: str, tag: str, hints: Mapping[str, Any]) -> float:
    if text.lower() in STATES:
        return STATES[text.lower()] if tag in hints.get("switches", [tag]) else np.nan
    # As in a file that shows no other mark, a point is decimal: Python writes numbers so.
    number, suffix, limit = parse(text, hints.get("decimal", ".") if "," in text else ".")
    number = _with_suffix(number, suffix, tag, hints) if suffix else number
    return result_below(number, hints) if tag == TARGET and limit[:1] in ("<", "≤") else number


def _with_suffix(number: float, suffix: str, tag: str, hints: Mapping[str, Any]) -> float:
    unit = known_unit(tag, hints)
    change = suffix_conversion(suffix, unit, with_units=suffix.islower())
    if change is None and not unit and names.UNIT.fullmatch(suffix):
        change = SAME
    return np.nan if change is None else change[0] * number + change[1]
