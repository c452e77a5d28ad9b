"""How one value is spelled. Files, streamed rows and live tags all go through `parse`."""

import math
import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

_GROUPED = r"^[-+]?(?:[1-9]\d{{0,2}}(?:(?:{0}\d\d)*{0}\d{{3}})+|\d*)(?:{1}\d*)?(?:[eE][-+]?\d+)?$"
GROUPING = {".": "[, ']", ",": "[. ']"}  # by decimal mark
READS_AS = {mark: _GROUPED.format(GROUPING[mark], re.escape(mark)) for mark in GROUPING}
_SPELLED = re.compile(
    r"(?P<limit>[<>≤≥]=?)?[\s*]*(?P<digits>[-+]?[.,]?\d(?:[\d.,' ]*\d)?[.,]?(?:e[-+]?\d+)?)"
    r"(?P<minus>-)?\s*(?P<suffix>(?:° |deg\.? |(?:wt|vol|mol) (?=%))?"
    r"(?:[%°€]|[^\W\d_])[^\s\d*!(↑↓]*\d?(?:/[^\s*!(]+)?(?:\([ga]\))?)?"
    r"\s*(?:[*!↑↓]+|[(\[](?:hh?|ll?|high|low|oos|[*!])[)\]]|(?<=\s)(?:hh?|ll?|high|low|oos))?",
    re.IGNORECASE,
)
FLAG = re.compile(r"hh?|ll?|hi|lo|high|low|oos|oot", re.IGNORECASE)  # the result stands
_ON = ("on", "true", "yes", "open", "opened", "running", "run", "active", "ein", "auf")
_OFF = ("off", "false", "no", "closed", "close", "stopped", "stop", "inactive", "aus", "zu")
STATES = dict.fromkeys(_ON, 1.0) | dict.fromkeys(_OFF, 0.0)
_TAIL = 0.4  # standard deviations: how far a normal tail's mean lies beyond its limit, about
_PLAIN_SIGNS = str.maketrans("−–’", "--'")


class Value(NamedTuple):
    number: float  # NaN for a word
    suffix: str = ""  # a unit, a flag or a remark
    limit: str = ""  # the sign of <0.05, whose number is 0.05


def parse(text: str, mark: str) -> Value:
    """`mark` is the decimal mark. It only settles a number that could have either: 1,234."""
    parts = _parts(text)
    marks = decimal_marks(text)
    if parts is None or not marks:
        return Value(math.nan)
    mark = mark if mark in marks else marks[0]
    number = float(re.sub(GROUPING[mark], "", parts["digits"]).replace(",", "."))
    return Value(-number if parts["minus"] else number, parts["suffix"] or "", parts["limit"] or "")


def result_below(limit: float, hints: Mapping[str, Any]) -> float:
    """What a lab's `<limit` stands for: half the limit, or just under one that is far from zero."""
    just_under = limit - _TAIL * float(hints.get("result_spread", math.inf))
    if limit > 0:
        return max(limit / 2, just_under)
    return just_under if math.isfinite(just_under) else limit


def decimal_marks(text: str) -> str:
    """Those with which the text is a number: both, one or none."""
    parts = _parts(text)
    return "".join(mark for mark in ".," if parts and re.match(READS_AS[mark], parts["digits"]))


@lru_cache(maxsize=1024)
def _parts(text: str) -> re.Match[str] | None:
    if len(text) > 100:
        return None
    plain = unicodedata.normalize("NFKC", text).translate(_PLAIN_SIGNS).strip().lstrip("'$€£")
    negative = plain.startswith("(") and plain.endswith(")")  # as accountants write it
    return _SPELLED.fullmatch(f"-{plain[1:-1]}" if negative else plain)
