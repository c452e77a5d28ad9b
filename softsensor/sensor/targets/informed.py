"""A continuous sensor whose inputs include the estimate of a more often measured quality."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from softsensor.data.record import Lab, Target
from softsensor.preprocessing.target import TargetScale
from softsensor.sensor.continuous import ContinuousSensor, Levels, checked_levels
from softsensor.sensor.explanation.extras import Extras
from softsensor.sensor.explanation.sources import SourcePath
from softsensor.sensor.predictions import Predictions
from softsensor.sensor.snapshot import Snapshot
from softsensor.storage import Stored

_ROWS = 1024  # at once: few enough for the history to hold all their points
_BAD_READINGS = ("off", "input_missing", "input_stuck")  # under these, a source's model is unsound
_BAD_RESULTS = ("lab_overdue", "degraded")  # and under these its correction


@dataclass(eq=False)
class Source(Stored, id="source"):
    """A sensor of the other quality, which gives one or two inputs on its model's scale.

    The first is its model's estimate from the readings. The second is its lab correction, which
    shows what the readings miss, and holds only results that are known by then.
    """

    sensor: ContinuousSensor
    corrects: bool = True  # whether the second is an input

    @property
    def inputs(self) -> tuple[str, ...]:
        name = self.sensor.target.name
        return (f"{name} estimate", f"{name} lab correction")[: 1 + self.corrects]

    def advance(
        self,
        times: np.ndarray,
        values: np.ndarray,
        grades: np.ndarray | None,
        path: SourcePath | None = None,
    ) -> tuple[np.ndarray, Predictions]:
        """The inputs for these rows, with NaN where they are unsound, and its own predictions."""
        sensor, parts = self.sensor, []
        inputs = np.empty((len(times), 2))
        for first in range(0, len(times), _ROWS):
            rows = slice(first, first + _ROWS)
            own = None if grades is None else grades[rows]
            parts.append(sensor.advance(times[rows], values[rows], grades=own, extras=path))
            points = sensor.history["times"].searchsorted(times[rows], "right") - 1
            inputs[rows, 0] = sensor.model.at(sensor.history, points).mean
            inputs[rows, 1] = sensor.history["predicted"][points, 0] - inputs[rows, 0]
        said = Predictions.join(parts, 1)
        inputs[_has(said, _BAD_READINGS) | np.isnan(values).all(axis=1)] = np.nan
        inputs[_has(said, _BAD_RESULTS), 1] = np.nan
        return inputs[:, : len(self.inputs)], said

    def restarted(self, time: int) -> Self:
        """The results that wait stay, since `predict` hands them over before it restarts."""
        sensor = self.sensor.restarted(time)
        sensor.corrector.expect(self.sensor.corrector.waiting)
        return replace(self, sensor=sensor)


@dataclass(eq=False)
class InformedSensor(ContinuousSensor, id="informed_sensor"):
    """It takes the plant's tags alone. Results of a source's quality go to that source's sensor."""

    sources: tuple[Source, ...] = ()
    # How much more the sensor errs without the sources' results, as a variance in plant units.
    open_loop_variance: float = 0.0

    @property
    def tags(self) -> tuple[str, ...]:
        return self.sources[0].sensor.tags

    @property
    def inner(self) -> ContinuousSensor:
        """The same sensor and state, with the sources' inputs among its tags."""
        return ContinuousSensor(self.fitted, self.state, self.clock, self.metrics)

    def copy(self) -> Self:
        sources = tuple(replace(each, sensor=each.sensor.copy()) for each in self.sources)
        return replace(super().copy(), sources=sources)

    def restarted(self, time: int) -> Self:
        sources = tuple(each.restarted(time) for each in self.sources)
        return replace(super().restarted(time), sources=sources)

    def advance(
        self,
        times: np.ndarray,
        values: np.ndarray,
        lab: Lab | None = None,
        level: Levels = 0.95,
        grades: np.ndarray | None = None,
        extras: Extras | None = None,
    ) -> Predictions:
        checked_levels(level)  # before any source moves on
        path = SourcePath.until(extras.ahead, self.grid) if extras and extras.ahead else None
        given = [source.advance(times, values, grades, path) for source in self.sources]
        if extras and path and len(times):
            # An unsound input has a stand-in, which is held as any reading is.
            paths = [
                own.extras["path"][..., : now.shape[1]] + 0 * now[:, None] for now, own in given
            ]
            extras = replace(extras, course=path.course_of(times, np.dstack(paths), len(self.tags)))
        widened = np.hstack([values, *(inputs for inputs, _ in given)])
        said = self.inner.advance(times, widened, lab, level, grades, extras)
        self._trace_blame(said, [own for _, own in given])
        return said

    def _trace_blame(self, said: Predictions, of_sources: Sequence[Predictions]) -> None:
        """Where a source's input is to blame, the row gets that source's own status and blame."""
        first, top = len(self.tags), said.blame[:, 0].copy()
        if said.blame.max(initial=-1) < first:
            return
        added = len(self.fitted.tags) - first
        said.blame[(said.blame >= first) & (said.blame < first + added)] = -1
        said.blame[said.blame >= first] -= added  # derived tags come after the sources' inputs
        said.blame[:] = np.take_along_axis(said.blame, (said.blame < 0).argsort(stable=True), 1)
        for source, own in zip(self.sources, of_sources, strict=True):
            blamed = (top >= first) & (top < (first := first + len(source.inputs)))
            said.status[blamed] = "outside_training"
            blamed &= _has(own, (*_BAD_READINGS[1:], *_BAD_RESULTS, "outside_training"))
            said.status[blamed], said.blame[blamed] = own.status[blamed], own.blame[blamed]

    def tags_that_matter(self) -> np.ndarray:
        through = [source.sensor.tags_that_matter() for source in self.sources]
        return np.any([super().tags_that_matter()[: len(self.tags)], *through], axis=0)

    def snapshot(self) -> Any:
        inputs = []
        for source in self.sources:
            own = source.sensor.snapshot()
            own = replace(own, model=replace(own.model, scale=TargetScale(Target(""))))
            tensors = {name: each for name, each in own.tensors.items() if name != "correction"}
            inputs.append((replace(own, tensors=tensors), own if source.corrects else None))
        return InformedSnapshot(
            self.inner.snapshot(), inputs, self.grid.window, self.open_loop_variance
        )

    def export_inputs(self) -> dict[str, np.ndarray]:
        inputs = self.sources[0].sensor.export_inputs()
        return {name: np.hstack([rows[:, :0:-1], rows]) for name, rows in inputs.items()}

    def export_metadata(self) -> dict[str, Any]:
        return super().export_metadata() | {"window": 2 * self.grid.window - 1}


@dataclass(frozen=True, eq=False)
class InformedSnapshot:
    """It takes 2 window - 1 rows, so that each of the last `window` has a source's whole window."""

    own: Snapshot
    sources: list[tuple[Snapshot, Snapshot | None]]  # without the lab correction, and with it
    window: int
    variance: float

    def __call__(self, readings: Tensor, *grade: Tensor) -> tuple[Tensor, Tensor]:
        rows = torch.arange(self.window)
        windows = [
            each.index_select(1, (rows[:, None] + rows).flatten()).reshape(
                -1, self.window, *each.shape[2:]
            )
            for each in (readings, *grade)
        ]
        inputs = []
        for model, corrected in self.sources:
            inputs.append(model(*windows)[0])
            if corrected:
                inputs.append(corrected(*windows)[0] - inputs[-1])
        added = torch.stack(inputs, dim=1).reshape(-1, self.window, len(inputs))
        readings, *last = (each[:, self.window - 1 :] for each in (readings, *grade))
        mean, std = self.own(torch.cat([readings, added], dim=2), *last)
        return mean, (std**2 + self.variance).sqrt()


def _has(said: Predictions, statuses: Sequence[str]) -> np.ndarray:
    return np.any([said.status == status for status in statuses], axis=0)
