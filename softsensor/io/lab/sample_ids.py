"""Lab results with no times, matched to the rows of readings by a sample id that both have."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.notes import Notes, listed
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock
from softsensor.errors import SoftSensorError
from softsensor.io.historian.readings import Request, read_parts
from softsensor.io.lab.batch_results import match_names
from softsensor.io.tables.labels import label_text
from softsensor.io.tables.sources import open_tables
from softsensor.io.tables.table import Source, Table
from softsensor.io.times.stamps import MISSING
from softsensor.io.times.zones import place


def times_by_id(
    table: Table, target: int, process: Source, clock: Clock, options: DataOptions, notes: Notes
) -> np.ndarray | None:
    """The time of the last row of readings with each result's id; None if they share no id."""
    own = [at for at in _id_columns(table) if at != target]
    if not own or process is None:
        return None
    unsaid = Notes(dict(notes.hints))
    tables = [one for one in open_tables(process, options, unsaid) if one.rows]
    pairs = [(at, other) for at in own for other in _id_columns(tables[0])]
    twins = [(at, other) for at, other in pairs if tables[0].find(table.names[at]) == other]
    for at, other in sorted(pairs, key=lambda pair: pair not in twins):
        written = label_text(table.collect()[str(at)])
        ids, times = _rows(tables, tables[0].names[other], clock, options, unsaid)
        last = dict(zip(ids[ids != ""], times[ids != ""], strict=True))
        rows = match_names(written, list(last))
        if (rows >= 0).sum() >= max(1, min(len(last), len(written)) / 2) or (
            (at, other) in twins and (rows >= 0).any()
        ):
            notes.name("Results matched to rows of readings by", [table.names[at]])
            notes.count("Results whose id has no readings, left out", (rows < 0).sum())
            return np.append(list(last.values()), MISSING)[rows]
    for at, other in twins:
        raise SoftSensorError(
            f"The lab results and the readings share no {table.names[at]!r}: the lab has "
            f"{listed(label_text(table.sample[str(at)]))}, and the readings have "
            f"{listed(label_text(tables[0].sample[str(other)]))}."
        )
    return None


def _id_columns(table: Table) -> list[int]:
    """Columns of words or whole numbers that seldom repeat. A count of the rows is none."""
    found = []
    for at, name in enumerate(table.names):
        if table.kinds[at] != "text" and not (names.ID.search(name) or names.ROW.search(name)):
            continue
        cells = table.sample[str(at)].drop_nulls().cast(pl.String)
        numbers = cells.cast(pl.Float64, strict=False).to_numpy()
        counts = (
            names.ROW.search(name) and name.lower() != "sample" and (np.diff(numbers) > 0).all()
        )
        if names.REMARK.search(name) or counts or (numbers % 1 > 0).any():
            continue
        if len(cells) and (5 * cells.n_unique() > len(cells) or names.ID.search(name)):
            found.append(at)
    return found


def _rows(
    tables: Sequence[Table], name: str, clock: Clock, options: DataOptions, notes: Notes
) -> tuple[np.ndarray, np.ndarray]:
    """The id and the time of each row of readings."""
    parts = []
    for table in tables:
        at = names.require("sample id column", name, table.names)
        parts += read_parts(table, Request(labels={"id": at}), options, notes)
    times = place(parts, options, notes, clock)[0]
    return np.concatenate([part.labels["id"] for part in parts]), np.concatenate(times)
