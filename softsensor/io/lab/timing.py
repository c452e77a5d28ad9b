"""Whether results are held or interpolated, and when each became known."""

from dataclasses import replace
from enum import StrEnum

import numpy as np

from softsensor.data.clock import format_duration, parse_duration, usual_gap
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock, Lab
from softsensor.errors import SoftSensorError
from softsensor.io.lab.lines import corners, in_stretches
from softsensor.io.lab.samples import Results


class Layout(StrEnum):
    SPARSE = "sparse"  # each result at its sample time
    DENSE = "dense"  # the same, on nearly every row
    HELD = "held"  # on every row, from when it was reported until the next
    CHANGES = "changes"  # the same, on fewer rows
    LINES = "lines"  # a historian's straight lines from each result to the next

    @property
    def held(self) -> bool:
        return self in (Layout.HELD, Layout.CHANGES)


def layout_of(results: Results, row: int, options: DataOptions) -> Layout:
    """`row` is the usual gap between readings."""
    dense = usual_gap(results.times) <= 1.5 * row
    same = np.diff(results.values) == 0
    if options.lab_column is not None:
        if options.lab_column.lower() not in ("held", "sparse"):
            raise SoftSensorError(
                f"lab_column={options.lab_column} is unknown. Use held or sparse."
            )
        held = options.lab_column.lower() == "held"
    elif results.reported is not None or same.all():
        held = False
    else:
        held = same.mean() >= 0.45 if dense else len(same) > 100 and _even_runs(same)
        held = held and not _flickers(results.values)
    may_be_lines = dense and options.lab_column is None
    if may_be_lines and corners(results.times, results.values) is not None:
        return Layout.LINES
    if held:
        return Layout.HELD if dense else Layout.CHANGES
    return Layout.DENSE if dense else Layout.SPARSE


def _even_runs(same: np.ndarray) -> bool:
    """A held value changes at the lab's rhythm; a coarsely rounded one repeats at random."""
    runs = np.diff(np.flatnonzero(~same))
    return len(runs) > 5 and np.quantile(runs, 0.2) >= 0.5 * np.median(runs) >= 2


def _flickers(values: np.ndarray) -> bool:
    """A rounded measurement moves by its last digit, and often for one row only."""
    changes = np.flatnonzero(np.diff(values))
    if len(changes) < 20:
        return False
    jumps = np.abs(np.diff(values)[changes])
    by_one_digit = np.abs(jumps / np.median(jumps) - 1) < 0.01
    return bool(by_one_digit.mean() > 0.6 and np.mean(np.diff(changes) == 1) > 0.1)


def without_lines(results: Results, layout: Layout, notes: Notes) -> Results:
    """Values on a line towards the next result would give that result away."""
    if layout != Layout.LINES:
        return results
    rows = corners(results.times, results.values)
    rows = np.empty(0, int) if rows is None else rows
    notes.add("The target is interpolated, so only its corners are used (see lab_column).")
    return replace(results[rows], reported=None)


def without_stretches(lab: Lab, layout: Layout, options: DataOptions, notes: Notes) -> Lab:
    """The same for a column that is interpolated only where results are missing."""
    if layout != Layout.DENSE or options.lab_column is not None:
        return lab
    inside = in_stretches(lab.sampled, lab.values)
    notes.count("Results on a straight line between two others, left out", inside.sum())
    return lab[~inside]


def choose_delay(
    results: Results, held: bool, clock: Clock, row: int, options: DataOptions, notes: Notes
) -> int:
    if options.lab_delay is not None:
        delay = parse_duration(options.lab_delay, clock, "lab_delay", row)
        if clock.dated and delay and options.lab_delay.strip().isdecimal():
            notes.add(f"lab_delay counts rows, which makes {format_duration(delay, clock)}.")
        return delay
    if held:
        raise SoftSensorError(
            "The target repeats each result until the next, so it changes when a result is "
            "reported. Give the time from sample to result, such as lab_delay=2h (or in rows). "
            "If every value stands at its own sample time, give lab_column=sparse."
        )
    if results.reported is not None and (sound := results.reported >= results.times).any():
        return int(np.median(results.reported[sound] - results.times[sound]))
    delay = usual_gap(results.times)
    notes.add(
        f"lab_delay was not given, so the usual gap between samples is assumed: "
        f"{format_duration(delay, clock)}."
    )
    return delay


def to_lab(results: Results, held: bool, delay: int, notes: Notes) -> Lab:
    times, values = results.times, results.values
    if held and len(times):
        changes = np.append(times[0] > results.start, np.diff(values) != 0)
        notes.add("The target is a held value. Each change counts once, sampled lab_delay earlier.")
        return Lab(times[changes] - delay, times[changes], values[changes])
    known = (times if results.latest is None else results.latest) + delay
    if results.reported is not None:
        sound = results.reported >= times
        notes.count(
            "Results with no sound time of reporting, known after lab_delay", (~sound).sum()
        )
        known = np.where(sound, results.reported, known)
    return Lab(times, known, values)
