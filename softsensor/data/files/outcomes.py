"""A table of batch results and initial conditions, matched to the batches by name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from softsensor.data.files import names
from softsensor.data.files.labels import label_text, plain_name
from softsensor.data.files.notes import Notes, listed
from softsensor.data.files.results import quantities, read_results, target_tables, unit_of
from softsensor.data.files.table import Table
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Each array and list has one entry for each batch."""

    quality: np.ndarray
    columns: dict[str, np.ndarray]  # the other quantities
    campaigns: list[str]
    unit: str = ""


def read_outcomes(
    tables: Sequence[Table],
    target: str,
    batches: Sequence[str],
    options: DataOptions,
    notes: Notes,
    training: bool = True,
) -> Outcomes:
    """Outside training, the tables may hold only initial conditions, or only other batches."""
    quality, campaigns, unit = _Means(len(batches)), [""] * len(batches), ""
    columns: dict[str, _Means] = {}
    for table in (table for table in tables if table.rows):
        others = [name for name in quantities(table) if names.find(target, [name]) is None]
        id_column = _id_column(table, batches, options, notes, training)
        for name in [target] + [name for name in others if name != table.names[id_column]]:
            own_notes = notes if name == target else Notes(notes.hints)
            if names.find(name, table.names + quantities(table)) is None and not (
                training and name == target and len(tables) == 1
            ):
                continue
            for own, column in target_tables([table], name, options, own_notes):
                written = label_text(own.collect()[str(id_column)])
                values, rows = (
                    read_results(own, column, options, own_notes),
                    _match(written, batches),
                )
                (quality if name == target else columns.setdefault(name, _Means(len(batches)))).add(
                    rows, values
                )
                if name == target:
                    unit = unit_of(own, column)
                    lost = written[(rows < 0) & np.isfinite(values)]
                    notes.count(
                        "Results of batches with no readings, left out", len(lost), lost[:5]
                    )
        if options.campaign and (at := table.find(options.campaign)) is not None:
            cells = table.collect()
            for row, campaign in zip(
                _match(label_text(cells[str(id_column)]), batches),
                label_text(cells[str(at)]),
                strict=True,
            ):
                if row >= 0:
                    campaigns[row] = campaign
            columns.pop(table.names[at], None)
    notes.count(
        "Batches with several results, averaged",
        (quality.count > 1).sum(),
        np.array(batches)[quality.count > 1][:5],
    )
    return Outcomes(
        quality.means(), {name: one.means() for name, one in columns.items()}, campaigns, unit
    )


class _Means:
    def __init__(self, batches: int) -> None:
        self.total, self.count = np.zeros(batches), np.zeros(batches)

    def add(self, rows: np.ndarray, values: np.ndarray) -> None:
        good = (rows >= 0) & np.isfinite(values)
        np.add.at(self.total, rows[good], values[good])
        np.add.at(self.count, rows[good], 1)

    def means(self) -> np.ndarray:
        return self.total / np.where(self.count > 0, self.count, np.nan)


def _id_column(
    table: Table, batches: Sequence[str], options: DataOptions, notes: Notes, training: bool
) -> int:
    """The column named, or else the one whose cells name the most batches."""
    cells = table.collect()
    same = table.find(options.batch_id) if options.batch_id else None
    candidates = list(
        table.chosen("lab_batch_id", options, notes) or ([] if same is None else [same])
    )
    candidates = candidates or table.named(names.BATCH) or list(range(len(table.names)))
    matches = [
        len(set(_match(label_text(cells[str(at)]), batches).tolist()) - {-1}) for at in candidates
    ]
    best = candidates[int(np.argmax(matches))]
    if not max(matches) and training:
        raise SoftSensorError(
            f"The lab results and the trends share no batch: the trends have {listed(batches)}, "
            f"and {table.names[best]!r} has {listed(dict.fromkeys(label_text(cells[str(best)])))}. "
            "Name the batch columns with batch_id and lab_batch_id."
        )
    notes.name("Each result's batch from", [table.names[best]])
    return best


def _match(written: np.ndarray, batches: Sequence[str]) -> np.ndarray:
    """Each name's batch, or -1. `b007` finds `B7`; as a last resort, 7 finds `batch_007`."""
    rows = np.full(len(written), -1)
    spellings: list[Callable[[str], str]] = [str, _loose, _number]
    for spell in spellings:
        places = {spell(name): at for at, name in enumerate(batches)}
        if len(places) < len(batches) or (spell is _number and (rows >= 0).any()):
            break
        bare = spell is not _number or all(map(str.isdecimal, batches))
        found = [
            places.get(spell(name), -1)
            if name and (bare or name.isdecimal() or _within(name, batches))
            else -1
            for name in written
        ]
        rows = np.where(rows >= 0, rows, found)
    return rows


def _loose(name: str) -> str:
    return (
        re.sub(r"(?<!\d)0+(?=\d)", "", plain_name(name).casefold())
        .replace(" ", "")
        .replace("_", "-")
    )


def _number(name: str) -> str:
    return (re.findall(r"\d+", _loose(name)) or [name])[-1]


def _within(name: str, batches: Sequence[str]) -> bool:
    """A file is often called after its batch, as `trend_B007` is."""
    return any(name.casefold() in batch.casefold() for batch in batches)
