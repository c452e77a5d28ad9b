"""Reading and joining a large export, against `pandas.read_csv` alone; and `inspect`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from scripts.measure import timed
from softsensor.data.simulated.examples import write_examples

ROWS, TAGS = 1_000_000, 50
_CHUNK = 50_000
_REPEATS = 3

# Each runs in a process of its own, and prints its seconds, without imports, and its peak in GB.
_TIMED = """
import re, sys, time
{setup}
started = time.perf_counter()
{work}
seconds = time.perf_counter() - started
print(seconds, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 2**20)
"""
_PANDAS = _TIMED.format(setup="import pandas", work="pandas.read_csv(sys.argv[1])")
_OURS = _TIMED.format(
    setup="from softsensor.io.continuous import DataOptions, load",
    work="load(DataOptions(process=sys.argv[1], lab=sys.argv[2], target='C4'))",
)


def write_files(folder: Path) -> tuple[Path, Path, Path]:
    """Readings every 10 s: clean, and with day-first dates and status words; and hourly results."""
    random = np.random.default_rng(0)
    times = np.datetime64("2024-01-01", "ms") + np.arange(ROWS) * 10_000
    clean, messy, lab = (folder / name for name in ("clean.csv", "messy.csv", "lab.csv"))
    with clean.open("wb") as clean_file, messy.open("wb") as messy_file:
        for start in range(0, ROWS, _CHUNK):
            tags = {f"tag{at}": random.normal(100, 5, _CHUNK).round(3) for at in range(TAGS)}
            rows = pl.DataFrame({"Time": times[start : start + _CHUNK], **tags})
            rows.write_csv(clean_file, include_header=not start, datetime_format="%F %T")
            bad = pl.Series(random.random(_CHUNK) < 0.001)
            words = [pl.when(bad).then(pl.lit("Bad")).otherwise(tag).alias(tag) for tag in tags]
            rows.with_columns(words[::5]).write_csv(
                messy_file, include_header=not start, datetime_format="%d/%m/%Y %T"
            )
    sampled = times[::360]
    pl.DataFrame({"Time": sampled, "C4": random.normal(5, 1, len(sampled))}).write_csv(lab)
    return clean, messy, lab


def run(program: str, *paths: Path) -> list[float]:
    command = [sys.executable, "-c", program, *map(str, paths)]
    return [float(word) for word in subprocess.check_output(command).split()]


def measure() -> list[tuple[str, str, str]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        clean, messy, lab = write_files(folder)
        runs = np.array(
            [
                [run(_PANDAS, clean), run(_OURS, clean, lab), run(_OURS, messy, lab)]
                for _ in range(_REPEATS)
            ]
        )
        write_examples(folder / "small")
        files = f"process={folder}/small/historian.csv", f"lab={folder}/small/lab.csv"
        command = "-c", "from softsensor.cli.main import main; main()", "inspect", *files
        inspect = min(timed(*command)[0] for _ in range(_REPEATS))
    pandas, ours, ours_messy = runs[:, :, 0].min(axis=0)
    size = f"{ROWS:,} rows of {TAGS} tags"
    return [
        (
            f"Read and join {size}, against pandas.read_csv",
            f"{ours / pandas:.2f}x its time ({ours:.1f} s)",
            "1x or less",
        ),
        (
            "The same with day-first dates and status words",
            f"{ours_messy / pandas:.2f}x ({ours_messy:.1f} s)",
            "",
        ),
        (f"Peak memory for {size}", f"{runs[:, 1:, 1].max():.2f} GB", "under 2 GB"),
        ("inspect on a small file, start-up included", f"{inspect:.1f} s", "under 2 s"),
    ]
