"""Times a command as a user would run it."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from softsensor.evaluation.published import FRACTIONS

PAPER_GRID = (
    "protocol=paper",
    f"label_fraction={','.join(map(str, FRACTIONS))}",
    "seed=0,1,2,3,4",
)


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
