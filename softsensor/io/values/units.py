"""Units must agree within a column, between files and with a sensor. Others are converted."""

import re
import unicodedata
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.notes import Notes
from softsensor.errors import SoftSensorError
from softsensor.io.tables.labels import factorize, groups
from softsensor.io.values.spelling import FLAG

Conversion = tuple[float, float]  # new = scale x old + shift
SAME = (1.0, 0.0)
TARGET = ""  # its key among the known units, apart from any tag of its name
_MOST_FLAGS = 10  # more cells than this with an L, and most of the column, are in litres

# What a unit is measured against. No factor turns one basis into another.
_BASES = {
    "mass": r"(?:wt|mass|gew|ma)[.-]*(%|ppm)|(%|pp[mb])\(?(?:wt?|w/w|m/m|mass)\)?",
    "volume": r"(?:vol|lv)[.-]*(%|ppm)|(%|pp[mb])\(?(?:v|v/v|vol)\)?",
    "amount": r"mole?[.-]*(%|ppm)|(%|pp[mb])\(?mole?\)?",
    "gauge": r"(m?bar|psi|[km]pa)\(?g\)?",
    "absolute": r"(m?bar|psi|[km]pa)\(?a(?:bs)?\)?",
    "normal": r"(?-i:N)(m3(?:/\w+)?)",
}
# A plant's meaning, where pint has another or none.
_PLANT_UNITS = {"c": "°C", "f": "°F", "rpm": "1/min", "lpm": "l/min", "gpm": "gal/min"}
_PLANT_UNITS |= {"tph": "t/h", "bpd": "oil_bbl/d", "bbl/d": "oil_bbl/d", "bbl/h": "oil_bbl/h"}
_PLANT_UNITS |= {"kpa": "kPa", "kw": "kW", "t/h": "t/h", "kg/cm2": "kgf/cm2", "cp": "cP"}


def _tidy(unit: str) -> str:
    unit = re.sub(r"[\s^*·]", "", unicodedata.normalize("NFKC", unit.replace("º", "°")))
    unit = re.sub(r"(?i)^deg\.?(?=[cf]$)", "°", unit)
    return _PLANT_UNITS.get(unit.lower(), unit)


def _basis(unit: str) -> tuple[str, str]:
    """`wt%` gives `mass` and `%`."""
    for basis, pattern in _BASES.items():
        if match := re.fullmatch(pattern, unit, re.IGNORECASE):
            return basis, _tidy(match[match.lastindex or 0])
    return "", unit


def _alike(one: str, other: str) -> bool:
    """Letter case only matters where m could be milli or mega."""
    return one.lower() == other.lower() and not (
        one != other and one[1:] == other[1:] in ("W", "Pa")
    )


@cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry()
    registry.define("ppb = 1e-9")
    return registry


@lru_cache(maxsize=1024)
def conversion(unit: str, into: str) -> Conversion | None:
    """None if the one is not known to convert to the other."""
    (basis, unit), (other_basis, into) = _basis(_tidy(unit)), _basis(_tidy(into))
    if basis != other_basis:  # a bare % may be any kind of %
        return SAME if unit == into in ("%", "ppm") and not (basis and other_basis) else None
    if _alike(unit, into):
        return SAME
    if not all(re.fullmatch(r"(?:[%°/]|[^\W\d]|(?<![\d/])\d){1,24}", one) for one in (unit, into)):
        return None
    source, target = (re.sub(r"(?<=m)([23])\b", r"**\1", one) for one in (unit, into))
    try:
        zero, one = (_registry().Quantity(x, source).m_as(target) for x in (0.0, 1.0))
    except Exception:  # pint has no one error for text that is not a unit
        return None
    return float(f"{one - zero:.12g}"), float(f"{zero:.12g}")


def comparable(unit: str, other: str) -> bool:
    """Whether both are units, unlike the brackets of `Level (top)` and `Level (bottom)`."""
    known = names.UNIT.fullmatch(unit) and names.UNIT.fullmatch(other)
    return bool(unit and other and (known or conversion(unit, other)))


def find_in_any_unit(name: str, known: list[str]) -> int | None:
    """As `names.find`, or else the one name that differs only in its unit."""
    found, (bare, unit) = names.find(name, known), names.split_unit(name)
    if found is None and unit and (other := names.find(bare, known)) is not None:
        return other if comparable(unit, names.split_unit(known[other])[1]) else None
    return found


