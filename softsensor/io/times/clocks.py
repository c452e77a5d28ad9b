"""Times of day: 18:30:00 with any zone, or bare numbers such as 18, 18.5, 18.30, 1830 or 0.77."""

import numpy as np
import polars as pl

from softsensor.data.clock import DAY, HOUR, MINUTE, SECOND

_AFTER_COLON = (
    r"^(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60)(?:[.,:](?P<fraction>\d+))?)?\s*"
    r"(?:(?P<half>[AaPp])\.? ?[Mm]\.?)?\s*(?P<zone>Z|[A-Z]{3,4}|Uhr)?\s*"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?(?:\[.*\])?$"
)


def as_numbers(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        cells = cells.str.strip_chars().str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False)


def time_of_day(cells: pl.Series) -> np.ndarray | None:
    """Nanoseconds since midnight, or NaN; None if the numbers are no times of day.

    Of the ways to read them that stay within a day, the first that spaces them evenly is taken,
    or else the first.
    """
    numbers = as_numbers(cells).to_numpy()
    distinct, first = np.unique(numbers, return_index=True)
    first = first[np.isfinite(distinct)]
    text = cells.gather(first).cast(pl.String).str.strip_chars()
    whole = not (numbers[first] % 1).any()
    hhmm, hhmmss = _sexagesimal(numbers * 100), _sexagesimal(numbers)
    if text.str.contains(r"^0\d{3,5}$").any():
        ways = [hhmm if text.str.len_chars().max() == 4 else hhmmss]
    elif whole:
        ways = [numbers * HOUR, hhmm, hhmmss, numbers * MINUTE, numbers * SECOND]
    else:
        ways = [numbers * HOUR, _sexagesimal(numbers * 10**4)]
        ways = [numbers * DAY, *ways[:: -1 if text.str.contains(r"[.,]\d\d$").all() else 1]]
    ways = [np.round(way / SECOND) * SECOND for way in ways]
    ways = [way for way in ways if len(first) and ((way[first] >= 0) & (way[first] <= DAY)).all()]
    return max(ways, key=lambda way: len(np.unique(np.diff(way[first]))) <= 1, default=None)


def _sexagesimal(numbers: np.ndarray) -> np.ndarray:
    """183000 is 18:30:00. NaN where the minutes or the seconds pass 59."""
    digits = np.round(numbers, 6)
    hours, minutes, seconds = digits // 10**4, digits // 100 % 100, digits % 100
    nanos = hours * HOUR + minutes * MINUTE + seconds * SECOND
    return np.where((minutes < 60) & (seconds < 60), nanos, np.nan)


def after_the_hour(tails: pl.Series) -> pl.DataFrame:
    """What follows the hour: nanoseconds past it, 0 for AM or 12 for PM, and the offset."""

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False)

    fraction = ("0." + pl.col("fraction")).cast(pl.Float64, strict=False).fill_null(0)
    seconds = number("second").fill_null(0) + fraction
    east = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    offset = east * (number("hours") * 3600 + number("minutes").fill_null(0) * 60)
    in_utc = pl.when(pl.col("zone").is_in(["Z", "UTC", "GMT"])).then(0.0)
    return (
        tails.str.extract_groups(_AFTER_COLON)
        .struct.unnest()
        .select(
            nanos=number("minute") * MINUTE + (seconds * SECOND).round(),
            half=12 * (pl.col("half").str.to_lowercase() == "p").cast(pl.Float64),
            offset=pl.coalesce(offset, in_utc),
        )
    )
