"""The sections of a batch sensor's page."""

from itertools import pairwise
from typing import Any

import numpy as np

from softsensor.evaluation import wording
from softsensor.evaluation.wording import count, number, percent
from softsensor.report.html import charts
from softsensor.report.html.blocks import Block, Cell, Chart, Table
from softsensor.report.html.charts import BLUE, GREY, Json, axis, hover, scatter
from softsensor.report.html.thinning import extremes
from softsensor.report.runs.accuracy import (
    accuracy_blocks,
    flag_table,
    lab_markers,
    thinning_note,
    tooltip,
)
from softsensor.report.runs.reading import MOST_RESULTS, Run
from softsensor.report.runs.worst_misses import worst_misses

_MOST_TAGS, _MOST_TICKS, _NARROW_TICKS, _MOST_PARTS = 30, 40, 14, 15
_PROGRESS = "Progress of the aligned batch"


def describe(run: Run) -> tuple[list[str], dict[str, list[Block]]]:
    """The facts under the title, and the sections."""
    misses = worst_misses(run, run["batch"].item)
    return [f"held out: {count(len(run.table), 'batch')}"], {
        "The held-out batches": [
            _batches(run),
            *flag_table(run),
            misses,
            *scores_by(run, "grade"),
            *scores_by(run, "campaign"),
        ],
        "Accuracy": accuracy_blocks(run, run["batch"][run.shown].tolist()),
        "Which sensors matter, and when": [_screening(run), *_extras(run), *_skill(run)],
    }


def handling(run: Run) -> list[Block]:
    """How the sensor treats the data, to go beside the run's notes."""
    sensor, quality = run.sensor, run.details.values["latent"]["quality"]
    rows = [
        ["Finished batches", f"{len(quality):,}"],
        ["With a lab result", f"{np.isfinite(quality).sum():,}"],
        ["Sensors", f"{len(sensor.tags):,}"],
        ["Initial conditions", f"{len(sensor.conditions):,}"],
        ["Steps of an aligned batch", f"{sensor.final.steps:,}"],
    ]
    return [Table("In figures", "", [], rows, "half")]


