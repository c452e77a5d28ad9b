"""A fitted batch sensor: raw batches in, finished or running; predictions with intervals out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from softsensor.data.batches import BatchSet
from softsensor.data.record import Target
from softsensor.errors import SoftSensorError
from softsensor.preprocessing.batch.alignment import Alignment
from softsensor.preprocessing.batch.trace import Trace, read_traces
from softsensor.preprocessing.batch.unfolding import unfold
from softsensor.preprocessing.target import TargetScale
from softsensor.sensor.batch.ending import Ending
from softsensor.sensor.batch.stage import Estimate, Stage, unfolded
from softsensor.sensor.quantiles import check_level, interval_factor, student_t
from softsensor.storage import Stored

COLUMNS = ["batch", "measured", "prediction", "std", "lower", "upper", "status"]
COLUMNS += ["progress", "suspects"]
STEADY_TAIL = 5  # errors beyond a quantile; with fewer, it may be far too low by chance
SAME_BATCH = 0.1  # spreads, in the mean of each input


@dataclass(frozen=True, eq=False)
class BatchSnapshot:
    """The sensor for finished batches, as plain tensor operations."""

    stage: Stage
    scale: TargetScale

    def __call__(self, trajectories: Tensor, extras: Tensor) -> tuple[Tensor, Tensor]:
        """The prediction and its std in plant units, from what `BatchSensor.aligned` gives."""
        rows = unfold(trajectories.double(), extras.double())
        mean, variance, _ = self.stage(self.stage.inputs.scaling(rows))
        return self.scale.back(mean), self.scale.back_std(mean, variance.sqrt())


@dataclass(frozen=True, eq=False)
class BatchSensor(Stored, id="batch_sensor"):
    tags: tuple[str, ...]
    conditions: tuple[str, ...]
    scale: TargetScale
    alignment: Alignment
    final: Stage
    early: tuple[Stage, ...] = ()  # in order of progress
    ending: Ending | None = None  # None: every batch counts as finished
    least_skill: float = 0.0
    in_sample: dict[str, list[float]] = field(default_factory=dict)  # each input's mean, by batch
    typos: tuple[str, ...] = ()  # the batches whose lab results were left out
    shares: dict[str, float] = field(default_factory=dict)  # the shares of a blend's members
    sampling: float = 1.0  # the usual time between readings
    units: dict[str, str] = field(default_factory=dict)
    file_options: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()  # sentences on readings that training did not use

    @property
    def target(self) -> Target:
        return self.scale.target

    @property
    def extras(self) -> list[str]:
        return [*self.conditions, *(f"duration of {part}" for part in self.alignment.part_names)]

    @property
    def active(self) -> tuple[Stage, ...]:
        """The early stages from which on the cross-validated skill stays high enough."""
        weak = [index for index, stage in enumerate(self.early) if stage.skill < self.least_skill]
        return self.early[max(weak, default=-1) + 1 :]

    @property
    def notes(self) -> tuple[str, ...]:
        """What a user should know about the fit."""
        lines = list(self.left_out)
        if self.typos:
            lines.append(
                "Left out of training as probably mistyped, since the readings cannot explain it: "
                f"the lab result of batch {', '.join(self.typos)}. Scores still count it."
            )
        shares = sorted(self.shares.items(), key=lambda item: -item[1])
        if relied := [f"{name} {share:.0%}" for name, share in shares if share >= 0.005]:
            lines.append(f"The sensor relies on: {', '.join(relied)}.")
        if self.active:
            start = self.active[0].steps / self.final.steps
            lines.append(f"A running batch can be predicted from {start:.0%} of its course.")
        elif self.early:
            lines.append("A running batch gets no prediction: no early stage has enough skill.")
        return tuple(lines)

    def predict(
        self, batches: BatchSet, level: float = 0.95, finished: bool | None = None
    ) -> pd.DataFrame:
        """One line a batch. Unless told, it works out which batches have `finished`."""
        return pd.DataFrame(self.columns(self._traces(batches), level, finished))[COLUMNS]

    def snapshot(self) -> BatchSnapshot:
        return BatchSnapshot(self.final, self.scale)

    def export_inputs(self) -> dict[str, np.ndarray]:
        """Examples of the snapshot's inputs, by name: a few of the training batches."""
        scaling, donors = self.final.inputs.scaling, self.final.inputs.donors
        return self._named(scaling.mean + donors * scaling.scale.nan_to_num(posinf=0.0))

    def export_metadata(self) -> dict[str, Any]:
        """What a program needs to know to feed the snapshot, and to make an interval."""
        return {
            "steps": self.final.steps,
            "extras": self.extras,
            "parts": self.alignment.part_names,
            "part_steps": self.alignment.steps.tolist(),
            "factor95": float(self.interval_factor(0.95)[0]),
        }

    @property
    def export_scope(self) -> str:
        return (
            "It takes finished batches. Alignment, the filling of gaps, early predictions, the "
            "status and the interval's bounds stay outside it."
        )

    def aligned(self, batches: BatchSet) -> dict[str, np.ndarray]:
        """Finished batches as the snapshot's inputs, with their gaps filled."""
        rows, _ = unfolded(self.alignment, self._traces(batches))
        return self._named(self.final.inputs.scaling.fill(rows))

    def _named(self, rows: Tensor) -> dict[str, np.ndarray]:
        """Cases x steps x tags, and cases x extras."""
        readings, extras = self.final.inputs.scaling.layout.split(rows.double())
        return {"readings": readings.numpy(), "extras": extras.numpy()}

    def scaled(self, traces: Sequence[Trace]) -> Tensor:
        """Finished batches as the model sees them."""
        scaling = self.final.inputs.scaling
        return scaling(scaling.fill(unfolded(self.alignment, traces)[0]))

    def columns(
        self, traces: Sequence[Trace], level: float = 0.95, finished: bool | None = True
    ) -> dict[str, Any]:
        """Those of `predict`, the model's own `raw_std`, and the standardised mean and std."""
        check_level(level)
        steps = np.array([self._steps_behind(trace, finished) for trace in traces])
        whole = np.isinf(steps)
        stages = np.searchsorted([stage.steps for stage in self.active], steps, "right") - 1
        stages[whole] = len(self.active)

        mean, std, raw = np.zeros((3, len(traces)))
        status, suspects = np.full((2, len(traces)), "", dtype=object)
        names = np.array([*self.tags, *self.extras], dtype=object)
        for stage in np.unique(stages):
            cases = np.flatnonzero(stages == stage).tolist()
            found = self._estimate([traces[case] for case in cases], stage)
            mean[cases], std[cases], raw[cases] = found.mean, found.std, found.raw_std
            status[cases] = found.status
            suspects[cases] = ["; ".join(names[np.flatnonzero(row)][:5]) for row in found.blamed]

        factor, few = self.interval_factor(level)
        status[(status == "ok") & few] = "few_labels"
        return {
            "batch": [trace.batch.name for trace in traces],
            "measured": np.array([trace.quality for trace in traces]),
            "prediction": self.scale.back(mean),
            "std": self.scale.back_std(mean, std),
            "lower": self.scale.back(mean - factor * std),
            "upper": self.scale.back(mean + factor * std),
            "status": status,
            "progress": np.where(whole, 1, np.minimum(steps / self.final.steps, 0.99)),
            "suspects": suspects,
            "raw_std": self.scale.back_std(mean, raw),
            "scaled_mean": mean,
            "scaled_std": std,
        }

    def interval_factor(self, level: float) -> tuple[float, bool]:
        """The half-width of the interval in standard deviations, and whether labels are few."""
        scores = self.final.scores
        factor, few = interval_factor(scores, level)
        if len(scores) * (1 - level) < STEADY_TAIL:
            factor = max(factor, student_t(level, len(scores) - 1))
        return factor, few

    def _traces(self, batches: BatchSet) -> list[Trace]:
        """With the inputs matched by name."""
        tags = _places("tag", self.tags, batches.tags)
        conditions = _places("initial condition", self.conditions, batches.conditions)
        if batches.tags != self.tags or batches.conditions != self.conditions:
            matched = tuple(
                replace(
                    batch, values=batch.values[:, tags], conditions=batch.conditions[conditions]
                )
                for batch in batches.batches
            )
            batches = replace(batches, batches=matched)
        return read_traces(batches)

    def _steps_behind(self, trace: Trace, finished: bool | None) -> float:
        """Infinite for a finished batch."""
        if finished is None:
            finished = self.ending is None or self.ending.has_ended(self.alignment, trace)
        return np.inf if finished else self.alignment.progress(trace)

    def _estimate(self, traces: Sequence[Trace], place: int) -> Estimate:
        """`place` is that of an active stage; one past them for finished batches; or -1."""
        if place == len(self.active):
            found = self.final.estimate(unfolded(self.alignment, traces)[0])
            seen = [self._was_trained_on(trace) for trace in traces]
            return replace(found, status=np.where(seen, "in_sample", found.status))

        # The interval of a running batch is no narrower than that of any later stage.
        later = max(stage.spread for stage in (*self.active[max(place, 0) :], self.final))
        if place < 0:
            spread = np.full(len(traces), max(later, self._constant_spread))
            status = np.full(len(traces), "too_early")
            return Estimate(0 * spread, spread, spread, status, np.empty((len(traces), 0)))
        stage = self.active[place]
        found = stage.estimate(unfolded(self.alignment, traces, stage.steps)[0])
        std = np.sqrt(found.std**2 + later**2 - stage.spread**2)
        withheld = found.status == "outside_training"
        std = np.where(withheld, np.hypot(std, self._constant_spread), std)
        return replace(found, mean=np.where(withheld, 0, found.mean), std=std)

    @property
    def _constant_spread(self) -> float:
        """The held-out error of the mean of standardised results."""
        return len(self.final.scores) / (len(self.final.scores) - 1)

    def _was_trained_on(self, trace: Trace) -> bool:
        """A new batch may carry an old name, so the readings must agree too."""
        means = self.in_sample.get(trace.batch.name)
        return means is not None and np.allclose(
            input_means(self.final, self.scaled([trace])), means, 0, SAME_BATCH
        )


def input_means(stage: Stage, scaled: Tensor) -> np.ndarray:
    readings, extras = stage.inputs.scaling.layout.split(scaled)
    return torch.cat([readings.mean(dim=1), extras], dim=1).numpy()


def _places(kind: str, needed: Sequence[str], given: Sequence[str]) -> list[int]:
    if absent := [name for name in needed if name not in given]:
        raise SoftSensorError(
            f"The sensor needs the {kind} {', '.join(map(repr, absent))}, which the batches lack. "
            "Add that column. It may be empty, which widens the interval."
        )
    return [given.index(name) for name in needed]
