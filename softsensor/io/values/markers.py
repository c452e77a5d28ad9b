"""Numbers that stand for "no value": those named, well-known ones, and those many tags share."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from softsensor.data import names
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions, parse_number
from softsensor.data.record import HUGE

_USUAL_SENTINELS = (-999, -999.25, -999.9, -9999, -9999.9, -9999.99, -32768, -99999, -999999)
_FEWEST_LEVELS = 6  # a tag with fewer is a state or a setting, whose steps may be of any size
_FAR = 3  # a high marker lies so many times a tag's range above it
_WITNESSES = 3  # tags that must show a marker, or half of all tags if that is fewer


def sentinels_of(tag: str, hints: Mapping[str, Any]) -> list[float]:
    """Each also as a historian of 32-bit values exports it."""
    real = hints.get("real_values", {}).get(tag, ())
    codes = [code for code in hints.get("sentinels", ()) if code not in real]
    return codes + np.array(codes, np.float32).tolist()


def blank_sentinels(
    values: np.ndarray, options: DataOptions, notes: Notes, tags: Sequence[str] = ()
) -> None:
    """Make missing, in place: the sentinels known, infinities, and a lone, far-off -9999."""
    if not values.size:
        return
    detect = not names.is_none(options.sentinels)
    items = [part for item in options.sentinels for part in item.split(",")] if detect else []
    _remember([parse_number(item, "sentinels") for item in items], notes)
    lows, highs = np.fmin.reduce(values), np.fmax.reduce(values)
    for at, (column, low, high) in enumerate(zip(values.T, lows, highs, strict=True)):
        codes = sentinels_of(tags[at] if tags else "", notes.hints)
        codes = [code for code in codes if low <= code <= high]
        if not codes and low > -HUGE and high < HUGE and low not in _USUAL_SENTINELS:
            continue
        bad = np.isin(column, codes) | (np.abs(column) >= HUGE)
        rest = column[~bad & (column > low)]
        if detect and low in _USUAL_SENTINELS and len(rest) and rest.min() > low / 2:
            bad |= column == low
            _remember([float(low)], notes)
        shown = map("{:g}".format, np.unique(column[bad]))
        notes.count("Sentinels, read as missing", bad.sum(), shown)
        column[bad] = np.nan


def _remember(codes: list[float], notes: Notes) -> None:
    notes.hints["sentinels"] = sorted({*codes, *notes.hints.get("sentinels", ())})


def learn_markers(
    ranges: Mapping[str, tuple[float, float]], column: Callable[[str], np.ndarray], notes: Notes
) -> bool:
    """Remember each number that is the far-off extreme of many tags, and say if there is one.

    `ranges` holds each tag's lowest and highest value, and `column` gives all its values. Zero is
    no marker, since that is what a plant at rest reads, and neither is 100%.
    """
    needed = max(2, min(_WITNESSES, (len(ranges) + 1) // 2))
    extremes = Counter(low for low, _ in ranges.values() if low <= -1)
    extremes += Counter(high for _, high in ranges.values() if high > 100)
    found = False
    for code in (code for code, count in extremes.items() if count >= needed):
        within = [tag for tag, (low, high) in ranges.items() if low <= code <= high]
        shares = {
            tag: (own == code).sum() / np.isfinite(own).sum()
            for tag in within
            if code in ranges[tag] and _stands_out(code, own := column(tag))
        }
        if len(shares) < needed:
            continue
        found = True
        _remember([code], notes)
        notes.add(f"Many tags read exactly {code:g} at times, taken as no value (see sentinels).")
        for tag in within:
            if tag not in shares and _is_real(code, column(tag)):
                real = notes.hints.get("real_values", {})
                notes.hints["real_values"] = real | {tag: [*real.get(tag, ()), code]}
    return found


def _stands_out(code: float, values: np.ndarray) -> bool:
    rest = values[np.isfinite(values) & (values != code)]
    if len(np.unique(rest[:: len(rest) // 10_000 + 1])) < _FEWEST_LEVELS:
        return False
    low, usual_low, usual_high, high = np.quantile(rest, [0, 0.05, 0.95, 1])
    if code < 0:
        return bool(low >= 0 or low - code > max(usual_high - usual_low, -code / 2))
    return bool(code - high > max(_FAR * (usual_high - usual_low), code / 2))


def _is_real(code: float, values: np.ndarray) -> bool:
    """Whether a tag passes through the number, and reads it no more often than others near it."""
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    near = np.argsort(np.abs(levels - code))[:_FEWEST_LEVELS]
    if levels[near[0]] != code:
        return True
    spread = np.ptp(levels[near])
    beside = len(near) > 1 and abs(levels[near[1]] - code) <= min(spread * 0.6, abs(code) / 10)
    return bool(beside and counts[near[0]] <= 3 * counts[near[1:]].max())
