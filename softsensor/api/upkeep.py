"""Checks a trained sensor on the data since its training, and trains a successor."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from softsensor import config, storage
from softsensor.api.keys import READING_KEYS, data_options
from softsensor.api.sensor import (
    PathLike,
    Sensor,
    known_options,
    load,
    read_batch_set,
    read_rows,
    sensor_of,
)
from softsensor.api.trajectory import read_trajectory_set
from softsensor.data.options import parse_number
from softsensor.data.targets import parts_of, values_by_target
from softsensor.deploy.live.folder import part_for
from softsensor.deploy.live.state import LiveState
from softsensor.errors import SoftSensorError, argument, printable
from softsensor.evaluation import run_folder
from softsensor.experiments import training_data
from softsensor.experiments.out_folder import claim
from softsensor.experiments.plan import plan_jobs
from softsensor.experiments.request import Request
from softsensor.experiments.tracker import Tracker
from softsensor.experiments.upkeep import successor
from softsensor.experiments.upkeep.batches import FinalReplay, TrajectoryReplay
from softsensor.experiments.upkeep.continuous import ContinuousReplay
from softsensor.experiments.upkeep.diagnosis import Diagnosis
from softsensor.experiments.upkeep.health import health_of, training_scores, usual_of
from softsensor.experiments.upkeep.live_logs import replay_of_logs, trained_file
from softsensor.experiments.upkeep.record import write_check
from softsensor.experiments.upkeep.replay import Replay
from softsensor.io.lab.records import NotInLabError
from softsensor.io.once import reading_once
from softsensor.io.tables.table import Source, given
from softsensor.sensor.batch.sensor import BatchSensor
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.sensor.targets.several import stacked
from softsensor.training.threads import one_thread

_HEALTH = ("degraded", "unknown", "healthy")  # the first that any target has is the sensor's


@dataclass(frozen=True, eq=False)
class Check:
    """What `check` returns.

    Attributes:
        health: "healthy", "degraded" or "unknown".
        metrics, predictions: The contents of the check's metrics.json and predictions.csv.
        notes: How the data was read, in sentences.
        out: The folder that was written, if any.
    """

    health: str  # healthy, degraded or unknown
    metrics: dict[str, Any]  # as in metrics.json
    predictions: pd.DataFrame  # as in predictions.csv
    notes: tuple[str, ...]  # how the data was read
    out: Path | None = None

    @property
    def summary(self) -> str:
        """The findings as `softsensor check` prints them. They end with what to do."""
        lines = []
        for name, own in self.metrics.get("targets", {"Health": self.metrics}).items():
            since = f" since {own['since']}" if own["since"] else ""
            lines += [f"{name}: {own['health']}{since}. {own['summary']}"]
            lines += [f"Likely cause: {own['cause']['summary']}"] if own["cause"] else []
            lines += [f"Warning: {warning}" for warning in own["warnings"]]
            lines += [f"What to do: {own['advice']}"]
        return "\n".join(map(printable, lines))


@dataclass(frozen=True, eq=False)
class Retraining:
    """What `retrain` returns.

    Attributes:
        decision: "replace" or "keep".
        metrics: The contents of the successor's metrics.json.
        sensor: The successor, which has learnt from all the data, whatever the decision.
        out: The successor's folder.
    """

    decision: str  # replace or keep
    metrics: dict[str, Any]  # as in metrics.json
    sensor: Sensor
    out: Path

    @property
    def summary(self) -> str:
        """The comparison and the decision, as `softsensor retrain` prints them."""
        own = self.metrics.get("targets", {"": self.metrics})
        lines = [f"{name}: " * bool(name) + own[name]["comparison"]["summary"] for name in own]
        return "\n".join(map(printable, [*lines, f"Decision: {self.decision}."]))


class _Opened(NamedTuple):
    sensor: Sensor
    run: Path | None  # the folder that it was trained in
    live: tuple[Path, LiveState] | None = None


@one_thread()
def check(
    sensor: Sensor | PathLike,
    process: Source = None,
    lab: Source = None,
    *,
    out: PathLike | None = None,
    **keys: Any,
) -> Check:
    """Judges a sensor on the data since its training, and returns a `Check`.

    Args:
        sensor: A `Sensor`, a run's folder, a saved sensor or a live folder. It stays as it is.
        process, lab: As for `Sensor.predict`. Without them, a live folder's own logs are read.
        out: A folder for report.html, predictions.csv and metrics.json, or "" for a new one under
            `outputs`. By default nothing is written.
        keys: How to read the data, as for `Sensor.predict`.
    """
    opened = _open(sensor)
    replays = _replays(opened, process, lab, keys)
    if opened.run and not all(isinstance(each, ContinuousReplay) for each in replays.values()):
        _add_training_data(replays, opened.run)  # a continuous sensor remembers enough itself
    training = _training_scores(opened, replays)
    diagnoses = {
        name: Diagnosis(one, usual_of(one, training[name])) for name, one in replays.items()
    }
    own = {name: health_of(each, training[name]) for name, each in diagnoses.items()}
    health = min((each["health"] for each in own.values()), key=_HEALTH.index)
    tables = {name: each.lines for name, each in replays.items()}
    (metrics, *others), lines = own.values(), next(iter(tables.values()))
    if others:
        metrics, lines = {"health": health, "targets": own}, stacked(tables)
    notes = tuple(dict.fromkeys(note for each in replays.values() for note in each.notes))
    found = Check(health, metrics, lines, notes)
    if out is None:
        return found
    name = repr(sensor) if isinstance(sensor, Sensor) else str(sensor)
    return replace(found, out=write_check(str(out) or None, name, metrics, lines, diagnoses))


def retrain(
    sensor: PathLike,
    process: Source = None,
    lab: Source = None,
    *,
    out: PathLike | None = None,
    test_share: float | str | None = None,
    progress: Tracker | None = None,
    **keys: Any,
) -> Retraining:
    """Trains a successor on a run's data and the new, compares the two, and returns a `Retraining`.

    Args:
        sensor: A run's folder, or a live folder. It stays as it is.
        process, lab: The data since its training. Without them, a live folder's logs are read.
        out: The successor's folder; by default a new one under `outputs`.
        test_share: The latest share of the new results, which is held out from both sensors. By
            default it is a third, and at most half of those since a change.
        progress: The command's progress display. Leave it out.
        keys: How to read the data, as for `Sensor.predict`.
    """
    share = None if test_share is None else parse_number(str(test_share), "test_share")
    if share is not None and not 0 < share <= 0.8:
        raise SoftSensorError("test_share must be above 0 and at most 0.8, such as 0.25.")
    opened = _open(sensor)
    if opened.run is None:
        raise SoftSensorError(
            "retrain needs the run's folder, which holds the sensor's settings and data. Name the "
            "out of softsensor train, or of softsensor.sweep."
        )
    settings = plan_jobs(Request(), str(opened.run / run_folder.CONFIG))[0].settings
    if settings["protocol"].get("paper"):
        raise SoftSensorError("protocol=paper is for the published tables. Train without it.")
    with one_thread():
        replays = _replays(opened, process, lab, keys, unseen=True)
        _add_training_data(replays, opened.run)
        training, splits = _training_scores(opened, replays), {}
        for name, replay in replays.items():
            replay.trained_on = replay.trained_on or _old_data(replay, settings, opened.run)
            splits[name] = successor.Split.of(replay, usual_of(replay, training[name]), share)
    with claim(None if out is None else str(out)) as folder, one_thread():
        metrics = successor.train_successor(settings, splits, folder, progress or Tracker())
    trained = load(folder)
    trained.notes = storage.load(folder / run_folder.DETAILS).notes
    return Retraining(metrics["decision"], metrics, trained, folder)


def _open(sensor: Sensor | PathLike) -> _Opened:
    if isinstance(sensor, Sensor):
        return _Opened(sensor, None)
    file, live = run_folder.sensor_path(Path(sensor).expanduser()), None
    if isinstance(state := storage.load(file), LiveState):
        file, live = trained_file(state) or file, (file.parent, state)
    is_run = file.name == run_folder.SENSORS["final"] and file.with_name(run_folder.CONFIG).exists()
    opened = load(file)
    if live:  # each of several targets has a live folder of its own
        opened = sensor_of(part_for(opened.core, state.sensor.target.name), ())
    return _Opened(opened, file.parent if is_run else None, live)


def _replays(
    opened: _Opened, process: Source, lab: Source, keys: dict[str, Any], unseen: bool = False
) -> dict[str, Replay]:
    """For each target. With `unseen`, just the data that a successor may add to the run's own."""
    core: Any = opened.sensor.core
    if given(process) is None:
        if opened.live is None or given(lab) is not None:
            raise SoftSensorError(
                "Name the data since training, such as process=since.csv lab=since_lab.csv. Only "
                "a live folder has its own."
            )
        return {core.target.name: replay_of_logs(*opened.live, core, as_published=not unseen)}
    cores, options = (
        getattr(core, "sensors", {core.target.name: core}),
        data_options(keys, READING_KEYS),
    )
    by_target = {
        key: values_by_target(key, getattr(options, key), list(cores))
        for key in ("lab_delay", "lab_column")
    }
    replays, absent = {}, 0
    hints = {name: known_options(own) for name, own in cores.items()}
    with reading_once(hints) if len(cores) > 1 else nullcontext():
        for at, (name, own) in enumerate(cores.items()):
            own_keys = keys | {key: values[at] for key, values in by_target.items()}
            try:
                replays[name] = _replay(own, process, lab, own_keys, unseen)
            except NotInLabError:
                if (absent := absent + 1) == len(cores):
                    raise
                replays[name] = _replay(own, process, None, own_keys, unseen)
    continuous = {name: one for name, one in replays.items() if isinstance(one, ContinuousReplay)}
    for replay in continuous.values():
        replay.other_labs = {name: one.lab for name, one in continuous.items()}
    return replays


