"""Between the integer times of a record and the times and durations that people write."""

import numbers
import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import numpy as np

from softsensor.data.record import Clock, Readings
from softsensor.errors import SoftSensorError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

SECOND = 10**9
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
UNITS = {
    name: size
    for names, size in {
        "ms msec millisecond milliseconds": 10**6,
        "s sec secs second seconds": SECOND,
        "m min mins minute minutes": MINUTE,
        "h hr hrs hour hours": HOUR,
        "d day days": DAY,
        "w week weeks": 7 * DAY,
    }.items()
    for name in names.split()
}
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_TERM = r"(\d+\.?\d*|\.\d+)\s*([a-z]+)[\s,]*"


def parse_duration(text: object, clock: Clock, key: str = "lab_delay", row: int = 0) -> int:
    """`2h`, `1h30min`, `01:30:00`, or a number of rows, each `row` long if the data is dated."""
    spelled = str(text).strip().lower()
    if rows := re.fullmatch(r"(\d{1,9})(?:\.0*)?\s*(?:rows?)?", spelled):
        if clock.dated and not row and int(rows[1]):
            raise SoftSensorError(f"{key}={text} needs a unit, such as {rows[1]}min or {rows[1]}h.")
        duration = float(int(rows[1]) * (row if clock.dated else 1))
    elif not clock.dated:
        raise SoftSensorError(f"This data has no times. Give {key} as a whole number of rows.")
    else:
        spelled = re.sub(r"(\d+):(\d\d):([\d.]+)$", r"\1h\2m\3s", spelled)
        spelled = re.sub(r"(\d+):(\d\d)$", r"\1h\2m", spelled)
        terms = re.findall(_TERM, spelled)
        if not terms or re.sub(_TERM, "", spelled) or any(unit not in UNITS for _, unit in terms):
            raise SoftSensorError(
                f"{key}={text} is not a duration. Write it like 90s, 45min, 2h or 1d, "
                "or as a number of rows."
            )
        duration = sum(float(number) * UNITS[unit] for number, unit in terms)
    if duration > 3650 * DAY:
        raise SoftSensorError(f"{key}={text} is longer than the limit of ten years.")
    return round(duration)


def format_duration(duration: float, clock: Clock) -> str:
    """Such as `10min`, `1h 30min` or `4 rows`, to two units at most."""
    if not clock.dated:
        return f"{round(duration):,} row{'' if round(duration) == 1 else 's'}"
    sign, left = "-" if duration < 0 else "", abs(round(duration))
    terms: list[str] = []
    for name in ("d", "h", "min", "s"):
        count, left = divmod(left, UNITS[name])
        if count or terms:
            terms.append(f"{count}{name}" if count else "")
    return sign + (" ".join(terms[:2]).strip() or f"{left / SECOND:g}s")


def zone_of(name: str) -> tzinfo:
    if name.upper() in ("UTC", "Z"):
        return UTC
    offset = re.fullmatch(r"(?:UTC|GMT)?([+-])([01]?\d):?([0-5]\d)?", name, re.IGNORECASE)
    if offset:
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(size if offset[1] == "+" else -size)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise SoftSensorError(
            f"Unknown timezone {name!r}. Write it like Europe/Berlin, UTC or +01:00."
        ) from error


