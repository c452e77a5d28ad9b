"""Both tables of Zhuang et al. (arXiv 2211.05979), over five seeds, beside the published ones."""

import sys

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from rich.table import Table

from scripts.measure import PAPER_GRID, geometric_mean, output_folder, sweep
from softsensor.evaluation.published import FRACTIONS, PUBLISHED_RMSE
from softsensor.report.terminal import console

MODELS = ["ssvaer", "svaer", "ssae", "fcnn", "sssmm", "ridge"]


def short(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.4f}".lstrip("0")


def table(dataset: str, means: pd.DataFrame, spreads: pd.DataFrame) -> Table:
    shown = Table("", *(f"{f:.1%}" for f in FRACTIONS), "GM", "Wins", "Without ridge")
    shown.title = f"{dataset}: test RMSE, mean ± standard deviation over five seeds"
    wins, among_papers = means.idxmin(), means.drop("ridge").idxmin()
    for model in MODELS:
        cells = [f"{short(means.at[model, f])}\n±{short(spreads.at[model, f])}" for f in means]
        ours = geometric_mean(means.loc[model])
        counts = (str((winners == model).sum()) for winners in (wins, among_papers))
        shown.add_row(model, *cells, short(ours), *counts)
        if published := PUBLISHED_RMSE[dataset].get(model):
            theirs = geometric_mean(published)
            change = "" if np.isnan(theirs) else f"ours {ours / theirs - 1:+.1%}"
            shown.add_row("  paper", *map(short, published), short(theirs), change, style="dim")
        shown.add_section()
    return shown


def main() -> None:
    out = output_folder("paper", sys.argv[1:])
    results = sweep(out, "dataset=debutanizer,sru", f"model={','.join(MODELS)}", *PAPER_GRID)
    figure = Figure(figsize=(11, 4), layout="constrained")
    for axes, (dataset, jobs) in zip(
        figure.subplots(1, 2), results.groupby("dataset"), strict=True
    ):
        rmse = jobs.groupby(["model", "label_fraction"])["rmse"]
        means, spreads = rmse.mean().unstack(), rmse.std().unstack()
        console().print(table(str(dataset), means, spreads))
        for model in MODELS:
            axes.errorbar(means.columns, means.loc[model], spreads.loc[model], label=model)
        axes.set(title=dataset, xscale="log", xlabel="Label fraction", ylabel="Test RMSE")
        axes.legend()
    figure.savefig(out / "error_against_labels.png", dpi=120)
    print(f"The plot is {out / 'error_against_labels.png'}")


if __name__ == "__main__":
    main()
