"""Fits a formula, and gives its sensor only those rules that the exports have too."""

from dataclasses import replace
from typing import cast

import numpy as np
from torch import Tensor

from softsensor.data.record import Record
from softsensor.errors import SoftSensorError, argument
from softsensor.models.formula.equation import Equation
from softsensor.models.narrowing import with_tags
from softsensor.models.task import Fit, Method, Task
from softsensor.preprocessing.failures import FailureLimits
from softsensor.sensor.monitoring.health import Health, fit_health
from softsensor.sensor.training_rows import TrainingRows


def check_record(record: Record) -> None:
    if record.target.log:
        raise SoftSensorError(
            f"A formula is a sum in the target's own units. Leave {argument('log=true')} out, or "
            "choose another model."
        )


def fit_formula(
    method: Method, task: Task, tags: Tensor, data: TrainingRows
) -> tuple[Fit, Task, TrainingRows]:
    """The fit to these tags, and the task and rows with a window that holds its filters' memory.

    A tag without a reading counts as its mean, not as what the other tags suggest.
    """
    health = data.health
    zeros = -health.centre / health.scale * health.standardise
    fit = method.fit(replace(with_tags(task, tags), zeros=zeros[tags.numpy()]))
    equation = cast(Equation, fit.predictor).among(tags.tolist(), len(zeros))
    window = max(task.window, equation.memory)
    resampler, errors = data.stream.resampler, data.history.errors
    stream = replace(
        data.stream,
        resampler=replace(resampler, grid=replace(resampler.grid, window=window)),
        limits=data.stream.limits and _without_leaps(data.stream.limits),
    )
    if errors is not None:
        errors = np.pad(errors, [(window - task.window, 0), (0, 0), (0, 0)])
    data = replace(
        data,
        stream=stream,
        health=_watching(equation.columns, health, data.readings.numpy()),
        history=replace(data.history, window=window, errors=errors),
    )
    return replace(fit, predictor=equation), replace(task, window=window, cache={}), data


def spare_tags(record: Record, equation: Equation) -> list[str]:
    """The tags that a sensor of this equation can do without. A constant needs rows of some."""
    tags = record.readings.tags
    used = record.knowledge.sources(tags)[equation.columns].T  # tags x its columns
    gauge = record.running and record.running.tag
    spare = [tag for tag, own in zip(tags, used, strict=True) if not own.any() and tag != gauge]
    return spare if used.any() else []


def _watching(columns: list[int], health: Health, readings: np.ndarray) -> Health:
    """No other column has a say in the interval or the status."""
    count = len(health.centre)
    distance = 1e-30 * np.eye(count)  # its diagonal is a divisor
    restricted = ~np.isin(np.arange(count), columns)
    if health.restricted is not None:
        restricted |= health.restricted
    if columns:
        own = readings[:, columns].astype(float)
        distance[np.ix_(columns, columns)] = fit_health(own, np.zeros(own.shape), True).distance
    return replace(health, correlation=np.eye(count), distance=distance, restricted=restricted)


def _without_leaps(limits: FailureLimits) -> FailureLimits:
    """Whether a reading has failed then depends on its value alone."""
    never = np.full(len(limits.jump), np.inf)
    return replace(limits, far=np.array([-never, never]), jump=never)
