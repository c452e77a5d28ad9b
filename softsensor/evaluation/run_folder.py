"""The files of a run and of a sweep."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from softsensor import storage
from softsensor.data.record import Target
from softsensor.errors import SoftSensorError, argument, unknown_name

METRICS = "metrics.json"  # written last: it marks the job as finished
PREDICTIONS = "predictions.csv"
CONFIG = "config.yaml"
DETAILS = "details.safetensors"
PAGE = "report.html"
RESULTS = "results.csv"
SENSORS = {"final": "sensor.safetensors", "split": "sensor_split.safetensors"}
CHECKPOINTS = "checkpoints"
TENSORBOARD = "tensorboard"
GROUPS = ("dataset", "model", "protocol")  # the first columns of results.csv


@dataclass(frozen=True, eq=False)
class Details(storage.Stored, id="run_details"):
    """What the page shows beyond the predictions and the metrics."""

    notes: tuple[str, ...]
    values: dict[str, Any]  # from the evaluation
    histories: dict[str, dict[str, np.ndarray]]  # by network and figure: the members' mean
    target: Target
    simulated: bool
    descriptions: dict[str, str]  # by tag

    @classmethod
    def of(cls, data: Any, notes: tuple[str, ...], values: dict, histories: dict) -> Self:
        descriptions = getattr(data, "descriptions", {})
        return cls(notes, values, histories, data.target, data.simulated, descriptions)


def read_metrics(run: Path) -> dict[str, Any]:
    if not (run / METRICS).is_file():
        raise SoftSensorError(f"{run} holds no finished run: it has no {METRICS}.")
    try:
        return json.loads((run / METRICS).read_bytes())
    except ValueError as error:  # a power cut can leave it empty
        raise SoftSensorError(f"{run / METRICS} is damaged. Delete it, and train again.") from error


def sensor_path(path: Path, state: str = "final") -> Path:
    """The file of a sensor, from a run's folder or the file itself."""
    if state not in SENSORS:
        raise unknown_name("state", state, SENSORS)
    if not path.exists():
        raise SoftSensorError(f"There is no run or saved sensor at {path}.")
    if not path.is_dir():
        if state == "split":
            raise SoftSensorError("state=split needs a run's folder, not one sensor file.")
        return path
    if (path / RESULTS).exists():
        raise SoftSensorError(f"{path} is a sweep. Name one job's folder from its {RESULTS}.")
    if not any((path / name).exists() for name in SENSORS.values()):
        if inside := sorted(path.glob(f"*/{SENSORS['final']}")):
            raise SoftSensorError(
                f"{path} holds the folders of several sensors. Name one, such as "
                f"{argument(f'sensor={inside[0].parent}')}."
            )
        raise SoftSensorError(
            f"{path} holds no sensor. Name the out of a train or retrain that has finished."
        )
    if state == "split" and (path / METRICS).exists() and not (path / SENSORS[state]).exists():
        raise SoftSensorError(f"{path} was cross-validated, so it has no state at a split.")
    return path / SENSORS[state]
