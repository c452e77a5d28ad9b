"""The results that the lab has marked as invalid, rejected or cancelled.

A result that fails its specification is valid.
"""

from collections.abc import Collection

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.io.lab import columns
from softsensor.io.tables.table import Table
from softsensor.io.values.numbers import examples
from softsensor.io.values.quality import bad_rows, holds_codes

# These mean the same under any heading.
_WITHDRAWN = (
    r"(in[ -]?valid\w*|rejected|cancell?ed|void(ed)?|deleted|discarded|withdrawn|retracted|revoked|"
    r"supersed?ed|aborted|annulled|excluded|disregard\w*|disapproved|unusable|erroneous|"
    r"(not|non)[ _-]?(valid|usable|reportable)|(do not|don't|not to be) (use|report)d?|"
    r"ungültig|nicht gültig|storn\w+|verworfen|abgelehnt|annul[ée]e?|rejet[ée]e?|non valide|"
    r"(anulad|rechazad|cancelad|inválid|no válid|rejeitad|annullat)[oa]|ongeldig|afgekeurd)\b"
)
# A remark such as "repeat of a rejected sample" speaks of another result.
_IN_ANY_COLUMN = (
    rf"(?i)(^|[,;:(-] *)\W*((sample|result|test|analysis|value|probe) (is |was )?)?{_WITHDRAWN}"
)
_IN_A_STATUS = (
    rf"(?i)(^|[\W_]){_WITHDRAWN}|^\W*(reject|cancel|rej\b|canc?\b|inv\b|void|bad|error|ignore|"
    r"outlier|suspect|declined|(not[ _]|un)(approved|accept|authori))"
)
_DENIED = rf"(?i)\b(not|non|nicht)[ _-]{_WITHDRAWN}"
_CODES = ("X", "R")  # cancelled and rejected, where a status is one letter
_YES = r"(?i)^(y|yes|t|true|-?1(\.0)?|x|ja?|wahr|oui|s[ií])$"
_NO = r"(?i)^(n|no|f|false|0(\.0)?|nein|falsch|non)$"


def without_rejected(table: Table, target: int, options: DataOptions, notes: Notes) -> Table:
    rejected = rejected_rows(table, target, options, notes)
    return table.with_rows(table.collect().filter(~rejected)) if rejected.any() else table


def rejected_rows(table: Table, target: int, options: DataOptions, notes: Notes) -> np.ndarray:
    """Whether the lab, or a historian's quality code, marks each row's result as not valid."""
    rows = table.collect()
    rejected = np.zeros(len(rows), bool)
    among = _may_reject(table, target)
    for column in among:
        if holds_codes(table, column) and names.VALUE.search(table.names[target]):
            rejected |= bad_rows(rows[str(column)], options, notes)
    return rejected | marked_rows(table, among, rows, ~rejected, notes)


def columns_beside(table: Table, target: int) -> list[int]:
    """In a table of readings that holds the results too, the columns that may speak of them."""
    own = _words(names.split_unit(table.names[target])[0])
    roles = (columns.VALID, columns.NOT_VALID, columns.OF_THE_LAB)
    named = {at for role in roles for at in table.named(role)}
    return [
        at
        for at in _may_reject(table, target)
        if at in named or _words(table.names[at]).startswith(own + " ")
    ]


def _with_roles(table: Table) -> set[int]:
    roles = (columns.STATUS, columns.VALID, columns.NOT_VALID, names.QUALITY)
    return {at for role in roles for at in table.named(role)}


def _may_reject(table: Table, target: int) -> list[int]:
    words = {at for at, kind in enumerate(table.kinds) if kind in ("text", "empty")}
    found = (words | _with_roles(table)) - {target, *table.named(columns.SPECIFICATION)}
    return [at for at in sorted(found) if not _is_another_results(table, at, target)]


def marked_rows(
    table: Table, among: Collection[int], rows: pl.DataFrame, counted: np.ndarray, notes: Notes
) -> np.ndarray:
    """Which of the `counted` rows these columns mark as not valid. `rows` holds their cells."""
    rejected = np.zeros(len(counted), bool)
    valid, not_valid = table.named(columns.VALID), table.named(columns.NOT_VALID)
    statuses = _with_roles(table)
    for column in among:
        cells = rows[str(column)].cast(pl.String).str.strip_chars().fill_null("")
        marked = cells.str.contains(_IN_ANY_COLUMN)
        if column in not_valid:
            marked |= cells.str.contains(_YES)
        elif column in valid:
            marked |= cells.str.contains(_NO)
        if column in statuses:
            marked |= cells.str.contains(_IN_A_STATUS) & ~cells.str.contains(_DENIED)
            for code in _CODES:
                is_rare = 2 * (cells == code).sum() < len(cells)
                marked |= (cells == code) & (is_rare and column not in valid)
        new, name = marked.to_numpy() & counted & ~rejected, table.names[column]
        notes.count(
            f"Results marked as not valid in {name!r}, left out", new.sum(), examples(cells, new)
        )
        rejected |= new
    return rejected


def _is_another_results(table: Table, column: int, target: int) -> bool:
    """`Density Status` speaks for the column `Density`, and for no other."""
    name = _words(table.names[column])
    starts = [
        at
        for at, other in enumerate(table.names)
        if table.kinds[at] == "number" and name.startswith(_words(names.split_unit(other)[0]) + " ")
    ]
    owners = set(starts) - set(table.named(names.ID)) if starts else set()
    return bool(owners) and target not in owners


def _words(name: str) -> str:
    return name.casefold().replace("_", " ")
