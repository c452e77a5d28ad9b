"""Stacked sweeps and a single fit, through the command, against the plain loop."""

import tempfile
from collections import defaultdict
from itertools import product

import numpy as np
import torch

from scripts.measure import PAPER_GRID, pinned, timed
from scripts.plain_loop import fit_seconds
from softsensor.data.options import DataOptions
from softsensor.data.public.continuous import debutanizer, sru
from softsensor.training.capture.kernels import has_small_products

MODELS = ("ssvaer", "svaer", "ssae", "fcnn")


def train(*keys: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as out:
        return timed("-m", "softsensor", "train", "trainer=cpu", f"out={out}", *keys)


def measure() -> list[tuple[str, str, str]]:
    torch.set_num_threads(1)
    records = {"debutanizer": debutanizer(DataOptions()), "sru": sru(DataOptions())}
    whole = ("-m", "dataset=debutanizer,sru", f"model={','.join(MODELS)}", *PAPER_GRID)
    timings: dict[tuple[str, str], list[float]] = defaultdict(list)

    def time_plain_loop(*steps: int) -> None:
        for (name, record), model, every in product(records.items(), MODELS, steps):
            timings[name, model].append(fit_seconds(record, model, every))

    with pinned(1):  # the plain loop is timed between ours, since a machine's speed wanders
        start_up, _ = timed("-c", "import torch; torch.optim.Adam([torch.ones(1)])")
        time_plain_loop(100, 10, 3)
        table, memory = train(*whole)
        time_plain_loop(50, 7, 4, 1)
        one, _ = train("dataset=sru", "model=ssvaer", "protocol=paper", "label_fraction=0.2")
        fifty, _ = train("-m", "dataset=sru", "model=ssvaer", *PAPER_GRID)
        time_plain_loop(20, 5, 2)
    plain = {key: float(np.mean(seconds)) for key, seconds in timings.items()}
    with pinned(2):
        two_cores, _ = train(*whole)

    def ratio(baseline: float, ours: float) -> str:
        return f"{baseline / ours:.1f}x ({ours:.1f} s against {baseline:.0f} s)"

    single = plain["sru", "ssvaer"]
    return [
        ("The neural table, 400 fits", ratio(50 * sum(plain.values()) + start_up, table), "30x"),
        ("50 SSVAER fits on SRU", ratio(50 * single + start_up, fifty), "25x"),
        ("One SSVAER fit on SRU, start-up included", ratio(single + start_up, one), "3x"),
        ("Peak memory of the table's process", f"{memory:.2f} GB", "2 GB"),
        ("NumPy's products, with AVX-512", "used" if has_small_products() else "not used", ""),
        ("The table on two cores against one", ratio(table, two_cores), "1.7x"),
    ]
