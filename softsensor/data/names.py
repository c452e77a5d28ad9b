"""What columns are called, and how a name that the user typed finds its column."""

import fnmatch
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from softsensor.errors import printable, unknown_name


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


# These are searched for in a name.
TIME = _words(r"time|date|stamp|zeit|datum|fecha|hora|heure|tijd|temps")
NUMERIC_TIME = _words(  # stricter, since "Residence time" is a tag
    r"^_?((sampl\w*|batch|elapsed|process|unix|epoch|utc|local|date)[ _.-]*)?"
    r"(time|date|(time|t)[ _]?stamp|zeit\w*|datum|epoch|elapsed|sampled|reported|ts|(?-i:t)|"
    r"seconds?|minutes?|hours?)([ _.-]+(utc|ms|s|sec|min|h|hr|d))?$"
)
TIME_OF_DAY = _words(
    r"^((sampl\w*|local|utc)[ _.-]*)?(time([ _]?of[ _]?day)?|hours?|hr|hh:?mm(ss)?|(uhr)?zeit|"
    r"stunde|h?ora|heure|tijd)$"
)
HOUR = _words(r"^(hour|hr|stunde|hora|heure)$")
ELAPSED = _words(r"time|zeit|dauer|duration|elapsed|\bage\b|^[tx]([ _]|$)")
DATE = _words(r"date|stamp|datum|fecha|sampled|reported")
SAMPLED = _words(r"sampl|collect|taken|drawn|probe|entnahme|muestr|pr[ée]l[èe]v")
PLANNED = _words(r"sched|plan|due|nominal|soll")
REPORTED = _words(
    r"report|result|approv|complet|releas|authori|known|enter|entry|avail|analy|freigabe|befund"
)
REMARK = _words(r"comment|remark|\bnotes?\b|bemerk|kommentar|operator\b|analyst\b")
ID = _words(
    r"^(id|index|row|no|nr|#|number|record|line)\.?$|^unnamed: \d+$|"
    r"^(sample|batch|lot|charge|order|campaign|record|row|probe|lims|lab)n?"
    r"[ _.-]*(id|no|nr|num|number|nummer|#)?\.?$|[ _]id$"
)
ROW = _words(r"^(index|row|no|nr|#|step|k|n|sample|obs)\.?$|^unnamed: \d+$")
LAB = _words(r"(^|[^a-z])(lab|lims|labor)([^a-z]|$)")
AGE = _words(r"^((batch|culture|run)[ _.-]*)?(age|days?)$")
BATCH = _words(r"^(batch|lot|lote|charge|run)n?[ _.-]*(id|no|nr|num|number|nummer|name|#)?\.?$")
PHASE = _words(r"^(batch)?[ _.-]*(phase|stage)[ _.-]*(name|id|no)?$")
POINT = _words(r"^(sampl\w*?)?[ _.-]*(point|location|stream)$|messstelle|entnahmestelle")
TAG = _words(
    r"[ _]tag(name)?$|"
    r"^_?(tags?|var|variable|point|item|signal|sensor|channel|parameter|measurement|messstelle|"
    r"name|field|metric|series|topic)"
    r"[ _.-]*(name|id|path|index)?$"
)
ANALYSIS = _words(r"analy[st][ie]|component|param|test|propert|tag|variable|merkmal")
VALUE = _words(
    r"^(var|tag|real|float|double|int|integer|bool|boolean|string|numeric|reported|formatted|mess|"
    r"final)?[ _.-]*"
    r"(value|val|result|reading|entry|wert|valor|valeur|valore|ergebnis)$"
)
QUALITY = _words(
    r"[ _.:-]*(qualit\w*|status|state|validity|(data)?integrity|flags?|\bq|_q)( ?code)?$"
)
UNITS = _words(r"^(eng\w*\.? ?)?(units?|uom|eu|einheit\w*|unités?|unidad\w*)( of \w+)?:?$")
UNITS_BESIDE = _words(r"(^|[ _.-])(units?|uom|einheit)( #\d+)?$")
SUMMARY = (
    r"(?i)^\s*((grand |sub)?totals?|sum\w*|mean|av[eg]\w*|min\w*|max\w*|count|st\w*d\w*|"
    r"gesamt|mittel\w*)\b"
)

UNIT = _words(
    r"[\[(].*[\])]|[-–]|°.*|.{0,4}%.{0,4}|[a-zµ]{1,4}[23²³]?/[a-z]{1,4}[23²³]?|deg ?[cf]|"
    r"m?bar[ag]?|[kmh]?pa|psi[ag]?|pp[mb][vw]?|rpm|[km]w|kg|m[3³]|mm|cp|cst|hz|[gl]pm|"
    r"(?-i:[WKCF]|m?[lL]|m?g|m[AV])"
)
_BRACKETED = re.compile(r"(.+?)\s*[\[(]([^\[\]()]{1,12})[\])]")


def split_unit(name: str) -> tuple[str, str]:
    """`TI101 [°C]` gives `TI101` and `°C`."""
    parts = _BRACKETED.fullmatch(name)
    return (parts[1], parts[2]) if parts else (name, "")


@lru_cache(maxsize=2**15)
def _loose(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", printable(name)).casefold()).strip()


def find(name: str, known: Sequence[str]) -> int | None:
    """The one match: exact, else but for case and spacing, else but for a unit in brackets."""
    if name in known:
        return known.index(name)
    wanted, bare = _loose(name), _loose(split_unit(name)[0])
    matches = [index for index, other in enumerate(known) if _loose(other) == wanted] or [
        index
        for index, other in enumerate(known)
        if _loose(other) == bare or _loose(split_unit(other)[0]) == wanted
    ]
    return matches[0] if len(matches) == 1 else None


def require(kind: str, name: str, known: Sequence[str]) -> int:
    index = find(name, known)
    if index is None:
        raise unknown_name(kind, name, known)
    return index


def select(kind: str, patterns: Sequence[str], known: Sequence[str]) -> list[str]:
    """The names that match any of these names, globs or lists with commas, in their own order."""
    chosen: set[str] = set()
    for pattern in patterns:
        if (index := find(pattern, known)) is not None:
            chosen.add(known[index])
        elif "," in pattern:
            chosen.update(select(kind, [part.strip() for part in pattern.split(",")], known))
        elif matches := [name for name in known if fnmatch.fnmatch(_loose(name), _loose(pattern))]:
            chosen.update(matches)
        else:
            raise unknown_name(kind, pattern, known)
    return [name for name in known if name in chosen]


def fits(name: str, patterns: Sequence[str]) -> bool:
    """Whether `select` would take this name for any of the patterns."""
    parts = [*patterns, *(part.strip() for pattern in patterns for part in pattern.split(","))]
    return any(
        find(one, [name]) == 0 or fnmatch.fnmatch(_loose(name), _loose(one)) for one in parts
    )


def is_none(value: str | Sequence[str] | None) -> bool:
    """Whether a key was set to the word `none`, which turns its detection off."""
    words = [value] if isinstance(value, str) else value or []
    return [word.lower() for word in words] == ["none"]


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts `part2` before `part10`."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]
