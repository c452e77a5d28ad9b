"""Turns batches that were sampled as they ran into the task of a continuous model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from softsensor.data.record import Clock, Lab, Readings, Record
from softsensor.data.trajectories import Trajectory, TrajectorySet
from softsensor.errors import SoftSensorError
from softsensor.models.narrowing import varying_tags
from softsensor.models.task import Task
from softsensor.preprocessing.batch.totals import BatchInputs
from softsensor.preprocessing.derived import RowDerivation
from softsensor.preprocessing.failures import FailureLimits
from softsensor.preprocessing.grid_choice import fit_grid
from softsensor.preprocessing.resampling import FOREVER, Grid
from softsensor.preprocessing.stream import Points, StreamPreprocessor
from softsensor.sensor.feedback.corrector import NO_LAB
from softsensor.sensor.fit import LEAST_LABELS
from softsensor.sensor.monitoring.health import Health, fit_health
from softsensor.sensor.trajectory.samples import joined, paired, typos_among

LEAST_BATCHES = 2  # with results: each is predicted from the others, to calibrate the intervals

_WINDOW = 8  # grid steps; the totals remember the rest, and 1 or 24 erred more on simulated plants
_PARTS = 4  # a usual batch is cut into at most this many times 128 steps
_REACH = 0.02  # of the usual duration: how far from its batch's rows a sample may be drawn
_APART = 20  # longest durations between batches on the task's axis, so that they are unrelated
_REST = 2  # times a tag's longest rest in a usual batch, as a feed's before it starts, is no fault


@dataclass(frozen=True, eq=False)
class Training:
    """All that depends on neither the model nor the seed."""

    data: TrajectorySet
    inputs: BatchInputs
    stream: StreamPreprocessor
    health: Health
    duration: int  # of a usual batch, in grid steps
    reach: int
    task: Task  # with the labels in plant units
    lab: Lab  # by age: the newest result behind each label
    typos: np.ndarray  # the results that were left out

    @classmethod
    def of(cls, data: TrajectorySet) -> Self:
        usual = int(np.median([batch.ages[-1] for batch in data.batches]))
        inputs, grid = _inputs_and_grid(data, usual)
        tables = [inputs.whole(batch) for batch in data.batches]
        stream = StreamPreprocessor.start(grid, None, 0)
        stream.limits = FailureLimits.of(np.concatenate(tables))
        points = [_on_grid(stream, *pair) for pair in zip(data.batches, tables, strict=True)]
        can_stick = [name in inputs.tags and name not in data.conditions for name in inputs.names]
        health = _health(points, np.array(can_stick))
        readings = torch.from_numpy(np.concatenate([health.check(own).rows for own in points]))
        apart = _APART * (max(int(own.steps[-1]) for own in points) + 1)
        steps = np.concatenate([own.steps + number * apart for number, own in enumerate(points)])

        reach = int(max(_REACH * usual, grid.gap))
        labs, places = _labelled(data.batches, points, reach, grid.step)
        _check_enough(steps[places] // apart)
        typos = typos_among(labs, readings[places][:, varying_tags(readings)].numpy(), data.target)
        lab = joined(labs)
        rows, slots, counts = np.unique(places[~typos], return_inverse=True, return_counts=True)
        _check_enough(steps[rows] // apart)
        task = Task(
            readings=readings,
            steps=steps,
            window=grid.window,
            rows=rows,
            labels=np.bincount(slots, lab.values[~typos]) / counts,
            validation_start=len(steps),
            seed=0,
            delay=grid.ceil(data.lab_delay),
            batches=np.unique(steps[rows] // apart, return_inverse=True)[1],
        )
        duration, newest = max(grid.ceil(usual), 2), lab[~typos][np.cumsum(counts) - 1]
        return cls(data, inputs, stream, health, duration, reach, task, newest, lab.values[typos])

    @property
    def grid(self) -> Grid:
        return self.stream.resampler.grid

    @property
    def batches(self) -> np.ndarray:
        """That of each label."""
        return np.asarray(self.task.batches)


def _inputs_and_grid(data: TrajectorySet, usual: int) -> tuple[BatchInputs, Grid]:
    """The grid is on the batch's age. Its step and holds come from the best logged batch."""
    batch = max(data.batches, key=lambda one: np.isfinite(one.values).sum())
    readings = Readings(batch.ages, batch.values, data.tags, Clock(True))
    grid = fit_grid(Record(readings, NO_LAB, data.target, 0, 0, 0, memory=max(usual // _PARTS, 1)))
    derivation = RowDerivation(data.tags, data.knowledge, grid.hold) if data.knowledge else None
    inputs = BatchInputs.fit(data.batches, data.tags, grid.hold, data.axis.age_unit, derivation)
    holds = derivation.input_holds if derivation else grid.hold
    holds = np.r_[holds, np.full(len(inputs.names) - len(holds), holds.min())]
    return inputs, replace(grid, origin=0, window=_WINDOW, hold=holds)


def _on_grid(stream: StreamPreprocessor, batch: Trajectory, inputs: np.ndarray) -> Points:
    points = stream.restarted().push(batch.ages, inputs, np.zeros(len(inputs), bool))
    assert points is not None  # the first row is a grid point
    return points


def _health(points: Sequence[Points], can_stick: np.ndarray) -> Health:
    values = np.concatenate([own.values for own in points])
    health = fit_health(values, np.concatenate([own.repeats for own in points]), standardise=True)
    rests = np.median([own.repeats.max(axis=0) for own in points], axis=0).astype(np.int64)
    most = np.where(can_stick, np.maximum(health.most_repeats, _REST * rests), FOREVER)
    return replace(health, most_repeats=most)


def _labelled(
    batches: Sequence[Trajectory], points: Sequence[Points], reach: int, step: int
) -> tuple[list[Lab], np.ndarray]:
    """Each batch's results by age, and for all of them the nearest among all the points."""
    labs, places, count = [], [], 0
    for batch, own in zip(batches, points, strict=True):
        lab, rows = paired(batch, reach)
        labs.append(lab)
        places.append(count + own.times.searchsorted(batch.ages[rows] + step // 2, "right") - 1)
        count += len(own.times)
    return labs, np.concatenate(places)


def _check_enough(batches: np.ndarray) -> None:
    """`batches` has the batch of each result."""
    if len(batches) < LEAST_LABELS or len(np.unique(batches)) < LEAST_BATCHES:
        raise SoftSensorError(
            f"Too few lab results to train on: {len(batches)} in {len(np.unique(batches))} batches "
            f"have readings at their sample time, and {LEAST_LABELS} in {LEAST_BATCHES} batches "
            "are needed. Give more batches or a larger label_fraction."
        )
