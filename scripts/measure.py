"""What the benchmarks share: they run and time the commands as a user would."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from softsensor.evaluation.published import FRACTIONS

EVERY_FRACTION = f"label_fraction={','.join(map(str, FRACTIONS))}"
PAPER_GRID = ("protocol=paper", EVERY_FRACTION, "seed=0,1,2,3,4")


def geometric_mean(values: ArrayLike) -> float:
    return float(np.exp(np.log(np.asarray(values, float)).mean()))


def output_folder(name: str, given: list[str]) -> Path:
    """The folder given on the command line, which resumes, or else a new one."""
    return Path(given[0] if given else time.strftime(f"outputs/{name}_%Y-%m-%d_%H-%M-%S"))


def sweep(out: Path, *keys: str) -> pd.DataFrame:
    command = [sys.executable, "-m", "softsensor", "train", "-m", *keys, f"out={out}"]
    subprocess.run(command, check=True)
    return pd.read_csv(out / "results.csv")


@contextmanager
def pinned(cores: int) -> Iterator[None]:
    """Holds this process, and those that it starts, to so many cores. Linux only."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[-cores:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def timed(*arguments: str) -> tuple[float, float]:
    """The seconds of `python ARGUMENTS`, start-up included, and its peak memory in GB."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"python {' '.join(arguments)} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 2**20
