"""A table of batch results and initial conditions, matched to the batches by name."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from softsensor.data import names
from softsensor.data.notes import Notes, listed
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError
from softsensor.io.grades import LIKE_GRADES, suggest_grade
from softsensor.io.historian.batch_trends import joined
from softsensor.io.historian.fragment import Fragment
from softsensor.io.lab.records import (
    chosen_rows,
    quantities,
    read_results,
    target_rows,
    target_tables,
)
from softsensor.io.lab.streams import check_one_stream, disagree
from softsensor.io.lab.validity import without_rejected
from softsensor.io.tables.labels import label_text, plain_name
from softsensor.io.tables.table import Table
from softsensor.io.times.stamps import read_stamps, time_columns
from softsensor.io.times.zones import place
from softsensor.io.values.units import TARGET, known_unit

_SHARED_HINTS = ("decimal", "sentinels", "units")  # the others describe the target


@dataclass(frozen=True, eq=False)
class BatchResults:
    """Each array and list has one entry for each batch."""

    quality: np.ndarray
    columns: dict[str, np.ndarray]  # the other quantities
    campaigns: list[str]
    grades: list[str]
    unit: str = ""


def read_batch_results(
    tables: Sequence[Table],
    target: str,
    batches: Sequence[str],
    options: DataOptions,
    notes: Notes,
    training: bool = True,
) -> BatchResults:
    """Outside training, the tables may hold only initial conditions, or only other batches."""
    tables = [table for table in tables if table.rows]
    if training:
        target_tables(tables, target, options, Notes())  # it refuses an unknown target
    campaigns, grades, unit = [""] * len(batches), [""] * len(batches), ""
    labelled: list[tuple[Table, Collection[int]]] = []
    found_rows, found_values = [np.empty(0, int)], [np.empty(0)]
    others: dict[str, _Means] = {}
    for table in tables:
        ids = id_columns(table, batches, options, notes, training)
        taken = [*ids]
        for key, texts in ((options.campaign, campaigns), (options.grade, grades)):
            if key and (at := table.find(key)) is not None:
                taken.append(at)
                rows = match_names(row_labels(table, *ids), batches)
                for row, text in zip(
                    rows[rows >= 0], row_labels(table, at)[rows >= 0], strict=True
                ):
                    texts[row] = text or texts[row]
        labels = [table.names[at] for at in taken]
        if training and options.grade is None:
            notes.name(LIKE_GRADES, suggest_grade([table], labels, len(batches)))
        for name in quantities(table):
            if name in labels or names.find(target, [name]) is not None:
                continue
            unsaid = Notes({key: notes.hints[key] for key in _SHARED_HINTS if key in notes.hints})
            if (found := target_rows(table, name)) is not None:
                own = without_rejected(
                    chosen_rows(found[0], options, unsaid), found[1], options, unsaid
                )
                others.setdefault(name, _Means(len(batches))).add(
                    match_names(row_labels(own, *ids), batches),
                    read_results(own, found[1], options, unsaid, name),
                )
                notes.hints["units"] = unsaid.hints.get("units", {})
        if (found := target_rows(table, target)) is not None:
            own, column = chosen_rows(found[0], options, notes), found[1]
            own = without_rejected(own, column, options, notes)
            written, values = (
                row_labels(own, *ids),
                read_results(own, column, options, notes, TARGET),
            )
            rows, unit = match_names(written, batches), known_unit(TARGET, notes.hints)
            lost = written[(rows < 0) & np.isfinite(values)]
            notes.count("Results of batches with no readings, left out", len(lost), lost[:5])
            labelled.append((own, [column, *taken]))
            found_rows.append(rows)
            found_values.append(np.where(rows < 0, np.nan, values))
    rows, values = np.concatenate(found_rows), np.concatenate(found_values)
    check_one_stream(labelled, rows, values, options, alternate=False)
    quality = _Means(len(batches))
    quality.add(rows, _only_last(labelled, rows, values, options, notes))
    several = np.array(batches)[quality.count > 1]
    notes.count("Batches with several results, averaged", len(several), several[:5])
    columns = {name: means.means() for name, means in others.items()}
    return BatchResults(quality.means(), columns, campaigns, grades, unit)


def _only_last(
    tables: Sequence[tuple[Table, Collection[int]]],
    rows: np.ndarray,
    values: np.ndarray,
    options: DataOptions,
    notes: Notes,
) -> np.ndarray:
    """Samples that follow a batch's course are no replicates: all but the last become NaN."""
    good = np.isfinite(values)
    if disagree(rows[good], values[good]):
        notes.hints["last_sample"] = True
    times = [time_columns(table, used) for table, used in tables]
    if not (notes.hints.get("last_sample") and times and all(times)):
        return values
    parts = [
        Fragment(table.source, read_stamps(table, own[0], table.collect(), table.rows), values, ())
        for (table, _), own in zip(tables, times, strict=True)
    ]
    if any(part.stamps.dates for part in parts):
        moments = np.concatenate(place(parts, options, Notes(dict(notes.hints)))[0])
    else:
        moments = np.concatenate([part.stamps.nanos for part in parts])
    last = np.full(rows.max(initial=0) + 1, moments.min(initial=0))
    np.maximum.at(last, rows[good], moments[good])
    earlier = good & (moments < last[rows])
    notes.count("Results from before their batch's last sample, left out", earlier.sum())
    return np.where(earlier, np.nan, values)


