"""Fits a batch sensor: alignment, scaling, the model, its calibration and the early stages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from softsensor.data.batches import BatchSet
from softsensor.errors import SoftSensorError
from softsensor.models.batch.auto import BatchAuto
from softsensor.models.task import BatchTask, Fit, Method
from softsensor.preprocessing.batch.alignment import Alignment, fit_alignment
from softsensor.preprocessing.batch.trace import Trace, read_traces
from softsensor.preprocessing.target import TargetScale, fit_target_scale
from softsensor.sensor.batch.ending import fit_ending
from softsensor.sensor.batch.options import BatchOptions
from softsensor.sensor.batch.sensor import BatchSensor, input_means
from softsensor.sensor.batch.stage import Prepared, calibrate, prepare, unfolded
from softsensor.sensor.batch.typos import find_batch_typos

EARLY_MODEL = BatchAuto(draws=6)
LEAST_RESULTS = 4
MOST_BATCHES = 5000
MOST_VALUES = 2e8  # batches x steps x tags, once aligned


@dataclass(frozen=True, eq=False)
class Training:
    """The training batches with all that needs no lab result, so that fits can share it."""

    batches: BatchSet  # for its names and units
    options: BatchOptions
    traces: Sequence[Trace]
    alignment: Alignment
    prepared: Prepared

    def with_results(self, results: np.ndarray, seed: int) -> "LabelledTraining":
        """`results` has one for each batch, or NaN. Typos are left out."""
        check_results(results)
        target, layout = self.batches.target, self.prepared.inputs.scaling.layout
        used = np.isfinite(results)
        used &= ~find_batch_typos(self.prepared, results, fit_target_scale(target, results[used]))
        scale = fit_target_scale(target, results[used])
        labels = np.where(used, scale.forward(results), np.nan)
        task = BatchTask(self.prepared.rows, labels, layout, seed, self.options.screening)
        return LabelledTraining(**vars(self), results=results, task=task, scale=scale)


@dataclass(frozen=True, eq=False)
class LabelledTraining(Training):
    """Gives a model its task, and makes a sensor of the model's fit."""

    results: np.ndarray
    task: BatchTask
    scale: TargetScale

    def final_sensor(self, fit: Fit) -> BatchSensor:
        """A sensor for finished batches only, which is all that a fold needs."""
        left_out = np.flatnonzero(np.isfinite(self.results) & np.isnan(self.task.labels)).tolist()
        return BatchSensor(
            self.batches.tags,
            self.batches.conditions,
            self.scale,
            self.alignment,
            calibrate(self.prepared, self.task.labels, fit),
            typos=tuple(self.traces[index].batch.name for index in left_out),
            shares=fit.shares,
        )

    def sensor(self, fit: Fit) -> BatchSensor:
        sensor, task = self.final_sensor(fit), self.task
        early = []
        marks = np.linspace(0, task.layout.steps, self.options.early_stages + 2).round().astype(int)
        for steps in np.unique(marks)[1:-1]:
            rows, layout = unfolded(self.alignment, self.traces, steps)
            prepared = prepare(rows, layout)
            fit = EARLY_MODEL.fit(replace(task, rows=prepared.rows, layout=layout))
            early.append(calibrate(prepared, task.labels, fit))

        means = input_means(sensor.final, torch.from_numpy(task.rows))
        return replace(
            sensor,
            early=tuple(early),
            ending=fit_ending(self.alignment, self.traces, self.prepared.inputs.scaling),
            least_skill=self.options.least_skill,
            in_sample={self.traces[i].batch.name: means[i].tolist() for i in task.labelled},
            sampling=float(np.median([np.median(np.diff(trace.times)) for trace in self.traces])),
            units=self.batches.units,
            file_options=self.batches.file_options,
            left_out=self._left_out(),
        )

    def _left_out(self) -> tuple[str, ...]:
        names = [trace.batch.name for trace in self.traces]
        unlabelled = {b.name for b in self.batches.batches if not np.isfinite(b.quality)}
        cases = {
            "Left out as unfinished, with no lab result": sorted(unlabelled - set(names)),
            "Absurd readings were treated as gaps in training, in batch": [
                names[place] for place in self.prepared.spiked
            ],
        }
        return tuple(f"{cause}: {', '.join(found)}." for cause, found in cases.items() if found)


def fit_batch_sensor(
    method: Method[BatchTask], batches: BatchSet, options: BatchOptions | None = None, seed: int = 0
) -> BatchSensor:
    options = options or BatchOptions()
    traces = training_traces(batches, options)
    results = np.array([trace.quality for trace in traces])
    training = prepare_training(batches, options, traces).with_results(results, seed)
    return training.sensor(method.fit(training.task))


def training_traces(batches: BatchSet, options: BatchOptions) -> list[Trace]:
    """All but the batches that are still running."""
    if len(batches.batches) > MOST_BATCHES:
        raise SoftSensorError(
            f"There are {len(batches.batches):,} batches, and the limit is {MOST_BATCHES:,}. "
            "Train on the latest ones, and check that batch_id names the right column."
        )
    traces = read_traces(batches)
    check_results(np.array([trace.quality for trace in traces]))
    steps = min(options.steps, max(len(trace.times) for trace in traces))
    if len(traces) * steps * len(batches.tags) > MOST_VALUES:
        raise SoftSensorError(
            f"{len(traces):,} batches of {steps:,} steps and {len(batches.tags):,} tags pass the "
            f"limit of {MOST_VALUES:,.0f} values. Lower batch.steps, or use fewer tags."
        )
    labelled = [trace for trace in traces if np.isfinite(trace.quality)]
    if len(labelled) == len(traces):
        return traces
    known = prepare_training(batches, options, labelled)
    ending = fit_ending(known.alignment, labelled, known.prepared.inputs.scaling)
    return [t for t in traces if np.isfinite(t.quality) or ending.has_ended(known.alignment, t)]


def prepare_training(batches: BatchSet, options: BatchOptions, traces: Sequence[Trace]) -> Training:
    by = options.alignment
    if by == "auto":
        phased = all(batch.phases is not None for batch in batches.batches)
        by = "indicator" if batches.indicator else "phase" if phased else "time"
    indicator = None
    if by == "indicator":
        if batches.indicator not in batches.tags:
            raise SoftSensorError("Aligning by an indicator needs its tag. Give indicator=TAG.")
        indicator = batches.tags.index(batches.indicator)
    alignment = fit_alignment(traces, options.steps, by == "phase", indicator)
    return Training(batches, options, traces, alignment, prepare(*unfolded(alignment, traces)))


def check_results(results: np.ndarray) -> None:
    count = int(np.isfinite(results).sum())
    if count < LEAST_RESULTS:
        raise SoftSensorError(
            f"Training needs lab results for at least {LEAST_RESULTS} batches, besides any that "
            f"are held out, and has {count}. Add batches, or raise label_fraction."
        )