def _batches(run: Run) -> Chart:
    mean, lower, upper, names = (run[key] for key in ("prediction", "lower", "upper", "batch"))
    rows = np.union1d(extremes([upper, -lower], MOST_RESULTS), run.shown)
    status = run.table["status"].to_numpy()
    traces, dash = [], {"symbol": "line-ew", "size": 10 if len(rows) < 150 else 3}
    for title, colour, group in (
        ("Prediction with its 95% interval", BLUE, rows[status[rows] == "ok"]),
        ("Flagged prediction", GREY, rows[status[rows] != "ok"]),
    ):
        reach = {"array": upper[group] - mean[group], "arrayminus": mean[group] - lower[group]}
        bars = {key: charts.array(values) for key, values in reach.items()}
        labels = [f"{charts.text(names[row])}: {status[row]}" for row in group]
        traces.append(
            scatter(title, group, mean[group], "markers", text=labels)
            | {"marker": dash | {"line": {"color": colour, "width": 2}}}
            | {
                "error_y": bars
                | {"symmetric": False, "color": colour, "thickness": 1.2, "width": 0}
            }
            | tooltip(run, group, "%{text}")
        )
    shown, labels = run.shown, names[run.shown].tolist()
    measured = run["measured"][shown]
    traces += lab_markers(run, shown, measured, labels, "Lab result")
    traces += lab_markers(run, shown, measured - mean[shown], labels, yaxis="y2")
    ticks = list(range(0, len(names), -(-len(names) // _MOST_TICKS)))
    x = axis("Batch, in production order", anchor="y2", showgrid=False, tickvals=ticks)
    labels = [charts.text(names[tick], 20) for tick in ticks]
    every = -(-len(ticks) // _NARROW_TICKS)
    fewer = ["" if at % every else label for at, label in enumerate(labels)]
    latent = run.details.values["latent"]
    campaigns = dict(zip(latent["batches"], latent["campaigns"], strict=True))
    of_line = np.array([campaigns.get(name, "") for name in names])
    firsts = np.flatnonzero(np.r_[True, of_line[1:] != of_line[:-1]])
    parts = _parts(of_line[firsts].tolist(), np.r_[firsts, len(names)] - 0.5)
    figure = charts.figure(
        traces,
        480,
        xaxis=x | {"ticktext": labels, "shorttext": fewer},
        yaxis=axis(wording.quality(run.target), domain=[0.29, 0.95]),
        yaxis2=axis("Residual", domain=[0, 0.25]),
        shapes=[charts.level(0, "y2"), *parts],
    )
    caption = f"{charts.ZOOM} A residual is lab minus prediction."
    return Chart("", caption + thinning_note(run), figure)


def _parts(names: list[str], edges: np.ndarray) -> list[Json]:
    """Names stretches of the x axis along the top, with a line between them."""
    if not 1 < len(names) <= _MOST_PARTS:
        return []
    shapes = []
    for name, (left, right) in zip(names, pairwise(edges.tolist()), strict=True):
        share = (right - left) / np.ptp(edges)
        label = {"text": charts.text(name, max(4, int(130 * share))), "font": {"size": 11}}
        label["shorttext"] = charts.text(name[: int(36 * share)])
        box = {"type": "rect", "yref": "paper", "x0": left, "x1": right, "y0": 0.955, "y1": 1}
        line = {"type": "line", "yref": "paper", "x0": left, "x1": left, "y0": 0, "y1": 1}
        shapes.append(box | {"label": label, "line": {"width": 0}})
        if left > edges[0]:
            shapes.append(line | {"line": {"color": GREY, "width": 1}})
    return shapes


def scores_by(run: Run, kind: str) -> list[Block]:
    """The scores of each grade, or of each campaign."""
    parts = run.metrics.get(f"{kind}s", {})
    if len(parts) < 2:
        return []
    rows = []
    for name, own in parts.items():
        errors = [own["rmse"], *(own["baselines"][key]["rmse"] for key in wording.BASELINES)]
        cells = [Cell(number(error), best=error == min(errors)) for error in errors]
        rows.append([name, *cells, percent(own["coverage95"])])
    head = [kind.capitalize(), "This sensor", *wording.BASELINES.values(), "The 95% interval held"]
    caption = f"{wording.with_unit('RMSE', run.target.unit)}, with the least marked."
    return [Table(f"By {kind}", caption, head, rows)]


def _screening(run: Run) -> Chart:
    found, parts = run.details.values["screening"], run.details.values["parts"]
    importance, edges = found["importance"], found["edges"]
    order = np.lexsort([-importance.max(axis=0), ~found["kept_tags"]])[:_MOST_TAGS]
    names, middles = [found["tags"][tag] for tag in order], (edges[1:] + edges[:-1]) / 2
    starts = parts["edges"][: len(parts["names"])]
    phases = [parts["names"][at] for at in starts.searchsorted(middles, "right") - 1]
    trace = {
        "type": "heatmap",
        "text": [[f"{tag}<br>{at}" for at in charts.texts(phases)] for tag in charts.texts(names)],
        "x": charts.array(edges),
        "z": charts.array(importance[:, order].T),
        "zmin": 0,
        "zmax": max(float(importance.max()), 2),
        "xgap": 1,
        "ygap": 1,
        "colorscale": [[0, "#f7f9fb"], [0.5, "#7fb0dd"], [1, "#0f3f70"]],
        "colorbar": {"thickness": 10, "outlinewidth": 0},
    } | hover("%{text}", "At %{x:.0%}", "Importance %{z:.2f}")
    kept = int(found["kept_tags"][order].sum())
    outline = {"type": "rect", "y0": -0.5, "y1": kept - 0.5, "line": {"color": charts.ORANGE}}
    turns = np.flatnonzero(np.diff(np.r_[0, found["kept_regions"], 0])).reshape(-1, 2)
    shapes = [outline | {"x0": left, "x1": right} for left, right in edges[turns].tolist()]
    shapes += _parts(list(parts["names"]), parts["edges"])
    figure = charts.figure(
        [trace],
        max(260, 120 + 22 * len(order)),
        xaxis=axis(_PROGRESS, tickformat=".0%", showgrid=False),
        yaxis=charts.named_rows(names, showgrid=False, domain=[0, 0.93]),
        shapes=shapes,
    )
    use = "the only ones that the model sees" if found["used"] else "though this model sees all"
    caption = (
        "How much each sensor tells of the final quality, and when (squared VIP of a PLS model; "
        f"the average is 1). Outlined: the sensors and regions that pass the screening, {use}."
    )
    if len(order) < len(found["tags"]):
        caption += f" These are the strongest {len(order)} of {len(found['tags']):,} sensors."
    return Chart("Sensors and regions", caption, figure)


def _extras(run: Run) -> list[Block]:
    found = run.details.values["screening"]
    importance = found["extra_importance"]
    rows = [
        [
            Cell(found["extras"][extra]),
            "yes" if found["kept_extras"][extra] else "no",
            Cell(f"{importance[extra]:.2f}", bar=importance[extra] / max(importance.max(), 2)),
        ]
        for extra in np.argsort(-importance, kind="stable")[:10]
    ]
    head = ["", "Passes the screening", "Importance"]
    title = "Initial conditions and durations"
    return (
        [Table(title, "The strongest, on the same scale.", head, rows, "half", 2)] if rows else []
    )


def _skill(run: Run) -> list[Block]:
    skill: dict[str, Any] = run.details.values["skill"]
    if len(skill["progress"]) < 2:
        return []
    label = hover("At %{x:.0%}", "Explains %{y:.0%}")
    least = np.full(2, skill["least"])
    traces = [
        scatter("Needed to predict", np.arange(2), least, "lines", line=charts.GUIDE, **hover()),
        scatter(
            "", skill["progress"], skill["skill"], "lines+markers", line={"color": BLUE}, **label
        ),
    ]
    lowest = max(-1.0, min(0.0, float(np.nanmin(skill["skill"]))))
    y = axis("Share of variance explained", tickformat=".0%", range=[lowest - 0.05, 1.03])
    figure = charts.figure(traces, 300, xaxis=axis(_PROGRESS, tickformat=".0%"), yaxis=y)
    caption = "No early stage is good enough, so a running batch gets no prediction."
    if skill["active_from"] is not None:
        caption = f"A running batch gets a prediction from {skill['active_from']:.0%} on."
    caption += " Skill is cross-validated on all the batches."
    return [Chart("Skill against batch progress", caption, figure, "half")]
