"""Partial least squares, the usual soft sensor in plants."""

from dataclasses import dataclass
from functools import partial

from softsensor.models.lagged import best_lagged
from softsensor.models.linear import fit_pls
from softsensor.models.task import Fit, Task


@dataclass(frozen=True)
class Pls:
    knots: int = 16
    most_components: int = 20

    def fit(self, task: Task) -> Fit:
        return best_lagged(task, partial(fit_pls, most=self.most_components), self.knots)
