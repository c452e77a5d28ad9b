"""The figures of each epoch of a stack, and each member's best epoch."""

import numpy as np

from softsensor.training.member import Checkpoint, History


class Curves:
    """`values` is figures x epochs x members, and NaN where a figure was not measured.

    A split's total is Σ weight x term, with the last epoch's weights, so that epochs compare.
    """

    def __init__(
        self,
        terms: list[str],
        diagnostics: list[str] | None,  # None: there are no validation rows
        weights: np.ndarray,  # terms x 1
        epochs: int,
        members: int,
    ) -> None:
        self.weights = weights
        self.training = [f"train/{term}" for term in (*terms, "total")] + ["rate"]
        self.validation = []
        if diagnostics is not None:
            self.validation = [f"validation/{term}" for term in (*terms, "total")] + diagnostics
        self.names = self.training + self.validation
        self.values = np.full((len(self.names), epochs, members), np.nan, np.float32)
        self.best_loss, self.best_epoch = np.full(members, np.inf), np.zeros(members, int)

    def restore(self, member: int, saved: Checkpoint) -> None:
        self.best_loss[member], self.best_epoch[member] = saved.best_loss, saved.best.best_epoch
        self.values[:, : saved.epoch, member] = [saved.best.history[name] for name in self.names]

    def add_training(self, epoch: int, terms: np.ndarray, rate: float) -> None:
        """`terms` is terms x members."""
        row = self.values[: len(self.training), epoch]
        row[:-2], row[-2], row[-1] = terms, self._total(terms), rate

    def add_validation(self, epoch: int, figures: np.ndarray) -> np.ndarray:
        """Takes the terms, then the diagnostics. Returns which members have a new best epoch."""
        terms = len(self.weights)
        loss = self._total(figures[:terms])
        self.values[len(self.training) :, epoch] = np.insert(figures, terms, loss, axis=0)
        better = loss < self.best_loss
        self.best_loss[better], self.best_epoch[better] = loss[better], epoch
        return better

    def _total(self, terms: np.ndarray) -> np.ndarray:
        return np.asarray(sum(terms * self.weights))  # in one order, whatever the stack's size

    def means(self, epoch: int, names: list[str]) -> dict[str, float]:
        """Over the members. `val_loss` is the training loss if there are no validation rows."""
        means = {name: float(self.values[self.names.index(name), epoch].mean()) for name in names}
        total = "validation/total" if self.validation else "train/total"
        return means | {"val_loss": means[total]} if total in means else means

    def histories(self, epochs: int) -> list[History]:
        members = self.values[:, :epochs].transpose(2, 0, 1).copy()
        return [dict(zip(self.names, curves, strict=True)) for curves in members]