def suffix_conversion(suffix: str, unit: str, with_units: bool) -> Conversion | None:
    """For what follows a number in a column of this unit. None for a remark, as in `3 Bad`.

    `with_units`: most cells carry a unit, so that the L of `1.2 L` is one and no flag.
    """
    flag = SAME if FLAG.fullmatch(suffix) else None
    return (conversion(suffix, unit) if unit and (with_units or not flag) else None) or flag


def in_one_unit(
    values: np.ndarray, suffixes: pl.Series, unit: str, where: str, notes: Notes, sure: bool = False
) -> tuple[str, np.ndarray]:
    """Convert a column in place, given each row's unit or null, and that of its header.

    `sure`: they come from a column of units, so none is a flag or a remark.
    Returns its unit, and the rows that turned out to hold a remark, which are now NaN.
    """
    if sure and not unit and suffixes.n_unique() == 1:
        return suffixes[0] or "", np.empty(0, np.intp)
    codes, found = factorize(suffixes)
    spelled = found.to_list()
    sets = groups(codes, np.isfinite(values) & (found != "").to_numpy()[codes])
    rows = {spelled[codes[own[0]]]: own for own in sorted(sets, key=len, reverse=True)}
    with_units = sure or 2 * sum(map(len, sets)) > np.isfinite(values).sum()
    if with_units and not names.UNIT.fullmatch(unit):
        litres_or_hours = [one for one in rows if one in "Llh" and len(rows[one]) > _MOST_FLAGS]
        usual = next(
            iter([one for one in rows if sure or not FLAG.fullmatch(one)] + litres_or_hours), unit
        )
        unit = unit if unit and conversion(usual, unit) else usual
    remarks = [np.empty(0, np.intp)]
    for suffix, own in rows.items():
        change = suffix_conversion(suffix, unit, with_units)
        # One letter may be part of a code, as in the grades 1A and 2C.
        common = len(suffix) > 1 and 5 * len(own) > len(values) and names.UNIT.fullmatch(unit)
        is_unit = names.UNIT.fullmatch(suffix) and (len(suffix) > 1 or names.UNIT.fullmatch(unit))
        if change is None and unit and (sure or common or is_unit):
            raise disagreement(where, suffix, unit)
        if change is None:
            remarks.append(own)
        values[own] = _converted(values[own], change or (np.nan, 0), suffix, unit, notes)
    return unit, np.concatenate(remarks)


def known_unit(key: str, hints: Mapping[str, Any]) -> str:
    """That in which this tag, or `TARGET`, first came; blank if it has come with none."""
    return str(hints.get("units", {}).get(key, ""))


def in_known_unit(
    values: np.ndarray, unit: str, key: str, source: str, name: str, notes: Notes
) -> str:
    """Convert in place to the known unit, which this one becomes if there is none; return that."""
    known = known_unit(key, notes.hints)
    if not unit or not known:
        if unit:
            notes.hints["units"] = notes.hints.get("units", {}) | {key: unit}
        return unit or known
    change = SAME if unit == known else conversion(unit, known)
    bracket = names.split_unit(name)[1]
    if change is None and bracket in (unit, known) and name.endswith(")"):
        change = None if names.UNIT.fullmatch(bracket) else SAME  # `Level (top)` states no unit
    if change is None:
        raise disagreement(f"{source}: {name!r}", unit, known)
    if change != SAME:
        values[:] = _converted(values, change, unit, known, notes)
    return known


def _converted(
    values: np.ndarray, change: Conversion, unit: str, into: str, notes: Notes
) -> np.ndarray:
    if change != SAME and np.isfinite(change[0]):
        notes.count(f"Values converted from {unit} to {into}", np.isfinite(values).sum())
    return change[0] * values + change[1]


def disagreement(where: str, unit: str, known: str) -> SoftSensorError:
    return SoftSensorError(
        f"{where} has values in the unit {unit!r}, which cannot be converted to {known!r}, the "
        f"unit of its other data. Convert them to {known!r}; or, if only the spelling differs, "
        "write the unit alike; or, if they are another quantity, rename it."
    )
