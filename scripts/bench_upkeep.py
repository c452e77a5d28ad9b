"""Plants changes in simulated plants, and counts how often `check` names them.

The first two seeds also retrain after each change. `--develop` takes the seeds on which the
thresholds were chosen.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from rich.table import Table

import softsensor
from scripts.live.plants import Random, lag, wander
from softsensor.data.simulated import column
from softsensor.report.terminal import console

ROWS, TRAINED, EVERY = 9600, 4800, 24  # 200 results to train on, and 200 to be checked on
DEVELOP, REPORT = range(4), range(100, 107)
CHANGES = ("tag_drift", "tag_offset", "operating_region", "lab_shift", "plant_change")
TIMES = pd.date_range("2025-01-01", periods=ROWS, freq="30min", name="time")


class Plant(NamedTuple):
    readings: np.ndarray
    results: np.ndarray  # at every `EVERY` rows
    main: int  # a tag that the quality depends on much


def _made(random: Random, readings: np.ndarray, quality: np.ndarray, noise: float) -> Plant:
    """With a slow drift that no tag shows, which a sound sensor must be forgiven."""
    quality = quality / quality[:TRAINED].std() + 0.15 * wander(random, ROWS, 1, 1000)[:, 0]
    results = 20 + quality[::EVERY] + noise * random.normal(size=ROWS // EVERY)
    return Plant(50 + readings + 0.05 * random.normal(size=readings.shape), results, 0)


def _causes(random: Random, count: int, time: float, moved: np.ndarray) -> np.ndarray:
    causes = wander(random, ROWS, count, time)
    causes[:, 0] += moved
    return causes


def _limited(causes: np.ndarray) -> np.ndarray:
    """The response levels off where training never goes."""
    return causes.clip(-2.5, 2.5)


def linear(random: Random, moved: np.ndarray) -> Plant:
    x = _causes(random, 8, 15, moved)
    return _made(random, x, _limited(x) @ np.r_[1.5, random.uniform(-1, 1, 7)], 0.2)


def dynamic(random: Random, moved: np.ndarray) -> Plant:
    x = _causes(random, 8, 25, moved)
    responses = [lag(_limited(x[:, at]), random.uniform(2, 8), 3 * at) for at in range(4)]
    return _made(random, x, np.r_[1.3, random.uniform(-1, 1, 3)] @ responses, 0.15)


def nonlinear(random: Random, moved: np.ndarray) -> Plant:
    x = _causes(random, 6, 25, moved)
    a, b, c = (lag(x[:, at], 3) for at in range(3))
    return _made(random, x, 1.5 * a + 0.2 * a**2 + np.tanh(b) + 0.3 * b * c, 0.15)


def redundant(random: Random, moved: np.ndarray) -> Plant:
    """Three tags see the main cause, and 27 see mixes of the others."""
    causes = _causes(random, 4, 30, moved)
    x = np.hstack([causes[:, [0, 0, 0]], causes[:, 1:] @ random.normal(size=(3, 27)) / 2])
    x += np.r_[0.1, np.full(29, 0.4)] * wander(random, ROWS, 30, 5, common=0)
    return _made(random, x, _limited(causes) @ np.r_[1.5, random.uniform(-1, 1, 3)], 0.2)


def distillation(random: Random, moved: np.ndarray) -> Plant:
    """The built-in column, which fouls and has a drifting tag even when it is sound."""
    record = column.simulate(ROWS, int(random.integers(2**31)), EVERY)
    main = record.readings.tags.index("bottom_temperature")
    return Plant(record.readings.values, record.lab.values, main)


Maker = Callable[[Random, np.ndarray], Plant]
PLANTS: tuple[Maker, ...] = (linear, dynamic, nonlinear, redundant, distillation)


def changed(make: Maker, seed: int, change: str, error: float) -> Plant:
    """`error` is the sensor's RMSE in training. The change begins after 20 to 60% of the rest."""
    random = np.random.default_rng([seed, CHANGES.index(change), PLANTS.index(make)])
    start = TRAINED + random.uniform(0.2, 0.6) * (ROWS - TRAINED)
    ramp = (np.arange(ROWS) - start).clip(0) / (ROWS - start)
    step, sign = 1.0 * (ramp > 0), random.choice([-1, 1])
    moved = sign * random.uniform(3, 4.5) * step * (change == "operating_region")
    readings, results, main = make(np.random.default_rng(seed), moved)
    tag = readings[:, main]
    spread = tag[:TRAINED].std()
    if change == "tag_drift":
        tag += sign * random.uniform(2, 4) * spread * ramp
    elif change == "tag_offset":
        tag += sign * random.uniform(1.5, 3) * spread * step
    elif change == "lab_shift":
        results += random.uniform(3, 5) * error * step[::EVERY]
    elif change == "plant_change":  # a tag's effect changes
        effect = (tag - tag[:TRAINED].mean()) / spread * step
        results += sign * random.uniform(3, 5) * error * effect[::EVERY]
    return Plant(readings, results, main)


