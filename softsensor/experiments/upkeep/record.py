"""Writes a check's folder. A later check may replace an earlier one, and nothing else."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from softsensor import storage
from softsensor.errors import SoftSensorError
from softsensor.evaluation import run_folder
from softsensor.experiments.out_folder import claim
from softsensor.experiments.upkeep.diagnosis import Diagnosis
from softsensor.io.writing import write_csv
from softsensor.report.health import Judged, write_health_page

MARK = ".check"
_FILES = (run_folder.METRICS, run_folder.PREDICTIONS, run_folder.PAGE)


def write_check(
    given: str | None,
    sensor: str,
    metrics: dict[str, Any],
    lines: pd.DataFrame,
    diagnoses: Mapping[str, Diagnosis],
) -> Path:
    with claim(given) as out:
        others = [name for name in (*_FILES, *run_folder.SENSORS.values()) if (out / name).exists()]
        if others and not (out / MARK).exists():
            raise SoftSensorError(
                f"{out} already holds {others[0]}, from other work. Choose another out."
            )
        (out / MARK).touch()
        write_csv(lines, out / run_folder.PREDICTIONS)
        own = metrics.get("targets", dict.fromkeys(diagnoses, metrics))
        judged = [_judged(each, own[name]) for name, each in diagnoses.items()]
        write_health_page(out / run_folder.PAGE, sensor, judged)
        text = json.dumps(metrics, indent=2, allow_nan=False)
        storage.write_atomically(out / run_folder.METRICS, text + "\n")
    return out


def _judged(diagnosis: Diagnosis, metrics: dict[str, Any]) -> Judged:
    replay, results, cause = diagnosis.replay, diagnosis.results, diagnosis.cause
    results = results.assign(uncorrected=diagnosis.uncorrected)
    if results["time"].isna().any() and "row" in replay.lines:
        results["row"] = replay.lines["row"]
    elif "batch" in replay.lines:
        results["batch"] = replay.lines["batch"]
    since = int(diagnosis.cases.searchsorted(cause.case)) if cause else None
    return Judged(replay.core.target, metrics, results, diagnosis.usual.rmse, since, replay.notes)
