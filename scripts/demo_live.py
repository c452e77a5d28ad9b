"""Plays two days of a small simulated plant on an OPC UA server, for one `softsensor run`.

The plant has two distillation columns and a coating line, which runs batches of three products.
"""

import asyncio
import logging
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from asyncua import ua

import softsensor
from scripts.plant_server import PlantServer, until
from softsensor.data.clock import to_pandas
from softsensor.data.simulated.coater import coater
from softsensor.data.simulated.column import simulate
from softsensor.data.simulated.examples import coater_tables
from softsensor.deploy.live import logs

TRAINING_ROWS, LIVE_ROWS, TRAINING_RUNS = 6000, 576, 120
FAULT = range(300, 330)  # rows in which one transmitter reports Bad
FAULTY_TAG = "column1.pressure"
ROW_SECONDS = 0.1  # for five minutes of the plant
ROW = pd.Timedelta("5min")
OUTPUTS = {"prediction": ua.VariantType.Double, "status": ua.VariantType.String}


def column(rows: int, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The readings and the lab results, in UTC."""
    record = simulate(rows, seed)
    readings, lab = record.readings, record.lab
    times, sampled, known = (
        to_pandas(each, readings.clock).tz_localize("UTC")
        for each in (readings.times, lab.sampled, lab.known)
    )
    process = pd.DataFrame(readings.values, times, readings.tags)
    return process, pd.DataFrame({"C4": lab.values, "reported": known}, sampled)


def coatings(runs: int, start: pd.Timestamp) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The trends and the lab results of a run each hour."""
    trends, lab = coater_tables(coater(runs))
    times = trends.pop("Time")
    return trends.set_axis(pd.DatetimeIndex(start + (times - times[0]))), lab


class Plant:
    """The first column's lab results come on a node, and the others' in files."""

    def __init__(self, out: Path, training_rows: int, live_rows: int, runs: int) -> None:
        self.out, self.server = out, PlantServer()
        self.columns = {
            f"column{seed + 1}": column(training_rows + live_rows, seed) for seed in (0, 1)
        }
        self.times = self.columns["column1"][0].index[training_rows:]
        hours = pd.Timedelta(hours=runs)
        trends, self.coated = coatings(runs + live_rows // 12, self.times[0] - hours)
        self.trends = trends[
            trends.index.isin(pd.date_range(trends.index[0], self.times[-1], freq=ROW))
        ]
        self.ends = self.trends.index.to_series().groupby(self.trends["Run"]).max()

    def train(self, model: str) -> None:
        start, runs = self.times[0], self.out / "trained"
        for name, (process, lab) in self.columns.items():
            data = process[process.index < start], lab[lab["reported"] < start]
            softsensor.fit(*data, target="C4", model=model, score=False).save(
                runs / f"{name}.safetensors"
            )
        softsensor.fit(*data, target="C4", model="pls", score=False).save(runs / "next.safetensors")
        keys: dict[str, Any] = {
            "batch_id": "Run",
            "grade": "Product",
            "model": "pls",
            "score": False,
        }
        past = self.trends[self.trends.index < start]
        softsensor.fit(past, self.coated, target="Thickness", **keys).save(
            runs / "coater.safetensors"
        )

    async def start(self, page: int) -> Path:
        """Returns the config of `softsensor run`."""
        server, tags = self.server, self.columns["column1"][0].columns
        await server.build([f"{name}.{tag}" for name in self.columns for tag in tags])
        for tag, kind in self.trends.dtypes.items():
            variant = ua.VariantType.Double if kind == "float64" else ua.VariantType.String
            await server.add(f"coater.{tag}", f"ns=2;s=Plant.coater.{tag}", variant)
        for name in (*self.columns, "coater"):
            for output, variant in OUTPUTS.items():
                node = await server.add(f"{name}.{output}", f"ns=2;s=Soft.{name}.{output}", variant)
                await node.set_writable()
        await server.start()
        self.write_lab_files(self.times[0])
        opcua = {"endpoint": server.endpoint, "clock": "source", "period": "20ms"}
        outputs = {output: f"ns=2;s=Soft.{{sensor}}.{output}" for output in OUTPUTS}
        labels = {"batch": "ns=2;s=Plant.coater.Run", "grade": "ns=2;s=Plant.coater.Product"}
        config = {
            "sensor": str(self.out / "trained" / "{sensor}.safetensors"),
            "out": str(self.out / "live"),
            "page": f"127.0.0.1:{page}",
            "ramp": "30min",
            "opcua": opcua | {"nodes": "ns=2;s=Plant.{sensor}.{tag}", "output": outputs},
            "sensors": {
                "column1": {"opcua": {"lab": "ns=2;s=Lab.Result", "lab_time": "sampled"}},
                "column2": {"lab": str(self.out / "column2_lab.csv")},
                "coater": {"lab": str(self.out / "coater_lab.csv"), "opcua": labels},
            },
        }
        (self.out / "plant.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        return self.out / "plant.yaml"

    def write_lab_files(self, now: pd.Timestamp) -> None:
        lab = self.columns["column2"][1]
        lab[lab["reported"] <= now].to_csv(self.out / "column2_lab.csv", index_label="sampled")
        known = self.coated["Run"].isin(self.ends.index[self.ends < now])
        self.coated[known].to_csv(self.out / "coater_lab.csv", index=False)

    async def show(self, number: int, now: pd.Timestamp) -> None:
        """Puts one row on the server, and waits for the sensors' answer."""
        row = {
            f"{name}.{tag}": value
            for name, (process, _) in self.columns.items()
            for tag, value in process.loc[now].items()
        }
        coating = self.trends.loc[now] if now in self.trends.index else {"Run": "", "power": 0.0}
        row |= {f"coater.{tag}": value for tag, value in coating.items()}
        if row["coater.Run"] == self.server.get("coater.Run").Value.Value:
            del row["coater.Run"]  # its source time is the run's start
        for tag, value in row.items():
            failed = tag == FAULTY_TAG and number in FAULT
            await self.server.set(tag, value, now, "BadSensorFailure" if failed else "Good")
        lab = self.columns["column1"][1]
        for sampled, value in lab["C4"][lab["reported"] == now].items():
            await self.server.set("lab", value, sampled)
        if now.minute == 0:
            self.write_lab_files(now)
        await asyncio.sleep(ROW_SECONDS)
        statuses = [f"{name}.status" for name in (*self.columns, "coater")]
        await until(lambda: all(self.server.get(each).SourceTimestamp == now for each in statuses))

    async def play(self) -> None:
        second, third = self.out / "live" / "column2", len(self.times) // 3
        steps: dict[int, dict[str, Any]] = {
            third: {"shadow": self.out / "trained" / "next.safetensors"},
            2 * third: {"to": "shadow"},
        }
        for number, now in enumerate(self.times):
            await self.show(number, now)
            if number % 24 == 8:  # every two hours, once that hour's coating run has ended
                print(
                    f"{now:%d %b %H:%M}", *map(self.published, (*self.columns, "coater")), sep="  "
                )
            for key, value in steps.get(number, {}).items():
                print(f"\n  softsensor handover live={second} {key}={value}\n")
                await asyncio.to_thread(softsensor.handover, second, **steps[number])

    def published(self, name: str) -> str:
        value, status = (self.server.get(f"{name}.{each}").Value.Value for each in OUTPUTS)
        return f"{name} {np.nan if value is None else value:6.2f} {status:16}"

    def errors(self, name: str) -> tuple[float, float]:
        """The RMSE of what was published, and that of the same product's last lab result."""
        logged = logs.read_log(self.out / "live" / name / logs.PREDICTIONS)
        if name == "coater":
            results = self.coated.set_index("Run")["Thickness"]
            published = logged[logged["progress"] == 1].groupby("batch")["prediction"].first()
            changes = results.groupby(self.trends.groupby("Run")["Product"].first()).diff()
        else:
            results = self.columns[name][1]["C4"]
            published, changes = logged.groupby("time")["prediction"].last(), results.diff()
        misses = (results - published).dropna()
        return (misses**2).mean() ** 0.5, (changes[misses.index] ** 2).mean() ** 0.5


async def demo(plant: Plant, model: str = "auto", page: int = 8050) -> None:
    print("Training three sensors on the simulated plant.", flush=True)
    plant.train(model)
    words = ["softsensor", "run", f"config={await plant.start(page)}"]
    print(f"The server is at {plant.server.endpoint}. Starting:\n\n  {' '.join(words)}\n")
    print(f"Watch the sensors at http://127.0.0.1:{page}/\n", flush=True)
    with (plant.out / "run.log").open("wb") as log:
        client = await asyncio.create_subprocess_exec(sys.executable, "-m", *words, stdout=log)
    playing, ended = map(asyncio.create_task, (plant.play(), client.wait()))
    try:
        await asyncio.wait([playing, ended], return_when=asyncio.FIRST_COMPLETED)
        if ended.done():
            raise SystemExit("softsensor run has stopped early.")
        playing.result()
    finally:
        if client.returncode is None:
            client.terminate()
        await ended
        await plant.server.stop()
    print("\nRMSE, simulated:")
    for name in (*plant.columns, "coater"):
        print(
            "  {}: the sensor {:.2f}; the last lab result {:.2f}.".format(name, *plant.errors(name))
        )
    print(f"The sensors' states and logs are in {plant.out / 'live'}.")


if __name__ == "__main__":
    logging.getLogger("asyncua").setLevel(logging.ERROR)
    Path("outputs").mkdir(exist_ok=True)
    folder = tempfile.mkdtemp(prefix=time.strftime("demo-live_%Y-%m-%d_%H-%M-%S_"), dir="outputs")
    asyncio.run(
        demo(Plant(Path("outputs", Path(folder).name), TRAINING_ROWS, LIVE_ROWS, TRAINING_RUNS))
    )
