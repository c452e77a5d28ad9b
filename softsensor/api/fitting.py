"""Trains a sensor from Python, with the defaults and the results of `softsensor train`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from softsensor import config
from softsensor.api.keys import data_options
from softsensor.api.sensor import PathLike, Sensor, sensor_of
from softsensor.api.settings import dataset_for, dotted, load_data, plain, trainer_keys
from softsensor.config import Settings
from softsensor.data.batches import BatchSet
from softsensor.data.kinds import Dataset
from softsensor.data.targets import MultiTarget, parts_of
from softsensor.data.trajectories import TrajectorySet
from softsensor.errors import SoftSensorError
from softsensor.experiments.evaluate import evaluate, seed_of
from softsensor.io.tables.table import Source
from softsensor.training.stacks import run_fit


def fit(
    process: Source = None,
    lab: Source = None,
    *,
    model: str = "auto",
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    score: bool = True,
    dataset: str | None = None,
    batch: Mapping[str, Any] | None = None,
    protocol: str = "live",
    label_fraction: float | Sequence[float] = 1.0,
    members: int | None = None,
    trainer: str | Mapping[str, Any] = "auto",
    config_dir: PathLike | None = None,
    **keys: Any,
) -> Sensor:
    """Trains a `Sensor` on all the data, and returns it. It prints nothing, and writes no file.

    Args:
        process: The readings: a frame, a path, a glob, or a list of those. For batches, also a
            dictionary with one for each batch.
        lab: The lab results, as a frame, a series or a path, unless `process` holds them.
        model: A model's name, as for `softsensor train`.
        settings: The model's own keys, such as `{"epochs": 50}` or `{"encoder": "paper4"}`.
        seed: The same seed gives the same sensor.
        score: Whether to score the model on held-out data first. With False, the sensor is the
            same, but it has no `metrics` or `held_out`.
        dataset: `continuous`, `batch` or a built-in data set. By default, the data is in batches
            if `process` is a dictionary or a key such as `batch_id` is given.
        batch: The `batch.*` keys, such as `{"folds": 5}`.
        protocol, label_fraction, members: As for `softsensor train`.
        trainer: `auto`, `cpu` or `gpu`; or the trainer's keys, such as `{"gradient_clip_val": 1}`.
        config_dir: A folder with the YAML files of your own models and data sets.
        keys: The keys of the data, such as `target="C4"` and `lab_delay="2h"`. A list as
            `target` makes one sensor for several qualities.
    """
    options = data_options(keys)
    values: dict[str, Any] = {
        "dataset": dataset or dataset_for(process, options, batch),
        "model": model,
    }
    values |= {"protocol": protocol, "label_fraction": plain(label_fraction), "seed": plain(seed)}
    values |= {"members": plain(members)} | dotted("batch", batch) | trainer_keys(trainer)
    folder = None if config_dir is None else Path(config_dir).expanduser()
    chosen = config.resolve(config.compose([], folder, values=values))
    data = load_data(process, lab, chosen | asdict(options))
    if settings:
        has_own = isinstance(parts_of(data)[0], BatchSet) and "batch" in chosen["model"]
        values |= dotted("model.batch" if has_own else "model", settings)
        chosen = config.resolve(config.compose([], folder, values=values))
    runner = config.build(chosen["trainer"], "trainer")
    if not score:
        if (protocol, label_fraction) != ("live", 1):
            raise SoftSensorError("protocol and label_fraction are for scoring. Leave out score.")
        core = run_fit(partial(_fit_only, chosen, data), runner)
        return sensor_of(core, data.notes + core.notes)
    outcome = run_fit(partial(evaluate, chosen, data, {}), runner)
    return sensor_of(outcome.sensor, data.notes + outcome.notes, outcome.predictions)


def _fit_only(settings: Settings, data: Dataset, fit: Callable | None = None) -> Any:
    if isinstance(data, MultiTarget):
        from softsensor.experiments.targets import fit_targets

        return fit_targets(data, partial(_fit_only, settings))
    method, seed = config.build_method(settings, data), seed_of(settings)
    if isinstance(data, BatchSet):
        from softsensor.sensor.batch.fit import fit_batch_sensor

        return fit_batch_sensor(method, data, config.build(settings["batch"], "batch"), seed)
    if isinstance(data, TrajectorySet):
        from softsensor.sensor.trajectory.fit import fit_trajectory_sensor

        return fit_trajectory_sensor(method, data, seed)
    from softsensor.sensor.fit import fit_sensor

    return (fit or fit_sensor)(method, data.whole(), seed)
