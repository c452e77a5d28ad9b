"""Every command and Python call for every model, and its growth when the input grows tenfold.

The commands run in this process, so that their start-up does not hide the growth.
"""

import io
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import softsensor
from softsensor import config
from softsensor.cli.main import run
from softsensor.deploy.live.engines.base import Sample
from softsensor.deploy.live.engines.continuous import ContinuousEngine
from softsensor.deploy.live.settings import read_settings
from softsensor.deploy.live.state import LiveState
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.training.threads import one_thread

STREAMED = 200  # rows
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


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    with redirect_stdout(io.StringIO()):
        work()
    return time.process_time() - started


def command(*words: str) -> float:
    def checked() -> None:
        if run(words):
            raise RuntimeError(f"softsensor {' '.join(words)} failed")

    return seconds(checked)


def commands(model: str, tunable: bool, data: Data, folder: Path) -> dict[str, float]:
    process, lab, keys = data
    kind = "batch" if "batch_id" in keys else "continuous"
    for name, frame in {"process": process, "lab": lab}.items():
        frame.to_csv(folder / f"{name}.csv", index=kind == "continuous")
    files = f"process={folder}/process.csv", f"lab={folder}/lab.csv"
    reading = (f"dataset={kind}", *files, *(f"{key}={value}" for key, value in keys.items()))
    fitting, sensor = (*reading, f"model={model}"), f"sensor={folder}/run"
    found = {
        "inspect": command("inspect", *reading),
        "train": command("train", *fitting, f"out={folder}/run"),
        "report": command("report", f"{folder}/run"),
        "predict": command("predict", sensor, *files, f"out={folder}/out.csv"),
        "export": command("export", sensor, f"out={folder}/out.onnx"),
    }
    if tunable:
        found["tune, a trial"] = command("tune", *fitting, "trials=1", f"out={folder}/search")
    return found


def calls(model: str, data: Data, folder: Path) -> dict[str, float]:
    process, lab, keys = data
    sensor = softsensor.load(folder / "run")
    found = {
        "fit": seconds(lambda: softsensor.fit(process, lab, model=model, score=False, **keys)),
        "load": seconds(lambda: softsensor.load(folder / "run")),
        "save": seconds(lambda: sensor.save(folder / "saved")),
        "Sensor.predict": seconds(lambda: sensor.predict(process, lab)),
    }
    return found if "batch_id" in keys else found | streaming(sensor, process)


def streaming(sensor: softsensor.Sensor, process: pd.DataFrame) -> dict[str, float]:
    """Seconds a call. A poll is the work of `run` between the server's answer and its write."""
    times = pd.date_range(process.index[-1], periods=STREAMED + 1, freq="10min")[1:]
    assert isinstance(sensor.core, ContinuousSensor)
    rows, core = list(zip(times, process.to_numpy(), strict=False)), sensor.core.copy()
    keys = {"opcua.endpoint": "opc.tcp://127.0.0.1:4840", "opcua.nodes": "{tag}", "timezone": "UTC"}
    engine = ContinuousEngine(LiveState(core, "", 1), read_settings(keys, core))
    polls = [(at.value, [Sample(at.value, value) for value in row]) for at, row in rows]
    with one_thread():  # as in the command
        polled = seconds(lambda: [engine.poll(*poll) for poll in polls])
    return {
        "add_row": seconds(lambda: [sensor.add_row(*row) for row in rows]) / STREAMED,
        "add_lab": seconds(lambda: [sensor.add_lab(at, 0.1) for at in times]) / STREAMED,
        "run, a poll": polled / STREAMED,
    }


def timings(model: str, tunable: bool, data: Data) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        return commands(model, tunable, data, Path(folder)) | calls(model, data, Path(folder))


def measure() -> list[tuple[str, str, str]]:
    found = []
    timings("fcnn", True, plant())  # the imports
    timings("mpls_gp", True, batches())
    for path in sorted((config.CONF / "model").glob("*.yaml")):
        node = config.resolve(config.compose([f"model={path.stem}"]))["model"]
        kinds = [batches] if "encoder" in node else [plant, batches][: 1 + ("batch" in node)]
        for make in kinds:
            timing = partial(timings, path.stem, bool({"network", "encoder"} & set(node)))
            usual = timing(make())
            larger = {name: timing(make(**size)) for name, size in LARGER[make].items()}
            for what, base in usual.items():
                growth = [f"{name} {own[what] / base:.1f}x" for name, own in larger.items()]
                measured = f"{base:.2g} s; {', '.join(growth)}"
                found.append((f"{path.stem} on {make.__name__}: {what}", measured, "10x"))
    return found
