"""Scores `auto` beside the best simple peer. Arguments name the parts to run: public, simulated."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from rich.table import Table

from scripts.live.peers import best_peer
from scripts.live.plants import PLANTS
from scripts.measure import geometric_mean
from softsensor.data.options import DataOptions
from softsensor.data.public import continuous as benchmarks
from softsensor.data.record import Record
from softsensor.evaluation.protocol import Protocol
from softsensor.evaluation.published import FRACTIONS
from softsensor.evaluation.replay import evaluate_record
from softsensor.models.auto import Auto
from softsensor.models.task import Fit, Task
from softsensor.report.terminal import console
from softsensor.training.threads import one_thread

LIVE = Protocol(refit=False)
FROZEN = Protocol("frozen", feedback=False)
PAPER = Protocol("paper", feedback=False, paper=True)
SEEDS = (0, 1, 2)
PUBLIC = {  # the label fractions, and the target under each protocol
    "debutanizer": (FRACTIONS, {LIVE: "0.038", PAPER: "the peer's"}),
    "sru": (FRACTIONS, {LIVE: "0.024", FROZEN: "0.026", PAPER: "the peer's"}),
    "gas_turbine": ((1 / 200, 1 / 100, 1 / 50, 1 / 20), {LIVE: "5.6"}),
}
COLUMNS = ("auto", "Best peer", "Ratio", "ridge", "last_lab", "95% covers", "Width")


@dataclass(frozen=True)
class AutoOnce:
    """`auto`, fitted once for `live` and `frozen`, which train on the same labels."""

    def fit(self, task: Task) -> Fit:
        return task.shared((self, len(task.labels)), lambda: Auto().fit(task))


def scores(
    record: Record, protocol: Protocol, fraction: float, cache: dict[Any, Any]
) -> list[float]:
    metrics = (evaluate_record(record, AutoOnce(), protocol, fraction, 0, cache)).metrics
    peer, _ = best_peer(record, protocol, fraction)
    baselines = [metrics["baselines"][name]["rmse"] for name in ("ridge", "last_lab")]
    spread = [metrics["coverage95"], metrics["interval_width"]]
    return [metrics["rmse"], peer, metrics["rmse"] / peer, *baselines, *spread]


def summary(runs: list[list[float]]) -> list[str]:
    """Geometric means, but for the coverage."""
    *errors, coverage, width = np.transpose(runs)
    cells = [f"{geometric_mean(column):.3g}" for column in errors]
    return [*cells, f"{coverage.mean():.1%}", f"{geometric_mean(width):.3g}"]


def public() -> None:
    for name, (fractions, targets) in PUBLIC.items():
        record = getattr(benchmarks, name)(DataOptions())
        cache: dict[Any, Any] = {}
        for protocol, target in targets.items():
            table = Table(
                "Labels", *COLUMNS, title=f"{name}, {protocol.name}: RMSE (target {target})"
            )
            runs = [scores(record, protocol, fraction, cache) for fraction in fractions]
            for fraction, run in zip(fractions, runs, strict=True):
                table.add_row(f"{fraction:.1%}", *summary([run]))
            table.add_row("GM", *summary(runs), style="bold")
            console().print(table)


def simulated() -> None:
    table = Table("Plant", *COLUMNS, "Worst ratio", title="Simulated plants, live: RMSE")
    for name, make in PLANTS.items():
        runs = [scores(make(np.random.default_rng(seed)), LIVE, 1.0, {}) for seed in SEEDS]
        table.add_row(name, *summary(runs), f"{max(run[2] for run in runs):.3g}")
    console().print(table)


if __name__ == "__main__":
    with one_thread():
        for part in sys.argv[1:] or ("public", "simulated"):
            {"public": public, "simulated": simulated}[part]()
