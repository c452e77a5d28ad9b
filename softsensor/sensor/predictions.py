"""What a continuous sensor says about each row of readings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Self

import numpy as np
import pandas as pd

from softsensor.data.clock import to_pandas
from softsensor.data.record import Lab, Readings

BLAMED = 3  # tags that are named for a row


class Status(IntEnum):
    """Saved sensors hold these numbers, so they never change."""

    ok = 0
    few_labels = 1
    lab_overdue = 2
    outside_training = 3
    warming_up = 4
    input_stuck = 5
    input_missing = 6
    in_sample = 7
    off = 8
    lab_disagrees = 9
    degraded = 10
    unknown_grade = 11

    @classmethod
    def by_priority(cls) -> list["Status"]:
        """Of two causes of like effect, a row's status names the earlier."""
        failures = [cls.off, cls.in_sample, cls.input_missing, cls.input_stuck, cls.unknown_grade]
        doubts = [cls.degraded, cls.lab_disagrees, cls.outside_training, cls.warming_up]
        return [*failures, *doubts, cls.lab_overdue, cls.few_labels, cls.ok]


STATUS_NAMES = np.array([status.name for status in Status], dtype=object)


@dataclass(frozen=True, eq=False)
class Predictions:
    """One entry for each row, in the target's units. They are NaN only where the unit is off."""

    prediction: np.ndarray
    std: np.ndarray
    bounds: np.ndarray  # rows x levels x 2
    raw_std: np.ndarray  # the model's own spread, before lab feedback and calibration
    status: np.ndarray  # names of `Status`
    blame: np.ndarray  # rows x BLAMED numbers of the tags behind the status; -1 for none
    # Not by row: the places of the given lab results that stand set aside after these rows.
    set_aside: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # further columns, if asked for

    def __len__(self) -> int:
        return len(self.prediction)

    @property
    def lower(self) -> np.ndarray:
        """At the first level."""
        return self.bounds[:, 0, 0]

    @property
    def upper(self) -> np.ndarray:
        return self.bounds[:, 0, 1]

    @classmethod
    def join(cls, parts: list[Self], levels: int) -> Self:
        if len(parts) == 1:
            return parts[0]
        none, blame = np.empty(0), np.empty((0, BLAMED), np.int32)
        asked = parts[0].extras if parts else {}
        extras = {name: np.concatenate([part.extras[name] for part in parts]) for name in asked}
        parts = [cls(none, none, np.empty((0, levels, 2)), none, STATUS_NAMES[:0], blame), *parts]
        names = [each.name for each in fields(cls) if each.name != "extras"]
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(**arrays, extras=extras)

    def table(
        self, readings: Readings, lab: Lab | None = None, tags: Sequence[str] = ()
    ) -> pd.DataFrame:
        """The columns of predictions.csv, for the readings that were predicted.

        `tags` are the names behind `blame`, where the sensor has derived ones too.
        """
        blamed = tags or readings.tags
        measured = np.full(len(self), np.nan)
        if lab and len(self):
            rows = readings.times.searchsorted(lab.sampled, "right") - 1
            inside = (rows >= 0) & (lab.sampled <= readings.times[-1])
            measured[rows[inside]] = lab.values[inside]
        rows, codes = np.flatnonzero(self.blame[:, 0] >= 0), np.full(len(self), -1)
        kinds, codes[rows] = np.unique(self.blame[rows], axis=0, return_inverse=True)
        texts = ["; ".join(blamed[tag] for tag in kind if tag >= 0) for kind in kinds]
        blame = pd.array([*texts, ""], dtype="str").take(codes)
        times = to_pandas(readings.times, readings.clock)
        names = ("prediction", "std", "lower", "upper", "status")
        columns = {name: getattr(self, name) for name in names}
        first = {times.name: times} | (
            {} if readings.grades is None else {"grade": readings.grades}
        )
        return pd.DataFrame(
            {**first, "measured": measured, **columns, "blame": blame, **self.extras}
        )
