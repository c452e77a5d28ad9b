"""Chooses each tag's dead time within the range that was given for it."""

import numpy as np

from softsensor.models.knowledge.columns import changes, lagged_columns
from softsensor.models.screening import spread_out
from softsensor.models.task import Task

_KNOTS, _CANDIDATES = 6, 40  # these bound the time
_TIME_CONSTANTS = (0.0, 0.02, 0.05, 0.1, 0.25)  # of the window
_PERSISTENCE = 0.8  # drift blurs the peak, and hardly shows in the changes
_PENALTY = 0.1  # of a column's mean square norm
# A χ² of this size is no chance. Short of it the earlier time is taken, since a model can still
# find a later response, and never an earlier one.
_CLEAR = 6.0


def choose_dead_times(task: Task, tags: list[int], levels: np.ndarray) -> dict[int, int]:
    """In steps: that of the first-order response which best explains what the other `tags`, and
    the columns of `levels` (labels x any), leave of the labels."""
    chosen = {}
    for tag, (least, most) in task.constraints.dead_times.items():
        chosen[tag] = least
        if least < most and tag in tags:
            others = lagged_columns(task, [each for each in tags if each != tag], _KNOTS)[0]
            chosen[tag] = _best(task, tag, np.hstack([others, levels]))
    return {tag: steps for tag, steps in chosen.items() if tag in tags}


def _best(task: Task, tag: int, others: np.ndarray) -> int:
    least, most = task.constraints.dead_times[tag]
    times = spread_out(np.arange(least, most + 1), _CANDIDATES)
    after = np.arange(task.window)[::-1, None, None] - times[:, None]
    factors = np.exp(-1 / np.maximum(np.array(_TIME_CONSTANTS) * task.window, 1e-3))
    responses = (after >= 0) * factors ** after.clip(0)  # window x times x time constants
    candidates = task.apply(lambda w: w[:, :, tag], task.rows) @ responses.reshape(task.window, -1)

    x, rest = (
        changes(each - each.mean(axis=0), _PERSISTENCE)
        for each in (others, np.column_stack([task.labels, candidates]))
    )
    if x.size:
        penalty = _PENALTY * np.vdot(x, x) / min(x.shape) + 1e-12
        rest = rest - x @ np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ rest)
    rest = rest / np.maximum(np.linalg.norm(rest, axis=0), 1e-300)
    correlations = rest[:, 0] @ rest[:, 1:]
    if sign := task.constraints.signs.get(tag):
        correlations = (sign * correlations).clip(0)
    explained = (correlations**2).reshape(len(times), -1).max(axis=1)
    evidence = -len(rest) * np.log1p(-explained.clip(max=1 - 1e-9))
    return int(times[np.argmax(evidence >= evidence.max() - _CLEAR)])
