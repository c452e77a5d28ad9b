"""Live values as numbers, by the rules that hold for the cells of a file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from softsensor.data.record import HUGE


def as_readings(values: Sequence[Any], file_options: Mapping[str, Any]) -> np.ndarray:
    """NaN for None, status words, infinities and the sentinels of training."""
    numbers = np.array([_number(value) for value in values], float)
    numbers[np.abs(numbers) >= HUGE] = np.nan
    for code in file_options.get("sentinels", ()):
        numbers[(numbers == code) | (numbers == float(np.float32(code)))] = np.nan
    return numbers


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan
