"""The recent grid points: the model's windows, and what a late lab result is compared with."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from softsensor.preprocessing.lags import cut_windows
from softsensor.storage import Stored

_SPARE = 256  # rows of room, so that a streamed row seldom moves the others


@dataclass(eq=False)
class History(Stored, id="history"):
    """A table that forgets all but its last `horizon` rows as it grows."""

    window: int
    horizon: int
    columns: dict[str, np.ndarray]
    count: int = 0

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name][: self.count]

    def copy(self) -> Self:
        return replace(self, columns={name: array.copy() for name, array in self.columns.items()})

    def append(self, **new: np.ndarray) -> None:
        """Adds rows to every column."""
        size = len(new["steps"])
        if not self.columns:
            self.columns = {name: array[:0] for name, array in new.items()}
        if self.count + size > len(self.columns["steps"]):
            self.forget(room=size + _SPARE)
        for name, array in new.items():
            self.columns[name][self.count : self.count + size] = array
        self.count += size

    def forget(self, room: int = 0) -> None:
        kept = min(self.count, self.horizon + self.window)
        for name, array in self.columns.items():
            spare = np.zeros((room, *array.shape[1:]), array.dtype)
            self.columns[name] = np.concatenate([array[self.count - kept : self.count], spare])
        self.count = kept

    def find(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row of each step, and whether it is there with its whole window and not idle."""
        if not self.count:
            return steps * 0, np.zeros(len(steps), bool)
        rows = self["steps"].searchsorted(steps).clip(max=self.count - 1)
        whole = np.minimum(self["ages"][rows], self.window - 1) <= rows
        return rows, (self["steps"][rows] == steps) & whole & ~self["idle"][rows]

    def windows(self, rows: np.ndarray, name: str = "readings") -> Tensor:
        return cut_windows(self[name], rows, self["ages"][rows], self.window)
