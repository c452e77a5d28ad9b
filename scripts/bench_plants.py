"""Scores `auto` on real plants' files, beside the best simple peer. Arguments name the cases."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rich.table import Table

from scripts.live.peers import best_peer
from softsensor.data.options import DataOptions
from softsensor.data.public import plants
from softsensor.data.public.download import PublicFile
from softsensor.errors import unknown_name
from softsensor.evaluation.protocol import Protocol
from softsensor.evaluation.replay import evaluate_record
from softsensor.io.continuous import load
from softsensor.models.auto import Auto
from softsensor.report.terminal import console
from softsensor.training.threads import one_thread

LIVE = Protocol(refit=False)


class Scores(NamedTuple):
    auto: float
    peer: float
    ridge: float
    last_lab: float
    coverage: float
    best_peer: str


def continuous(file: PublicFile, **keys: Any) -> Scores:
    """The file with these keys and no others, as `softsensor train` would score it."""
    record = load(DataOptions(process=(str(file.fetch()),), **keys))
    metrics = evaluate_record(record, Auto(), LIVE).metrics
    peer, name = best_peer(record, LIVE, 1.0)
    ridge, last_lab = (metrics["baselines"][key]["rmse"] for key in ("ridge", "last_lab"))
    return Scores(metrics["rmse"], peer, ridge, last_lab, metrics["coverage95"], name)


_AIR_KEYS = {"lab_delay": "24h", "sentinels": "-200", "exclude": "*(GT)"}
CASES: dict[str, tuple[float, Callable[[], Scores]]] = {  # the target, and how to score the case
    "tower": (0.95, partial(continuous, plants.TOWER, target="VapourPressure")),
    "digester": (1.37, partial(continuous, plants.DIGESTER, target="Y-Kappa")),
    "flotation": (
        0.85,
        partial(continuous, plants.FLOTATION, target="% Silica Concentrate", lab_delay="2h"),
    ),
    "air": (0.72, partial(continuous, plants.AIR, target="CO(GT)", **_AIR_KEYS)),
    "wastewater": (
        2.8,
        partial(continuous, plants.WASTEWATER, target="NH4_efflPST", lab_delay="4h"),
    ),
}


def main(names: list[str]) -> None:
    for name in set(names) - CASES.keys():
        raise unknown_name("case", name, CASES)
    columns = ("auto", "Target", "Best peer", "ridge", "last_lab", "95% covers", "The peer")
    table = Table("Case", *columns, title="Real plants, held-out period: RMSE")
    for name in names or CASES:
        target, run = CASES[name]
        scores = run()
        goal = f"{target:g}" + " (missed)" * (float(f"{scores.auto:.3g}") > target)
        auto, *others = (f"{error:.3g}" for error in scores[:4])
        table.add_row(name, auto, goal, *others, f"{scores.coverage:.1%}", scores.best_peer)
    console().print(table)


if __name__ == "__main__":
    with one_thread():
        main(sys.argv[1:])
