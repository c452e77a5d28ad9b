"""Scores the sequence networks beside `auto` and `ridge` under `protocol=live`, with seed 0."""

import time

import numpy as np
from rich.table import Table

from scripts.live.plants import PLANTS
from scripts.measure import geometric_mean
from softsensor import config
from softsensor.data.options import DataOptions
from softsensor.data.public.continuous import debutanizer, gas_turbine, sru
from softsensor.evaluation.protocol import Protocol
from softsensor.evaluation.replay import evaluate_record
from softsensor.report.terminal import console
from softsensor.training.threads import one_thread

MODELS = ("auto", "ridge", "lstm", "gru", "tcn", "transformer")
SIMULATED = ("static", "nonlinear")


def main() -> None:
    options = DataOptions()
    cases = {
        "Debutanizer, 20% labels": (debutanizer(options), 0.2),
        "SRU, 5% labels": (sru(options), 0.05),
        "SRU, all labels": (sru(options), 1.0),
        "Gas turbine, 2% labels": (gas_turbine(options), 0.02),
    } | {f"Simulated, {name}": (PLANTS[name](np.random.default_rng(0)), 1.0) for name in SIMULATED}
    table = Table("", *cases, "Against auto", "95% covers", "CPU seconds", title="Test RMSE")
    errors = {}
    for model in MODELS:
        settings, started, runs = (
            config.resolve(config.compose([f"model={model}"])),
            time.process_time(),
            [],
        )
        for record, fraction in cases.values():
            method = config.build_method(settings, record)
            runs.append(evaluate_record(record, method, Protocol(refit=False), fraction).metrics)
        errors[model] = np.array([run["rmse"] for run in runs])
        table.add_row(
            model,
            *(f"{error:#.3g}" for error in errors[model]),
            f"{geometric_mean(errors[model] / errors['auto']):.2f}",
            f"{np.mean([run['coverage95'] for run in runs]):.1%}",
            f"{(time.process_time() - started) / len(cases):.1f}",
        )
    console().print(table)


if __name__ == "__main__":
    with one_thread():
        main()
