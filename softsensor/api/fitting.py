"""Trains a sensor from Python, with the defaults and the results of `softsensor train`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from softsensor import config
from softsensor.api.keys import data_options
from softsensor.api.sensor import Sensor
from softsensor.config import Settings
from softsensor.data.batches import BatchSet
from softsensor.data.options import DataOptions
from softsensor.data.record import Record
from softsensor.errors import SoftSensorError
from softsensor.experiments.evaluate import evaluate, seed_of
from softsensor.io import batch as batch_files
from softsensor.io import continuous as continuous_files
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
    **keys: Any,
) -> Sensor:
    """Trains a sensor on all the data. It prints nothing, and writes no file.

    Args:
        process: The readings: a frame, a path, a glob, or a list of those. For batches, also a
            dictionary with one for each batch.
        lab: The lab results, as a frame, a series or a path, unless `process` holds them.
        model: A model's name, as for `softsensor train`.
        settings: The model's own keys, such as `{"epochs": 50}`.
        seed: The same seed gives the same sensor.
        score: Also scores the model on held-out data, for `metrics` and `held_out`.
        dataset: `continuous`, `batch` or a built-in data set. By default, the data is in batches
            if `process` is a dictionary or a key such as `batch_id` is given.
        batch: The `batch.*` keys, such as `{"folds": 5}`.
        keys: The keys of the data, such as `target="C4"` and `lab_delay="2h"`.
    """
    options = data_options(keys)
    dataset = dataset or _kind(process, options)
    overrides = [f"dataset={_literal(dataset)}", f"model={_literal(model)}"]
    overrides += [f"seed={_literal(seed)}", *_overrides("batch", batch or {})]
    data = _load(process, lab, options, config.resolve(config.compose(overrides)))
    group = "model"
    if isinstance(data, BatchSet) and (config.CONF / "model/batch" / f"{model}.yaml").exists():
        group = "model.batch"
    chosen = config.resolve(config.compose([*overrides, *_overrides(group, settings or {})]))
    trainer = config.build(chosen["trainer"], "trainer")
    if not score:
        core = run_fit(partial(_fit_only, chosen, data), trainer)
        return Sensor(core, data.notes + core.notes)
    outcome = run_fit(partial(evaluate, chosen, data, {}), trainer)
    return Sensor(outcome.sensor, data.notes + outcome.notes, outcome.predictions)


def _fit_only(settings: Settings, data: Record | BatchSet) -> Any:
    method, seed = config.build_method(settings, data), seed_of(settings)
    if isinstance(data, BatchSet):
        from softsensor.sensor.batch.fit import fit_batch_sensor

        return fit_batch_sensor(method, data, config.build(settings["batch"], "batch"), seed)
    from softsensor.sensor.fit import fit_sensor

    return fit_sensor(method, data.whole(), seed)


def _kind(process: Source, options: DataOptions) -> str:
    in_batches = isinstance(process, Mapping) or options.names_batches()
    return "batch" if in_batches else "continuous"


def _load(
    process: Source, lab: Source, options: DataOptions, settings: Settings
) -> Record | BatchSet:
    name = settings["dataset"]["name"]
    if name in ("continuous", "batch"):
        return (batch_files if name == "batch" else continuous_files).load(options, process, lab)
    if process is not None or lab is not None:
        raise SoftSensorError(f"dataset={name} is built in, so it takes no process or lab.")
    return config.load_data(settings | asdict(options))


def _overrides(group: str, values: Mapping[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _overrides(f"{group}.{key}", value)
        else:
            is_preset = (config.CONF / group / key).is_dir()  # such as encoder="paper16"
            yield f"{group}{'/' if is_preset else '.'}{key}={_literal(value)}"


def _literal(value: Any) -> str:
    """A value in the grammar of overrides, which JSON is part of."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    return json.dumps(value, default=str)
