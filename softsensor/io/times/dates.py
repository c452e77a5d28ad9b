"""Calendar dates in any usual spelling, read in one order of day and month."""

import re
from collections.abc import Iterable
from datetime import date
from functools import lru_cache

from softsensor.data.notes import Notes
from softsensor.errors import SoftSensorError

ORDERS = ("dmy", "mdy", "ymd")
FIRST_YEAR, LAST_YEAR = 1900, 2099

# English, German, French, Spanish, Portuguese, Italian and Dutch, by their first letters.
_MONTH_NAMES = (
    "jan jän ene gen,feb fév fev,mar mär mrz mrt maa,apr avr abr,may mai mag mei,jun juin giu,"
    "jul juil lug,aug aoû aou ago,sep set,oct okt out ott,nov,dec dez déc dic"
)
_MONTHS = {
    start: month
    for month, starts in enumerate(_MONTH_NAMES.split(","), start=1)
    for start in starts.split()
}
_WEEKDAY = re.compile(r"^[^\W\d]{2,}\.?(,\s*|\s+(?=[^\W\d]|\d+[./-]\d+[./-]))")
_FILLER = re.compile(r"(?<=\d)(st|nd|rd|th|er)\b|\b(de|of|at|um)\b|[年月日년월일]")
_EPOCH = date(1970, 1, 1).toordinal()


@lru_cache(maxsize=2**16)
def meanings(text: str) -> dict[str, int]:
    """Days since 1970 under each order that can read the text; empty if it is no date.

    A date that says its own order, such as 2024-03-29 or 29 March 2024, reads alike under all.
    """
    text = _FILLER.sub(" ", _WEEKDAY.sub("", text.strip().lower()))
    if re.fullmatch(r"\d{8}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    tokens = re.findall(r"[0-9]+|[^\W\d]+|[^\s\w./,'-]", text)
    if len(tokens) != 3:
        return {}
    layouts = {order: order for order in ORDERS}
    if len(tokens[0]) == 4 and tokens[0].isdecimal():
        layouts = dict.fromkeys(ORDERS, "ymd")
    elif tokens[0].isalpha():
        layouts = dict.fromkeys(ORDERS, "mdy")
    elif tokens[1].isalpha():
        layouts = dict.fromkeys(ORDERS, "dmy")
    days = {order: _day(dict(zip(layouts[order], tokens, strict=True))) for order in ORDERS}
    return {order: day for order, day in days.items() if day is not None}


def _day(parts: dict[str, str]) -> int | None:
    name = parts["m"]
    try:
        month = _MONTHS.get(name[:4]) or _MONTHS.get(name[:3]) or int(name)
        year = int(parts["y"])
        if len(parts["y"]) == 2:
            year += 2000 if year < 70 else 1900
        day = date(year, month, int(parts["d"]))
    except (ValueError, OverflowError):
        return None
    return day.toordinal() - _EPOCH if FIRST_YEAR <= year <= LAST_YEAR else None


def choose_order(
    texts: Iterable[str],
    rows: int,
    given: str | None,
    key: str,
    notes: Notes,
    period: tuple[int, int] | None = None,
) -> str:
    """The one order for all these dates, which are those of so many rows.

    `period` holds the first and last day of the readings, which lab results should fall within.
    """
    if given is not None and given.lower() not in ORDERS:
        raise SoftSensorError(f"{key}={given} is unknown. Use dmy, mdy or ymd.")
    dates = {text: days for text in texts if (days := meanings(text))}
    open_dates = [text for text, days in dates.items() if not _says_its_order(days)]
    if not open_dates:
        return "ymd"
    orders = [given.lower()] if given else list(ORDERS)
    possible = [order for order in orders if all(order in dates[text] for text in open_dates)]
    if not possible:
        best = max(orders, key=lambda order: sum(order in dates[text] for text in open_dates))
        misfits = [text for text in open_dates if best not in dates[text]]
        if not given:
            raise SoftSensorError(
                f"The dates mix two orders: most are {best}, and {misfits[0]!r} is not. "
                f"Correct them, or give {key}={best} to leave such rows out."
            )
        if 5 * len(misfits) > len(open_dates):
            other = "" if key.startswith("lab") else " The lab's can be set by lab_date_order."
            raise SoftSensorError(f"The date {misfits[0]!r} does not fit {key}={given}.{other}")
        return best
    readings = {order: [days[order] for days in dates.values()] for order in possible}
    possible = _plausible(readings, several_a_day=rows >= 2 * len(dates), period=period)
    hint = notes.hints.get(key) or notes.hints.get("date_order")
    if len(possible) > 1 and hint in possible:
        possible = [hint]
    for text in open_dates:
        if len({dates[text][order] for order in possible}) > 1:
            options = " or ".join(_spell(dates[text][order]) for order in possible)
            keys = " or ".join(f"{key}={order}" for order in possible)
            raise SoftSensorError(
                f"The date {text!r} is ambiguous: it could be {options}. Give {keys}."
            )
    order = possible[0]
    if len({tuple(readings[other]) for other in possible}) == len(possible):
        notes.hints[key] = order
    notes.add(f"Read dates such as {open_dates[0]!r} as {_spell(dates[open_dates[0]][order])}.")
    return order


def _says_its_order(days: dict[str, int]) -> bool:
    return len(days) == len(ORDERS) and len(set(days.values())) == 1


def _plausible(
    readings: dict[str, list[int]], several_a_day: bool, period: tuple[int, int] | None
) -> list[str]:
    """Rule out orders that miss the readings' period, or scatter the days over months or years."""
    orders = list(readings)
    if period is not None:
        inside = {o: sum(period[0] <= day <= period[1] for day in readings[o]) for o in orders}
        orders = [order for order in orders if 2 * inside[order] >= max(inside.values())]
    spans = {order: max(readings[order]) - min(readings[order]) + 1 for order in orders}
    shortest = min(spans.values())
    # Daily results from 01/01 to 01/12 could as well be monthly ones; a shift's rows could not.
    allowed = 5 * shortest if several_a_day else max(5 * shortest, 366)
    return [order for order in orders if spans[order] <= allowed]


def _spell(day: int) -> str:
    moment = date.fromordinal(day + _EPOCH)
    return f"{moment.day} {moment:%B %Y}"
