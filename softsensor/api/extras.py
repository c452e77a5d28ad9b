"""The arguments `explain` and `ahead`."""

from typing import Any

import numpy as np

from softsensor.data.clock import parse_duration
from softsensor.data.record import Clock
from softsensor.errors import SoftSensorError
from softsensor.sensor.explanation.extras import Extras


def checked_explain(explain: Any) -> bool:
    if not isinstance(explain, bool | np.bool_):
        raise SoftSensorError(f"explain must be True or False, not {explain!r}.")
    return bool(explain)


def extras_of(explain: Any, ahead: Any, clock: Clock) -> Extras | None:
    """`ahead` is a duration, as text or as a time delta; without times, it is a number of rows."""
    if explain is False and ahead is None:
        return None
    return Extras(checked_explain(explain), None if ahead is None else duration_of(ahead, clock))


def duration_of(ahead: Any, clock: Clock) -> int:
    if str(ahead).lstrip().startswith("-"):
        raise SoftSensorError(f"ahead={ahead} lies in the past. Give zero or more.")
    return parse_duration(ahead, clock, "ahead")