def frames(plant: Plant, rows: slice) -> tuple[pd.DataFrame, pd.Series]:
    process = pd.DataFrame(plant.readings, TIMES).add_prefix("tag")[rows]
    lab = pd.Series(plant.results, TIMES[::EVERY], name="quality")
    return process, lab[process.index[0] : process.index[-1]]


def cases(make: Maker, seed: int, error: float) -> Iterator[tuple[str, Plant, slice]]:
    """A sound plant is checked three times, as its data grows."""
    sound = make(np.random.default_rng(seed), np.zeros(ROWS))
    for end in (TRAINED + 1200, TRAINED + 2400, ROWS):
        yield "sound", sound, slice(TRAINED, end)
    for change in CHANGES:
        if (make, change) != (distillation, "operating_region"):  # its operation is fixed
            yield change, changed(make, seed, change, error), slice(TRAINED, None)


def is_named(change: str, plant: Plant, cause: dict | None) -> bool:
    """For a tag: that it is at fault, and which it is."""
    if cause and change.startswith("tag"):
        return cause["kind"].startswith("tag") and cause["tags"] == [f"tag{plant.main}"]
    return bool(cause and cause["kind"] == change)


def main(arguments: list[str]) -> None:
    counts: dict[str, list[list[float]]] = defaultdict(list)
    seeds = DEVELOP if "--develop" in arguments else REPORT
    for make in PLANTS:
        for seed in seeds:
            with TemporaryDirectory() as folder:
                for change, row in _trial(make, seed, Path(folder), seed in seeds[:2]):
                    counts[change].append(row)
    table = Table("Planted", "Checks", "Degraded", "Cause named", "Replace", "RMSE ratio")
    counts["any change"] = [row for change in CHANGES for row in counts[change]]
    for change, rows in counts.items():
        *shares, ratio = pd.DataFrame(rows).mean()
        cells = [*(f"{share:.1%}" for share in shares), f"{np.exp(ratio):.2f}"]
        table.add_row(change, str(len(rows)), *(cell.replace("nan", "–") for cell in cells))
    console().print(table)


def _trial(make: Maker, seed: int, folder: Path, retrain: bool) -> Iterator[tuple[str, list]]:
    sound = make(np.random.default_rng(seed), np.zeros(ROWS))
    runs = softsensor.sweep(*frames(sound, slice(TRAINED)), lab_delay="2h", out=folder, workers=1)
    run = folder / runs["run"].item()
    for number, (change, plant, rows) in enumerate(cases(make, seed, runs["rmse"].item())):
        found = softsensor.check(run, *frames(plant, rows))
        row = [found.health == "degraded", is_named(change, plant, found.metrics["cause"])]
        if not retrain or rows.stop not in (None, ROWS):
            yield change, [*row, np.nan, np.nan]
            continue
        new = softsensor.retrain(run, *frames(plant, rows), out=folder / f"next{number}")
        ratio = new.metrics["rmse"] / new.metrics["baselines"]["previous"]["rmse"]
        yield change, [*row, new.decision == "replace", np.log(ratio)]


if __name__ == "__main__":
    main(sys.argv[1:])
