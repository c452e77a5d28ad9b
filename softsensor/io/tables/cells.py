"""Telling numbers, dates and words apart in a few cells, to work out a table's layout."""

import re
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import Any, Literal

from softsensor.io.times.dates import meanings

Kind = Literal["empty", "number", "date", "clock", "text"]

_FIRST_REAL_YEAR = 1903  # earlier dates are durations, which a sheet shows as times of day
_NUMBER = re.compile(
    r"[<>≤≥]?=?\s*[-+−(]?(\d+([.,' \xa0\u202f]\d{3})*[.,]?\d*|[.,]\d+)(e[-+]?\d+)?[-)%]?", re.I
)
_CLOCK = re.compile(
    r"(?:(?<=\d)[T_]|(?<![\d:]))\d{1,4}:\d\d(?::\d\d(?:[.,:]\d+)?)?"
    r"\s*(?:[ap]\.? ?m\.?)?\s*(?:(?-i:Z|[A-Z]{3,4})\b|uhr)?\s*(?:[+-]\d\d?:?\d?\d?\b)?(?:\[.*\])?",
    re.I,
)
DATE_BEFORE_COLON = r"^(\d+[A-Za-z]{3}\d+|\d+/[A-Za-z]{3}/\d{4}):"  # 29MAR2024:14:30
DOTTED_CLOCK = r"^([01]?\d|2[0-4])(?:[.-]([0-5]\d)[.-]([0-5]\d(?:[.,]\d+)?)|h([0-5]\d))$"
WHOLE_HOUR = r"(?i)^([01]?\d|2[0-4]) ?([ap]m|uhr)$"
# Clocks with no colon: 14.30.00, 14h30 and 143000, each after a date.
_BARE_CLOCK = r"^(.*\d)[ T_]+(\d\d?)[.h-]?(\d\d)(?:[.-]?(\d\d))?(Z?)$"


def kind_of(cell: str) -> Kind:
    """`date` is a date with or without a time of day; `clock` is a time of day alone."""
    return "number" if cell.replace(".", "", 1).isdecimal() else _kind_of(cell)


@lru_cache(maxsize=2**14)
def _kind_of(cell: str) -> Kind:
    cell = cell.strip()
    if not cell:
        return "empty"
    if len(cell) > 60:
        return "text"
    if _NUMBER.fullmatch(cell):
        return "number"
    rest = _CLOCK.sub(" ", re.sub(DATE_BEFORE_COLON, r"\1 ", cell), count=1).strip()
    if not rest:
        return "clock"
    bare = re.match(_BARE_CLOCK, cell)
    if meanings(rest) or (bare and meanings(bare[1])):
        return "date"
    return "clock" if re.match(DOTTED_CLOCK, cell) or re.match(WHOLE_HOUR, cell) else "text"


def as_text(value: Any) -> str:
    """A typed cell, as text that reads back to the same value."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, float):
        text = repr(float(value)).removesuffix(".0")
        return text + "0" if text[-4:-3] == "." and "e" not in text else text  # not 1.234 = 1234
    if type(value) in (date, datetime) and 1900 <= value.year < _FIRST_REAL_YEAR:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        # A sheet counts from 0 January 1900, and gives that year a 29 February.
        value = moment - datetime(1899, 12, 31 if moment < datetime(1900, 3, 1) else 30)
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    if isinstance(value, datetime) and value.microsecond % 10**6 in (1000, 999_000):
        value = (value + timedelta(milliseconds=1)).replace(microsecond=0)  # a sheet's rounding
    return str(value)
