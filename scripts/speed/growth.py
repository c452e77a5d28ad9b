"""How each model's time grows when the rows, tags, lab results or batches grow tenfold."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import softsensor
from softsensor import config

Data = tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]


def plant(rows: int = 3000, tags: int = 10, results: int = 150) -> Data:
    random = np.random.default_rng(7)
    values = lfilter([0.3], [1, -0.95], random.normal(size=(rows, tags)), axis=0)
    quality = np.tanh(np.roll(values[:, 0], 9)) + values[:, 1] / 2 + random.normal(0, 0.1, rows)
    times = pd.date_range("2024-01-01", periods=rows, freq="10min", name="time")
    lab = pd.DataFrame({"y": quality}, times)[:: rows // results]
    return pd.DataFrame(values, times).add_prefix("tag"), lab, {"lab_delay": "20min"}


def batches(count: int = 25, tags: int = 8, rows: int = 100) -> Data:
    random = np.random.default_rng(7)
    values = random.normal(size=(count, rows, tags)).cumsum(axis=1) / rows**0.5
    quality = 10 + values[:, rows // 3, 0] + random.normal(0, 0.1, count)
    trends = pd.DataFrame(values.reshape(-1, tags)).add_prefix("tag")
    lab = pd.DataFrame({"batch": range(count), "y": quality})
    return trends.assign(batch=np.arange(count).repeat(rows)), lab, {"batch_id": "batch"}


LARGER: dict[Callable[..., Data], dict[str, dict[str, int]]] = {
    plant: {"rows": {"rows": 30_000}, "tags": {"tags": 100}, "results": {"results": 1500}},
    batches: {"rows": {"rows": 1000}, "tags": {"tags": 80}, "batches": {"count": 250}},
}


def seconds(model: str, data: Data) -> np.ndarray:
    """Of fitting, and of predicting for all the data."""
    process, lab, keys = data
    marks = [time.process_time()]
    sensor = softsensor.fit(process, lab, target="y", model=model, score=False, **keys)
    marks.append(time.process_time())
    sensor.predict(process, lab)
    return np.diff([*marks, time.process_time()])


def measure() -> list[tuple[str, str, str]]:
    found = []
    for path in sorted((config.CONF / "model").glob("*.yaml")):
        node = config.resolve(config.compose([f"model={path.stem}"]))["model"]
        kinds = [batches] if "encoder" in node else [plant, batches][: 1 + ("batch" in node)]
        for make in kinds:
            timing = partial(seconds, path.stem)
            usual = np.minimum(timing(make()), timing(make()))  # the first has the imports
            growth = {name: timing(make(**size)) / usual for name, size in LARGER[make].items()}
            times = "; ".join(
                f"{name} {fit:.1f}x, {use:.1f}x" for name, (fit, use) in growth.items()
            )
            what = f"{path.stem} on {make.__name__}: fit {usual[0]:.2f} s, predict {usual[1]:.2f} s"
            found.append((what, times, "10x"))
    return found
