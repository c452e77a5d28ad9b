"""Each kind of sensor through the commands and Python, and its growth with ten times the data.

The commands run in this process, so that their start-up does not hide the growth. The first two
thirds of the data train the sensor, and the rest is predicted, checked and retrained on.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import softsensor
from scripts.speed.growth import command, plant, seconds
from softsensor.cli.main import run
from softsensor.data.simulated import fermenter
from softsensor.data.simulated.coater import coater
from softsensor.data.simulated.examples import coater_tables
from softsensor.data.simulated.hydrotreater import hydrotreater
from softsensor.data.simulated.reactor import THREE_GRADES, reactor

ROWS, RUNS, FERMENTATIONS = 3000, 45, 15  # at the usual size


class Case(NamedTuple):
    process: pd.DataFrame  # it and the lab start with their times
    lab: pd.DataFrame
    keys: dict[str, Any]


def plain(size: int) -> Case:
    process, lab, keys = plant(ROWS * size, results=150 * size)
    return Case(process.reset_index(), lab.reset_index(), keys)


def derived(size: int) -> Case:
    process, lab, keys = plain(size)
    return Case(process, lab, keys | {"derived": {"product": "[tag0]*[tag1]"}, "positive": "tag2"})


def grades(size: int) -> Case:
    keys = {"target": "Viscosity", "grade": "Product", "lab_delay": "2h"}
    return Case(*reactor(THREE_GRADES, ROWS * size), keys)


def targets(size: int) -> Case:
    return Case(*hydrotreater(ROWS * size), {"target": "[Cetane,Density,Water]"})


def trajectory(size: int) -> Case:
    trends: list[pd.DataFrame] = []
    labs: list[pd.DataFrame] = []
    for number in range(FERMENTATIONS * size):
        name, times, values, sampled, results = fermenter.simulate(number, seed=0)
        for tables, moments, numbers, columns in (
            (trends, times, values, fermenter.UNITS),
            (labs, sampled, results, fermenter.TARGETS),
        ):
            table = pd.DataFrame(numbers, pd.to_datetime(moments).rename("Time"), list(columns))
            tables.append(table.reset_index().assign(Batch=name))
    keys = {"batch_id": "Batch", "target": "Biomass", "lab_delay": "2h"}
    return Case(pd.concat(trends), pd.concat(labs), keys)


def run_to_run(size: int) -> Case:
    keys = {"batch_id": "Run", "grade": "Product", "lab_delay": "30min"}
    return Case(*coater_tables(coater(RUNS * size)), keys)


CASES: tuple[Callable[[int], Case], ...] = (plain, derived, grades, targets, trajectory, run_to_run)


def split(case: Case) -> dict[str, pd.DataFrame]:
    """The files by name. No batch is cut in two."""
    process, lab, keys = case
    if batch := keys.get("batch_id"):
        names = process[batch].unique()
        old = [table[batch].isin(names[: 2 * len(names) // 3]) for table in (process, lab)]
    else:
        end = process.iloc[2 * len(process) // 3, 0]
        old = [table.iloc[:, 0] < end for table in (process, lab)]
    parts = process[old[0]], lab[old[1]], process[~old[0]], lab[~old[1]]
    return dict(zip(("process", "lab", "new_process", "new_lab"), parts, strict=True))


def words(keys: dict[str, Any]) -> list[str]:
    named = {f"derived.{name}": formula for name, formula in keys.get("derived", {}).items()}
    return [f"{key}={value}" for key, value in (keys | named).items() if key != "derived"]


def timings(case: Case, model: str, folder: Path) -> dict[str, float]:
    tables = split(case)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    kind = "batch" if "batch_id" in case.keys else "continuous"
    old = f"dataset={kind}", f"process={folder}/process.csv", f"lab={folder}/lab.csv"
    new = f"sensor={folder}/run", f"process={folder}/new_process.csv", f"lab={folder}/new_lab.csv"
    found = {
        "train": command("train", *old, *words(case.keys), f"model={model}", f"out={folder}/run"),
        "predict": command("predict", *new, f"out={folder}/out.csv"),
        "explain": command("predict", *new, "explain=true", f"out={folder}/out.csv"),
        "check": seconds(lambda: checked("check", *new, f"out={folder}/check")),
        "retrain": command("retrain", *new, f"out={folder}/next"),
    }
    sensor, frames = softsensor.load(folder / "run"), (tables["new_process"], tables["new_lab"])
    return found | {"Sensor.predict": seconds(lambda: sensor.predict(*frames))}


def checked(*arguments: str) -> None:
    if run(arguments) == 1:  # 3 says that the sensor is degraded
        raise RuntimeError(f"softsensor {' '.join(arguments)} failed")


def growth(make: Callable[[int], Case], model: str) -> list[tuple[str, str, str]]:
    with tempfile.TemporaryDirectory() as usual, tempfile.TemporaryDirectory() as larger:
        small, large = timings(make(1), model, Path(usual)), timings(make(10), model, Path(larger))
    return [
        (f"{model}, {make.__name__}: {what}", f"{base:.2g} s; {large[what] / base:.1f}x", "10x")
        for what, base in small.items()
    ]


def measure() -> list[tuple[str, str, str]]:
    """`ridge` is quick to fit, so its times are mostly those of the feature itself."""
    for make in (plain, run_to_run):  # the imports
        with tempfile.TemporaryDirectory() as folder:
            timings(make(1), "ridge", Path(folder))
    return [row for make in CASES for row in growth(make, "ridge")] + growth(plain, "auto")
