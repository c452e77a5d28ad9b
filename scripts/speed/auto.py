"""The time and memory that `auto` takes to fit, from small records to very large ones."""

import resource
import time
from dataclasses import replace

import numpy as np

from scripts import plain_loop
from scripts.live.plants import lag, plant, wander
from softsensor.data.options import DataOptions
from softsensor.data.public import continuous as benchmarks
from softsensor.data.record import Record
from softsensor.evaluation.replay import thinned
from softsensor.models.auto import Auto
from softsensor.sensor.fit import fit_sensor
from softsensor.training.threads import one_thread


@one_thread()
def fit_seconds(record: Record) -> float:
    started = time.process_time()
    fit_sensor(Auto(), record)
    return time.process_time() - started


def simulated(rows: int, tags: int, results: int) -> Record:
    random = np.random.default_rng(0)
    x = wander(random, rows, tags, 20)
    return plant(random, x, lag(x[:, 0], 4, 6) + np.tanh(x[:, -1]), rows // results, noise=0.2)


def measure() -> list[tuple[str, str, str]]:
    sru, found = benchmarks.sru(DataOptions()), []
    for fraction in (0.01, 1.0):
        seconds = fit_seconds(replace(sru, lab=thinned(sru, fraction)))
        what = f"auto on SRU, {fraction:.0%} labels"
        with one_thread():
            plain = plain_loop.fit_seconds(sru, "ssvaer", round(1 / fraction))
        found.append((what, f"{seconds:.1f} s", f"under a plain-loop SSVAER fit: {plain:.0f} s"))
    for size in ((2000, 1, 12), (20_000, 500, 1000), (100_000, 10, 100_000), (500_000, 40, 10_000)):
        what = "auto on {:,} simulated rows, {} tags, {:,} results".format(*size)
        found.append((what, f"{fit_seconds(simulated(*size)):.1f} s", ""))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return [*found, ("Peak memory of all these fits", f"{peak:.1f} GB", "under 4 GB")]
