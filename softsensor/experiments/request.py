"""What a command or a Python call asks to be run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from softsensor.errors import SoftSensorError


@dataclass
class Request:
    """A key with several values makes a sweep."""

    multirun: bool = False
    config_dir: Path | None = None
    texts: dict[str, list[Any]] = field(default_factory=dict)  # as typed: Hydra never sees them
    overrides: list[str] = field(default_factory=list)  # in Hydra's grammar
    values: dict[str, list[Any]] = field(default_factory=dict)  # from Python, by dotted key


def read_yaml(given: str, loader: type = yaml.SafeLoader) -> dict[str, Any]:
    """The file that `config=` names."""
    try:
        settings = yaml.load(Path(given).expanduser().read_bytes(), loader)
    except yaml.YAMLError:
        settings = None
    if not isinstance(settings, dict):
        raise SoftSensorError(f"config={given} is not a YAML file of settings.")
    return settings
