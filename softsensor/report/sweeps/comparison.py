"""The chart and the tables for one problem of a sweep."""

from itertools import cycle

import numpy as np
import pandas as pd

from softsensor.data.record import Target
from softsensor.evaluation import wording
from softsensor.evaluation.published import FRACTIONS, PUBLISHED_RMSE
from softsensor.evaluation.wording import change, number, percent
from softsensor.report.html import charts
from softsensor.report.html.blocks import Block, Cell, Chart, Table
from softsensor.report.html.charts import PALETTE, axis, hover, scatter
from softsensor.report.sweeps.results import Halving, Problem, halvings

_PUBLISHED_TARGETS = {"debutanizer": "C4", "sru": "SO2"}
_DASHES = ("dash", "dot", "dashdot")


def blocks(problem: Problem, target: Target, with_chart: bool) -> list[Block]:
    paper = published(problem, target.name)
    tables = [error_table(problem, paper, target.unit), *halving_table(problem)]
    if with_chart and len(problem.fractions) > 1:
        return [error_chart(problem, paper, target.unit), *tables]
    return tables


def published(problem: Problem, target: str) -> dict[str, pd.Series]:
    """For each of the problem's models, the paper's RMSE by fraction, where it is comparable."""
    dataset, protocol = problem.jobs.iloc[0][["dataset", "protocol"]]
    if protocol != "paper" or _PUBLISHED_TARGETS.get(dataset) != target:
        return {}
    found = {}
    for model in problem.jobs["model"].unique():
        errors = PUBLISHED_RMSE[dataset].get(model, [np.nan] * len(FRACTIONS))
        by_spacing = {round(1 / f): error for f, error in zip(FRACTIONS, errors, strict=True)}
        row = pd.Series({f: by_spacing.get(round(1 / f), np.nan) for f in problem.fractions})
        if row.notna().any():
            found[model] = row
    return found


def fraction_text(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"


def error_chart(problem: Problem, paper: dict[str, pd.Series], unit: str) -> Chart:
    x, traces = np.array(problem.fractions), []
    models = problem.jobs.groupby("sensor")["model"].first()
    ranked = sorted(problem.errors, key=lambda name: problem.errors[name].mean().mean())
    drawn = [name for name in problem.errors if name in {*ranked[: len(PALETTE) - 1], problem.best}]
    unpublished = dict(paper)
    for name, colour in zip(drawn, PALETTE, strict=False):
        errors = problem.errors[name]
        mean, least, most = (
            each.to_numpy() for each in (errors.mean(), errors.min(), errors.max())
        )
        ran, group = np.isfinite(mean), {"legendgroup": colour}
        around, edges = np.r_[x[ran], x[ran][::-1]], np.r_[most[ran], least[ran][::-1]]
        band = {"fill": "toself", "fillcolor": f"{colour}24"}
        traces.append(scatter("", around, edges, "none", **band, **group, **hover()))
        traces.append(_line(name, x, mean, "lines+markers", line={"color": colour}, **group))
        if (row := unpublished.pop(models[name], None)) is not None:
            marker = {"color": colour, "symbol": "x-thin-open", "size": 8, "line": {"width": 1.5}}
            traces.append(_line(f"{models[name]}, published", x, row, "markers", marker=marker))
    worst = max(problem.errors[name].max().max() for name in problem.errors)
    for (name, row), dash in zip(problem.other_baselines.items(), cycle(_DASHES)):
        style = {"color": "#6b7682", "width": 1.2, "dash": dash}
        visible = "legendonly" if np.nanmin(row) > 1.5 * worst else True  # or it flattens the rest
        traces.append(_line(name, x, row, "lines", line=style, visible=visible))
    ticks = {"tickvals": x.tolist(), "ticktext": [fraction_text(f) for f in x]}
    figure = charts.figure(
        traces,
        420,
        xaxis=axis("Share of the lab results", type="log", **ticks),
        yaxis=axis(wording.with_unit("Held-out RMSE", unit), rangemode="tozero"),
        legend={"orientation": "v", "x": 1.01, "y": 1, "yanchor": "top"},
    )
    caption = "The held-out error of each model, by the share of the lab results that it gets."
    if any(_spread(errors[f], 0) for errors in problem.errors.values() for f in errors):
        caption += " Lines are means over the seeds, and bands run from the best to the worst."
    if len(drawn) < len(ranked):
        caption += f" These are the best {len(drawn)} of {len(ranked)}; the table has them all."
    return Chart("Error against label fraction", caption, figure)


def error_table(problem: Problem, paper: dict[str, pd.Series], unit: str) -> Table:
    means = {name: errors.mean() for name, errors in problem.errors.items()}
    least = pd.DataFrame([*means.values(), *problem.other_baselines.values()]).min()
    seeds = problem.jobs["seed"].nunique()
    coverage = problem.jobs.groupby("sensor")["coverage95"].mean()

    def cell(fraction: float, error: float, aside: str = "") -> Cell:
        return Cell(number(error), aside, best=bool(np.isclose(error, least[fraction], 1e-9, 0)))

    rows: list[list[str | Cell]] = []
    for name, errors in problem.errors.items():
        cells = [cell(f, means[name][f], _spread(errors[f], seeds)) for f in problem.fractions]
        rows.append([name, *cells, percent(coverage[name])])
    rows += [
        [name, *map(cell, row.index, row), ""] for name, row in problem.other_baselines.items()
    ]
    rows += [[f"{name}, published", *map(number, row), ""] for name, row in paper.items()]
    caption = (
        f"{wording.with_unit('Held-out RMSE', unit)}"
        f"{f': the mean of {seeds} seeds ± their standard deviation' if seeds > 1 else ''}. "
        "The least in each column is marked."
    )
    if paper:
        caption += " The published figures (Zhuang et al.) are from one seed, and are not ranked."
    head = ["Share of the lab results", *map(fraction_text, problem.fractions), "95% interval held"]
    return Table("Error by label fraction", caption, head, rows)


def halving_table(problem: Problem) -> list[Block]:
    steps = {name: {h.fraction: h for h in halvings(e)} for name, e in problem.errors.items()}
    fractions = sorted({fraction for own in steps.values() for fraction in own}, reverse=True)
    if not fractions:
        return []
    rows = [[name, *(_halving(own.get(f)) for f in fractions)] for name, own in steps.items()]
    head = ["From", *(f"{fraction_text(f)} → {fraction_text(f / 2)}" for f in fractions)]
    ranges = any(each.seeds for own in steps.values() for each in own.values())
    caption = f"The change in RMSE{', with its range over the seeds' * ranges}."
    if any(each.interpolated for own in steps.values() for each in own.values()):
        caption += " ≈ marks an estimate between two fractions that were run."
    return [Table("If the lab samples half as often", caption, head, rows)]


def _line(
    name: str, x: np.ndarray, y: np.ndarray | pd.Series, mode: str, **style: object
) -> charts.Json:
    return scatter(name, x, y, mode, **style) | hover(charts.text(name), "%{y:.4~g} at %{x:.3~p}")


def _spread(errors: pd.Series, seeds: int) -> str:
    ran = errors.count()
    spread = f"±{number(errors.std(), digits=2)}" if errors.std() > 1e-9 * errors.mean() else ""
    return f"{spread} ({ran} of {seeds} seeds)".strip() if 0 < ran < seeds else spread


def _halving(step: Halving | None) -> str | Cell:
    if step is None:
        return "–"
    seeds = " to ".join(map(change, step.seeds or ()))
    return Cell("≈ " * step.interpolated + change(step.ratio), seeds)