def row_labels(table: Table, *columns: int) -> np.ndarray:
    cells = table.collect()
    return joined([label_text(cells[str(column)]) for column in columns])


class _Means:
    def __init__(self, batches: int) -> None:
        self.total, self.count = np.zeros(batches), np.zeros(batches)

    def add(self, rows: np.ndarray, values: np.ndarray) -> None:
        good = (rows >= 0) & np.isfinite(values)
        np.add.at(self.total, rows[good], values[good])
        np.add.at(self.count, rows[good], 1)

    def means(self) -> np.ndarray:
        return self.total / np.where(self.count > 0, self.count, np.nan)


def id_columns(
    table: Table, batches: Sequence[str], options: DataOptions, notes: Notes, training: bool
) -> tuple[int, ...]:
    """The columns named, or else the one whose cells name the most batches."""
    same = [table.find(name) for name in options.batch_id or notes.hints.get("batch_id", ())]
    named = table.chosen("lab_batch_id", options, notes)
    named = named or (() if None in same else tuple(at for at in same if at is not None))
    likely = table.named(names.BATCH) or range(len(table.names))
    candidates = [named] if named else [(at,) for at in likely]
    matches = [len({*match_names(row_labels(table, *own), batches)} - {-1}) for own in candidates]
    best = candidates[int(np.argmax(matches))]
    name = "/".join(table.names[at] for at in best)
    if not max(matches) and training:
        raise SoftSensorError(
            f"The lab results and the trends share no batch: the trends have {listed(batches)}, "
            f"and {name!r} has {listed(dict.fromkeys(row_labels(table, *best)))}. "
            "Name the batch columns with batch_id and lab_batch_id."
        )
    notes.name("Each result's batch from", [name])
    return best


def match_names(written: np.ndarray, batches: Sequence[str]) -> np.ndarray:
    """Each name's batch, or -1. `b007` finds `B7`; as a last resort, 7 finds `batch_007`."""

    def places(spell: Callable[[str], str]) -> np.ndarray:
        place = {spell(name): at for at, name in enumerate(batches)}
        distinct = len(place) == len(batches)
        return np.array([place.get(spell(name), -1) if distinct else -1 for name in written], int)

    rows = np.maximum(places(str), places(_loose))
    if (rows >= 0).any():
        return rows
    rows = places(_number)
    for at in np.flatnonzero(rows >= 0):  # A7 is not B7
        name, batch = _loose(written[at]), _loose(batches[rows[at]])
        rows[at] = rows[at] if name in batch or batch in name else -1
    return rows


def _loose(name: str) -> str:
    return (
        re.sub(r"(?<!\d)0+(?=\d)", "", plain_name(name).casefold())
        .replace(" ", "")
        .replace("_", "-")
    )


def _number(name: str) -> str:
    return (re.findall(r"\d+", _loose(name)) or [name])[-1]
