"""A formula as a workbook: one sheet of its numbers, and one that works them through each step."""

import io
from collections.abc import Sequence
from typing import Any

import pandas as pd
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name, xl_rowcol_to_cell

from softsensor.deploy.formula.expressions import written
from softsensor.errors import printable
from softsensor.io.writing import write_cell
from softsensor.sensor.formula.description import Description, Grades

ROWS = 1000  # that hold formulas; the user fills the last one down for more

_FUNCTIONS = {"log": "LN", "power": "POWER"}
_GUIDE = (
    "Prediction = intercept + the sum of gain × filtered input + bias. Each input is delayed by "
    "its dead time, and then filtered = factor × filtered + (1 − factor) × the delayed input.",
    "The sheet Data has one row for each step, and starts with the sensor's last readings. Replace "
    "the shaded columns with your own, and fill the last row down for more.",
    "Put each lab result on the row of its sample, and a 1 under Stopped where the unit is off.",
    "Data takes every shaded number from this sheet, so a change here shows there at once.",
)
_GRADE_GUIDE = (
    "Each grade adds share × (level + its own bias). Its share in the product is delayed and "
    "filtered like an input. A blank grade holds the one before."
)


class _Settings:
    """Writes the first sheet from the top, and says where each number went."""

    def __init__(self, book: Any) -> None:
        self.sheet, self.row = book.add_worksheet("Formula"), 0
        self.bold, self.shaded = book.add_format({"bold": True}), _shaded(book)
        self.sheet.set_column(0, 0, 36)
        self.sheet.set_column(1, 6, 18)

    def line(self, name: str, *numbers: float, more: Sequence[Any] = ()) -> list[str]:
        """`more` is for the reader alone."""
        for column, value in enumerate([name, *numbers, *more]):
            style = self.shaded if 0 < column <= len(numbers) else None
            write_cell(self.sheet, self.row, column, _plain(value), style)
        self.row += 1
        cells = [xl_rowcol_to_cell(self.row - 1, 1 + k, True, True) for k in range(len(numbers))]
        return [f"Formula!{cell}" for cell in cells]

    def heading(self, *names: str) -> None:
        self.sheet.write_row(self.row + 1, 0, names, self.bold)
        self.row += 2


class _Steps:
    """The columns of the second sheet. In a formula, `{r}` is its row and `{p}` the one above."""

    def __init__(self) -> None:
        self.columns: list[tuple[str, str]] = []

    def add(self, title: str, formula: str = "") -> str:
        """Returns the column's letter, for which `{c}` stands in its own formula."""
        letter = xl_col_to_name(len(self.columns))
        self.columns.append((title, formula.replace("{c}", letter)))
        return letter


def as_workbook(formula: Description, example: pd.DataFrame) -> bytes:
    """`example` has the times, and then a column for each reading and for the grade."""
    content = io.BytesIO()
    with Workbook(content, {"in_memory": True}) as book:
        columns = _work_out(formula, _Settings(book)).columns
        sheet, shaded = book.add_worksheet("Data"), _shaded(book)
        sheet.freeze_panes(1, 1)
        sheet.set_row(0, 48, book.add_format({"bold": True, "text_wrap": True}))
        for column, (title, text) in enumerate(columns):
            sheet.set_column(column, column, 14 if column else 24, None if text else shaded)
            write_cell(sheet, 0, column, _plain(title), None)
            for row in range(1, ROWS + 1) if text else ():
                # With no stored result, every spreadsheet calculates it on opening.
                sheet.write_formula(row, column, "=" + text.format(r=row + 1, p=row), None, "")
        for row, values in enumerate(example.itertuples(index=False), 1):
            for column, value in enumerate(values):
                write_cell(sheet, row, column, value, None)
    return content.getvalue()


