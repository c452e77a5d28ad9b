"""What SSVAER's unlabelled terms, and its pseudo variation, add under `protocol=frozen`."""

import sys

import pandas as pd
from rich.table import Table

from scripts.measure import EVERY_FRACTION, geometric_mean, output_folder, sweep
from softsensor.evaluation.published import PUBLISHED_RMSE
from softsensor.report.terminal import console

NO_VARIATION = "model.network.variation_weight=0"
VARIANTS = {
    "As it is": [],
    "Without the pseudo variation": [NO_VARIATION],
    "Without any unlabelled term": [
        NO_VARIATION,
        "model.network.kl_weight=0",
        "model.network.reconstruction_weight=0",
    ],
    "Without the ridge path": ["model.network.linear_skip=false"],
}
DATASETS = ("sru", "debutanizer")


def main() -> None:
    out = output_folder("unlabelled", sys.argv[1:])
    common = [f"dataset={','.join(DATASETS)}", "model=ssvaer", "protocol=frozen", EVERY_FRACTION]
    table = Table("SSVAER", *DATASETS, title="GM of the test RMSE, for seeds 0 and 1")
    for index, (name, keys) in enumerate(VARIANTS.items()):
        results = sweep(out / str(index), *common, "seed=0,1", *keys)
        means = results.groupby(["dataset", "seed"])["rmse"].agg(geometric_mean)
        table.add_row(name, *(", ".join(f"{gm:.4f}" for gm in means[each]) for each in DATASETS))
    ridge: pd.Series = results.groupby("dataset")["baseline_ridge_rmse"].agg(geometric_mean)
    table.add_row("ridge", *(f"{ridge[each]:.4f}" for each in DATASETS))
    table.add_row("The paper's", f"{geometric_mean(PUBLISHED_RMSE['sru']['ssvaer']):.4f}", "")
    console().print(table)


if __name__ == "__main__":
    main()
