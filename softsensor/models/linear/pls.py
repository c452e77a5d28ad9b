"""Partial least squares, the usual soft sensor in plants."""

from dataclasses import dataclass
from functools import partial

from softsensor.models.checks import check_positive
from softsensor.models.linear.lagged import best_lagged
from softsensor.models.linear.regression import fit_pls
from softsensor.models.task import Fit, Task


@dataclass(frozen=True)
class Pls:
    knots: int = 16
    most_components: int = 20

    def __post_init__(self) -> None:
        check_positive(knots=self.knots, most_components=self.most_components)

    def fit(self, task: Task) -> Fit:
        return best_lagged(task, partial(fit_pls, most=self.most_components), self.knots)
