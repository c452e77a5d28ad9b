"""Makes any model keep dead times and signs, by what it is shown.

    mean = r(signed tags) + f(other tags)

Each tag is first delayed by its dead time. The response r has each tag's sign by construction. The
model f never sees a signed tag, so neither it nor what lab feedback teaches it can undo a sign.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from softsensor.models.knowledge.constraints import Constraints
from softsensor.models.knowledge.dead_times import choose_dead_times
from softsensor.models.knowledge.signs import SignedResponse, fit_signed
from softsensor.models.linear.pls import Pls
from softsensor.models.linear.ridge import Ridge
from softsensor.models.narrowing import fit_narrowed, varying_tags
from softsensor.models.task import Fit, Method, Predictor, Task, expand
from softsensor.preprocessing.lags import run_ages
from softsensor.storage import Stored


@dataclass(frozen=True, eq=False)
class Shaping(Stored, id="shaping"):
    dead_times: tuple[int, ...]  # of each column, in steps
    shown: Tensor  # (columns,): 1 for those that f sees, and 0 for the others
    window: int  # that of f and r: shorter than the sensor's by the longest dead time
    response: SignedResponse | None = None  # r
    opposed: tuple[int, ...] = ()  # the signed columns for which the data shows no such gain

    def split(self, windows: Tensor) -> tuple[Tensor, Tensor | float]:
        """What f sees (cases x window x columns), and the signed tags' response (cases,)."""
        if longest := max(self.dead_times):
            count, times = len(self.dead_times), torch.tensor(self.dead_times)
            rows = torch.arange(longest, longest + self.window)[:, None] - times
            cells = (rows * count + torch.arange(count)).flatten()
            windows = windows.flatten(1).index_select(1, cells).view(-1, self.window, count)
        return windows * self.shown, self.response(windows) if self.response else 0.0


@dataclass(frozen=True, eq=False)
class Shaped(Stored, id="shaped"):
    predictor: Predictor  # f
    shaping: Shaping

    def __call__(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        return self.expand(windows)[:2]

    def expand(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shown, response = self.shaping.split(windows)
        mean, variance, basis = expand(self.predictor, shown)
        return mean + response, variance, basis

    @property
    def latent_map(self) -> Tensor | None:
        """None with signs, since its qualities would lack the signed tags' response."""
        return None if self.shaping.response else getattr(self.predictor, "latent_map", None)


@dataclass(frozen=True, eq=False)
class ShapedTask:
    shaping: Shaping
    task: Task  # for f: the labels are without the signed tags' response
    held_out: np.ndarray  # that response at each label, by weights that did not see it

    @classmethod
    def of(cls, task: Task, tags: Tensor, curved: bool, levels: np.ndarray | None = None) -> Self:
        """`tags` are the columns that hold readings and vary. With `curved`, a signed tag's gain
        may change with its level. `levels` (labels x any) are further causes, such as grades."""
        known, count = task.constraints, task.readings.shape[1]
        levels = np.empty((len(task.labels), 0)) if levels is None else levels
        used = [tag for tag in tags.tolist() if tag not in known.unused]
        chosen = choose_dead_times(task, used, levels)
        times = tuple(chosen.get(column, 0) for column in range(count))
        task, shown = _delayed(task, times), torch.ones(count)
        shown[[*known.unused, *known.signs]] = 0
        signed = [tag for tag in used if tag in known.signs]
        shaping = Shaping(times, shown, task.window)
        fitted = held_out = np.zeros(len(task.labels))
        if signed:
            free = [tag for tag in used if tag not in signed]
            response, fitted, held_out, opposed = fit_signed(task, signed, free, levels, curved)
            shaping = replace(shaping, response=response, opposed=tuple(opposed))
        task = replace(
            task,
            readings=task.readings * shown,
            last_rows=None if task.last_rows is None else task.last_rows * shown,
            labels=task.labels - fitted,
            constraints=Constraints(tuple(tag for tag in known.required if shown[tag])),
            cache={},
        )
        return cls(shaping, task, held_out)


def fit_constrained(method: Method[Task], task: Task, tags: Tensor) -> Fit:
    """Fits to these tags, within the task's constraints."""
    if not (task.constraints.signs or task.constraints.dead_times):
        return fit_narrowed(method, task, tags, task.window)
    shaped = ShapedTask.of(task, tags, curved=not isinstance(method, Ridge | Pls))
    rest = shaped.task
    fit = fit_narrowed(method, rest, varying_tags(rest.readings), rest.window)
    predictor = Shaped(fit.predictor, shaped.shaping)
    return replace(fit, predictor=predictor, held_out=fit.held_out + shaped.held_out)


def _delayed(task: Task, times: tuple[int, ...]) -> Task:
    """As in a window, a tag has stood still before the first row of its run."""
    if not any(times):
        return task
    ages = run_ages(np.diff(task.steps, prepend=0) != 1, -1)
    readings = task.readings.clone()
    last_rows = None if task.last_rows is None else task.last_rows.clone()
    for column in np.flatnonzero(times).tolist():
        earlier = np.arange(len(ages)) - np.minimum(times[column], ages)
        readings[:, column] = task.readings[earlier, column]
        if last_rows is not None:
            later = torch.from_numpy(ages > 0)
            last_rows[later, column] = readings[later, column]
    window = task.window - max(times)
    return replace(task, readings=readings, last_rows=last_rows, window=window, cache={})
