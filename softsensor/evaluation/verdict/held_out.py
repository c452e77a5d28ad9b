"""The held-out lab results, with what the sensor and the baselines made of each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

DOMINANT = 0.5  # of the squared error: a result that makes more decides the RMSE


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Each array has one entry for each result, in time order."""

    measured: np.ndarray
    prediction: np.ndarray
    last_lab: np.ndarray
    status: np.ndarray
    inside: np.ndarray  # whether the 95% interval held the result
    squares: dict[str, np.ndarray]  # squared errors of `prediction`, `last_lab`, `mean`, `median`

    @classmethod
    def of(cls, lines: pd.DataFrame) -> Self:
        """From the columns of predictions.csv, `last_lab`, and the training `mean` and `median`.

        The index orders the results. One that was predicted several times counts once.
        """
        measured, lower, upper = (lines[name].to_numpy() for name in ("measured", "lower", "upper"))
        _, first, result, times = np.unique(
            lines.index, return_index=True, return_inverse=True, return_counts=True
        )

        def each(values: np.ndarray) -> np.ndarray:
            return np.bincount(result, values) / times

        names = ("prediction", "last_lab", "mean", "median")
        return cls(
            measured[first],
            each(lines["prediction"].to_numpy()),
            lines["last_lab"].to_numpy()[first],
            lines["status"].to_numpy()[first],
            each((lower <= measured) & (measured <= upper)),
            {name: each((measured - lines[name].to_numpy()) ** 2) for name in names},
        )

    def __len__(self) -> int:
        return len(self.measured)

    @cached_property
    def variation(self) -> float:
        """The RMSE of the better constant, without its worst result."""
        rest = (np.sort(self.squares[name])[: max(len(self) - 1, 1)] for name in ("mean", "median"))
        return float(np.sqrt(min(each.mean() for each in rest)))

    @cached_property
    def dominant(self) -> int | None:
        """The result that makes most of the sensor's squared error, if one does."""
        squares = self.squares["prediction"]
        return int(squares.argmax()) if squares.max() > DOMINANT * squares.sum() else None

    def errors_without(self, result: int) -> dict[str, float]:
        """Each RMSE without this result, and without the lines on which `last_lab` repeats it."""
        kept = self.last_lab != self.measured[result]
        kept[result] = False
        return {
            name: float(np.sqrt(squares[kept].sum() / max(kept.sum(), 1)))
            for name, squares in self.squares.items()
        }

    def without_luckiest(self, baseline: str) -> tuple[np.ndarray, np.ndarray]:
        """The squared errors of the sensor and a baseline, without the result that helps it most.

        A wild result costs `last_lab` again wherever it is repeated, so those lines go too.
        """
        ours, theirs = self.squares["prediction"], self.squares[baseline]
        gain, kept = theirs - ours, np.ones(len(self), bool)
        if baseline == "last_lab":
            spell = np.cumsum(np.r_[0, self.last_lab[1:] != self.last_lab[:-1]])
            repeats = spell == np.bincount(spell, gain).argmax()
            kept = ~repeats if 2 * repeats.sum() < len(self) else kept
        if kept.sum() > 1:
            kept[np.where(kept, gain, -np.inf).argmax()] = False
        return ours[kept], theirs[kept]
