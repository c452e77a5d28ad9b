"""How the held-out predictions compare with the lab, for both kinds of process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from softsensor.evaluation import wording
from softsensor.evaluation.verdict.chance import chance_range, independent_results
from softsensor.evaluation.wording import number, percent
from softsensor.report.html import charts
from softsensor.report.html.blocks import Block, Cell, Chart, Table
from softsensor.report.html.charts import BLUE, GUIDE, ORANGE, Json, axis, hover, scatter
from softsensor.report.runs.reading import Run

FLAGS = {
    "off": "The unit was not running, so there is no prediction.",
    "input_missing": "A tag had no good reading; the others stood in for it.",
    "input_stuck": "A tag repeated one value for longer than it ever did in training.",
    "outside_training": "The readings were unlike any in training.",
    "warming_up": "After a start or a gap, the sensor lacked the recent past that it needs.",
    "lab_disagrees": "A lab result was far from the prediction, and awaited the next one.",
    "degraded": "The sensor had stopped beating a baseline, or kept missing its interval.",
    "lab_overdue": "No lab result had come for much longer than usual.",
    "few_labels": "Too few lab results were known to calibrate the interval.",
    "unknown_grade": "Too few results of this grade were known.",
    "too_early": "The batch had not run far enough.",
    "in_sample": "The sensor was trained on these readings.",
}
_NAMED_TAGS = 4


def tooltip(run: Run, rows: np.ndarray, *heading: str, with_lab: bool = False) -> Json:
    """The keys of a trace over these lines, whose tooltip gives the prediction and its interval."""
    form, columns = charts.digits(run["prediction"]), ("prediction", "lower", "upper", "measured")
    table = np.column_stack([run[column][rows] for column in columns[: 3 + with_lab]])
    prediction, lower, upper, lab = (f"%{{customdata[{at}]:{form}}}" for at in range(4))
    lines = [f"Prediction {prediction}", f"95% interval {lower} to {upper}"]
    return {"customdata": charts.array(table)} | hover(*heading, *[f"Lab {lab}"] * with_lab, *lines)


def lab_markers(
    run: Run, x: np.ndarray, y: np.ndarray, labels: Sequence[str], name: str = "", **style: Any
) -> list[Json]:
    """Two traces over `run.shown`, which set apart the results that the interval missed.

    `labels` has a time or a batch for each, or is empty where x is the time.
    """
    inside = run.inside(run.shown)
    size, opacity = (6, 0.75) if len(run.shown) < 300 else (2.5, 0.45)
    texts = np.array(charts.texts(labels), object)
    heading = ["%{text}" if len(texts) else "%{x}"]
    heading += ["Residual %{y:.3~g}"] * (style.get("yaxis") == "y2")
    kinds = [
        (inside, name, {"color": charts.INK, "size": size, "opacity": opacity}),
        (
            ~inside,
            name and f"{name} outside the interval",
            {"color": ORANGE, "size": size + 2, "symbol": "diamond"},
        ),
    ]
    return [
        scatter(label, x[rows].tolist(), y[rows], "markers", marker=marker, **style)
        | ({"text": texts[rows].tolist()} if len(texts) else {})
        | tooltip(run, run.shown[rows], *heading, with_lab=True)
        for rows, label, marker in kinds
        if rows.any()
    ]


def thinning_note(run: Run) -> str:
    if len(run.shown) == len(run.scored):
        return ""
    return (
        f" Of {len(run.scored):,} lab results, the {len(run.shown):,} with the most extreme values "
        "and errors are drawn, so the scatter looks wider than it is."
    )


def accuracy_blocks(run: Run, names: list[str]) -> list[Block]:
    """`names` has a time or a batch for each of `run.shown`."""
    return [_parity(run, names), _coverage(run), _baselines(run), _scores(run)]


def flag_table(run: Run) -> list[Block]:
    rows = []
    for status, lines in run.table.groupby("status", observed=True)["blame"]:
        if status != "ok":
            counts = lines.value_counts()
            counts = counts[(counts > 0) & (counts.index != "")]
            tags = pd.DataFrame({"tag": counts.index.astype(str).str.split("; "), "n": counts})
            totals = tags.explode("tag").groupby("tag")["n"].sum().nlargest(_NAMED_TAGS)
            share = f"{len(lines):,} ({percent(len(lines) / len(run.table))})"
            rows.append([str(status), FLAGS.get(str(status), ""), ", ".join(totals.index), share])
    head = ["Flag", "Meaning", "Tags most often behind it", "Batches" if run.is_batch else "Rows"]
    return [Table("Flags", "", head, rows, words=3)] if rows else []


def _parity(run: Run, names: list[str]) -> Chart:
    measured, predicted = run["measured"][run.shown], run["prediction"][run.shown]
    both = np.r_[measured, predicted]
    ends = np.array([both.min(), both.max()])
    traces = [
        scatter("", ends, ends, "lines", line=GUIDE, **hover()),
        *lab_markers(run, measured, predicted, names),
    ]
    unit = run.target.unit
    x, y = (axis(wording.with_unit(name, unit)) for name in ("Lab result", "Prediction"))
    caption = "A perfect sensor lies on the dashed line. Orange: outside the 95% interval."
    figure = charts.figure(traces, xaxis=x, yaxis=y)
    return Chart("Prediction against the lab", caption + thinning_note(run), figure, "half")


def _coverage(run: Run) -> Chart:
    promised, observed = (run.details.values["coverage"][key] for key in ("promised", "observed"))
    results = independent_results(run.inside(run.scored))
    low, high = np.array([chance_range(share, results) for share in observed]).T
    bars = {"array": charts.array(high - observed), "arrayminus": charts.array(observed - low)}
    label = hover("Promised %{x:.0%}", "Observed %{y:.1%}")
    ends = np.array([promised.min(), 1])
    traces = [
        scatter("", ends, ends, "lines", line=GUIDE, **hover()),
        scatter("", promised, observed, "lines+markers", line={"color": BLUE}, **label)
        | {"error_y": bars | {"symmetric": False, "thickness": 1, "width": 3}},
    ]
    x = axis("Share that the interval promises", tickformat=".0%")
    figure = charts.figure(traces, xaxis=x, yaxis=axis("Share that it held", tickformat=".0%"))
    caption = "Below the dashed line, the interval is too narrow. The bars allow for chance."
    return Chart("Promised against observed coverage", caption, figure, "half")


def _baselines(run: Run) -> Table:
    errors = {f"This sensor ({run.settings['model']['name']})": run.metrics["rmse"]}
    errors |= {
        text: run.metrics["baselines"][key]["rmse"] for key, text in wording.BASELINES.items()
    }
    least, most = min(errors.values()), max(errors.values())
    rows: list[list[str | Cell]] = [
        [name, Cell("", bar=error / most if most else 0), Cell(number(error), best=error == least)]
        for name, error in errors.items()
    ]
    head = ["", "", wording.with_unit("RMSE", run.target.unit)]
    return Table("Against simpler ways", "All on the same held-out results.", head, rows, "half")


def _scores(run: Run) -> Table:
    metrics, unit, rows = run.metrics, run.target.unit, run.scored
    bias = float(np.mean(run["prediction"][rows] - run["measured"][rows]))
    lines = [
        ["Mean absolute error", number(metrics["mae"], unit)],
        [
            "Mean absolute error, relative (MAPE)",
            percent(metrics["mape"] and metrics["mape"] / 100),
        ],
        ["Bias (prediction minus lab)", number(bias, unit, "+")],
        ["Share of variance explained (R²)", number(metrics["r2"])],
        ["Error of the whole distribution (CRPS)", number(metrics["crps"], unit)],
    ]
    return Table("Other scores", "", [], lines, "half")
