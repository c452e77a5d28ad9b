"""Writes a formula's sensor in the form that the file's ending names."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from softsensor.data.clock import format_times
from softsensor.deploy.formula.as_json import as_json
from softsensor.deploy.formula.structured_text import as_structured_text
from softsensor.deploy.formula.workbook import as_workbook
from softsensor.errors import SoftSensorError
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.sensor.formula.description import Description, describe, is_formula
from softsensor.storage import write_atomically

ENDINGS = (".json", ".st", ".xlsx")
_EXAMPLE_ROWS = 200


def export_formula(sensor: Any, path: Path) -> None:
    if (ending := path.suffix.lower()) not in ENDINGS:
        raise SoftSensorError(
            f"The ending of {path.name} names no format. End it in .onnx or, for a sensor of "
            "model=formula, in .json, .st or .xlsx."
        )
    if not is_formula(sensor):
        raise SoftSensorError(
            f"Only a sensor of model=formula can be written as {ending}. Train one on continuous "
            "data, or end this one's file in .onnx."
        )
    formula = describe(sensor)
    if ending == ".xlsx":
        content = as_workbook(formula, _last_readings(sensor, formula))
    else:
        content = as_json(formula) if ending == ".json" else as_structured_text(formula)
    write_atomically(path, content)


def _last_readings(sensor: ContinuousSensor, formula: Description) -> pd.DataFrame:
    """The end of the unit's last run, as the sensor took it."""
    history, health = sensor.history, sensor.model.health
    rows = history.grid_rows[~history["idle"][history.grid_rows]]
    rows = rows[-min(_EXAMPLE_ROWS, history["ages"][rows[-1]] + 1) :] if len(rows) else rows
    values = history["readings"][rows, : len(health.scale)].astype(float)
    if health.standardise:
        values = values * health.scale + health.centre
    tags = [sensor.tags.index(each.tag) for each in formula.readings]
    times = format_times(history["times"][rows], sensor.clock)
    table = pd.DataFrame(values[:, tags], np.array(times).tolist()).reset_index()
    if grades := sensor.state.grades:
        names = dict(enumerate(grades.names))
        table["grade"] = [names.get(int(number)) for number in history["readings"][rows, -1]]
    return table