def _work_out(formula: Description, settings: _Settings) -> _Steps:
    """The row above the first holds titles, which N() turns into 0."""
    target, bias, steps = formula.target, formula.bias, _Steps()
    settings.line("Soft sensor for", more=[target.name, target.unit])
    step = (
        [formula.step_seconds, "seconds"] if formula.step_seconds else [formula.step_rows, "rows"]
    )
    settings.line("Step", more=step)
    settings.line("As of", more=[formula.as_of])
    (intercept,) = settings.line("Intercept", formula.intercept)
    settings.heading(
        "Input", "Gain", "Dead time (steps)", "Filter factor", "Gain from", "to", "Unit"
    )
    tunings = [
        settings.line(
            each.value.tag,
            *(each.gain, each.dead_time_steps, each.filter_factor),
            more=[*each.gain_range, each.unit],
        )
        for each in formula.inputs
    ]
    settings.heading("Bias update")
    (first,) = settings.line("First value", bias.value)
    (gain,) = settings.line("Gain", bias.gain)
    (most,) = settings.line("Error limit", bias.error_limit)
    lower, upper = settings.line("Limits", bias.lower, bias.upper)
    (delay,) = settings.line("Steps from a sample to its result", formula.lab_delay_steps)
    bounds = -1e30 if target.lower is None else target.lower
    least, largest = settings.line(
        "Bounds of the quality", bounds, 1e30 if target.upper is None else target.upper
    )

    steps.add("Time")
    raw = {each.tag: steps.add(each.tag) + "{r}" for each in formula.readings}
    named = steps.add(formula.grades.tag) + "{r}" if formula.grades else ""
    lab, stopped = steps.add("Lab result"), steps.add("Stopped")
    prediction, valid = len(steps.columns), len(steps.columns) + 1
    steps.add("Prediction")
    steps.add("Valid")
    runs = f"N({stopped}{{r}})=0"
    age = steps.add("Steps since the start", f"IF(OR(ROW()=2,N({stopped}{{p}})<>0),0,{{c}}{{p}}+1)")
    signals, sound = _signals(formula, settings, steps, raw, runs)
    terms = [intercept]
    for each, (weight, dead_time, factor) in zip(formula.inputs, tunings, strict=True):
        u = steps.add(f"{each.value.tag}: input", written(each.value, signals, _FUNCTIONS)[0])
        late = f"INDEX({u}:{u},ROW()-MIN({dead_time},{age}{{r}}))"
        moved = f"IF({age}{{r}}=0,{u}{{r}},{factor}*{{c}}{{p}}+(1-{factor})*{late})"
        terms.append(f"{weight}*{steps.add(f'{each.value.tag}: filtered', moved)}{{r}}")
    common, shares, first_biases = "1", list[str](), list[str]()
    if grades := formula.grades:
        number, shares, levels, first_biases = _shares(grades, settings, steps, named, age)
        (own_share,) = settings.line("Share of an update for a grade's bias", grades.own_share)
        common = f"(1-{own_share})"
        terms += [f"{share}{{r}}*{level}" for share, level in zip(shares, levels, strict=True)]
        known = steps.add("Known share", "+".join(f"{share}{{r}}" for share in shares))
        sound += [f"{number}{{r}}>0", f"{known}{{r}}>={grades.known_share}"]
    model = steps.add("Model", f'IF({runs},{"+".join(terms)},"")')

    def sampled(column: str) -> str:
        return f"INDEX({column}:{column},MAX(ROW()-{delay},1))"

    result, then = sampled(lab), sampled(model)
    usable = f"AND(COUNT({result},{then})=2,N({result})>={least},N({result})<={largest})"
    if grades:
        usable = f"AND({usable},N({sampled(known)})>={grades.known_share})"
    residual = steps.add("Lab less model", f'IF({usable},{result}-{then},"")') + "{r}"
    # The biases' columns follow that of their step: the common one, then each grade's.
    biases = [xl_col_to_name(len(steps.columns) + 1 + k) for k in range(1 + len(shares))]
    before = [
        f"IF(ROW()=2,{a},{c}{{p}})" for a, c in zip([first, *first_biases], biases, strict=True)
    ]
    weights = ["1", *(f"N({sampled(share)})" for share in shares)]
    error = "-".join([residual, *map("{}*{}".format, weights, before)])
    moved = f"IF(ISNUMBER({residual}),{gain}*MEDIAN(-{most},{error},{most}),0)"
    moved = steps.add("Step of the bias", moved) + "{r}"
    steps.add("Bias", f"MEDIAN({lower},{before[0]}+{common}*{moved},{upper})")
    for grade, weight, was in zip(
        grades.known if grades else (), weights[1:], before[1:], strict=True
    ):
        steps.add(
            f"{grade.name}: bias", f"MEDIAN({lower},{was}+{own_share}*{weight}*{moved},{upper})"
        )
    correction = "+".join([f"{biases[0]}{{r}}", *map("{}{{r}}*{}{{r}}".format, shares, biases[1:])])
    shown = f"AND({runs},COUNTA(A{{r}}:{lab}{{r}})>0)"
    total = f"MEDIAN({least},{model}{{r}}+{correction},{largest})"
    steps.columns[prediction] = "Prediction", f'IF({shown},{total},"")'
    steps.columns[valid] = "Valid", f'IF({shown},AND({",".join(["TRUE", *sound])}),"")'
    settings.heading("How to use it")
    for sentence in (*_GUIDE, _GRADE_GUIDE) if grades else _GUIDE:
        settings.line(sentence)
    return steps


