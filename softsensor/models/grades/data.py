"""The labels' windows, in the forms that the fits of a plant with grades need."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from softsensor.models.grades.predictor import OperatingPoints
from softsensor.models.screening import screen
from softsensor.models.task import Task
from softsensor.preprocessing.lags import averaged, lag_averages

_KNOTS, _MOST_TAGS = 10, 16  # of the linear model; these bound its time
_MOST_LABELS = 3000  # that the levels and gains are fitted to


@dataclass(frozen=True, eq=False)
class GradeData:
    """`task` has the grades' numbers as its last column."""

    task: Task
    points: OperatingPoints
    follows_tags: bool  # False: only levels, which change at once

    @property
    def count(self) -> int:
        return len(self.points.centres) - 1

    @cached_property
    def numbers(self) -> Tensor:
        """Labels x window."""
        return self.columns(lambda readings, numbers: numbers).long()

    @cached_property
    def current(self) -> np.ndarray:
        return self.numbers[:, -1].numpy()

    @cached_property
    def shared(self) -> Task:
        """The task as the shared model sees it."""

        def moved(rows: Tensor) -> Tensor:
            return self.points.departures(rows[:, :-1], rows[:, -1].long())

        last_rows = None if self.task.last_rows is None else moved(self.task.last_rows)
        return replace(self.task, readings=moved(self.task.readings), last_rows=last_rows, cache={})

    @cached_property
    def fitted(self) -> np.ndarray:
        """The labels that levels and gains are fitted to: the newest, and enough of each grade."""
        own = [np.flatnonzero(self.current == grade) for grade in range(self.count)]
        newest = [labels[-_MOST_LABELS // (2 * self.count) :] for labels in own]
        return np.union1d(np.concatenate(newest), np.arange(len(self.current))[-_MOST_LABELS:])

    @cached_property
    def tags(self) -> Tensor:
        """Those of the linear model."""
        labels = self.task.labels - self.by_grade(self.task.labels)[self.current]
        task = replace(self.shared, labels=labels / (labels.std() or 1))
        tags = screen(task, self.fitted, _MOST_TAGS) if self.follows_tags else np.empty(0, int)
        return torch.from_numpy(tags)

    @cached_property
    def averages(self) -> Tensor:
        averages, widths = lag_averages(self.task.window, _KNOTS)
        return averages * (widths / widths.mean()).sqrt()[:, None]

    @cached_property
    def lagged(self) -> np.ndarray:
        """Labels x (knots x tags)."""
        if not len(self.tags):
            return np.empty((len(self.current), 0))
        scale = self.points.scale
        return self.columns(
            lambda readings, _: averaged(readings / scale, self.averages, self.tags).flatten(1)
        ).numpy()

    def columns(self, function: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """A function of the readings and the grades' numbers in each label's window."""
        found = self.task.apply(lambda w: function(w[..., :-1], w[..., -1].long()), self.task.rows)
        return torch.from_numpy(found)

    def by_grade(self, values: np.ndarray) -> np.ndarray:
        return np.array([np.median(values[self.current == grade]) for grade in range(self.count)])
