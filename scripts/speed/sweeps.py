"""Sweeps and a single fit through the command, against JAX and a plain Lightning loop.

Each is a process of its own on one core, timed in processor seconds with its start-up.
"""

import resource
import tempfile
from dataclasses import asdict
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from scripts.measure import PAPER_GRID, pinned, timed
from softsensor import config
from softsensor.data.options import DataOptions
from softsensor.data.public.continuous import sru
from softsensor.evaluation.published import FRACTIONS
from softsensor.experiments.evaluate import evaluate
from softsensor.training.stacks import PausedFit

SSVAER = ("dataset=sru", "model=ssvaer", "protocol=paper")
SEQUENCE = ("dataset=sru", "protocol=frozen", "label_fraction=0.1")
SEEDS = range(4)  # of a sequence network's sweep; each job has five members
SHORT_REPEATS = 3  # of the single fit, whose median counts


def seconds(*arguments: str) -> float:
    """The processor time of `python -m ARGUMENTS`."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with pinned(1):
        timed("-m", *arguments)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def train(*keys: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        return seconds("softsensor", "train", "trainer=cpu", f"out={out}", *keys)


def save_tables(path: Path) -> None:
    """The paper's SRU inputs, as `scripts.jax_loop` takes them."""
    record = sru(DataOptions())
    assert record.paper is not None
    readings, tables = record.paper.readings, {}
    ends = readings.times.searchsorted([record.validation_start, record.test_start])
    for name, (start, stop) in zip(
        ("train", "validation", "test"), pairwise([0, *ends, None]), strict=True
    ):
        x, y = readings.values[start:stop], record.lab.values[start:stop]
        number = np.arange(len(x))
        columns = [x, np.roll(x, -1, 0), y, number < number[-1], number]
        tables[name] = np.column_stack(columns).astype(np.float32)
    np.savez(path, allow_pickle=False, **tables)


def save_networks(model: str, path: Path) -> None:
    """Those that the command's sweep trains, as `scripts.lightning_loop` takes them."""
    networks: list[dict[str, Any]] = []
    for seed in SEEDS:
        settings = config.resolve(config.compose([*SEQUENCE, f"model={model}", f"seed={seed}"]))
        for member in PausedFit(partial(evaluate, settings, sru(DataOptions()), {})).switch():
            kind = member.architecture.module_class
            network = {
                part: (member.windows(data["rows"].numpy()), data["y"])
                for part, data in (("train", member.train), ("validation", member.validation))
            }
            networks.append(
                network
                | {"class": f"{kind.__module__}.{kind.__name__}"}
                | {"settings": member.architecture.settings, "schedule": asdict(member.schedule)}
            )
    torch.save(networks, path)


def ratio(ours: float, baseline: float) -> str:
    return f"{baseline / ours:.2f}x ({ours:.1f} s against {baseline:.1f} s)"


def one_fit(tables: Path) -> str:
    jax = partial(seconds, "scripts.jax_loop", str(tables), "300", "1", "5")
    pairs = [(train(*SSVAER, "label_fraction=0.2"), jax()) for _ in range(SHORT_REPEATS)]
    return ratio(*np.median(pairs, axis=0))


def fifty_fits(tables: Path) -> str:
    spacings = [str(round(1 / fraction)) for fraction in FRACTIONS]
    ours = train("-m", *SSVAER[:2], *PAPER_GRID)
    return ratio(ours, seconds("scripts.jax_loop", str(tables), "300", "5", *spacings))


def sequence_sweep(model: str, networks: Path) -> str:
    save_networks(model, networks)
    ours = train("-m", *SEQUENCE, f"model={model}", f"seed={','.join(map(str, SEEDS))}")
    return ratio(ours, seconds("scripts.lightning_loop", str(networks)))


def measure() -> list[tuple[str, str, str]]:
    train(*SSVAER, "model.epochs=1")  # Numba compiles once for an installation
    with tempfile.TemporaryDirectory() as folder:
        tables, networks = Path(folder, "sru.npz"), Path(folder, "networks.pt")
        save_tables(tables)
        return [
            ("One SSVAER fit on SRU, against JAX", one_fit(tables), "1.3x"),
            ("50 such fits, against JAX", fifty_fits(tables), "2x"),
            ("A sweep of lstm, against Lightning", sequence_sweep("lstm", networks), "2x"),
            ("A sweep of tcn, against Lightning", sequence_sweep("tcn", networks), "2x"),
        ]
