"""Soft sensors: predict product quality from plant readings, with an honest interval.

`fit` trains a `Sensor` on pandas frames or files, `load` opens a saved one, and `sweep` compares
many.
"""

import importlib
from typing import TYPE_CHECKING, Any

from softsensor.errors import SoftSensorError

if TYPE_CHECKING:
    from softsensor.api.fitting import fit
    from softsensor.api.sensor import Prediction, Sensor, load
    from softsensor.api.sweeping import sweep

__all__ = ["Prediction", "Sensor", "SoftSensorError", "fit", "load", "sweep"]


def __getattr__(name: str) -> Any:
    """PyTorch takes a second to import, so it waits until it is needed."""
    if name not in __all__:
        raise AttributeError(f"module 'softsensor' has no attribute {name!r}")
    module = {"fit": "fitting", "sweep": "sweeping"}.get(name, "sensor")
    return getattr(importlib.import_module(f"softsensor.api.{module}"), name)


def __dir__() -> list[str]:
    return __all__