def format_offset(seconds: int) -> str:
    hours, minutes = divmod(abs(seconds) // 60, 60)
    return f"{'-' if seconds < 0 else '+'}{hours:02}:{minutes:02}"


def unfold(local: Any, clock: Clock) -> Any:
    """Local times to a record's times, which run on through each repeated autumn hour."""
    return local + HOUR * np.searchsorted(clock.folds, local, "right") if clock.folds else local


def parse_time(value: Any, clock: Clock, assume_zone: bool = False) -> int:
    """One time: ISO 8601 text, a datetime, a pandas or NumPy time, or a row number.

    A time with no offset is taken to be in the clock's zone if that is a named one, or with
    `assume_zone`.
    """
    if not clock.dated:
        if isinstance(value, numbers.Integral) or re.fullmatch(r"\d{1,18}(\.0*)?", str(value)):
            return int(str(value).partition(".")[0])
        raise SoftSensorError(f"This data has no times, so {value!r} must be a row number.")
    moment = _as_datetime(value)
    if moment.tzinfo is None and clock.zone is not None:
        if "/" not in clock.zone and not assume_zone:
            raise SoftSensorError(f"The data has a time zone, and {value} has none. Add an offset.")
        moment = moment.replace(tzinfo=zone_of(clock.zone))
    offset = moment.utcoffset()
    if offset is not None and clock.zone is None:
        raise SoftSensorError(f"The data is in local time, and {value} has a zone. Leave it off.")
    if hasattr(moment, "nanosecond"):  # a pandas time, whose value is in UTC
        time = moment.value  # type: ignore[attr-defined]
    else:
        since = moment.replace(tzinfo=None) - _EPOCH - (offset or timedelta())
        time = since // _MICROSECOND * 1000
    return int(unfold(time, clock))


def _as_datetime(value: Any) -> datetime:
    moment = value
    if isinstance(value, np.datetime64):
        moment = value.astype("datetime64[us]").item()
    elif isinstance(value, str | date) and not isinstance(value, datetime):
        try:
            moment = datetime.fromisoformat(str(value).strip())
        except ValueError:
            moment = None
    if not isinstance(moment, datetime) or not 1900 <= moment.year < 2100:
        raise SoftSensorError(f"{value!r} is not a time. Write it like 2024-03-29T14:30.")
    return moment


def to_pandas(times: np.ndarray, clock: Clock) -> "pd.Index":
    """An index named `time`, in the clock's zone, or named `row`."""
    import pandas as pd

    if not clock.dated:
        return pd.Index(times, name="row")
    index = pd.DatetimeIndex(_fold(times, clock), name="time")
    return index if clock.zone is None else index.tz_localize(UTC).tz_convert(zone_of(clock.zone))


def format_times(times: np.ndarray, clock: Clock) -> "pl.Series":
    """ISO 8601 text, with an offset only if the clock has a zone; or row numbers as text."""
    import polars as pl

    times = np.asarray(times, np.int64)
    if not clock.dated or not len(times):
        return pl.Series(times).cast(pl.String)
    fractions = {SECOND: "", 10**6: "%.3f", 1000: "%.6f", 1: "%.9f"}
    form = "%FT%T" + next(text for size, text in fractions.items() if not (times % size).any())
    if clock.zone is None:
        return pl.Series(_fold(times, clock)).dt.to_string(form)
    local = to_pandas(times, clock).tz_localize(None).to_numpy()
    offsets = pl.Series((local.view(np.int64) - times) // SECOND)
    suffixes = {offset: format_offset(offset) for offset in offsets.unique()}
    return pl.Series(local).dt.to_string(form) + offsets.replace_strict(suffixes)


def format_time(time: int, clock: Clock) -> str:
    """One time for a message."""
    text = str(format_times(np.array([time]), clock)[0])
    return text.replace("T", " ") if clock.dated else f"row {text}"


def format_period(times: np.ndarray, clock: Clock) -> str:
    return f"{format_time(times[0], clock)} to {format_time(times[-1], clock)}"


def usual_gap(times: np.ndarray) -> int:
    """The median gap between ascending times; 0 if there is none."""
    gaps = np.diff(times)
    middle = (len(gaps) - 1) // 2
    return int(np.partition(gaps, middle)[middle]) if len(gaps) else 0


def reading_gap(readings: Readings) -> int:
    """The usual gap between readings of one tag, which rows at odd times do not shorten."""
    head = readings[:20_000]
    good = np.isfinite(head.values)
    return usual_gap(head.times[good[:, good.sum(axis=0).argmax()]]) or usual_gap(head.times)


def _fold(times: np.ndarray, clock: Clock) -> np.ndarray:
    times = np.asarray(times, np.int64)
    if clock.folds:
        ends = np.array(clock.folds) + HOUR * np.arange(len(clock.folds))
        times = times - HOUR * np.searchsorted(ends, times, "right")
    return times.view("datetime64[ns]")
