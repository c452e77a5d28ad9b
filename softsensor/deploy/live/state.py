"""All that a live sensor needs in order to go on after a restart. It is saved as one file.

Plant times are nanoseconds since 1970, in UTC.
"""

from dataclasses import dataclass, field

from softsensor.sensor.continuous import ContinuousSensor
from softsensor.storage import Stored

_REMEMBERED = 1000  # lab results


@dataclass(eq=False)
class Inbox(Stored, id="lab_inbox"):
    """Tells new lab results from the same ones seen again, and holds them until they are due."""

    seen: dict[str, float] = field(default_factory=dict)  # by time, oldest first
    last: tuple[int, float] | None = None  # the time and value that were last on the node
    pending: list[tuple[int, float]] = field(default_factory=list)  # sample times and values

    def is_new(self, time: int, value: float, least_gap: int, after_outage: bool) -> bool:
        """Servers stamp an unchanged value anew, on a restart or at every scan, and start at 0.

        So an equal value is a new result only if its time is seen to jump by `least_gap`.
        """
        before, self.last = self.last, (time, value)
        if self.seen.get(str(time)) == value or (after_outage and value == 0):
            return False
        if before and value == before[1] and (after_outage or abs(time - before[0]) < least_gap):
            return False
        self.seen[str(time)] = value
        if len(self.seen) > _REMEMBERED:
            del self.seen[next(iter(self.seen))]
        return True

    def take(self, before: int) -> list[tuple[int, float]]:
        due = [result for result in self.pending if result[0] < before]
        self.pending = [result for result in self.pending if result[0] >= before]
        return due

    def drop_after(self, time: int) -> list[tuple[int, float]]:
        """Removes and returns the results whose samples cannot have been drawn by then."""
        possible = self.take(time + 1)
        dropped, self.pending = self.pending, possible
        return dropped


@dataclass(eq=False)
class LiveState(Stored, id="live_state"):
    sensor: ContinuousSensor
    trained: str  # the fingerprint of the sensor that it began as
    unit: int  # the sensor's time is (plant time - origin) // unit
    origin: int | None = None
    lab_from: int = 0  # results sampled before this plant time are not for the live sensor
    inbox: Inbox = field(default_factory=Inbox)
    ramps: list[tuple[int, float]] = field(default_factory=list)  # start and size of corrections
    said: tuple[list[float], str, list[str]] | None = None  # the last numbers, status and blame
