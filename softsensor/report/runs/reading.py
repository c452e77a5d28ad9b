"""A run's folder, read back for its page."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import yaml

from softsensor import storage
from softsensor.data.record import Target
from softsensor.data.targets import in_order
from softsensor.errors import SoftSensorError
from softsensor.evaluation import run_folder
from softsensor.evaluation.verdict.cautions import Trial
from softsensor.io import writing
from softsensor.report.html.thinning import extremes

MOST_RESULTS = 6000  # lab results in one chart


@dataclass(frozen=True, eq=False)
class Job:
    """The small files of a run. Reading them needs no torch."""

    config: str
    metrics: dict[str, Any]
    details: run_folder.Details

    @cached_property
    def settings(self) -> dict[str, Any]:
        return yaml.load(self.config, getattr(yaml, "CSafeLoader", yaml.SafeLoader))

    def of_target(self, name: str) -> "Job":
        """One of several targets, as if it had been run alone."""
        targets, own = self.metrics["targets"], self.details.values["targets"][name]
        job = Job(self.config, targets[name], replace(own, histories=self.details.histories))
        fractions = in_order("label_fraction", self.settings["label_fraction"], list(targets))
        job.settings["label_fraction"] = fractions[list(targets).index(name)]
        return job

    @property
    def target(self) -> Target:
        return self.details.target

    @property
    def is_batch(self) -> bool:
        return "screening" in self.details.values

    @property
    def trial(self) -> Trial:
        protocol = {} if self.is_batch else self.settings["protocol"]
        return Trial(
            self.target.unit,
            self.is_batch,
            self.details.simulated,
            self.details.notes,
            self.settings["label_fraction"],
            protocol.get("paper", False),
            protocol.get("feedback", True),
            self.metrics.get("optimistic", False),
        )


@dataclass(frozen=True, eq=False)
class Run(Job):
    sensor: Any  # continuous or batch
    table: pd.DataFrame  # predictions.csv

    def __getitem__(self, column: str) -> np.ndarray:
        return self.table[column].to_numpy()

    @cached_property
    def scored(self) -> np.ndarray:
        """The lines that have a lab result and a prediction."""
        return np.flatnonzero(np.isfinite(self["measured"] - self["prediction"]))

    @cached_property
    def shown(self) -> np.ndarray:
        """Those of them that the charts show: all, or the extreme results and errors."""
        measured = self["measured"][self.scored]
        error = measured - self["prediction"][self.scored]
        return self.scored[extremes([measured, -measured, error, -error], MOST_RESULTS)]

    def inside(self, rows: np.ndarray) -> np.ndarray:
        """Whether the interval holds the lab result."""
        measured = self["measured"][rows]
        return (self["lower"][rows] <= measured) & (measured <= self["upper"][rows])


def read_job(folder: Path, metrics: dict[str, Any] | None = None) -> Job:
    metrics = metrics or run_folder.read_metrics(folder)
    config = (folder / run_folder.CONFIG).read_text(encoding="utf-8")
    details = storage.load(folder / run_folder.DETAILS)
    if not isinstance(details, run_folder.Details):
        raise SoftSensorError(f"{folder / run_folder.DETAILS} is not as `train` wrote it.")
    return Job(config, metrics, details)


def read_run(folder: Path, metrics: dict[str, Any] | None = None) -> Run:
    """Of its only target, or its first."""
    return read_runs(folder, metrics)[0]


def read_runs(folder: Path, metrics: dict[str, Any] | None = None) -> list[Run]:
    """One for each target."""
    from softsensor.sensor.saved import checked_sensor  # here, since a sweep's page needs no torch

    job, file = read_job(folder, metrics), run_folder.sensor_path(folder)
    sensor: Any = checked_sensor(storage.load(file), file)
    parts = [(job, sensor)]
    if "targets" in job.metrics:
        parts = [(job.of_target(name), own) for name, own in sensor.sensors.items()]
    path, (first, own) = folder / run_folder.PREDICTIONS, parts[0]
    try:
        table = _read_predictions(path, first.is_batch, not first.is_batch and own.clock.zone)
        tables = [table]
        if len(parts) > 1:
            groups = table.groupby(table.pop("target"), sort=False)
            tables = [lines.reset_index(drop=True) for _, lines in groups]
        runs = []
        for (each, own), lines in zip(parts, tables, strict=True):
            runs.append(
                Run(each.config, each.metrics, each.details, getattr(own, "inner", own), lines)
            )
            runs[-1].settings.update(each.settings)
    except (ValueError, KeyError) as error:
        raise SoftSensorError(f"{path} is not as `train` wrote it: {error}") from error
    return runs


def unguarded(cells: pd.Series) -> pd.Series:
    """Without the apostrophe that our CSV files put before text which looks like a formula."""
    return cells.map(writing.unguarded, na_action="ignore")


def _read_predictions(path: Path, is_batch: bool, zoned: bool) -> pd.DataFrame:
    types = dict.fromkeys(("measured", "prediction", "lower", "upper"), pa.float64())
    types |= dict.fromkeys(
        ("status", "blame", "suspects", "grade"), pa.dictionary(pa.int32(), pa.string())
    )
    types |= {
        "batch": pa.string(),
        "target": pa.string(),
        "time": pa.timestamp("ns", "UTC" if zoned else None),
    }
    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(use_threads=False),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=types),
    ).to_pandas(use_threads=False)
    blame = table["suspects" if is_batch else "blame"].cat
    table["blame"] = blame.rename_categories(list(unguarded(blame.categories.to_series())))
    return table.assign(batch=unguarded(table["batch"])) if "batch" in table else table
