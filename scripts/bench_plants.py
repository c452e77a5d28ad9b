"""Scores `auto` on real plants' files, beside the best simple peer. Arguments name the cases."""

import shutil
import sys
from collections.abc import Callable
from functools import cache, partial
from math import nan
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd
from rich.table import Table

import softsensor
from scripts.live.peers import best_peer
from softsensor.data.options import DataOptions
from softsensor.data.public import plants
from softsensor.data.public.download import PublicFile
from softsensor.data.simulated import fermenter
from softsensor.errors import SoftSensorError, unknown_name
from softsensor.evaluation.protocol import Protocol
from softsensor.evaluation.replay import evaluate_record
from softsensor.io.continuous import load
from softsensor.models.auto import Auto
from softsensor.models.formula.method import Formula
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
    formula: dict[str, Any] | None = None  # its metrics


def continuous(file: PublicFile, **keys: Any) -> Scores:
    """The file with these keys and no others, as `softsensor train` would score it."""
    record = load(DataOptions(process=(str(file.fetch()),), **keys))
    metrics = evaluate_record(record, Auto(), LIVE).metrics
    peer, name = best_peer(record, LIVE, 1.0)
    ridge, last_lab = (metrics["baselines"][key]["rmse"] for key in ("ridge", "last_lab"))
    formula = evaluate_record(record, Formula(compare=False), LIVE).metrics
    return Scores(metrics["rmse"], peer, ridge, last_lab, metrics["coverage95"], name, formula)


@cache
def _wafers() -> dict[str, Scores]:
    """Mean square errors: of the last quarter in time order, and of the challenge's test set."""
    with TemporaryDirectory() as folder:
        shutil.unpack_archive(plants.wafers(), folder, filter="data")
        files = Path(folder, "wafers")
        ids = ["WAFER_ID", "STAGE"]
        training = str(files / "training/*.csv"), files / "CMP-training-removalrate.csv"
        sensor = softsensor.fit(*training, batch_id=ids, grade="STAGE", bounds="0..1000")
        test = sensor.predict(str(files / "test/*.csv")).set_index("batch")  # with no results
        lab = pd.read_csv(files / "orig_CMP-test-removalrate.csv")
    test = test.loc[lab["WAFER_ID"].astype(str) + "/" + lab["STAGE"]]
    measured, metrics = lab["AVG_REMOVAL_RATE"].to_numpy(), sensor.metrics
    inside = (test["lower"] <= measured) & (measured <= test["upper"])
    ridge, last_lab = (metrics["baselines"][key]["rmse"] ** 2 for key in ("ridge", "last_lab"))
    error = ((test["prediction"] - measured) ** 2).mean()
    return {
        "order": Scores(metrics["rmse"] ** 2, nan, ridge, last_lab, metrics["coverage95"], ""),
        "test": Scores(error, nan, nan, nan, inside.mean(), ""),
    }


def during_batches(*files: Any, **keys: Any) -> Scores:
    """Whole batches are held out. The peer knows only the batch's age."""
    metrics = softsensor.fit(*files, **keys).metrics
    errors = (metrics["baselines"][key]["rmse"] for key in ("usual_course", "ridge", "last_lab"))
    peer, ridge, last_lab = errors
    return Scores(metrics["rmse"], peer, ridge, last_lab, metrics["coverage95"], "The usual course")


def yeast(target: str) -> Scores:
    paths = [file.fetch() for file in plants.YEAST]
    files = ([path for path in paths if path.stem == stem] for stem in ("online", "offline"))
    return during_batches(*files, dataset="batch", target=target, lab_delay="1h")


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
    "wafers": (12.5, lambda: _wafers()["order"]),
    "wafers_test": (8.5, lambda: _wafers()["test"]),
    "yeast": (1.6, partial(yeast, "cX")),
    **{f"yeast_{name}": (nan, partial(yeast, name)) for name in ("cS", "cE", "cGly", "cP")},
    **{
        f"simulated_{name.lower()}": (
            nan,
            partial(during_batches, dataset="fermenter", target=name),
        )
        for name in fermenter.TARGETS
    },
}


def main(names: list[str]) -> None:
    for name in set(names) - CASES.keys():
        raise unknown_name("case", name, CASES)
    columns = ("auto", "Target", "Best peer", "ridge", "last_lab", "95% covers", "The peer")
    table = Table("Case", *columns, title="Real plants, held-out period: RMSE (wafers: MSE)")
    formulas = Table("Case", "RMSE", "Over auto's", "95% covers", title="model=formula")
    ratios = []
    for name in names or CASES:
        target, run = CASES[name]
        try:
            scores = run()
        except SoftSensorError as error:  # its files are missing
            print(f"{name} is left out: {error}")
            continue
        goal = f"{target:g}".replace("nan", "") + " (missed)" * (
            float(f"{scores.auto:.3g}") > target
        )
        auto, *others = (f"{error:.3g}".replace("nan", "") for error in scores[:4])
        table.add_row(name, auto, goal, *others, f"{scores.coverage:.1%}", scores.best_peer)
        if scores.formula:
            rmse, covers = scores.formula["rmse"], scores.formula["coverage95"]
            ratios.append(rmse / scores.auto)
            formulas.add_row(name, f"{rmse:.3g}", f"{ratios[-1]:.2f}", f"{covers:.1%}")
    console().print(table)
    if ratios:
        formulas.add_row("Geometric mean", "", f"{geometric_mean(ratios):.2f}")
        console().print(formulas)


if __name__ == "__main__":
    with one_thread():
        main(sys.argv[1:])
