"""The sensor for the quality during a batch. Evaluation, files and streams all run this."""

import hashlib
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd

from softsensor.data.clock import SECOND
from softsensor.data.knowledge.knowledge import Knowledge
from softsensor.data.record import Lab, Readings, Target
from softsensor.data.trajectories import TimeAxis, Trajectory, TrajectorySet
from softsensor.errors import SoftSensorError
from softsensor.preprocessing.batch.totals import BatchInputs, Totals
from softsensor.preprocessing.resampling import NEVER
from softsensor.sensor.continuous import ContinuousSensor, Levels
from softsensor.sensor.explanation.extras import Extras
from softsensor.sensor.feedback.corrector import NO_LAB, Receipt
from softsensor.sensor.predictions import Predictions, Status
from softsensor.sensor.snapshot import Snapshot
from softsensor.sensor.state import SensorState
from softsensor.sensor.trajectory.samples import by_age, paired
from softsensor.storage import Stored

MOST_RUNNING = 200  # batches; beyond that, the one that has been silent for longest is forgotten
_SIGNED_ROWS = 5  # the very first may hold nothing but zeros and set points
_MILD = [status.name for status in (Status.ok, Status.few_labels, Status.lab_overdue)]


def signature(batch: Trajectory) -> str:
    """Tells a training batch, or its first part, from another of the same name."""
    first = np.nan_to_num(batch.values[:_SIGNED_ROWS])
    return hashlib.sha256(batch.name.encode() + first.astype("<f8").tobytes()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class FittedTrajectory(Stored, id="fitted_trajectory"):
    """What training has learnt."""

    target: Target
    conditions: tuple[str, ...]
    file_options: dict[str, Any]
    inputs: BatchInputs
    example: ContinuousSensor  # of the inputs by age, after one training batch with no results
    reach: int  # how far from its batch's rows a sample may be drawn
    oldest: int  # the greatest age that training can speak for
    trained_on: tuple[str, ...]  # signatures


@dataclass(eq=False)
class RunningBatch(Stored, id="running_batch"):
    state: SensorState
    totals: Totals
    conditions: np.ndarray  # as last given
    start: int = NEVER  # the time of its first row
    grade: str = ""
    early: Lab = NO_LAB  # results that came before that row

    @property
    def latest(self) -> int:
        return self.start + self.totals.age

    def copy(self) -> Self:
        return replace(self, state=self.state.copy())


@dataclass(eq=False)
class TrajectorySensor(Stored, id="trajectory_sensor"):
    """Takes each batch's rows and results in their order. Batches share nothing but the fit."""

    fitted: FittedTrajectory
    axis: TimeAxis  # its clock gains the repeated autumn hours that the sensor meets
    running: dict[str, RunningBatch] = field(default_factory=dict)  # the last one heard of is last
    metrics: dict[str, Any] = field(default_factory=dict)

    tags = property(attrgetter("fitted.inputs.measured"))
    conditions = property(attrgetter("fitted.conditions"))
    target = property(attrgetter("fitted.target"))
    file_options = property(attrgetter("fitted.file_options"))
    clock = property(attrgetter("axis.clock"))
    units = property(attrgetter("fitted.example.units"))
    lab_delay = property(attrgetter("fitted.example.lab_delay"))
    notes = property(attrgetter("fitted.example.notes"))
    shares = property(attrgetter("fitted.example.shares"))
    model = property(attrgetter("fitted.example.model"))
    grid = property(attrgetter("fitted.example.grid"))
    blamed = property(attrgetter("fitted.example.tags"))  # the names behind `Predictions.blame`

    @property
    def knowledge(self) -> Knowledge:
        derivation = self.fitted.inputs.derivation
        return derivation.knowledge if derivation else Knowledge()

    def check(self) -> None:
        """Raises if a loaded sensor's parts do not work."""
        row = np.full((1, len(self.tags)), np.nan)
        for name, run in (self.running | {"": self._fresh()}).items():
            self.predict(Trajectory(name, np.array([max(run.latest + 1, 0)]), row, NO_LAB))

    def copy(self) -> Self:
        running = {name: batch.copy() for name, batch in self.running.items()}
        return replace(self, running=running, metrics=dict(self.metrics))

    def latest(self, batch: str) -> int:
        """The time of that batch's last row; `NEVER` if it has had none."""
        return self.running[batch].latest if batch in self.running else NEVER

    def start(self, batch: Trajectory) -> int:
        """When the batch of these rows began: with them, unless it has had earlier ones."""
        run = self.running.get(batch.name)
        return run.start if run and NEVER < run.start < batch.times[0] else int(batch.times[0])

    def advance(
        self, batch: Trajectory, level: Levels = 0.95, extras: Extras | None = None
    ) -> Predictions:
        """Predicts for these rows, which start the batch of that name or follow its last row.

        Each of the batch's results is used once it is known.
        """
        times, inputs, reach = batch.times, self.fitted.inputs, self.fitted.reach
        if batch.values.shape != (len(times), len(self.tags)) or not len(times):
            raise SoftSensorError(f"Give one time and {len(self.tags)} readings for each row.")
        run = self.running.get(batch.name) or self._fresh()
        is_first, grade = run.start == NEVER, batch.grade or run.grade
        start, values = int(times[0]) if is_first else run.start, batch.values.copy()
        given = values[:, len(self.tags) - len(self.conditions) :]
        if np.isnan(given).any():
            given[:] = pd.DataFrame(np.vstack([run.conditions, given])).ffill().to_numpy()[1:]
        rows, totals = inputs.rows(times - start, values, grade, run.totals)
        sensor, (lab, places) = self._sensor(run), by_age(batch.lab, start, reach)
        if is_first and sensor.corrector:
            sensor.corrector.expect(by_age(run.early, start, reach)[0])
        extras = extras and replace(extras, course=self._course, past_course=self._course)
        said = sensor.advance(times - start, rows, lab, level, extras=extras)
        if inputs.grades and not any(inputs.marks(grade)):
            said.status[:], said.blame[:] = Status.unknown_grade.name, -1
        elif totals.age > self.fitted.oldest:
            old = (times - start > self.fitted.oldest) & np.isin(said.status, _MILD)
            said.status[old], said.blame[old, 0] = Status.outside_training.name, rows.shape[1] - 1
        self._keep(batch.name, RunningBatch(run.state, totals, given[-1].copy(), start, grade))
        return replace(said, set_aside=places[said.set_aside])

    def predict(
        self, batch: Trajectory, level: Levels = 0.95, extras: Extras | None = None
    ) -> Predictions:
        """Leaves the sensor as it is. Rows that follow a running batch's last go on from there."""
        goes_on = batch.name in self.running and batch.times[0] > self.latest(batch.name)
        running = {batch.name: self.running[batch.name].copy()} if goes_on else {}
        said = replace(self, running=running).advance(batch, level, extras)
        if signature(batch) in self.fitted.trained_on:
            said.status[:], said.blame[:] = Status.in_sample.name, -1
        return said

    def add_lab(self, batch: str, sampled: int, value: float, known: int | None = None) -> Receipt:
        """Enters a result, or corrects the one of that sample. By default it is known now."""
        run = self.running.get(batch) or self._fresh()
        if run.start == NEVER:
            kept = run.early[run.early.sampled != sampled]
            at = kept.sampled.searchsorted(sampled)
            new = sampled, sampled if known is None else max(sampled, known), value
            run.early = Lab(*map(np.insert, (kept.sampled, kept.known, kept.values), [at] * 3, new))
            self._keep(batch, run)
            return "waiting"
        if sampled < run.start - self.fitted.reach:
            return "no_readings"
        age = None if known is None else known - run.start
        return self._sensor(run).add_lab(max(sampled - run.start, 0), value, age)

    def withdraw_lab(self, batch: str, sampled: int) -> bool:
        """Forgets the result of that sample, and says whether there was one to forget."""
        if (run := self.running.get(batch)) is None:
            return False
        if run.start == NEVER:
            count, run.early = len(run.early), run.early[run.early.sampled != sampled]
            return len(run.early) < count
        near = sampled >= run.start - self.fitted.reach
        return near and self._sensor(run).withdraw_lab(max(sampled - run.start, 0))

    def end_batch(self, batch: str) -> bool:
        """Forgets the batch, and says whether it was running."""
        return self.running.pop(batch, None) is not None

    def table(self, batch: Trajectory, said: Predictions, axis: TimeAxis) -> pd.DataFrame:
        """The columns of predictions.csv, for the rows that were predicted."""
        start = self.start(batch)
        table = said.table(Readings(batch.times, batch.values, self.blamed, axis.clock))
        table = table.drop(columns="row", errors="ignore")
        table.insert(0, "batch", batch.name)
        table.insert(1 + axis.clock.dated, "age", (batch.times - start) / axis.age_unit)
        earlier = batch.lab[(batch.lab.sampled >= batch.times[0]) | (start == batch.times[0])]
        lab, rows = paired(replace(batch, lab=earlier), self.fitted.reach)
        measured = np.full(len(table), np.nan)
        measured[rows] = lab.values
        return table.assign(measured=measured)

    def aligned(self, data: TrajectorySet) -> dict[str, np.ndarray]:
        """The snapshot's input for each row of these batches."""
        parts, health = [], self.model.health
        for batch in data.batches:
            history, stream = self._fresh().state.history, self._fresh().state.stream
            points = stream.push(batch.ages, self.fitted.inputs.whole(batch))
            assert points is not None
            history.append(points, health.check(points).rows)
            windows = history.windows(history["times"].searchsorted(batch.ages, "right") - 1)
            parts.append((windows * health.scale + health.centre).astype(np.float32))
        return {"readings": np.concatenate(parts)}

    def snapshot(self) -> Snapshot:
        """The sensor before any result of the batch, as a pure function of windows of inputs."""
        return Snapshot.of(self.model, None, 0)

    def export_inputs(self) -> dict[str, np.ndarray]:
        return self.fitted.example.export_inputs()

    def export_metadata(self) -> dict[str, Any]:
        """What a program needs to know to feed the snapshot, and to make an interval."""
        inputs, unit = self.fitted.inputs, "seconds" if self.axis.timed else "units"
        return {
            **self.knowledge.export_metadata,
            "inputs": inputs.names,
            "window": self.grid.window,
            f"step_{unit}": self.grid.step / SECOND,
            f"age_{unit}": inputs.age_unit / SECOND,
            "totalled": [inputs.tags[tag] for tag in inputs.totalled],
            "counted_from_first_row": [inputs.tags[tag] for tag in inputs.counters],
            "floors": inputs.floors.tolist(),
            "factor95": self.fitted.example.export_metadata()["factor95"],
        }

    @property
    def export_scope(self) -> str:
        return (
            "It takes a window of the tags, their running totals and the batch's age, as "
            "Sensor.aligned gives it. The batch's own lab results, the status and the interval's "
            "bounds stay outside it."
        )

    def _course(self, _: np.ndarray, rows: np.ndarray, waits: np.ndarray) -> np.ndarray:
        """While the readings stay as they are, the totals and the age go on growing."""
        inputs, rates = self.fitted.inputs, np.zeros(rows.shape)
        rates[:, -1 - len(inputs.totalled) : -1] = rows[:, inputs.totalled] - inputs.floors
        rates[:, -1] = 1
        return rates[:, None] * (waits / inputs.age_unit)[..., None]

    def _fresh(self) -> RunningBatch:
        example, blank = self.fitted.example, np.full(len(self.conditions), np.nan)
        state = replace(example.state.restarted(0), corrector=example.corrector.copy())
        return RunningBatch(state, self.fitted.inputs.start(), blank)

    def _sensor(self, run: RunningBatch) -> ContinuousSensor:
        return replace(self.fitted.example, state=run.state)

    def _keep(self, name: str, run: RunningBatch) -> None:
        self.running.pop(name, None)
        self.running[name] = run
        if len(self.running) > MOST_RUNNING:
            del self.running[next(iter(self.running))]
