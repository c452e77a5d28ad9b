"""All that a live sensor needs in order to go on after a restart. It is saved as one file.

Plant times are nanoseconds since 1970, in UTC.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from softsensor.storage import Stored

# A live folder's sensors: the one whose numbers are written, one on trial, and the one before.
PUBLISHING, SHADOW, PREVIOUS = "publishing", "shadow", "previous"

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
        self.remember(time, value)
        return True

    def remember(self, key: int | str, value: float) -> None:
        self.seen[str(key)] = value
        if len(self.seen) > _REMEMBERED:
            del self.seen[next(iter(self.seen))]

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
class LiveBatch(Stored, id="live_batch"):
    """A batch as far as it has been read."""

    name: str
    start: int
    spacing: int  # between its rows, at least
    times: np.ndarray
    values: np.ndarray  # rows x the sensor's tags, then its initial conditions
    phases: list[str] = field(default_factory=list)
    grade: str = ""
    quality: float = np.nan
    results: list[tuple[int, int, float]] = field(default_factory=list)  # sampled, known, value
    finished: bool = False
    partial: bool = False  # its start or its end was missed


@dataclass(eq=False)
class FolderRecord(Stored, id="live_folder_record"):
    """What belongs to the folder, whichever sensor publishes."""

    others: dict[str, "LiveState"] = field(default_factory=dict)  # by role
    known: list[str] = field(
        default_factory=list
    )  # the fingerprints of sensors that have published
    successor: str = ""  # the role of the sensor that is about to take over
    answer: tuple[str, str] = ("", "")  # the last request's id, and why it was refused
    last_result: list[Any] = field(default_factory=list)  # the fields of a `Receipt`
    # The log lines that go with this state, by role and file. A kill may come before they stand.
    lines: list[tuple[str, str, list[Any]]] = field(default_factory=list)


@dataclass(eq=False)
class LiveState(Stored, id="live_state"):
    sensor: Any  # of any kind
    trained: str  # the fingerprint of the sensor that it began as
    unit: int  # the sensor's time is (plant time - origin) // unit; 0 until it has run
    origin: int | None = None
    lab_from: int = 0  # results sampled before this plant time are not for the live sensor
    inbox: Inbox = field(default_factory=Inbox)
    ramps: list[tuple[int, float]] = field(default_factory=list)  # start and size of corrections
    said: tuple[list[float], str, list[str]] | None = None  # the last numbers, status and blame
    source: str = ""  # the file of the trained sensor
    nodes: dict[str, str] = field(default_factory=dict)  # keys that came with a hand-over
    warm_from: int = 0  # until this plant time, its window lacks tags that were not logged
    batches: list[LiveBatch] = field(default_factory=list)  # the recent ones, oldest first
    record: FolderRecord | None = None  # only the saved state of the publishing sensor has one

    @property
    def id(self) -> str:
        return self.trained[:8]
