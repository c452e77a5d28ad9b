"""Unlike values at one time are only averaged if nothing tells them apart."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from softsensor.data import names
from softsensor.data.clock import DAY
from softsensor.data.knowledge.keys import is_left_out
from softsensor.data.notes import listed
from softsensor.data.options import DataOptions
from softsensor.data.record import Readings
from softsensor.errors import SoftSensorError, argument
from softsensor.io.historian.fragment import Fragment
from softsensor.io.tables.table import Table

_FEWEST = 10  # collisions in a series; a repeated autumn hour or a corrected row makes a few
_SHARE = 0.2  # of a series' rows
_LEFT_BY_TEXT, _LEFT_BY_NUMBERS = 0.1, 0.01  # of the collisions; a coarse tag resolves many by luck
_ROUNDING = 0.01  # of a tag's standard deviation: copies this close are the same reading
_FINER_TIME = re.compile(r"(?i)^(m?sec\w*|ms|milli\w*)$")
_NAME_NO_SERIES = (names.REMARK, _FINER_TIME)


def telling_columns(
    table: Table, free: Sequence[int], part: Fragment, keep: np.ndarray
) -> list[int]:
    """The columns that tell apart rows with one time, if many have unlike values; else none.

    `part` has a row for each of the table's, and those in `keep` are data.
    """
    aside = {at for role in _NAME_NO_SERIES for at in table.named(role)}
    free = [at for at in free if at not in aside and table.kinds[at] != "empty"]
    stamps = part.stamps
    times = stamps.nanos if stamps.codes is None else stamps.nanos + 2 * DAY * stamps.codes
    steps = np.diff(times[keep])
    if not free or not part.values.size or (steps > 0).all() or (steps < 0).all():
        return []
    if part.keys is not None and pl.Series(times + part.keys).n_unique() > len(times) - _FEWEST:
        return []
    spread = part.values[:: len(part) // 1000 + 1]
    liveliest = np.argmax([len(np.unique(column)) for column in spread.T])
    key = {"time": times, "series": np.zeros(len(part), int) if part.keys is None else part.keys}
    labels = {role: pl.Series(texts, dtype=pl.String) for role, texts in part.labels.items()}
    rows = pl.DataFrame(key | labels | {"value": part.values[:, liveliest]}).with_row_index()
    rows = rows.filter(keep & np.isfinite(part.values[:, liveliest]))
    known = [*key, *labels]
    collides = pl.col("value").n_unique().over(known) > 1
    many = pl.col("collides").sum().over("series") >= pl.len().over("series") * _SHARE
    rows = rows.with_columns(collides=collides).filter(pl.col("collides") & many)
    if len(rows) < 2 * _FEWEST:
        return []

    def collisions(columns: list[int]) -> int:
        keys = [*known, *map(str, columns)]
        return rows.n_unique([*keys, "value"]) - rows.n_unique(keys)

    free = [at for at in free if _has_few_levels(table.sample[str(at)])]
    if not free:
        return []
    cells = table.frame.select(map(str, free)).collect()[rows["index"]]
    rows = rows.hstack(cells)
    free = [at for at in free if 1 < cells[str(at)].n_unique() <= len(rows) / 3]
    texts = [at for at in free if table.kinds[at] != "number"]
    numbers = [at for at in free if at not in texts]
    enough = _LEFT_BY_TEXT * collisions([])
    chosen: list[int] = []
    while texts and (left := collisions(chosen)) > enough:
        best = min(texts, key=lambda at: collisions([*chosen, at]))
        texts.remove(best)
        chosen += [best] if collisions([*chosen, best]) < 0.9 * left else []
    if collisions(chosen) > enough:
        most = _LEFT_BY_NUMBERS * collisions([])
        numbers.sort(key=lambda at: cells[str(at)].n_unique())
        chosen += [at for at in numbers if collisions([*chosen, at]) <= most][:1]
    return sorted(chosen) if collisions(chosen) <= collisions([]) / 2 else []


def _has_few_levels(cells: pl.Series) -> bool:
    return 3 * cells.n_unique() <= len(cells)


def are_names(table: Table, columns: Sequence[int]) -> bool:
    """Whether they hold words. What begins with a digit could as well be a time of day."""
    cells = (table.sample[str(at)].cast(pl.String) for at in columns)
    return not any(own.str.contains(r"^\d").any() for own in cells)


def told_apart_by(table: Table, time: Sequence[int], columns: Sequence[int]) -> SoftSensorError:
    found = [table.names[at] for at in columns]
    series = ",".join(found)
    clock = ",".join([*(table.names[at] for at in time), found[-1]])
    return SoftSensorError(
        f"{table.source} has many rows with one time and unlike values, which {listed(found)} "
        f"tells apart. If that names series, give {argument(f'tag_column=[{series}]')}. "
        f"If it is the time of day, give {argument(f'time=[{clock}]')}. If it names batches, give "
        f"dataset=batch {argument(f'batch_id={found[-1]}')}."
    )


def check_replicates(
    parts: Sequence[Fragment],
    times: Sequence[np.ndarray],
    readings: Readings,
    options: DataOptions,
) -> None:
    """Refuse if much of a tag was averaged, unless from adjacent rows within a minute or so."""
    column_of = {tag: at for at, tag in enumerate(readings.tags)}
    averaged: dict[str, list[tuple[Fragment, np.ndarray]]] = {tag: [] for tag in readings.tags}
    filled = dict.fromkeys(readings.tags, 0)
    for part, own in zip(parts, times, strict=True):
        places = np.searchsorted(readings.times, own)
        for at, tag in enumerate(part.tags):
            rows, values = part.cells(at)[0], part.values[part.cells(at)]
            finite = np.isfinite(values)
            filled[tag] += finite.sum()
            change = np.abs(values - readings.values[places[rows], column_of[tag]])
            if finite.any() and (moved := change > _ROUNDING * values[finite].std()).any():
                averaged[tag].append((part, own[rows][moved & (change > 0)]))
    for tag, found in averaged.items():
        count = sum(len(own) for _, own in found)
        if count >= max(2 * _FEWEST, filled[tag] / 2) and not is_left_out(tag, options):
            _refuse_unless_adjacent(tag, found)


def _refuse_unless_adjacent(tag: str, found: list[tuple[Fragment, np.ndarray]]) -> None:
    part, times = max(found, key=lambda pair: len(pair[1]))
    distinct = len(np.unique(times))
    if len(found) > 1 and distinct > 0.75 * len(times):
        raise SoftSensorError(
            f"{listed(part.source for part, _ in found)} give unlike values for the same tags at "
            f"the same times, such as {tag!r}. Choose among them with process or sheet, or rename "
            "the tags."
        )
    again = np.count_nonzero(np.diff(times)) > 1.5 * distinct
    if again and part.stamps.kind != "date":
        raise SoftSensorError(
            f"The times in {part.source} have no dates, and start again and again. For "
            "batches, give dataset=batch and batch_id=NAME. To go by row numbers, give time=none."
        )
    if again:
        raise SoftSensorError(
            f"{part.source} goes through the same times more than once, with unlike values of "
            f"{tag!r}. Name the column that tells them apart with tag_column, or give each series "
            "a column of its own. If the clock has 12 hours, export it with AM and PM."
        )
    if part.stamps.kind == "date" and not (np.diff(times) % DAY).any():
        raise SoftSensorError(
            f"{part.source} has several rows a day, and no time of day was found. Name its column, "
            "as in 'time=[Date,Time]', or give time=none to go by row numbers."
        )
