"""Each member's training and validation data, in the forms that the loaders take."""

import math

import numpy as np
import torch
from torch import Tensor

from softsensor.errors import SoftSensorError
from softsensor.models.linear.regression import fit_ridge
from softsensor.models.neural.inputs import Inputs
from softsensor.models.task import Task
from softsensor.training.network import Tensors

BLOCKS = 5  # of labels in time; each member validates on one and learns from the others
VALIDATION_ROWS = 2000  # enough to rank the epochs, at a small share of an epoch's cost


def held_labels(task: Task, member: int) -> np.ndarray:
    """A mask of the labels that this member validates on."""
    count = len(task.rows)
    held = task.rows >= task.validation_start
    if task.batches is not None:
        folds = task.batches * min(BLOCKS, task.batches[-1] + 1) // (task.batches[-1] + 1)
        held = folds == folds[-1] - member % (folds[-1] + 1)
    elif not task.paper:
        blocks = min(BLOCKS, count)
        held = np.arange(count) * blocks // count == blocks - 1 - member % blocks
    if not held.any() or (~held).sum() < 2:
        raise SoftSensorError(
            f"Too few labels: a network needs 2 to train on and 1 to validate on, and has "
            f"{(~held).sum()} and {held.sum()}. Raise label_fraction or add lab results."
        )
    return held


def window_data(task: Task, held: np.ndarray) -> tuple[Tensors, Tensors]:
    """For `WindowLoader`. The record is included, since a checkpoint is known by the data."""
    record = {"readings": task.readings, "window": torch.tensor(task.window)}
    record["steps"] = task.shared("steps", lambda: torch.from_numpy(task.steps))
    if task.last_rows is not None:
        record["last_rows"] = task.last_rows

    def data(labels: np.ndarray, start: int, stop: int) -> Tensors:
        rows = task.rows[labels]
        return record | {
            "rows": torch.from_numpy(rows),
            "y": torch.from_numpy(task.labels[labels]).float(),
            "unlabelled": torch.from_numpy(np.setdiff1d(np.arange(start, stop), rows, True)),
        }

    total, split = len(task.steps), task.validation_start
    if task.paper:
        return data(~held, 0, split), data(held, split, total)
    return data(~held, 0, total), data(held, 0, total)


def projected_data(
    task: Task, inputs: Inputs, pairs: bool, held: np.ndarray
) -> tuple[Tensors, Tensors]:
    """For `StackedLoader`: a `QualityNetwork`'s batch of all the rows, as features x rows."""
    _, x = inputs.of(task)

    def data(labels: np.ndarray, start: int, stop: int) -> Tensors:
        y, labelled = np.zeros((2, 1, stop - start), dtype=np.float32)
        y[0, task.rows[labels] - start] = task.labels[labels]
        labelled[0, task.rows[labels] - start] = 1
        key = ("rows", inputs, pairs, start, stop)
        rows = task.shared(key, lambda: _rows(task, x, start, stop, pairs))
        return rows | {"y": torch.from_numpy(y), "labelled": torch.from_numpy(labelled)}

    total, split = len(task.steps), task.validation_start
    if task.paper:
        return data(~held, 0, split), data(held, split, total)
    rows = _validation_rows(task.rows[held], total)
    return data(~held, 0, total), {name: v[:, rows] for name, v in data(held, 0, total).items()}


def ridge_start(task: Task, x: Tensor, held: np.ndarray) -> Tensors:
    """The linear skip path: a ridge regression on the labels that the member trains on."""
    fit = fit_ridge(x[:, task.rows[~held]].T.double().numpy(), task.labels[~held])
    parts = {"slopes": fit.weights, "intercept": fit.intercept}
    return {name: torch.tensor(part).float().view(1, 1, -1) for name, part in parts.items()}


def _rows(task: Task, x: Tensor, start: int, stop: int, pairs: bool) -> Tensors:
    rows = {"x": x[:, start:stop].contiguous()}
    if pairs:
        paired = np.append(np.diff(task.steps[start:stop]) == 1, False)
        rows["x_next"] = rows["x"][:, np.arange(stop - start) + paired]
        rows["paired"] = torch.from_numpy(paired).float()[None]
    return rows


def _validation_rows(labelled: np.ndarray, total: int) -> np.ndarray:
    """The held labels' rows, and others between them, to a count that all members share."""
    count = min(VALIDATION_ROWS, math.ceil(total / BLOCKS))
    labelled = labelled[:: math.ceil(len(labelled) / count)]
    between = np.linspace(labelled[0], labelled[-1], count - len(labelled)).astype(int)
    return np.concatenate([labelled, between])
