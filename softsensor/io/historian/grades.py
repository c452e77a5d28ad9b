"""Each row's grade, from a column or a series of the readings, or from the lab's samples."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl

from softsensor.data.grades import grade_key, grade_name, grade_runs, grades_at, is_fraction
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.data.record import Lab, Readings, Record
from softsensor.errors import SoftSensorError
from softsensor.io.grades import GRADE, looks_like_grades, suggest_grade
from softsensor.io.historian.fragment import Fragment
from softsensor.io.tables.labels import label_text
from softsensor.io.tables.table import Table
from softsensor.io.times.stamps import MISSING
from softsensor.io.values.quality import bad_rows

Named = Sequence[tuple[np.ndarray, np.ndarray]]  # times, and what each says of the grade

_MOST_GRADES = 200
_CAMPAIGN_ROWS = 10  # a column that changes more often is no grade
# Among whole numbers, fractions that are each this rare come from a historian's interpolation.
_WHOLE, _STRAY = 0.8, 0.004
_LISTED = 20


def grade_series(
    table: Table,
    part: Fragment,
    rows: np.ndarray,
    valued: Sequence[int],
    quality: Sequence[int],
    options: DataOptions,
    notes: Notes,
) -> Fragment:
    """These rows of a long table, as a part that has grades and no tags."""
    cells = table.frame.select(map(str, {*valued, *quality})).collect().filter(rows)
    labels = label_text(
        cells.select(pl.coalesce(pl.col(map(str, valued)).cast(pl.String))).to_series()
    )
    for at in quality:
        labels[bad_rows(cells[str(at)], options, notes)] = ""
    return Fragment(
        part.source, part.stamps[rows], np.empty((len(labels), 0)), (), labels={"grade": labels}
    )


def like_grades(
    tables: Sequence[Table], parts: Sequence[Fragment], used: Collection[str]
) -> list[str]:
    """The columns, and the series of a long table, that look like grades."""
    found = suggest_grade(tables, used, sum(table.rows for table in tables) // _CAMPAIGN_ROWS)
    for part in (part for part in parts if part.keys is not None):
        for at, tag in enumerate(part.tags):
            if GRADE.search(tag) and tag not in used:
                values = part.values[part.cells(at)]
                is_text = np.isnan(values).all()
                if is_text or looks_like_grades(
                    tag, pl.Series(values).cast(pl.String), len(part) // _CAMPAIGN_ROWS
                ):
                    found.append(tag)
    return found


def with_grades(readings: Readings, named: Named, notes: Notes) -> Readings:
    """Each row gets the last grade that was named by its time."""
    if not named:
        return readings
    times, cells = map(np.concatenate, zip(*named, strict=True))
    codes, distinct = pd.factorize(cells[times != MISSING])
    grades = _spelled(distinct.tolist(), np.bincount(codes), notes)[codes]
    return replace(readings, grades=grades_at(readings.times, times[times != MISSING], grades))


def with_lab_grades(
    readings: Readings, named: Named, options: DataOptions, notes: Notes
) -> Readings:
    """Where the readings name no grades, each sample's holds from its row of readings on."""
    if not options.grade:
        return readings
    if readings.grades is None and named:
        notes.add(
            "The grade comes from the lab's samples, so a change shows only from the next sample "
            "on. A column in process shows it at once."
        )
        (sampled, cells), times = named[0], readings.times
        order = np.argsort(sampled, kind="stable")
        sampled, cells = sampled[order], cells[order]
        rows = times.searchsorted(sampled, "right") - 1
        inside = (rows >= 0) & (sampled <= times[-1])
        readings = with_grades(readings, [(np.where(inside, times[rows], sampled), cells)], notes)
    if readings.grades is None:
        if "grade" in notes.hints:
            mend = "Add it to process or lab. An empty cell holds the last grade."
            raise SoftSensorError(f"The sensor needs the grade's column, {options.grade!r}. {mend}")
        raise SoftSensorError(
            f"grade={options.grade} is no column of process or lab, and no tag of a long file. "
            "softsensor inspect, without grade, lists the columns that look like grades."
        )
    notes.hints.setdefault("grade", options.grade)
    return readings


def with_a_grade(lab: Lab, readings: Readings, notes: Notes) -> Lab:
    """The results that can be trained on."""
    if readings.grades is None:
        return lab
    grades = readings.grades_at(lab.sampled)
    if (count := len({*grades})) > min(_MOST_GRADES, max(len(lab) // 2, 3)):
        raise SoftSensorError(
            f"{notes.hints['grade']!r} has {count:,} values among {len(lab):,} lab results, which "
            "are too many for grades. Name a column that says what is being made, with grade=NAME."
        )
    notes.count("Lab results from before any grade is named, left out", np.sum(grades == ""))
    return lab[grades != ""]


def describe_grades(record: Record) -> list[str]:
    if (grades := record.readings.grades) is None:
        return []
    results = Counter(record.readings.grades_at(record.lab.sampled))
    runs = Counter(filter(None, grades[grade_runs(grades)]))
    order = sorted(runs, key=lambda name: -results[name])
    each = [f"{name!r} ({results[name]:,} results, {runs[name]:,} runs)" for name in order]
    more = f" and {len(each) - _LISTED} more" * (len(each) > _LISTED)
    return [f"Grades: {', '.join(each[:_LISTED])}{more}."]


def _spelled(cells: list[str], counts: np.ndarray, notes: Notes) -> np.ndarray:
    """Each as in training, or else as most rows spell it. Blank where it names no grade."""
    tidy = np.array([grade_name(cell) for cell in cells], object)
    trained, between = notes.hints.get("grades"), np.array([*map(is_fraction, tidy)], bool)
    if trained is None and between.any():
        whole = counts[[name.isdecimal() for name in tidy]].sum() >= _WHOLE * counts.sum()
        notes.hints["whole_grades"] = bool(whole and counts[between].max() < _STRAY * counts.sum())
    if notes.hints.get("whole_grades"):
        notes.count("Grades between two whole numbers, read as unchanged", counts[between].sum())
        tidy[between] = ""
    usual: dict[str, str] = {}
    for name in [*(trained or ()), *tidy[np.argsort(-counts, kind="stable")]]:
        usual.setdefault(grade_key(name), name)
    notes.hints.setdefault("grades", sorted(filter(None, usual.values()))[:_MOST_GRADES])
    return np.array([usual[grade_key(name)] for name in tidy], object)
