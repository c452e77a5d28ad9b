"""Checks of a model's settings, whose messages name the key."""

import math

from softsensor.errors import SoftSensorError


def check_positive(**settings: float | None) -> None:
    """None stands for a default, and passes."""
    for name, value in settings.items():
        if value is not None and not value > 0:
            raise SoftSensorError(f"The model's {name} must be above zero; not {value}.")


def check_from_zero(most: float = math.inf, /, **settings: float) -> None:
    for name, value in settings.items():
        if not 0 <= value <= most:
            allowed = f"from 0 to {most:g}" if most < math.inf else "zero or more"
            raise SoftSensorError(f"The model's {name} must be {allowed}; not {value}.")
