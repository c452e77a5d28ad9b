"""The table of the held-out results that the sensor missed by most."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from softsensor.evaluation.misses import worst
from softsensor.evaluation.wording import number, with_unit
from softsensor.report.html.blocks import Cell, Table
from softsensor.report.runs.reading import Run


def worst_misses(run: Run, name_of: Callable[[int], str]) -> Table:
    """`name_of` gives the time or the batch of a line."""
    errors = run["measured"] - run["prediction"]
    saved = run.details.values.get("misses", {"lines": [], "moves": []})  # 0.2.0 has none
    moves = dict(zip(saved["lines"], saved["moves"], strict=True))
    lines = worst(errors).tolist()
    size, error = np.abs(run["measured"][lines]).max(), run.metrics["rmse"]
    digits = min(max(3, 2 + math.ceil(math.log10(size / error))), 12) if size and error else 3
    rows: list[list[str | Cell]] = []
    for line in lines:
        measured, predicted, lower, upper = (
            number(run[key][line], digits=digits)
            for key in ("measured", "prediction", "lower", "upper")
        )
        outside = "" if run.inside(np.array([line]))[0] else "outside the interval"
        status, blame = (str(run.table[key].iloc[line]) for key in ("status", "blame"))
        moved = [_move(run, move) for move in moves.get(line, ())]
        rows.append(
            [
                Cell(name_of(line)),
                measured,
                predicted,
                Cell(number(errors[line], sign="+"), outside),
                f"{lower} to {upper}",
                Cell(status, blame),
                *[Cell("", lines=moved or ["none"])] * bool(moves),
            ]
        )
    when = "Batch" if "batch" in run.table else "Time" if run.sensor.clock.dated else "Row"
    head = [when, with_unit("Lab result", run.target.unit), "Prediction", "Miss", "95% interval"]
    head += ["Flag", *["Tags that moved most"] * bool(moves)]
    caption = "The largest errors, worst first. A miss is lab minus prediction."
    if moves:
        caption += (
            " The tags are those furthest from the other batches, in σ, each with its phase."
            if run.is_batch
            else " The tags are those that changed most, beside their usual change, since the last "
            "sample whose result was known."
        )
        caption += " If no tag moved much, suspect the sample, or a cause that no tag shows."
    return Table("The worst misses", caption, head, rows, last_words=1 + bool(moves))


def _move(run: Run, move: dict[str, Any]) -> str:
    tag, change = move["tag"], move["change"]
    if run.is_batch:
        return f"{tag} {number(change, sign='+', digits=2)}σ ({move['part']})"
    return f"{tag} {number(change, run.sensor.units.get(tag, ''), '+')}"
