"""From times as written to a record's times: date order, zones and summer time."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta, tzinfo
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from softsensor.data.clock import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    format_offset,
    format_time,
    to_pandas,
    unfold,
    usual_gap,
    zone_of,
)
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock
from softsensor.errors import SoftSensorError
from softsensor.io.historian.fragment import Fragment
from softsensor.io.times.dates import choose_order
from softsensor.io.times.stamps import MISSING

_LOCAL = Clock(dated=True)
_ONE_HOUR = timedelta(hours=1)


def place(
    parts: Sequence[Fragment],
    options: DataOptions,
    notes: Notes,
    clock: Clock | None = None,
    lab_within: np.ndarray | None = None,
) -> tuple[list[np.ndarray], Clock]:
    """Each part's times, `MISSING` where there is none, and their clock.

    `clock` is that of the data which these parts join. For lab results, `lab_within` holds the
    times of the readings, or none if they are not at hand.
    """
    is_lab = lab_within is not None
    kinds = {part.stamps.kind in ("date", "elapsed") for part in parts}
    if len(kinds | ({clock.dated} if clock else set())) > 1:
        undated = [part.source for part in parts if part.stamps.kind in ("count", "row")]
        key = "lab_time" if is_lab and undated else "time"
        lacks, has = (
            (undated[0], "the other data") if undated else ("the other data", parts[0].source)
        )
        raise SoftSensorError(
            f"No times were found in {lacks}, and there are some in {has}. "
            f"Name the time column with {key}=NAME; in Python, put the times in the index."
        )
    if kinds == {False}:
        return _row_numbers(parts, notes), Clock()

    key = "lab_date_order" if is_lab and options.lab_date_order else "date_order"
    period = None
    if lab_within is not None and len(lab_within):
        period = int(lab_within[0] // DAY) - 1, int(lab_within[-1] // DAY) + 1
    dates = dict.fromkeys(text for part in parts for text in part.stamps.dates)
    order = choose_order(dates, sum(map(len, parts)), getattr(options, key), key, notes, period)
    written = [part.stamps.local(order) for part in parts]

    zone = (is_lab and options.lab_timezone) or options.timezone
    clock = clock or Clock(dated=True, zone=options.timezone or _own_zone(parts))
    if zone:
        zone_of(zone)
    if clock.zone is None and is_lab and options.lab_timezone and not options.timezone:
        raise SoftSensorError("lab_timezone needs timezone too, for the readings.")
    repeats = [
        _repeated_hours(part, local, zone) for part, local in zip(parts, written, strict=True)
    ]
    if not is_lab and (folds := {end for _, ends in repeats for end in ends}):
        when = ", ".join(format_time(end - HOUR, _LOCAL) for end in sorted(folds))
        notes.add(
            f"The hour from {when} comes twice, as summer time ends. Row order tells them apart."
        )
        if clock.zone is None:
            clock = replace(clock, folds=tuple(sorted({*clock.folds, *folds})))
    times = [
        _absolute(part, local, second, clock, zone, notes)
        for part, local, (second, _) in zip(parts, written, repeats, strict=True)
    ]
    return times, clock


def _row_numbers(parts: Sequence[Fragment], notes: Notes) -> list[np.ndarray]:
    times: list[np.ndarray] = []
    for part in parts:
        nanos, size = part.stamps.nanos, SECOND
        valid = nanos != MISSING
        if part.stamps.kind == "count":
            size = notes.hints.setdefault("row_size", usual_gap(np.unique(nanos[valid])) or SECOND)
        rows = np.where(valid, (nanos + size // 2) // size, MISSING)
        follows = times and len(rows) and len(times[-1]) and part.stamps.kind == "row"
        if follows and rows[0] == times[0][0] and set(part.tags) & set(parts[0].tags):
            rows[valid] += times[-1].max() + 1 - rows[0]  # each file counts from the start
        times.append(rows)
    return times


def _own_zone(parts: Sequence[Fragment]) -> str | None:
    """The zone that the times state: its name, its one offset, or UTC if offsets vary."""
    stamps = [part.stamps for part in parts]
    offsets = {
        offset
        for one in stamps
        if one.offsets is not None
        for offset in np.unique(one.offsets[np.isfinite(one.offsets)]).tolist()
    }
    if not offsets:
        return None
    only = format_offset(int(min(offsets))) if len(offsets) == 1 and any(offsets) else "UTC"
    return stamps[0].zone or only


def _absolute(
    part: Fragment,
    local: np.ndarray,
    second: np.ndarray,
    clock: Clock,
    zone: str | None,
    notes: Notes,
) -> np.ndarray:
    valid = local != MISSING
    offsets = part.stamps.offsets
    aware = valid & (np.isfinite(offsets) if offsets is not None else False)
    naive = valid & ~aware
    if zone is None and (aware if clock.zone is None else naive).any():
        has, lacks = (
            (part.source, "the other data") if aware.any() else ("The other data", part.source)
        )
        raise SoftSensorError(
            f"{has} has times with a zone, and {lacks} has times with none. "
            "Say which zone those are in, such as timezone=Europe/Berlin or timezone=UTC."
        )
    times = local.copy()
    if offsets is not None:
        times[aware] -= offsets[aware].astype(np.int64) * SECOND
    if clock.zone is not None:
        if zone and naive.any():
            times[naive] = _localize(local[naive], second[naive], zone, notes)
        return times
    if aware.any():  # a sensor trained on local times, and new data with a zone
        here = (
            to_pandas(times[aware], Clock(True, zone)).tz_localize(None).to_numpy().view(np.int64)
        )
        second = second.copy()
        second[aware] = _localize(here, np.zeros(len(here), bool), str(zone), notes) != times[aware]
        times[aware] = here
    if clock.folds:
        second = second & np.isin((times // HOUR + 1) * HOUR, clock.folds)
        times[valid] = unfold(times[valid], clock) + HOUR * second[valid]
    return times


def _localize(local: np.ndarray, second: np.ndarray, zone: str, notes: Notes) -> np.ndarray:
    index = to_pandas(local, _LOCAL).tz_localize(
        zone_of(zone), ambiguous=~second, nonexistent="NaT"
    )
    skipped = np.unique(local[index.isna()])
    if len(skipped) > 2:
        raise SoftSensorError(
            f"The time {format_time(skipped[0], _LOCAL)} does not exist in {zone}, which skips "
            "that hour. If these times ignore summer time, give an offset: timezone=+01:00."
        )
    return index.tz_convert(None).to_numpy().view(np.int64)


def _repeated_hours(
    part: Fragment, local: np.ndarray, zone: str | None
) -> tuple[np.ndarray, list[int]]:
    """Which rows lie in the second pass of an autumn hour, and when each such hour ends."""
    second = np.zeros(len(local), bool)
    steps = np.diff(local)
    if part.stamps.offsets is not None or (steps > 0).all() or (steps < 0).all():
        return second, []
    if part.stamps.kind != "date" or not (local[local != MISSING] % DAY).any():
        return second, []
    newest_first = (steps < 0).sum() > (steps > 0).sum()
    hours = local // HOUR
    counts = dict(pl.Series(hours[local != MISSING]).value_counts().rows())
    back = (steps > 0 if newest_first else steps < 0) & (np.diff(hours) == 0)
    stepped_back = set(hours[1:][back].tolist())
    ends = []
    for hour, count in counts.items():
        beside = min((counts[one] for one in (hour - 1, hour + 1) if one in counts), default=0)
        at_an_end = hour in stepped_back and not (hour - 1 in counts and hour + 1 in counts)
        if not ((count >= max(2, 1.5 * beside) or at_an_end) and may_repeat(hour, zone)):
            continue
        rows = np.flatnonzero(hours == hour)[:: -1 if newest_first else 1]
        keys = np.zeros(len(rows), int) if part.keys is None else part.keys[rows]
        groups = [rows[keys == key] for key in np.unique(keys)]
        later = [group[_second_pass(local[group])] for group in groups]
        if any(
            _differs(part, local, group, again) for group, again in zip(groups, later, strict=True)
        ):
            second[np.concatenate(later)] = True
            ends.append((hour + 1) * HOUR)
    return second, ends


@lru_cache(maxsize=1024)
def may_repeat(hour: int, zone: str | None) -> bool:
    """Whether this local hour since 1970 comes twice in the zone; with none, in any zone."""
    local = datetime(1970, 1, 1) + timedelta(hours=hour, minutes=30)
    zones = [zone_of(zone)] if zone else _all_zones()
    return any(
        one.utcoffset(local) == (one.utcoffset(local.replace(fold=1)) or timedelta()) + _ONE_HOUR
        for one in zones
    )


@cache
def _all_zones() -> list[tzinfo]:
    return [ZoneInfo(name) for name in available_timezones()]


def _second_pass(times: np.ndarray) -> np.ndarray:
    """All after the one step back; or, in a sorted export, the second of each pair."""
    steps = np.diff(times, prepend=times[0] - 1)
    back = np.flatnonzero(steps < 0)
    if len(back) == 1 and -steps[back[0]] >= 20 * MINUTE:
        return np.arange(len(times)) >= back[0]
    return (steps == 0) & (not len(back) and 2 * (steps == 0).sum() == len(times))


def _differs(part: Fragment, local: np.ndarray, rows: np.ndarray, again: np.ndarray) -> bool:
    """Whether the second pass is more than a copy of the first."""
    first = {local[row]: row for row in np.setdiff1d(rows, again)}
    pairs = [(first[local[row]], row) for row in again if local[row] in first]
    same = all(np.array_equal(part.values[a], part.values[b], equal_nan=True) for a, b in pairs)
    return len(again) > 0 and not (pairs and same)
