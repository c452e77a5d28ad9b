"""Example files from the simulators, saved with the usual flaws of a plant's exports."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from softsensor.data.batches import Batch, BatchSet
from softsensor.data.clock import to_pandas
from softsensor.data.options import DataOptions
from softsensor.data.simulated.coater import coater
from softsensor.data.simulated.column import simulate
from softsensor.data.simulated.fermenter_files import fermenter_tables
from softsensor.data.simulated.hydrotreater import hydrotreater
from softsensor.data.simulated.mixer import CRITICAL_TAGS, mixer
from softsensor.data.simulated.reactor import THREE_GRADES, Grade, reactor
from softsensor.errors import SoftSensorError
from softsensor.storage import write_atomically

_TIME = "%d/%m/%Y %H:%M"
_NEW_ROWS = 576  # the last two days, kept for `predict`
_SHUTDOWN = slice(2000, 2150)
_REACTOR_ROWS = 7000
_BATCHES = 25
_RUNS, _NEW_RUNS = 120, 20  # of the coater
_BATCH_STEP = 30  # seconds
_BATCH_TAGS = (*CRITICAL_TAGS, "water_flow", "steam_flow", "coolant_flow", "agitator_current")


def write_examples(folder: Path | str) -> list[Path]:
    """Writes the files, and never over other files of the same names."""
    texts = _column() | _mixer() | _coater() | _reactor() | _hydrotreater()
    texts |= {name: _csv(table) for name, table in fermenter_tables().items()}
    files = {Path(folder) / name: text.encode() for name, text in texts.items()}
    for path, content in files.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == content):
            raise SoftSensorError(f"{path} exists already. Give another folder with out=FOLDER.")
    for path, content in files.items():
        write_atomically(path, content)
    return list(files)


def _csv(frame: pd.DataFrame, header: bool = True) -> str:
    return frame.to_csv(index=False, header=header, lineterminator="\n")


def _column() -> dict[str, str]:
    record = simulate(rows=6000 + _NEW_ROWS)
    readings, lab = record.readings, record.lab
    random = np.random.default_rng(0)
    trends = pd.DataFrame(readings.values, columns=list(readings.tags))
    flows = [tag for tag in readings.tags if tag.endswith("flow")]
    trends.loc[trends.index[_SHUTDOWN], flows] = 0.0
    trends.loc[3500:3540, "ambient_temperature"] = trends.loc[3500, "ambient_temperature"]
    trends = trends.astype(object).mask(random.random(trends.shape) < 0.001, "Bad")
    trends.loc[900:903, "pressure"] = "I/O Timeout"
    trends.insert(0, "Time", to_pandas(readings.times, readings.clock).strftime(_TIME))
    top = (
        "Simulated distillation column\n\n"
        f"Time,{','.join(readings.tags)}\n,{','.join(record.units[tag] for tag in readings.tags)}\n"
    )

    results = pd.DataFrame(
        {
            "Sample ID": 250_001 + np.arange(len(lab)),
            "Sampled": to_pandas(lab.sampled, readings.clock).strftime(_TIME),
            "C4": lab.values.astype(object),
            "Comment": "",
        }
    )
    results.loc[40, ["C4", "Comment"]] = "n.a.", "bottle broken"
    results.loc[len(lab) - 1, "C4"] = "pending"
    new = lab.sampled >= readings.times[-_NEW_ROWS]
    return {
        "historian.csv": top + _csv(trends[:-_NEW_ROWS], header=False),
        "lab.csv": _csv(results[~new]),
        "new_historian.csv": top + _csv(trends[-_NEW_ROWS:], header=False),
        "new_lab.csv": _csv(results[new]),
    }


def _mixer() -> dict[str, str]:
    plant = mixer(DataOptions())
    *finished, running = (
        _trends(batch, plant.tags, number)
        for number, batch in enumerate(plant.batches[: _BATCHES + 1])
    )
    quality = pd.DataFrame(
        {
            "Batch": [trends["Batch"].iloc[0] for trends in finished],
            "Viscosity": [str(round(batch.quality)) for batch in plant.batches[:_BATCHES]],
            "Comment": "",
        }
    )
    quality.loc[_BATCHES - 1, ["Viscosity", "Comment"]] = "pending", "sample retaken"
    return {
        "trends.csv": _csv(pd.concat(finished)),
        "quality.csv": _csv(quality),
        "running_batch.csv": _csv(running[: len(running) * 6 // 10]),
    }


def _trends(batch: Batch, tags: Sequence[str], number: int) -> pd.DataFrame:
    rows = batch.times % _BATCH_STEP == 0
    start = pd.Timestamp("2025-03-03 06:00") + pd.Timedelta(hours=8 * number)
    columns = {
        "Time": start + pd.to_timedelta(batch.times[rows], unit="s"),
        "Batch": 4101 + number,
        "Phase": None if batch.phases is None else batch.phases[rows],
    }
    values = {tag: batch.values[rows, tags.index(tag)].round(2) for tag in _BATCH_TAGS}
    return pd.DataFrame(columns | values)


def _hydrotreater() -> dict[str, str]:
    trends, lab = hydrotreater(6000 + _NEW_ROWS)
    new = lab["Sampled"] >= trends["Time"].iloc[-_NEW_ROWS]
    return {
        "hydrotreater.csv": _csv(trends[:-_NEW_ROWS]),
        "hydrotreater_lab.csv": _csv(lab[~new]),
        "new_hydrotreater.csv": _csv(trends[-_NEW_ROWS:]),
        "new_hydrotreater_lab.csv": _csv(lab[new]),
    }


def _reactor() -> dict[str, str]:
    """The new files bring a fourth grade."""
    fourth = Grade("Cap", 72.0, 1.2, (-2, 2, 0, 0, 0), share=3, first_row=_REACTOR_ROWS + 200)
    readings, lab = reactor((*THREE_GRADES, fourth), _REACTOR_ROWS + 1500)
    new = lab["Sampled"] >= readings["Time"][_REACTOR_ROWS]
    return {
        "reactor.csv": _csv(readings[:_REACTOR_ROWS]),
        "reactor_lab.csv": _csv(lab[~new]),
        "new_reactor.csv": _csv(readings[_REACTOR_ROWS:]),
        "new_reactor_lab.csv": _csv(lab[new]),
    }


def _coater() -> dict[str, str]:
    trends, lab = coater_tables(coater(_RUNS + _NEW_RUNS))
    new = trends["Run"].isin(lab["Run"][_RUNS:])
    return {
        "coater_runs.csv": _csv(trends[~new]),
        "coater_lab.csv": _csv(lab[:_RUNS]),
        "new_coater_runs.csv": _csv(trends[new]),
        "new_coater_lab.csv": _csv(lab[_RUNS:]),
    }


def coater_tables(plant: BatchSet) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The trends, which name each run's product, and the lab results."""
    trends = []
    for run in plant.batches:
        times = pd.to_datetime(run.end - run.times[-1] + run.times, unit="s")
        values = dict(zip(plant.tags, run.values.T.round(3), strict=True))
        trends.append(pd.DataFrame({"Time": times, "Run": run.name, "Product": run.grade} | values))
    results = [(run.name, round(run.quality, 1)) for run in plant.batches]
    lab = pd.DataFrame(results, columns=["Run", plant.target.name])
    return pd.concat(trends, ignore_index=True), lab
