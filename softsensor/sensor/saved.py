"""Tells a saved sensor from a file that merely has the right form."""

from pathlib import Path
from typing import Any

import numpy as np

from softsensor import storage
from softsensor.errors import SoftSensorError
from softsensor.sensor.batch.sensor import BatchSensor
from softsensor.sensor.continuous import ContinuousSensor


def checked_sensor(saved: Any, file: Path) -> ContinuousSensor | BatchSensor:
    """What `file` held, once it has shown that it has a sensor's parts and that they work."""
    if not isinstance(saved, ContinuousSensor | BatchSensor):
        raise SoftSensorError(f"{file} holds no sensor. Name a run's folder, or its sensor file.")
    with storage.refusing(file):
        "".join([saved.target.name, *saved.tags, *saved.notes])
        "".join(saved.units | saved.file_options | saved.metrics)
        if isinstance(saved, BatchSensor):
            "".join(saved.extras)
            saved.interval_factor(0.95)
        else:
            row = np.full((1, len(saved.tags)), np.nan)
            saved.copy().advance(np.array([saved.latest + saved.grid.step]), row)
    return saved
