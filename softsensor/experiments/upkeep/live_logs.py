"""What a live folder has logged, as its sensor's new data."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from softsensor import storage
from softsensor.data.batches import Batch, BatchSet
from softsensor.data.clock import SECOND
from softsensor.data.record import Clock, Lab, Readings
from softsensor.data.trajectories import TimeAxis, Trajectory, TrajectorySet
from softsensor.deploy.live import logs
from softsensor.deploy.live.settings import tags_of
from softsensor.deploy.live.state import PREVIOUS, SHADOW, LiveState
from softsensor.errors import SoftSensorError
from softsensor.experiments.upkeep.batches import FinalReplay, TrajectoryReplay
from softsensor.experiments.upkeep.continuous import ContinuousReplay
from softsensor.experiments.upkeep.replay import Replay
from softsensor.sensor.batch.sensor import BatchSensor
from softsensor.sensor.continuous import ContinuousSensor

_HANDOVERS = ("took_over", "went_back")
_PUBLISHED = ["prediction", "std", "lower", "upper", "status", "blame"]


def trained_file(state: LiveState) -> Path | None:
    """The file that the live sensor began as, if it is still there and unchanged."""
    file = Path(state.source)
    is_same = file.is_file() and storage.saved_fingerprint(file, "sensor") == state.trained
    return file if is_same else None


def replay_of_logs(folder: Path, state: LiveState, core: Any, as_published: bool) -> Replay:
    """`core` is the trained sensor, or else the running one.

    `as_published` keeps to the time in which it has published, and to what it said then.
    """
    events = logs.read_log(folder / logs.HANDOVERS)
    since = events["time"][events["event"].isin(_HANDOVERS)]
    readings, results = _readings(folder, (*core.tags, *tags_of(core))), logs.read_results(folder)
    notes: tuple[str, ...] = (f"The data is from the logs in {folder}.",)
    if as_published and len(since):
        kept = readings.index >= since.iloc[-1]
        if not isinstance(core, ContinuousSensor) and kept.any():  # with the whole running batch
            kept = _run_numbers(readings) >= _run_numbers(readings)[kept.argmax()]
        readings = readings[kept]
        notes += (f"The sensor has published since {since.iloc[-1]:%Y-%m-%d %H:%M} UTC.",)
    if "batch" in readings and not isinstance(core, ContinuousSensor):
        if isinstance(core, BatchSensor) and core.alignment.phases:  # an earlier one may log none
            runs = _run_numbers(readings)
            readings = readings[np.isin(runs, runs[readings["phase"] != ""])]
        readings = readings[readings["batch"] != ""]
    if readings.empty or not state.unit:
        raise SoftSensorError(
            f"{folder} has logged no readings of this sensor yet. Let it run, or give process "
            "and lab."
        )
    if isinstance(core, ContinuousSensor):
        said = logs.read_log(folder / logs.PREDICTIONS) if as_published else None
        return _continuous(state, core, readings, results, said, notes)
    batches = list(_batches(readings, results))
    if isinstance(core, BatchSensor):
        finals = tuple(_batch(*each, core, state.unit) for each in batches)
        data = BatchSet(finals, core.tags, core.conditions, core.target)
        return FinalReplay(core, data, notes)
    axis = TimeAxis(Clock(core.clock.dated, core.clock.zone), core.axis.timed, core.axis.unit)
    rows = tuple(_trajectory(*each, core, state.unit) for each in batches)
    return TrajectoryReplay(
        core, TrajectorySet(rows, core.tags, core.target, axis, core.lab_delay), notes
    )


def _readings(folder: Path, tags: tuple[str, ...]) -> pd.DataFrame:
    """A tag that the publishing sensor of the time did not read comes from the others' logs."""
    readings = logs.read_readings(folder)
    readings = readings.reindex(columns=[*dict.fromkeys([*readings, *tags])])
    for role in (SHADOW, PREVIOUS):
        other = logs.read_readings(folder / role)
        other = other.loc[~other.index.duplicated(keep="last"), other.columns.intersection(tags)]
        if len(other) > 1:
            step = other.index.to_series().diff().median()
            other = other.reindex(readings.index, method="ffill", tolerance=step)
            for tag in other:
                readings[tag] = np.where(readings[tag].isna(), other[tag], readings[tag])
    return readings


