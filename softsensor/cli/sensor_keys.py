"""What the commands that use a trained sensor share."""

import importlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from softsensor.api.sensor import Sensor, load
from softsensor.errors import SoftSensorError
from softsensor.evaluation import run_folder

SENSOR_KEYS = {"sensor": False, "state": False, "plugins": True, "out": False}
UPKEEP_KEYS = {key: is_list for key, is_list in SENSOR_KEYS.items() if key != "state"}
_RUN_FILES = (run_folder.METRICS, run_folder.PREDICTIONS, run_folder.CONFIG, run_folder.PAGE)


def import_plugins(keys: dict[str, Any]) -> None:
    for module in (name for item in keys.pop("plugins", ()) for name in item.split(",")):
        try:
            importlib.import_module(module)
        except (ImportError, TypeError, ValueError) as error:
            raise SoftSensorError(
                f"Cannot import the plugin {module} ({error}). Install it, or set PYTHONPATH."
            ) from error


def named_sensor(keys: dict[str, Any]) -> Path:
    """Takes `sensor` and `plugins` out of `keys`."""
    if "sensor" not in keys:
        raise SoftSensorError("Name a run's folder or a saved sensor, such as sensor=outputs/RUN.")
    import_plugins(keys)
    return Path(keys.pop("sensor")).expanduser()


def open_sensor(keys: dict[str, Any]) -> tuple[Sensor, Path]:
    """Takes its own keys out of `keys`. Returns the sensor and its file."""
    file = run_folder.sensor_path(named_sensor(keys), keys.pop("state", "final"))
    return load(file), file


def output_file(given: str, inputs: Iterable[Path]) -> Path:
    """Refuses a path that would cost the user an input, a sensor or part of a run."""
    out = Path(given).expanduser()
    if out.is_dir():
        raise SoftSensorError(f"out={given} is a folder. Name a file.")
    if out.exists():
        if any(out.samefile(path) for path in inputs):
            raise SoftSensorError(f"out={given} is an input of this command. Choose another out.")
        of_run = out.name in _RUN_FILES and out.with_name(run_folder.METRICS).exists()
        if of_run or out.suffix == ".safetensors" or not out.is_file():
            what = "belongs to a trained sensor" if out.is_file() else "is no ordinary file"
            raise SoftSensorError(f"out={given} {what}. Choose another out.")
    return out