def _shares(
    grades: Grades, settings: _Settings, steps: _Steps, named: str, age: str
) -> tuple[str, list[str], list[str], list[str]]:
    """The column of the grade's number, then each grade's column, level and first bias."""
    settings.heading("Grade", "Level", "First bias")
    names, levels, biases = [], [], []
    for each in grades.known:
        names.append(f"Formula!{xl_rowcol_to_cell(settings.row, 0, True, True)}")
        level, bias = settings.line(each.name, each.level, each.bias)
        levels.append(level)
        biases.append(bias)
    settings.heading("Change of grade", "Dead time (steps)", "Filter factor")
    dead_time, factor = settings.line(grades.tag, grades.dead_time_steps, grades.filter_factor)
    name = f'UPPER(TRIM({named}&""))'
    place = "+".join(f"{k}*({name}=UPPER({cell}))" for k, cell in enumerate(names, 1))
    number = steps.add("Number of the grade", f'IF({name}="",N({{c}}{{p}}),{place})')
    late = f"INDEX({number}:{number},ROW()-MIN({dead_time},{age}{{r}}))"
    kept = f"IF({age}{{r}}=0,0,{factor})"
    shares = [
        steps.add(f"{each.name}: share", f"{kept}*N({{c}}{{p}})+(1-{kept})*({late}={k})")
        for k, each in enumerate(grades.known, 1)
    ]
    return number, shares, levels, biases


def _signals(
    formula: Description, settings: _Settings, steps: _Steps, raw: dict[str, str], runs: str
) -> tuple[dict[str, str], list[str]]:
    """Each signal's cell, and the condition that it is neither a substitute nor at its limit."""
    values, signals = {}, {}
    settings.heading("Reading", "Good from", "to", "Dead zero", "Hold (steps)")
    for each in formula.readings:
        x, numbers = raw[each.tag], (*each.valid_range, each.dead_zero, each.hold_steps)
        low, high, zero, hold = settings.line(each.tag, *numbers)
        good = f"AND(ISNUMBER({x}),{x}>={low},{x}<={high},OR(NOT({runs}),ABS(N({x}))>={zero}))"
        bad = steps.add(f"{each.tag}: bad for", f"IF(IFERROR({good},FALSE),0,N({{c}}{{p}})+1)")
        held = f'IF({bad}{{r}}=0,{x},IF(AND(ROW()>2,{bad}{{r}}<={hold}),{{c}}{{p}},""))'
        values[each.tag] = steps.add(f"{each.tag}: held", held) + "{r}"
    for derived in formula.derived:
        sources = ",".join(["0", *(values[tag] for tag in derived.sources)])
        expression = written(derived, values, _FUNCTIONS)[0]
        text = f'IF(COUNT({sources})>{len(derived.sources)},IFERROR({expression},""),"")'
        values[derived.tag] = steps.add(derived.tag, text) + "{r}"
    settings.heading("Signal", "Substitute", "Lower limit", "Upper limit")
    for signal in formula.signals:
        x = values[signal.tag]
        substitute, low, high = settings.line(signal.tag, signal.substitute, *signal.limits)
        limited = f"IF(ISNUMBER({x}),MEDIAN({low},{x},{high}),{substitute})"
        signals[signal.tag] = steps.add(f"{signal.tag}: limited", limited) + "{r}"
    return signals, [f"{cell}={values[tag]}" for tag, cell in signals.items()]


def _shaded(book: Any) -> Any:
    return book.add_format({"bg_color": "#fff6d6"})


def _plain(value: Any) -> Any:
    return printable(value) if isinstance(value, str) else value
