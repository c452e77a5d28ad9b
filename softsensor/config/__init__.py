"""Composes settings with Hydra, and builds the objects that they describe.

Settings leave this package as plain dictionaries, and nothing below it knows Hydra.
"""

from softsensor.config.composition import (
    CONF,
    DATA_KEYS,
    Settings,
    as_yaml,
    compose,
    is_group,
    own_hydra,
    quoted,
    resolve,
)
from softsensor.config.objects import build, build_method, data_options, load_data

__all__ = [
    "CONF",
    "DATA_KEYS",
    "Settings",
    "as_yaml",
    "build",
    "build_method",
    "compose",
    "data_options",
    "is_group",
    "load_data",
    "own_hydra",
    "quoted",
    "resolve",
]
