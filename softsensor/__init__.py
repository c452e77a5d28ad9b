"""Soft sensors: predict product quality from plant readings, with an honest interval.

`fit` trains a `Sensor` on pandas frames or files, `load` opens a saved one, and `sweep` compares
many. `run` runs sensors live, and `handover` replaces one of those. `check` says whether a sensor
still works, and `retrain` whether a successor is better.
"""

import importlib
from typing import TYPE_CHECKING, Any

from softsensor.errors import SoftSensorError

if TYPE_CHECKING:
    from softsensor.api.fitting import fit
    from softsensor.api.live import handover, run
    from softsensor.api.sensor import Prediction, Sensor, load
    from softsensor.api.sweeping import sweep
    from softsensor.api.upkeep import check, retrain

__all__ = [
    "Prediction",
    "Sensor",
    "SoftSensorError",
    "check",
    "fit",
    "handover",
    "load",
    "retrain",
    "run",
    "sweep",
]


def __getattr__(name: str) -> Any:
    """PyTorch takes a second to import, so it waits until it is needed."""
    if name not in __all__:
        raise AttributeError(f"module 'softsensor' has no attribute {name!r}")
    modules = {"fit": "fitting", "sweep": "sweeping", "run": "live", "handover": "live"}
    modules |= {"check": "upkeep", "retrain": "upkeep"}
    module = modules.get(name, "sensor")
    return getattr(importlib.import_module(f"softsensor.api.{module}"), name)


def __dir__() -> list[str]:
    return __all__
