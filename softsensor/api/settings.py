"""Turns the arguments of a Python call into the keys of `softsensor train`, and into data."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from softsensor import config
from softsensor.config import Settings
from softsensor.data.kinds import Dataset
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError
from softsensor.io import batch as batch_files
from softsensor.io import continuous as continuous_files
from softsensor.io.tables.table import Source
from softsensor.io.targets import load_targets


def dataset_for(process: Source, options: DataOptions, batch: Mapping | None) -> str:
    in_batches = isinstance(process, Mapping) or options.names_batches() or batch
    return "batch" if in_batches else "continuous"


def load_data(process: Source, lab: Source, settings: Settings) -> Dataset:
    name, options = settings["dataset"]["name"], config.data_options(settings)
    if name in ("continuous", "batch"):
        batches = partial(batch_files.load, predicts=settings["batch"]["predicts"])
        load: Any = batches if name == "batch" else continuous_files.load
        return load_targets(options, lambda own, in_lab: load(own, process, lab if in_lab else ()))
    if process is not None or lab is not None:
        raise SoftSensorError(f"dataset={name} is built in, so it takes no process or lab.")
    return config.load_data(settings)


def dotted(group: str, values: Mapping[str, Any] | None) -> dict[str, Any]:
    """{"regressor": {"epochs": 5}} under `model` is `model.regressor.epochs`."""
    flat = {}
    for key, value in (values or {}).items():
        if config.is_group(f"{group}/{key}") and isinstance(value, str):  # encoder="paper16"
            flat[f"{group}/{key}"] = value
        elif isinstance(value, Mapping) and "_target_" not in value:
            flat |= dotted(f"{group}.{key}", value)
        else:
            flat[f"{group}.{key}"] = plain(value)
    return flat


def plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's, which a config can hold."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def trainer_keys(trainer: str | Mapping[str, Any]) -> dict[str, Any]:
    return {"trainer": trainer} if isinstance(trainer, str) else dotted("trainer", trainer)
