"""The results that the lab has marked as invalid, rejected or cancelled.

A result that fails its specification is valid.
"""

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
    r"outlier|suspect|not[ _](approved|authori))"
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
    statuses = {*table.named(columns.STATUS), *table.named(names.QUALITY)}
    valid, not_valid = table.named(columns.VALID), table.named(columns.NOT_VALID)
    others = {target, *table.named(columns.SPECIFICATION)}
    for column, name in enumerate(table.names):
        has_role = column in (*statuses, *valid, *not_valid)
        if column in others or _is_another_results(table, column, target):
            continue
        if not has_role and table.kinds[column] not in ("text", "empty"):
            continue
        cells = rows[str(column)].cast(pl.String).str.strip_chars().fill_null("")
        if holds_codes(table, column) and names.VALUE.search(table.names[target]):
            rejected |= bad_rows(cells, options, notes)
        marked = cells.str.contains(_IN_ANY_COLUMN)
        if column in not_valid:
            marked |= cells.str.contains(_YES)
        elif column in valid:
            marked |= cells.str.contains(_NO)
        if has_role:
            marked |= cells.str.contains(_IN_A_STATUS) & ~cells.str.contains(_DENIED)
            for code in _CODES:
                is_rare = 2 * (cells == code).sum() < len(cells)
                marked |= (cells == code) & (is_rare and column not in valid)
        new = marked.to_numpy() & ~rejected
        notes.count(
            f"Results marked as not valid in {name!r}, left out", new.sum(), examples(cells, new)
        )
        rejected |= new
    return rejected


def _is_another_results(table: Table, column: int, target: int) -> bool:
    """`Density Status` speaks for the column `Density`, and for no other."""
    name = table.names[column].casefold()
    owners = [
        at
        for at, other in enumerate(table.names)
        if table.kinds[at] == "number"
        and at != column
        and at not in table.named(names.ID)
        and name.replace("_", " ").startswith(names.split_unit(other)[0].casefold() + " ")
    ]
    return bool(owners) and target not in owners