def _continuous(
    state: LiveState,
    core: ContinuousSensor,
    frame: pd.DataFrame,
    results: pd.DataFrame,
    said: pd.DataFrame | None,
    notes: tuple[str, ...],
) -> Replay:
    """`said` is what it published. Each result is compared with what stood at its sample time."""

    def own(times: Any) -> np.ndarray:
        return (_nanoseconds(times) - (state.origin or 0)) // state.unit

    frame = frame[~pd.Index(own(frame.index)).duplicated(keep="last")]
    times, values = own(frame.index), frame.reindex(columns=core.tags).to_numpy(float)
    grades = frame["grade"].fillna("").to_numpy(object) if core.grade else None
    readings = Readings(times, values, core.tags, state.sensor.clock, grades)
    results = results[~pd.Index(own(results["sampled"])).duplicated(keep="last")]
    sampled = own(results["sampled"])
    lab = Lab(sampled, np.maximum(own(results["reported"]), sampled), results["value"].to_numpy())
    if said is None:
        return ContinuousReplay(core, readings, lab, core.latest, notes, origin=state.origin)
    said = said.set_index(own(said["time"]))[_PUBLISHED].sort_index(kind="stable")
    said, reach = said[~said.index.duplicated(keep="last")], max(core.grid.gap, core.grid.step)
    published = said.reindex(times, method="ffill", tolerance=reach)
    published = published.astype({"status": object, "blame": object})
    published = published.fillna({"status": "stopped", "blame": ""})
    until = core.fitted.training_period[1]
    return ContinuousReplay(core, readings, lab, until, notes, published=published)


def _batch(name: str, rows: pd.DataFrame, results: pd.DataFrame, core: Any, unit: int) -> Batch:
    times = _nanoseconds(rows.index)
    conditions = rows.reindex(columns=core.conditions).bfill().to_numpy(float)[0]
    batch = Batch(
        name,
        (times - times[0]) / unit,
        rows.reindex(columns=core.tags).to_numpy(float),
        conditions,
        grade=rows["grade"].iloc[-1],
        end=times[-1] / SECOND,
    )
    if len(results) and results["receipt"].iloc[-1] != "no_readings":  # of a batch seen in part
        batch = replace(batch, quality=float(results["value"].iloc[-1]))
    has_phases = (rows["phase"] != "").any()
    return replace(batch, phases=rows["phase"].to_numpy(object)) if has_phases else batch


def _trajectory(
    name: str, rows: pd.DataFrame, results: pd.DataFrame, core: Any, unit: int
) -> Trajectory:
    start = int(_nanoseconds(rows.index)[0])

    def own(times: Any) -> np.ndarray:
        ages = np.rint((_nanoseconds(times) - start) * (SECOND / unit)).astype(np.int64)
        return ages + start * core.clock.dated

    sampled, values = own(results["sampled"]), rows.reindex(columns=core.tags).to_numpy(float)
    lab = Lab(sampled, np.maximum(own(results["reported"]), sampled), results["value"].to_numpy())
    return Trajectory(name, own(rows.index), values, lab, grade=rows["grade"].iloc[-1])


def _batches(
    readings: pd.DataFrame, results: pd.DataFrame
) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Each one's name, rows and results. A name may come again, and then means a new batch."""
    runs = readings.groupby(_run_numbers(readings))
    starts = pd.DataFrame([(rows["batch"].iloc[0], rows.index[0]) for _, rows in runs])
    names = results.reindex(columns=["batch"])["batch"]
    for (_, rows), end in zip(runs, starts.groupby(0)[1].shift(-1), strict=True):
        name, known = rows["batch"].iloc[0], results["reported"]
        own = (names == name) & (known >= rows.index[0]) & ~(known >= end)
        yield name, rows, results[own]


def _run_numbers(readings: pd.DataFrame) -> np.ndarray:
    return (readings["batch"] != readings["batch"].shift()).cumsum().to_numpy()


def _nanoseconds(times: Any) -> np.ndarray:
    return pd.DatetimeIndex(times).as_unit("ns").asi8
