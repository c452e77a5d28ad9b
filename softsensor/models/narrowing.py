"""Fits a model to some of the tags, or to the newer part of the window."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from softsensor.models.task import Fit, Method, Predictor, Task, expand
from softsensor.preprocessing.arrays import Array, columns, in_both, library
from softsensor.storage import Stored


@dataclass(frozen=True, eq=False)
class Narrowed(Stored, id="narrowed"):
    """Takes whole windows, and shows its predictor only these tags on the last `window` rows."""

    predictor: Predictor
    tags: Tensor
    window: int
    _tags: dict = field(init=False, repr=False)

    takes_arrays = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "_tags", in_both(self.tags))

    def __call__(self, windows: Array) -> tuple[Array, Array]:
        return self.expand(windows)[:2]

    def expand(self, windows: Array) -> tuple[Array, Array, Array]:
        return expand(self.predictor, self.narrow(windows))

    @property
    def latent_map(self) -> Tensor | None:
        return getattr(self.predictor, "latent_map", None)

    def narrow(self, windows: Array) -> Array:
        newest, (tags,) = windows[:, -self.window :], self._tags[library(windows)]
        return newest if len(tags) == windows.shape[2] else columns(newest, tags)


def varying_tags(readings: Tensor) -> Tensor:
    """The columns that are not constant, or all of them if none varies."""
    varies = readings.amax(dim=0) > readings.amin(dim=0)
    return torch.nonzero(varies | ~varies.any())[:, 0]


def with_tags(task: Task, tags: Tensor) -> Task:
    if len(tags) == task.readings.shape[1]:
        return task
    cache: dict[Any, Any] = task.shared(("tags", *tags.tolist()), dict)
    readings = task.shared(("readings", *tags.tolist()), lambda: task.readings[:, tags])
    last_rows = None if task.last_rows is None else task.last_rows[:, tags]
    known = task.constraints.narrowed(tags.tolist())
    return replace(task, readings=readings, last_rows=last_rows, cache=cache, constraints=known)


def fit_narrowed(method: Method[Task], task: Task, tags: Tensor, window: int) -> Fit:
    """The method knows nothing of the rest, and its predictor takes whole windows all the same."""
    if len(tags) == task.readings.shape[1] and window == task.window:
        return method.fit(task)
    narrow = with_tags(task, tags)
    fit = method.fit(replace(narrow, window=window, cache=narrow.shared(("window", window), dict)))
    return replace(fit, predictor=Narrowed(fit.predictor, tags, window))
