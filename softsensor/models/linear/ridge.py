"""Ridge regression: the baseline that every model is set beside."""

from dataclasses import dataclass

from softsensor.models.checks import check_positive
from softsensor.models.linear.lagged import best_lagged
from softsensor.models.linear.regression import fit_ridge
from softsensor.models.task import Fit, Task


@dataclass(frozen=True)
class Ridge:
    knots: int = 16

    def __post_init__(self) -> None:
        check_positive(knots=self.knots)

    def fit(self, task: Task) -> Fit:
        return best_lagged(task, fit_ridge, self.knots)
