"""`softsensor run` with 100 `auto` sensors of 10 tags and a 1-minute step, polled each second.

A month at that size would take a month. So one sensor first runs for a simulated month with no
server, polled each minute, and each second for four timed hours of day 10 and of day 30. Then
100 copies of its month-old state run in one service for some minutes of real time, against a server
whose 1,000 tags all change each second. Each publishes six outputs, and the page is open.
"""

import asyncio
import logging
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import numpy as np
import pandas as pd
import yaml
from scipy.signal import lfilter

import softsensor
from scripts.plant_server import OUTPUT_TYPES, PlantServer, until
from scripts.speed.deploy import memory
from softsensor.data.clock import SECOND
from softsensor.deploy.live.config import read_config
from softsensor.deploy.live.engines.base import Result, Sample
from softsensor.deploy.live.live_sensor import LiveSensor
from softsensor.training.threads import one_thread

SENSORS, TAGS = 100, [f"T{number}" for number in range(10)]
DAY, TRAINING_DAYS, LIVE_DAYS = 1440, 20, 30  # a day, in rows
LAB_EVERY, LAB_DELAY = 120, 60  # rows
STRETCH = 240  # rows, whose polls fill the sensor's history
SECONDS, PAGE_EVERY, PAGE_PORT = 180, 2, 8051  # of real time; an open page is fetched this often


def plant(end: pd.Timestamp) -> tuple[pd.DataFrame, pd.Series]:
    """A row each minute up to `end`, and a lab result every two hours."""
    rows, random = DAY * (TRAINING_DAYS + LIVE_DAYS), np.random.default_rng(0)
    values = lfilter([0.2], [1, -0.98], random.normal(size=(rows, len(TAGS))), axis=0)
    process = pd.DataFrame(values, pd.date_range(end=end, periods=rows, freq="min"), TAGS)
    quality = 2 * process["T0"].shift(15) + np.tanh(process["T1"]) * process["T2"].shift(30)
    return process, (quality + random.normal(0, 0.1, rows))[60::LAB_EVERY].rename("Quality")


def month(
    file: Path, out: Path, process: pd.DataFrame, lab: pd.Series
) -> list[tuple[float, float, float]]:
    """For the two timed stretches: the CPU's share, the memory and the size of the state, in MB."""
    keys = {"sensor": file, "out": out, "opcua.nodes": "{tag}"}
    live = LiveSensor(read_config(keys)[1][0], SENSORS)
    live.open()
    results = dict(zip(lab.index + pd.Timedelta(minutes=LAB_DELAY), lab.items(), strict=True))
    figures, timed = [], (10 * DAY - STRETCH, len(process) - STRETCH)
    for start in range(0, len(process), STRETCH):
        started = time.process_time()
        for moment, *row in process[start : start + STRETCH].itertuples():
            if moment in results:
                live.take_results([Result(results[moment][0].value, results[moment][1])], False)
            for now in range(
                moment.value - 59 * SECOND * (start in timed), moment.value + 1, SECOND
            ):
                live.poll(now, {tag: Sample(now, v) for tag, v in zip(TAGS, row, strict=True)})
        if start in timed:
            size = (out / "sensor.safetensors").stat().st_size / 2**20
            figures.append(((time.process_time() - started) / (60 * STRETCH), memory(), size))
    live.close(has_published=False)
    return figures


def usage(pid: int) -> tuple[float, float]:
    """A process's CPU seconds so far, and its peak memory in MB. Linux only."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(peak) / 2**10


async def full_size(file: Path, aged: Path, row: np.ndarray) -> tuple[float, float, float]:
    """The service's share of a core, its peak memory in MB, and its polls each second."""
    server, names, folder = PlantServer(), [f"S{n}" for n in range(SENSORS)], aged.parent
    await server.build([f"{name}.{tag}" for name in names for tag in (*TAGS, "lab")])
    for name in names:
        shutil.copytree(aged, folder / "live" / name, ignore=shutil.ignore_patterns("readings"))
        for output, kind in OUTPUT_TYPES.items():
            await (await server.add(name + output, f"ns=2;s={name}.{output}", kind)).set_writable()
    await server.start()
    opcua = {"endpoint": server.endpoint, "nodes": "ns=2;s=Plant.{sensor}.{tag}"}
    opcua |= {"lab": "ns=2;s=Plant.{sensor}.lab", "lab_time": "sampled"}
    opcua |= {f"output.{output}": f"ns=2;s={{sensor}}.{output}" for output in OUTPUT_TYPES}
    config = {"sensor": str(file), "out": str(folder / "live"), "opcua": opcua, "page": PAGE_PORT}
    (folder / "plant.yaml").write_text(yaml.safe_dump(config | {"sensors": dict.fromkeys(names)}))

    async def move() -> None:
        random = np.random.default_rng(0)
        while True:
            now = pd.Timestamp.now("UTC").floor("ms")
            for name in names:
                for tag, value in zip(TAGS, random.normal(row, 0.2).tolist(), strict=True):
                    await server.set(f"{name}.{tag}", value, now)
            await asyncio.sleep(1 - time.time() % 1)

    moving, words = asyncio.create_task(move()), ["-m", "softsensor", "run"]
    words.append(f"config={folder / 'plant.yaml'}")
    with (folder / "run.log").open("wb") as log:
        client = await asyncio.create_subprocess_exec(sys.executable, *words, stdout=log)
    try:
        await until(lambda: all(server.get(f"{n}heartbeat").Value.Value for n in names), 600)
        before, started, beats = usage(client.pid)[0], time.monotonic(), []
        async with aiohttp.ClientSession(raise_for_status=True) as web:
            while time.monotonic() < started + SECONDS:
                await (await web.get(f"http://127.0.0.1:{PAGE_PORT}/")).read()
                beats.append(server.get(f"{names[-1]}heartbeat").Value.Value)
                await asyncio.sleep(PAGE_EVERY)
        (after, peak), seconds = usage(client.pid), time.monotonic() - started
        assert all(server.get(f"{name}prediction").Value.Value for name in names)
    finally:
        client.terminate()
        await client.wait()
        moving.cancel()
        await server.stop()
    return (after - before) / seconds, peak, (np.diff(beats) % 100).sum() / seconds


def measure() -> list[tuple[str, str, str]]:
    logging.getLogger("asyncua").setLevel(logging.ERROR)
    process, lab = plant(pd.Timestamp.now("UTC").floor("min"))
    past, new = process[: DAY * TRAINING_DAYS], process[DAY * TRAINING_DAYS :]
    with tempfile.TemporaryDirectory() as name, one_thread():
        file, aged = Path(name, "trained.safetensors"), Path(name, "aged")
        delay = f"{LAB_DELAY}min"
        sensor = softsensor.fit(
            past, lab[: past.index[-1]], lab_delay=delay, step="1min", score=False
        )
        sensor.save(file)
        early, late = month(file, aged, new, lab)
        share, peak, rate = asyncio.run(full_size(file, aged, new.to_numpy()[-1]))
    forms = ("{:.3%} of a core", "{:.0f} MB", "{:.2f} MB")
    what = ("One sensor's CPU", "Its process's memory", "Its saved state")
    return [
        *(
            (f"{label}, day 10 and day 30", f"{form.format(first)}, {form.format(last)}", "flat")
            for label, form, first, last in zip(what, forms, early, late, strict=True)
        ),
        (f"{SENSORS} sensors, CPU", f"{share:.1%} of a core, at {rate:.2f} polls/s", "25%"),
        (f"{SENSORS} sensors, peak memory", f"{peak:.0f} MB", "1 GB"),
    ]
