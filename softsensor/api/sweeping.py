"""Starts a sweep from Python, with the folders and results of `softsensor train -m`."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from softsensor import config
from softsensor.api.keys import data_options
from softsensor.api.sensor import PathLike
from softsensor.api.settings import dataset_for, dotted, load_data, plain, trainer_keys
from softsensor.errors import SoftSensorError
from softsensor.experiments.out_folder import claim, finished_jobs
from softsensor.experiments.plan import load_jobs, plan_jobs
from softsensor.experiments.request import Request
from softsensor.experiments.sweep import run_jobs
from softsensor.experiments.tracker import Tracker
from softsensor.io.tables.table import Source

_SWEPT_AS_GIVEN = ("dataset", "model", "protocol", "label_fraction", "seed", "members")


def sweep(
    process: Source = None,
    lab: Source = None,
    *,
    over: Mapping[str, Iterable[Any]] | None = None,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    batch: Mapping[str, Any] | None = None,
    trainer: str | Mapping[str, Any] = "auto",
    workers: int | None = 1,
    cluster: str | None = None,
    config_dir: PathLike | None = None,
    **keys: Any,
) -> pd.DataFrame:
    """Runs a job for each combination of values, and returns the lines of results.csv.

    A failed job has its error under `status`. `attrs["out"]` of the result is the folder.

    Args:
        over: The values of any key of `softsensor train`, such as `{"model.epochs": [50, 100]}`.
        out: The sweep's folder; by default a new one under `outputs`. The same one resumes it.
        workers: The number of processes; None for one on each core. With more than one, a script
            must start its work under `if __name__ == "__main__":`.
        cluster: The address of a Ray cluster.
        keys: As for `fit`, like the other arguments. `dataset`, `model`, `protocol`,
            `label_fraction`, `seed` and `members` also take a list of values.
    """
    fixed = dotted("model", settings) | dotted("batch", batch) | trainer_keys(trainer)
    grid = {key: [value] for key, value in (fixed | {"workers": workers}).items()}
    grid |= {key: _listed(keys.pop(key)) for key in _SWEPT_AS_GIVEN if key in keys}
    grid |= {key: [value] for key, value in keys.items()}
    grid |= {key: _listed(values) for key, values in (over or {}).items()}
    if empty := [key for key, values in grid.items() if not values]:
        raise SoftSensorError(f"{empty[0]} has no values to sweep over.")
    grid.setdefault("dataset", [dataset_for(process, data_options(keys), batch)])
    texts = {
        key: [getattr(data_options({key: value}), key) for value in grid.pop(key)]
        for key in config.DATA_KEYS
        if key in grid
    }
    folder = None if config_dir is None else Path(config_dir).expanduser()
    planned = plan_jobs(Request(True, folder, texts, values=grid))
    jobs, stacks = load_jobs(planned, True, partial(load_data, process, lab))
    with claim(None if out is None else str(out)) as path:
        results = run_jobs(jobs, stacks, finished_jobs(path, jobs), path, Tracker(), cluster)
    results.attrs["out"] = path
    return results


def _listed(values: Any) -> list[Any]:
    is_one = isinstance(values, str) or not isinstance(values, Iterable)
    return [plain(value) for value in ([values] if is_one else values)]
