"""A trained sensor at work: streamed rows, whole files, and the start of `softsensor predict`.

A million streamed rows take minutes for each model, so by default the sensor takes most of them
as frames, and single rows are timed before and after. `python -m scripts.speed.deploy` streams all.
"""

import resource
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch

import softsensor
from scripts.demo_live import column
from scripts.measure import pinned, timed
from softsensor.io.writing import write_csv

MODELS = ("auto", "ssvaer")
TRAINING_ROWS, ROWS, BLOCK = 6000, 1_000_000, 5000
LAB_EVERY = 24  # rows, in the simulated column
FAST = "200,000 rows/s"


def long_record(rows: int) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The readings and lab results of training, and then those that follow."""
    process, lab = column(TRAINING_ROWS + rows)
    past = lab["reported"] < process.index[TRAINING_ROWS]
    return process[:TRAINING_ROWS], lab[past], process[TRAINING_ROWS:], lab[~past]


def stream(sensor: softsensor.Sensor, process: pd.DataFrame, lab: pd.DataFrame) -> float:
    """Milliseconds a row, with the lab results that come in between."""
    rows = list(zip(process.index, process.to_dict("records"), strict=True))
    lab = lab[lab["reported"].between(process.index[0], process.index[-1])]
    results = dict(zip(lab["reported"], lab["C4"].items(), strict=True))
    started = time.process_time()
    for moment, row in rows:
        if moment in results:
            sensor.add_lab(*results[moment])
        sensor.add_row(moment, row)
    return 1000 * (time.process_time() - started) / len(rows)


def processor_time(*arguments: str) -> float:
    """The seconds that `python ARGUMENTS` takes of its core, start-up included."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    timed(*arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def memory() -> float:
    """Resident now, in MB. Linux only."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def streaming(
    file: Path, process: pd.DataFrame, lab: pd.DataFrame, every_row: bool
) -> list[tuple[str, str, str]]:
    sensor, starts, figures = softsensor.load(file), range(0, len(process), BLOCK), []
    for start in starts:
        block = process[start : start + BLOCK]
        if start in (starts[2], starts[-1]):  # by the first, its history is full
            milliseconds = stream(sensor, block, lab)
            sensor.save(file.with_suffix(".live"))
            figures.append((milliseconds, memory(), file.with_suffix(".live").stat().st_size))
        elif every_row:
            stream(sensor, block, lab)
        else:
            sensor.add_rows(block, lab[lab["reported"].between(*block.index[[0, -1]])])
    (early, held, size), (late, held_late, size_late) = figures
    growth = f"{held_late - held:+.0f} MB resident; saved state {size_late / size:.2f}x"
    return [
        ("a streamed row", f"{early:.2f} ms", "0.2 ms for auto"),
        (f"a streamed row after {len(process):,}", f"{late:.2f} ms ({late / early:.2f}x)", "flat"),
        (f"memory after {len(process):,} rows", growth, "flat"),
    ]


def whole_frame(
    file: Path, process: pd.DataFrame, lab: pd.DataFrame, every: int
) -> tuple[str, str, str]:
    sensor, lab = softsensor.load(file), lab[: process.index[-1]][:: every // LAB_EVERY]
    started = time.process_time()
    sensor.predict(process, lab)
    rate = len(process) / (time.process_time() - started)
    return f"a frame with a lab result every {every} rows", f"{rate:,.0f} rows/s", FAST


def measure(every_row: bool = False) -> list[tuple[str, str, str]]:
    torch.set_num_threads(1)
    past, past_lab, process, lab = long_record(ROWS)
    found = []
    with tempfile.TemporaryDirectory() as name, pinned(1):
        folder = Path(name)
        for stem, frame in {"small": process[:576], "large": process, "lab": lab}.items():
            write_csv(frame.reset_index(), folder / f"{stem}.csv")
        for model in MODELS:
            file = folder / model
            softsensor.fit(past, past_lab, target="C4", model=model, score=False).save(file)
            command = ("-m", "softsensor", "predict", f"sensor={file}", f"out={folder / 'out.csv'}")
            bare, small = (
                min(processor_time(*arguments) for _ in range(3))
                for arguments in (("-c", "import torch"), (*command, f"process={folder}/small.csv"))
            )
            large = processor_time(*command, f"process={folder}/large.csv", f"lab={folder}/lab.csv")
            rows = [
                *streaming(file, process, lab, every_row),
                *(whole_frame(file, process[: ROWS // 5], lab, every) for every in (24, 240)),
                (f"files of {ROWS:,} rows, start-up included", f"{ROWS / large:,.0f} rows/s", FAST),
                ("predict on a small file, over import torch", f"{small - bare:+.2f} s", "1 s"),
            ]
            found += [(f"{model}: {what}", measured, target) for what, measured, target in rows]
    return found


if __name__ == "__main__":
    for row in measure(every_row=True):
        print(*row, sep=" | ")
