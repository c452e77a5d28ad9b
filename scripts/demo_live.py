"""Plays two days of the simulated column on an OPC UA server, for `softsensor run` to read."""

import asyncio
import logging
import shlex
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import softsensor
from scripts.plant_server import PlantServer, until
from softsensor.data.clock import to_pandas
from softsensor.data.simulated.column import simulate

TRAINING_ROWS, LIVE_ROWS = 6000, 576
FAULT = range(300, 330)  # rows in which one transmitter reports Bad
FAULTY_TAG = "pressure"
ROW_SECONDS = 0.03  # for five minutes of the plant


def column(rows: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The readings and the lab results, in UTC."""
    record = simulate(rows)
    readings, lab = record.readings, record.lab
    times, sampled, known = (
        to_pandas(each, readings.clock).tz_localize("UTC")
        for each in (readings.times, lab.sampled, lab.known)
    )
    process = pd.DataFrame(readings.values, times, readings.tags)
    return process, pd.DataFrame({"C4": lab.values, "reported": known}, sampled)


async def play(plant: PlantServer, process: pd.DataFrame, lab: pd.DataFrame) -> pd.Series:
    """Returns what the sensor published for each row."""
    published = {}
    print(f"\n{'Sampled':17} {'Lab':>6} {'Sensor':>7}  {'95% interval':14} Status")
    for number, (now, row) in enumerate(process.iterrows()):
        for tag, value in row.items():
            failed = tag == FAULTY_TAG and number in FAULT
            await plant.set(tag, value, now, "BadSensorFailure" if failed else "Good")
        for sampled, value in lab["C4"][lab["reported"] == now].items():
            await plant.set("lab", value, sampled)
        await asyncio.sleep(ROW_SECONDS)
        await until(lambda now=now: plant.get("status").SourceTimestamp == now)  # type: ignore[misc]
        names = ("prediction", "lower", "upper", "status")
        published[now], lower, upper, status = (plant.get(name).Value.Value for name in names)
        if now in lab.index:
            print(
                f"{now:%Y-%m-%d %H:%M}  {lab['C4'][now]:6.2f} {published[now]:7.2f}  "
                f"{lower:5.2f} to {upper:5.2f} {status} ({plant.get('prediction').StatusCode.name})"
            )
    return pd.Series(published)


async def demo(out: Path, training_rows: int, live_rows: int, model: str = "auto") -> None:
    process, lab = column(training_rows + live_rows)
    past, live = process[:training_rows], process[training_rows:]
    print(f"Training on {training_rows:,} rows of the simulated column.", flush=True)
    known = lab[lab["reported"] <= past.index[-1]]
    softsensor.fit(past, known, target="C4", model=model).save(out / "trained.safetensors")

    plant = PlantServer()
    await plant.build(process.columns)
    await plant.start()
    keys = {"sensor": out / "trained.safetensors", "out": out / "live", **plant.keys()}
    keys |= {"opcua.clock": "source", "opcua.period": "10ms", "ramp": "30min"}
    words = ["softsensor", "run", *(f"{key}={value}" for key, value in keys.items())]
    print(f"The server is at {plant.endpoint}. Starting:\n\n  {shlex.join(words)}", flush=True)
    with (out / "run.log").open("wb") as log:
        client = await asyncio.create_subprocess_exec(sys.executable, "-m", *words, stdout=log)
    playing, ended = map(asyncio.create_task, (play(plant, live, lab), client.wait()))
    try:
        await asyncio.wait([playing, ended], return_when=asyncio.FIRST_COMPLETED)
        if ended.done():
            raise SystemExit("softsensor run has stopped early.")
    finally:
        if client.returncode is None:
            client.terminate()
        await ended
        await plant.stop()

    results = lab["C4"]
    sensor, last_lab = (
        float(np.sqrt(((results - guess)[live.index[0] :] ** 2).mean()))
        for guess in (playing.result(), results.shift())
    )
    print(
        f"\nRMSE in mol %, simulated: the sensor {sensor:.2f}; the last lab result {last_lab:.2f}."
    )
    print(f"The sensor's state and logs are in {out / 'live'}.")


if __name__ == "__main__":
    logging.getLogger("asyncua").setLevel(logging.ERROR)
    Path("outputs").mkdir(exist_ok=True)
    folder = tempfile.mkdtemp(prefix=time.strftime("demo-live_%Y-%m-%d_%H-%M-%S_"), dir="outputs")
    asyncio.run(demo(Path("outputs", Path(folder).name), TRAINING_ROWS, LIVE_ROWS))