def _replay(core: Any, process: Source, lab: Source, keys: dict[str, Any], unseen: bool) -> Replay:
    if isinstance(core, ContinuousSensor):
        new = read_rows(core, process, lab, keys)
        until = core.latest if unseen or not core.clock.dated else core.fitted.training_period[1]
        return ContinuousReplay(core, new.readings, new.lab, until, new.notes)
    if isinstance(core, BatchSensor):
        batches = read_batch_set(core, process, lab, keys)
        return FinalReplay(core, batches, batches.notes)
    trajectories = read_trajectory_set(core, process, lab, keys)
    return TrajectoryReplay(core, trajectories, trajectories.notes)


def _add_training_data(replays: dict[str, Replay], run: Path) -> None:
    data = training_data.kept(run)
    for part in parts_of(data) if data else ():
        if part.target.name in replays:
            replays[part.target.name].trained_on = part


def _old_data(replay: Replay, settings: config.Settings, run: Path) -> Any:
    """For a run that keeps none: that among the given data, or the built-in data set."""
    if settings["dataset"]["name"] not in ("continuous", "batch"):
        parts = parts_of(config.load_data(settings))
        return next(part for part in parts if part.target.name == replay.core.target.name)
    if (data := replay.described(config.data_options(settings))) is None:
        hints = " ".join(argument(f"{key}=[OLD.csv,NEW.csv]") for key in ("process", "lab"))
        raise SoftSensorError(
            f"{run} does not hold its training data, as no run of 0.2.0 does. Give the old files "
            f"together with the new ones: {hints}"
        )
    return data


def _training_scores(opened: _Opened, replays: dict[str, Replay]) -> dict[str, dict[str, Any]]:
    lines, names = opened.sensor.held_out, list(replays)
    held: dict[str, Any] = dict.fromkeys(names)
    if opened.run and (opened.run / run_folder.PREDICTIONS).exists():
        held = successor.read_held_out(opened.run, names)
    elif lines is not None:
        held = {
            name: lines[lines["target"] == name] if "target" in lines else lines for name in names
        }
    return {name: training_scores(one.core.metrics, held[name]) for name, one in replays.items()}
