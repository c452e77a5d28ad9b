"""Finds the results in a column that a historian has filled with straight lines between them."""

from itertools import pairwise

import numpy as np

from softsensor.data.clock import usual_gap

_LEAST_ROWS, _LEAST_CORNERS = 50, 5
_PIECE = 2000  # rows that are searched at once, and that decide for a long column
# Lines that miss the corners fit this much worse. Smooth curves reach 3.4, or 2 at even knots.
_SHARP, _SHARP_IF_EVEN = 4, 2.5
_CHANCE = 1e-3  # that a rough series has so long an exact line by itself


def corners(times: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """The rows at which the values bend, if they are straight between to within their rounding."""
    if len(values) < _LEAST_ROWS:
        return None
    x, unit = (times - times[0]) / usual_gap(times), _rounding(values)
    if np.mean(_off_line(x, values) <= 1.01 * unit) < 0.5:
        return None
    if len(x) > 2 * _PIECE and corners(times[:_PIECE], values[:_PIECE]) is None:
        return None
    knots = _knots(x, values, unit)
    sharpness = _sharpness(x, values, knots, unit)
    if sharpness > _SHARP_IF_EVEN and (even := _on_schedule(x, values, knots, unit)) is not None:
        moving = np.flatnonzero(np.diff(values))  # the ends may repeat the nearest result
        slack = (even[1] - even[0]) / 2
        return even[(even > moving[0] - slack) & (even < moving[-1] + 1 + slack)]
    return knots[1:-1] if sharpness > _SHARP else None


def in_stretches(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """In a rough series, which rows lie inside a sloping line that bridges missing results."""
    inside = np.zeros(len(values), bool)
    if len(values) < _LEAST_ROWS:
        return inside
    off, unit = _off_line((times - times[0]) / usual_gap(times), values), _rounding(values)
    straight = (off <= 1.01 * unit) & (np.abs(values[2:] - values[:-2]) > 4 * unit)
    if np.median(off) > 20 * unit:
        runs = np.cumsum(~straight)
        lengths = np.bincount(runs, straight)
        by_chance = max(np.mean(lengths == 1), 0.005)  # coarse readings line up more often
        inside[1:-1] = straight & (len(values) * by_chance ** lengths[runs] < _CHANCE)
    return inside


def _rounding(values: np.ndarray) -> float:
    """The last decimal place, but no finer than a historian's 32-bit numbers."""
    probe, finest = values[:: len(values) // 1000 + 1], 2.5e-7 * np.abs(values).max()
    places = (n for n in range(10) if (np.abs(probe.round(n) - probe) <= finest).all())
    return float(max(10.0 ** -next(places, 99), finest))


def _off_line(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """How far each inner value lies from the line through its two neighbours."""
    share = (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
    return np.abs(y[1:-1] - y[:-2] - share * (y[2:] - y[:-2]))


def _misfit(x: np.ndarray, y: np.ndarray, knots: np.ndarray | list[int]) -> np.ndarray:
    return y - np.interp(x, x[knots], y[knots])


def _knots(x: np.ndarray, y: np.ndarray, unit: float) -> np.ndarray:
    """Few rows, with both ends, whose lines pass within `unit` of all values (Douglas-Peucker)."""

    def misfit(first: int, last: int, *between: int) -> np.ndarray:
        rows = slice(first, last + 1)
        return np.abs(_misfit(x[rows], y[rows], [0, *(at - first for at in between), -1]))

    found = [*range(0, len(x) - 1, _PIECE), len(x) - 1]
    pieces = list(pairwise(found))
    while pieces:
        first, last = pieces.pop()
        if (off := misfit(first, last)).max() > 1.01 * unit:
            found.append(first + int(off.argmax()))
            pieces += [(first, found[-1]), (found[-1], last)]
    found.sort()
    knots = [0]
    for at, following in pairwise(found[1:]):  # rounding adds some knots, and moves some
        if misfit(knots[-1], following).max() > 1.01 * unit:
            near = range(max(at - 2, knots[-1] + 1), min(at + 3, following))
            knots.append(min(near, key=lambda row: (misfit(knots[-1], following, row) ** 2).sum()))
    return np.array([*knots, len(x) - 1])


def _sharpness(x: np.ndarray, y: np.ndarray, knots: np.ndarray, unit: float) -> float:
    """The misfit of lines between the middles of the segments, over that of the segments."""
    if len(knots) < _LEAST_CORNERS + 2 or np.mean(np.diff(knots) == 1) > 0.25:
        return 0.0
    middles = np.concatenate([knots[:1], (knots[1:] + knots[:-1]) // 2, knots[-1:]])
    fit, missed = (_misfit(x, y, rows).std() for rows in (knots, middles))
    return float(missed / max(fit, 0.3 * unit))  # rounding alone scatters by 0.3 units


def _on_schedule(x: np.ndarray, y: np.ndarray, knots: np.ndarray, unit: float) -> np.ndarray | None:
    """Evenly spaced rows whose lines fit too. They find the corners that rounding has hidden."""
    steps = np.round(x).astype(np.int64)
    gaps = np.diff(steps[knots])
    counts = np.bincount(gaps[(gaps >= max(2, 0.6 * np.median(gaps))) & (gaps < _PIECE)])
    for period in np.argsort(-counts, kind="stable")[: min(5, np.count_nonzero(counts))]:
        rows = np.flatnonzero(steps % period == np.bincount(steps[knots] % period).argmax())
        if len(rows) > 1 and np.abs(_misfit(x, y, rows)[rows[0] : rows[-1]]).max() <= 1.01 * unit:
            return rows
    return None
