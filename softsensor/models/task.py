"""What a model is given, and what it gives back.

A model maps inputs to a mean and a variance. The kinds of process differ in those inputs: windows
of readings for a continuous one (`Task`), and unfolded rows for batches (`BatchTask`).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from softsensor.models.formula.bias import BiasRule
from softsensor.models.gp.residual import Residual
from softsensor.models.knowledge.constraints import Constraints
from softsensor.preprocessing.arrays import Array, through_numpy, through_torch
from softsensor.preprocessing.batch.unfolding import Layout
from softsensor.preprocessing.lags import cut_windows, run_ages

Shared = TypeVar("Shared")
Given = TypeVar("Given", contravariant=True)
LEAST_VARIANCE = 1e-12  # keeps the scores of a perfect fit finite
CHUNK = 2**19  # values of windows that are held at once
FOLDS = 5


def time_folds(count: int, folds: int = FOLDS) -> np.ndarray:
    """The fold of each label. Neighbours in time are alike, so they are held out together."""
    return np.arange(count) * min(folds * (4 if count < 150 else 1), count) // count % folds


@dataclass(frozen=True, eq=False)
class Task:
    """Training and validation data on the grid. It holds no hidden or held-out label.

    Readings and labels are standardised, except under the paper's protocol.
    """

    readings: Tensor  # rows x tags, float32, gaps filled
    steps: np.ndarray  # each row's number on the grid; it jumps over shutdowns and long gaps
    window: int  # rows that a prediction may look at, its own included
    rows: np.ndarray  # the row of each label, ascending
    labels: np.ndarray  # float64
    validation_start: int  # a row
    seed: int
    paper: bool = False
    cache: dict[Any, Any] = field(default_factory=dict)  # common to tasks with these readings
    delay: int | None = None  # steps until a lab result is fed back; None: it never is
    # Like `readings`, for the end of a window: a label sampled between two grid points sees only
    # the readings up to its time.
    last_rows: Tensor | None = None
    batches: np.ndarray | None = None  # for quality during batches: each label's batch, from 0
    constraints: Constraints = field(default_factory=Constraints)  # the engineer's knowledge
    zeros: np.ndarray | None = None  # for the formula: each tag's zero, in the readings' units
    grades: np.ndarray | None = None  # and each row's grade; those with labels are numbered first

    @property
    def folds(self) -> np.ndarray:
        """The fold of each label. A batch is held out whole."""
        return time_folds(len(self.labels)) if self.batches is None else self.batches % FOLDS

    def windows(self, rows: np.ndarray) -> Tensor:
        """Cases x window x tags, oldest row first. No window reaches across a jump."""
        ages = self._ages[rows]
        windows = torch.from_numpy(cut_windows(self.readings.numpy(), rows, ages, self.window))
        if self.last_rows is not None:
            windows[:, -1] = self.last_rows[rows]
            windows[ages == 0] = windows[ages == 0, -1:]
        return windows

    def apply(self, function: Callable[[Tensor], Tensor], rows: np.ndarray) -> np.ndarray:
        """A function of the windows of these rows, in float64, with little memory."""
        parts = -(-len(rows) * self.window * self.readings.shape[1] // CHUNK)
        chunks = np.array_split(rows, min(parts, len(rows)))
        return torch.cat([function(self.windows(chunk)) for chunk in chunks]).double().numpy()

    def means(self, predictor: "Predictor", labels: np.ndarray) -> np.ndarray:
        """A predictor's means at these labels."""
        return self.apply(lambda windows: predictor(windows)[0], self.rows[labels])

    @cached_property
    def _ages(self) -> np.ndarray:
        return self.shared("ages", lambda: run_ages(np.diff(self.steps, prepend=0) != 1, -1))

    def shared(self, key: Any, compute: Callable[[], Shared]) -> Shared:
        """Computes what depends on no label and no seed once for all the jobs of a stack."""
        if key not in self.cache:
            self.cache[key] = compute()
        return self.cache[key]


@dataclass(frozen=True, eq=False)
class BatchTask:
    """Training batches, aligned, unfolded and scaled. It holds no held-out label."""

    rows: np.ndarray  # batches x columns, float64, gaps filled
    labels: np.ndarray  # standardised; NaN where a batch has no lab result
    layout: Layout
    seed: int = 0
    screening: bool = True  # whether an encoder is to see only the columns that matter

    @property
    def labelled(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self.labels))

    def error(self, held_out: np.ndarray) -> float:
        """The mean square error of these predictions of the labelled batches."""
        return max(float(np.mean((self.labels[self.labelled] - held_out) ** 2)), LEAST_VARIANCE)

    def folds(self, count: int) -> list[np.ndarray]:
        """The labelled batches, dealt out in turn."""
        labelled = self.labelled
        return [labelled[first::count] for first in range(min(count, len(labelled)))]

    def without(self, batches: np.ndarray) -> Self:
        rows, labels = np.delete(self.rows, batches, axis=0), np.delete(self.labels, batches)
        return replace(self, rows=rows, labels=labels)


class Predictor(Protocol):
    """A fitted model: a `Stored` dataclass of plain tensor operations, which ONNX can export."""

    def __call__(self, inputs: Tensor, /) -> tuple[Tensor, Tensor]:
        """The mean and the model's own variance, each (cases,).

        `inputs` is cases x window x tags in float32, or for batches cases x columns in float64.
        """


def expand(predictor: Predictor, windows: Array) -> tuple[Array, Array, Array]:
    """The mean, the variance and the basis (cases x size) in which lab results go on teaching.

    A predictor that has a basis gives all three from a method `expand`. What training left
    unknown of its mean is the basis times standard normal weights. One that also runs on NumPy's
    arrays sets `takes_arrays`. The results are in the library of `windows`.
    """
    through = through_numpy if hasattr(predictor, "takes_arrays") else through_torch
    if hasattr(predictor, "expand"):
        return through(predictor.expand, windows)
    mean, variance = through(predictor, windows)
    return mean, variance, mean[:, None][:, :0]


@dataclass(frozen=True, eq=False)
class Fit:
    predictor: Predictor
    held_out: np.ndarray  # each label's prediction by weights not trained on it; NaN if none
    residual: Residual | None = None  # fixes the lab feedback, which is otherwise fitted
    notes: tuple[str, ...] = ()  # sentences on what the model found
    shares: dict[str, float] = field(default_factory=dict)  # of the members of a blend
    held_out_variance: np.ndarray | None = None  # of each of those predictions, where they differ
    bias: BiasRule | None = None  # a plain update, in place of the filter's correction


class Method(Protocol[Given]):
    """A model's settings, as its YAML file gives them. One for batches sets `for_batches`."""

    def fit(self, task: Given) -> Fit: ...


def fit_many(method: Method[Given], tasks: Sequence[Given]) -> list[Fit]:
    """The fit to each task. A method that is quicker on many at once has its own `fit_many`."""
    if hasattr(method, "fit_many"):
        return method.fit_many(tasks)
    return [method.fit(task) for task in tasks]
