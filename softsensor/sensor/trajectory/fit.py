"""Fits a sensor for the quality during a batch. Its batches' rows are a continuous model's task."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch

from softsensor.data.record import Clock, Lab, Readings, Record, Target
from softsensor.data.trajectories import TrajectorySet
from softsensor.errors import SoftSensorError
from softsensor.models.narrowing import fit_narrowed, varying_tags
from softsensor.models.task import Fit, Method, Task
from softsensor.preprocessing.batch.totals import BatchInputs
from softsensor.preprocessing.derived import RowDerivation
from softsensor.preprocessing.failures import FailureLimits
from softsensor.preprocessing.grid_choice import fit_grid
from softsensor.preprocessing.resampling import FOREVER, Grid
from softsensor.preprocessing.stream import StreamPreprocessor
from softsensor.preprocessing.target import TargetScale, fit_target_scale
from softsensor.sensor.continuous import ContinuousSensor, FittedSensor
from softsensor.sensor.feedback.corrector import NO_LAB, LabCorrector
from softsensor.sensor.fit import LEAST_LABELS
from softsensor.sensor.history import History
from softsensor.sensor.monitoring.fingerprints import RowFingerprints
from softsensor.sensor.monitoring.health import Health, fit_health
from softsensor.sensor.state import SensorState
from softsensor.sensor.training_rows import HORIZON, wrap_predictor
from softsensor.sensor.trajectory.feedback import BatchErrors, fit_batch_feedback
from softsensor.sensor.trajectory.model import Spread, TrajectoryModel
from softsensor.sensor.trajectory.samples import paired, typos_among
from softsensor.sensor.trajectory.sensor import FittedTrajectory, TrajectorySensor, signature

LEAST_BATCHES = 2  # with results: each is predicted from the others, to calibrate the intervals

_WINDOW = 8  # grid steps; the totals remember the rest
_PARTS = 4  # a usual batch is cut into at most this many times 128 steps
_REACH = 0.02  # of the usual duration: how far from its batch's rows a sample may be drawn
_APART = 20  # longest durations between batches on the task's axis, so that they are unrelated
_REST = (
    2  # times a tag's longest rest in a usual batch, as a feed has before it starts, is no fault
)
_NEAR_ZERO = 0.2  # of the largest result; a quality that comes this near zero is a concentration


def fit_trajectory_sensor(
    method: Method[Task], data: TrajectorySet, seed: int = 0
) -> TrajectorySensor:
    return Training.of(data).sensor(method, seed)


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
    notes: tuple[str, ...]

    @classmethod
    def of(cls, data: TrajectorySet) -> Self:
        usual = int(np.median([batch.ages[-1] for batch in data.batches]))
        grid = _grid(data, usual)
        derivation = RowDerivation(data.tags, data.knowledge, grid.hold) if data.knowledge else None
        inputs = BatchInputs.fit(data.batches, data.tags, grid.hold, data.axis.age_unit, derivation)
        grid = replace(grid, hold=derivation.input_holds) if derivation else grid
        added = np.full(len(inputs.names) - len(inputs.tags), grid.gap)
        grid, reach = (
            replace(grid, hold=np.r_[grid.hold, added]),
            int(max(_REACH * usual, grid.gap)),
        )
        tables = [inputs.whole(batch) for batch in data.batches]
        stream = StreamPreprocessor.start(grid, None, 0)
        stream.limits = FailureLimits.of(np.concatenate(tables))

        apart = _APART * (max(grid.ceil(int(batch.ages[-1])) for batch in data.batches) + 1)
        points, steps, labs, places, count = [], [], [], [], 0
        for number, (batch, table) in enumerate(zip(data.batches, tables, strict=True)):
            own = stream.restarted().push(batch.ages, table, np.zeros(len(table), bool))
            assert own is not None  # the first row is a grid point
            lab, rows = paired(batch, reach)
            nearest = own.times.searchsorted(batch.ages[rows] + grid.step // 2, "right") - 1
            places.append(count + nearest)
            count += len(own.steps)
            points.append(own)
            steps.append(own.steps + number * apart)
            labs.append(lab)
        values, repeats = (
            np.concatenate([getattr(p, key) for p in points]) for key in ("values", "repeats")
        )
        health = fit_health(values, repeats, standardise=True)
        rests = np.median([own.repeats.max(axis=0) for own in points], axis=0).astype(np.int64)
        rests[len(data.tags) :] = FOREVER  # only a tag can be stuck
        health = replace(health, most_repeats=np.maximum(health.most_repeats, _REST * rests))
        readings = torch.from_numpy(np.concatenate([health.check(own).rows for own in points]))
        every, place = np.concatenate(steps), np.concatenate(places)
        lab = Lab(
            *(np.concatenate([getattr(one, key.name) for one in labs]) for key in fields(Lab))
        )
        _check_enough(every[place] // apart)

        typos = typos_among(labs, readings[place][:, varying_tags(readings)].numpy(), data.target)
        listed = ", ".join(f"{value:g}" for value in lab.values[typos][:5])
        note = f"Lab results left out of training as likely typos: {typos.sum()} ({listed})."
        rows, slots, counts = np.unique(place[~typos], return_inverse=True, return_counts=True)
        _check_enough(every[rows] // apart)
        task = Task(
            readings=readings,
            steps=every,
            window=grid.window,
            rows=rows,
            labels=np.bincount(slots, lab.values[~typos]) / counts,
            validation_start=len(every),
            seed=0,
            delay=grid.ceil(data.lab_delay),
            batches=np.unique(every[rows] // apart, return_inverse=True)[1],
        )
        duration, lab = max(grid.ceil(usual), 2), lab[~typos][np.cumsum(counts) - 1]
        return cls(
            data, inputs, stream, health, duration, reach, task, lab, (note,) * int(typos.any())
        )

    def sensor(self, method: Method[Task], seed: int) -> TrajectorySensor:
        data, task, grid = self.data, self.task, self.stream.resampler.grid
        scale = fit_target_scale(_never_negative(data.target, task.labels), task.labels)
        task = replace(task, labels=scale.forward(task.labels), seed=seed)
        fit = fit_narrowed(method, task, varying_tags(task.readings), task.window)
        model, errors = self._model(fit, task, scale)
        feedback = fit_batch_feedback(errors, self.duration, fit.residual, data.target.keep_typos)
        steps, batches = grid.floor(self.lab.sampled), np.asarray(task.batches)
        gaps = np.where(np.diff(batches, prepend=-1), steps, np.diff(steps, prepend=0))
        overdue_after = int(2 * np.quantile(gaps, 0.98, method="higher")) + (task.delay or 0) + 1
        corrector = LabCorrector(
            grid, feedback, overdue_after, NO_LAB, [], feedback.state.calibration.scores
        )

        longest = max(data.batches, key=lambda batch: len(batch.times))
        none = RowFingerprints(np.empty(0, np.int64), np.empty(0, np.uint64))
        notes = self.notes + fit.notes
        fitted = FittedSensor(
            self.inputs.names,
            data.units,
            data.lab_delay,
            (0, 0),
            {},
            model,
            none,
            notes,
            fit.shares,
        )
        state = SensorState(self.stream.restarted(), History(grid.window, HORIZON, {}), corrector)
        example = ContinuousSensor(fitted, state, Clock(True))
        example.advance(longest.ages, self.inputs.whole(longest))
        return TrajectorySensor(
            FittedTrajectory(
                target=data.target,
                conditions=data.conditions,
                file_options=data.file_options,
                inputs=self.inputs,
                example=example,
                reach=self.reach,
                trained_on=tuple(map(signature, data.batches)),
            ),
            data.axis,
        )

    def _model(
        self, fit: Fit, task: Task, scale: TargetScale
    ) -> tuple[TrajectoryModel, BatchErrors]:
        """The model with the spread of its held-out errors, and those errors in that unit."""
        plain, grid = wrap_predictor(fit, task, self.health, scale), self.stream.resampler.grid
        fair = np.isfinite(fit.held_out)
        values, held_out = task.labels[fair], fit.held_out[fair]
        share = self.inputs.age_unit / (self.duration * grid.step)
        slope, offset = (
            float(share * each[-1]) for each in (self.health.scale, self.health.centre)
        )
        spread = Spread(torch.eye(4)[0], float(task.labels.min()), slope, offset)
        mean, age = torch.from_numpy(held_out).float(), task.readings[task.rows[fair], -1]
        if fit.residual is None:
            spread = spread.fitted(mean, age, torch.from_numpy(values - held_out).float())
        unit, lab = spread(mean, age).sqrt().double().numpy(), self.lab[fair]
        times = np.column_stack([lab.sampled, grid.floor(lab.sampled), grid.ceil(lab.known)])
        parts = {key.name: getattr(plain, key.name) for key in fields(plain)}
        parts["effects"] = replace(plain.effects, warm_up=0 * plain.effects.warm_up)
        assert task.batches is not None
        errors = BatchErrors(task.batches[fair], times, values / unit, held_out / unit)
        return TrajectoryModel(**parts, spread=spread), errors


def _grid(data: TrajectorySet, usual: int) -> Grid:
    """On the batch's age. The step and the holds come from the batch with the most readings."""
    batch = max(data.batches, key=lambda one: np.isfinite(one.values).sum())
    readings = Readings(batch.ages, batch.values, data.tags, Clock(True))
    record = Record(readings, NO_LAB, data.target, 0, 0, 0, memory=max(usual // _PARTS, 1))
    return replace(fit_grid(record), origin=0, window=_WINDOW)


def _check_enough(batches: np.ndarray) -> None:
    """`batches` has the batch of each result."""
    if len(batches) < LEAST_LABELS or len(np.unique(batches)) < LEAST_BATCHES:
        raise SoftSensorError(
            f"Too few lab results to train on: {len(batches)} in {len(np.unique(batches))} batches "
            f"have readings at their sample time, and {LEAST_LABELS} in {LEAST_BATCHES} batches "
            "are needed. Give more batches or a larger label_fraction."
        )


def _never_negative(target: Target, results: np.ndarray) -> Target:
    is_amount = 0 <= results.min() <= _NEAR_ZERO * results.max() > 0
    return replace(target, lower=0.0) if target.lower is None and is_amount else target
