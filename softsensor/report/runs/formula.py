"""The section of a formula's page: the equation, its numbers, and what it gives up."""

import math

import numpy as np

from softsensor.data.clock import format_duration
from softsensor.evaluation import wording
from softsensor.evaluation.wording import count, number
from softsensor.report.html import charts
from softsensor.report.html.blocks import Block, Cell, Chart, Notes, Table
from softsensor.report.runs.reading import Run
from softsensor.sensor.formula.description import (
    Description,
    Grades,
    PlantInput,
    describe,
    equation_of,
    is_formula,
)

_DIGITS = 6  # at least; the terms of a sum can be far larger than the sum


def formula_blocks(run: Run) -> list[Block]:
    """None for any other model."""
    if not is_formula(run.sensor):
        return []
    formula = describe(run.sensor)
    tables = [_inputs(run, formula)] if formula.inputs else []
    tables += [_levels(run, formula.grades)] if formula.grades else []
    return [_equation(run, formula), *tables, _by_count(run, formula), *_given_up(run)]


def _equation(run: Run, formula: Description) -> Notes:
    unit, bias = run.target.unit, formula.bias
    # Enough digits that the rounding stays far below the sensor's error.
    size = max(abs(formula.intercept), 1e-300) / max(run.sensor.model.scale.scale, 1e-300)
    digits = min(_DIGITS + max(int(math.log10(size)) - 1, 0), 15)
    terms = [
        f"{'−' if each.gain < 0 else '+'} {abs(each.gain):.{digits}g} × f({each.value.tag})"
        for each in formula.inputs
    ]
    terms += ["+ the grade's level"] if formula.grades else []
    intercept = f"{formula.intercept:.{digits}g}".replace("-", "−")
    step = format_duration(run.sensor.grid.step, run.sensor.clock)
    lines = [
        " ".join([wording.quality(run.target), "=", intercept, *terms, "+ bias"]),
        f"Every {step}, f = a × f + (1 − a) × u, where u is the input delayed by its dead time "
        "and a is its filter factor.",
    ]
    if bias.gain:
        lines.append(
            f"Each lab result moves the bias by {bias.gain:g} of its error. An error counts as "
            f"{number(bias.error_limit, unit)} at most, and the bias stays within "
            f"±{number(bias.upper, unit)}."
        )
    caption = "The saved sensor, in plant units. It can be exported as .json, .st and .xlsx."
    return Notes("The equation", caption, lines)


def _inputs(run: Run, formula: Description) -> Table:
    step, clock = run.sensor.grid.step, run.sensor.clock
    ranges = {each.tag: each.training_range for each in formula.signals}

    def row(each: PlantInput) -> list[str | Cell]:
        factor, tag = each.filter_factor, each.value.tag
        lag = f"time constant {number(-1 / math.log(factor))} steps" if factor else "no filter"
        per = f"{run.target.unit} per {each.unit}" if each.unit else ""
        return [
            Cell(tag, run.details.descriptions.get(tag, "")),
            Cell(number(each.gain, digits=4), per),
            " to ".join(map(number, each.gain_range)),
            format_duration(each.dead_time_steps * step, clock),
            Cell(f"{factor:g}", lag),
            "" if each.value.formula else " to ".join(number(end, digits=4) for end in ranges[tag]),
        ]

    head = ["Input", "Gain", "Its 95% range", "Dead time", "Filter factor", "Input in training"]
    caption = (
        "A gain's range shows how much it depends on the period, for these inputs, dead times and "
        "filters. An input also stands in for the tags that move with it."
    )
    return Table("Gains, dead times and filters", caption, head, list(map(row, formula.inputs)))


def _levels(run: Run, grades: Grades) -> Table:
    wait = format_duration(grades.dead_time_steps * run.sensor.grid.step, run.sensor.clock)
    caption = (
        f"A change of grade has a dead time of {wait} and the filter factor "
        f"{grades.filter_factor:g}. A grade's own bias takes {grades.own_share:.0%} of each "
        "update, and the bias of all grades takes the rest."
    )
    head = ["Grade", wording.with_unit("Level", run.target.unit)]
    rows: list[list[str | Cell]] = [
        [each.name, number(each.level, digits=_DIGITS)] for each in grades.known
    ]
    return Table("Each grade's level", caption, head, rows)


def _by_count(run: Run, formula: Description) -> Chart:
    errors = np.array(equation_of(run.sensor).errors) * run.sensor.model.scale.scale
    chosen, label = len(formula.inputs), charts.hover("%{x} inputs", "RMSE %{y:.3~g}")
    line = {"line": {"color": charts.BLUE}} | label
    ring = {"marker": {"color": charts.ORANGE, "size": 13}} | label
    traces = [
        charts.scatter("", np.arange(len(errors)), errors, "lines+markers", **line),
        charts.scatter("", [chosen], errors[[chosen]], "markers", **ring),
    ]
    y = charts.axis(wording.with_unit("RMSE", run.target.unit), rangemode="tozero")
    figure = charts.figure(traces, 260, xaxis=charts.axis("Inputs", dtick=1), yaxis=y)
    caption = (
        "Cross-validated, with the inputs chosen anew in each fold and with the bias update. The "
        f"formula has {count(chosen, 'input')}. It takes no input that adds next to nothing."
    )
    return Chart("Error against the number of inputs", caption, figure, "half")


def _given_up(run: Run) -> list[Block]:
    if "auto" not in run.metrics["baselines"]:
        return []
    own, auto = run.metrics["rmse"], run.metrics["baselines"]["auto"]["rmse"]
    rows: list[list[str | Cell]] = [
        ["This formula", Cell(number(own), best=own <= auto)],
        ["model auto", Cell(number(auto), best=auto < own)],
        ["The formula's error beside that", wording.change(own / auto if auto else math.nan)],
    ]
    head = ["", wording.with_unit("RMSE", run.target.unit)]
    caption = "Both learnt from the same data, and are scored on the same held-out results."
    return [Table("What it gives up to auto", caption, head, rows, "half")]
