"""The page of a check: the sensor's health and what to do first, then the evidence."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from softsensor.data.record import Target
from softsensor.evaluation.wording import count, number, percent, quality
from softsensor.report.html import charts
from softsensor.report.html.blocks import Block, Cell, Chart, Finding, Notes, Page, Table, Tone
from softsensor.report.html.charts import BLUE, GREY, ORANGE, RED, axis, hover, scatter
from softsensor.report.html.thinning import extremes
from softsensor.report.runs.accuracy import FLAGS
from softsensor.report.runs.reading import MOST_RESULTS

_LIMIT = 3.0  # training RMSEs, as on a Shewhart chart
_MEMORY = 10  # results, of the running mean
_TONES: dict[str, Tone] = {"healthy": "good", "unknown": "doubtful", "degraded": "bad"}
_MEANINGS = FLAGS | {"ok": "Nothing was amiss.", "stopped": "The live sensor published nothing."}


class Judged(NamedTuple):
    """One target."""

    target: Target
    metrics: dict[str, Any]
    results: pd.DataFrame  # measured, prediction, uncorrected, time, and row or batch
    usual_error: float
    since: int | None  # the first result after the trouble began
    notes: Sequence[str]


def write_health_page(path: Path, sensor: str, judged: Sequence[Judged]) -> None:
    findings: list[Finding] = []
    sections: dict[str, Sequence[Block]] = {}
    for each in judged:
        name = f"{each.target.name}: " * (len(judged) > 1)
        findings += _findings(each.metrics, name)
        sections |= {
            f"{name}Error, bias and coverage": [_scores(each)],
            f"{name}Control charts": _control_charts(each),
            f"{name}Status and notes": [
                _statuses(each.metrics),
                *[Notes("Notes", "", each.notes)] * bool(each.notes),
            ],
        }
    sections["What to do"] = [Notes("", "", [_advice(each, len(judged) > 1) for each in judged])]
    first, last = judged[0].metrics["period"]
    facts = [
        sensor,
        f"{first} to {last}",
        f"checked {datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
    ]
    title = ", ".join(quality(each.target) for each in judged)
    Page(f"Check of the soft sensor for {title}", facts, findings, [], sections).write(path)


def _advice(judged: Judged, named: bool) -> str:
    return f"{judged.target.name}: " * named + judged.metrics["advice"]


def _findings(metrics: dict[str, Any], name: str) -> list[Finding]:
    health, cause, tone = metrics["health"], metrics["cause"], _TONES[metrics["health"]]
    answer = health.capitalize() + (f" since {metrics['since']}" if cause else "")
    found = [
        Finding(
            f"{name}Does it still work?", answer, metrics["summary"], tone, "", metrics["warnings"]
        )
    ]
    if cause:
        kind = cause["kind"].replace("_", " ").capitalize()
        answer = f"{kind}: {', '.join(cause['tags'])}" if cause["tags"] else kind
        found.append(Finding(f"{name}What is the likely cause?", answer, cause["summary"], tone))
    return found


def score_rows(metrics: dict[str, Any]) -> list[list[str]]:
    """The head, the training run, the time since, and each month of that."""
    overall = metrics | {"last_lab_rmse": metrics["baselines"]["last_lab"]["rmse"]}
    parts = [("Training run", metrics["training"]), ("Since then", overall)]
    parts += [(month["month"], month) for month in metrics["months"]]
    head = ["Period", "Results", "RMSE", "Last result's RMSE", "Bias", "Coverage", "Status ok"]
    return [head] + [
        [
            name,
            "–" if own["results"] is None else f"{own['results']:,}",
            number(own["rmse"]),
            number(own["last_lab_rmse"]),
            number(own["bias"], sign="+"),
            percent(own["coverage95"]),
            percent(own["statuses"].get("ok", 0)) if "statuses" in own else "–",
        ]
        for name, own in parts
    ]


def _scores(judged: Judged) -> Table:
    (head, *rows), unit = score_rows(judged.metrics), judged.target.unit
    caption = "The training run's scores are held out. The bias is prediction minus lab."
    caption += f" Errors are in {unit}." * bool(unit)
    return Table("", caption, head, [[Cell(name), *cells] for name, *cells in rows])


def _control_charts(judged: Judged) -> list[Block]:
    if judged.results.empty:
        return []
    limits = (
        f"A residual is lab minus prediction. The dashed limits stand at {_LIMIT:g} times the "
        f"training run's RMSE, and the line is a running mean of about {count(_MEMORY, 'result')}."
    )
    limits += " The red line marks when the trouble began." * (judged.since is not None)
    hidden = (
        "The same for the model alone. Lab feedback follows a drift, and so hides it from the "
        "chart above. Some wander is usual here."
    )
    return [
        Chart("Residuals of the sensor", limits, _control_chart(judged, "prediction")),
        Chart("Residuals without lab feedback", hidden, _control_chart(judged, "uncorrected")),
    ]


def _control_chart(judged: Judged, column: str) -> charts.Json:
    results, limit = judged.results, _LIMIT * judged.usual_error
    residuals = (results["measured"] - results[column]).to_numpy()
    if results["time"].notna().all():
        x, kind = results["time"].to_numpy().astype("datetime64[s]").astype(str), axis(type="date")
    elif "row" in results:
        x, kind = results["row"].to_numpy(), axis("Row", tickformat=",d")
    else:
        x, kind = np.arange(len(results)) + 1, axis("Lab result, in order", tickformat=",d")
    shown = extremes([residuals, -residuals], MOST_RESULTS)
    outside = np.abs(residuals[shown]) > limit
    size, traces = 5 if len(shown) < 400 else 2.5, []
    for rows, name, marker in (
        (shown[~outside], "Residual", {"color": GREY, "size": size}),
        (
            shown[outside],
            "Beyond the limits",
            {"color": ORANGE, "size": size + 2, "symbol": "diamond"},
        ),
    ):
        trace = scatter(name, x[rows].tolist(), residuals[rows], "markers", marker=marker)
        if "batch" in results:
            trace["text"] = charts.texts(results["batch"].iloc[rows])
        traces.append(trace | hover("%{text}" if "text" in trace else "%{x}", "%{y:.3~g}"))
    mean = pd.Series(residuals).ewm(span=_MEMORY).mean().to_numpy()[shown]
    line = {"color": BLUE, "width": 1.5}
    traces.append(scatter("Running mean", x[shown].tolist(), mean, "lines", line=line, **hover()))
    shapes = [charts.level(y) for y in (-limit, 0, limit)]
    if judged.since is not None:
        at = x[min(judged.since, len(x) - 1)].item()
        ends = {"x0": at, "x1": at, "yref": "paper", "y0": 0, "y1": 1}
        shapes.append({"type": "line", "line": {"color": RED, "width": 1.5}} | ends)
    title = f"Residual ({judged.target.unit})" if judged.target.unit else "Residual"
    return charts.figure(traces, 230, xaxis=kind, yaxis=axis(title), shapes=shapes)


def _statuses(metrics: dict[str, Any]) -> Table:
    rows: list[list[str | Cell]] = [
        [Cell(status), Cell(percent(share), bar=share), _MEANINGS.get(status, "")]
        for status, share in metrics["statuses"].items()
    ]
    return Table("", "", ["Status", "Share of the time", "Meaning"], rows, last_words=1)
