"""Fits a batch sensor: alignment, scaling, the model, its calibration and the early stages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from softsensor.data.batches import BatchSet
from softsensor.data.knowledge.derived import check_usable
from softsensor.errors import SoftSensorError
from softsensor.models.batch.auto import BatchAuto, QuickBlend
from softsensor.models.task import BatchTask, Fit, Method
from softsensor.preprocessing.batch.alignment import Alignment, fit_alignment
from softsensor.preprocessing.batch.groups import find_groups
from softsensor.preprocessing.batch.trace import Trace, read_traces
from softsensor.preprocessing.target import TargetScale, fit_target_scale
from softsensor.sensor.batch.ending import fit_endings, has_ended, longest_silence
from softsensor.sensor.batch.inputs import Prepared, prepare, unfolded
from softsensor.sensor.batch.options import BatchOptions
from softsensor.sensor.batch.run_to_run.drift import ResultSeries
from softsensor.sensor.batch.run_to_run.levels import Levels, fit_feedback, fit_levels
from softsensor.sensor.batch.sensor import BatchSensor, input_means
from softsensor.sensor.batch.stage import Stage, calibrate
from softsensor.sensor.batch.typos import find_batch_typos

EARLY_MODEL = BatchAuto(draws=6)
# Of many batches, the early stages see the latest ones with a result, and of each group.
EARLY_BATCHES, EARLY_OF_GROUP = 400, 30
CONFUSION = 0.1  # variance that an early stage may add by taking one recipe for another
LEAST_RESULTS = 4
# Unless batch.steps says, a large set gets fewer steps: `auto` looks at 16 stretches at most.
USUAL_VALUES, USUAL_STEPS = 2e6, (48, 200)
MOST_GRADES = 100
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
    grades: np.ndarray  # of each batch: its number among the sorted names

    @property
    def ends(self) -> np.ndarray:
        return np.array([trace.end for trace in self.traces], float)

    def with_results(self, results: np.ndarray, seed: int) -> "LabelledTraining":
        """`results` has one for each batch, or NaN. Typos are left out."""
        check_results(results)
        groups = self.prepared.groups.max() + 1
        if groups > self.grades.max() + 1 and np.isfinite(results).sum() < LEAST_RESULTS * groups:
            merged = prepare(*unfolded(self.alignment, self.traces), self.grades, self.grades)
            return replace(self, prepared=merged).with_results(results, seed)  # too few for recipes
        target, used = self.batches.target, np.isfinite(results)
        used &= ~find_batch_typos(self.prepared, results, fit_target_scale(target, results[used]))
        scale = fit_target_scale(target, results[used])
        labels = np.where(used, scale.forward(results), np.nan)
        levels = fit_levels(self.prepared, self.ends, labels, self.batches.in_order)
        scale = replace(scale, scale=scale.scale * levels.unit)
        departures = labels / levels.unit - levels.means[self.prepared.groups]
        return LabelledTraining(
            **vars(self),
            results=results,
            scale=scale,
            levels=levels,
            departures=departures,
            seed=seed,
        )


@dataclass(frozen=True, eq=False)
class LabelledTraining(Training):
    """Gives a model its task, and makes a sensor of the model's fit."""

    results: np.ndarray
    scale: TargetScale
    levels: Levels
    departures: np.ndarray  # of the results from their groups' levels; NaN for a typo too
    seed: int

    @property
    def used(self) -> np.ndarray:
        """The batches whose results are used."""
        return np.flatnonzero(np.isfinite(self.departures))

    @cached_property
    def task(self) -> BatchTask:
        return self._task(self.prepared, np.arange(len(self.traces)))

    def _task(self, prepared: Prepared, places: np.ndarray) -> BatchTask:
        """Its labels are without the groups' levels and the drift."""
        labels, centres = self.departures - self.levels.drift, self.levels.centres(prepared, places)
        labels[self.levels.pivots] = np.nan
        check_results(labels, " and one of each grade" * bool(len(self.levels.pivots)))
        rows = prepared.rows - centres[prepared.groups] if centres.any() else prepared.rows
        layout = prepared.inputs.scaling.layout
        return BatchTask(rows, labels[places], layout, self.seed, self.options.screening)

    def final_sensor(self, fit: Fit) -> BatchSensor:
        """A sensor for finished batches only, which is all that a fold needs."""
        prepared, pivots, ends = self.prepared, self.levels.pivots, self.ends
        centres = self.levels.centres(prepared, np.arange(len(ends)))
        stage, held_out = calibrate(prepared, self.task, fit, centres)
        residuals = self.departures.copy()
        residuals[self.task.labelled] -= held_out
        if len(pivots):
            rows, groups = map(torch.from_numpy, (prepared.rows[pivots], prepared.groups[pivots]))
            residuals[pivots] -= stage(rows, groups)[0].numpy()
        order = self.used[np.argsort(ends[self.used], kind="stable")]
        results = ResultSeries(ends[order], prepared.groups[order], residuals[order])
        feedback, stage = fit_feedback(
            self.levels, results, stage, self.batches, float(ends.max()), fit.residual is None
        )
        left_out = np.flatnonzero(np.isfinite(self.results) & np.isnan(residuals)).tolist()
        return BatchSensor(
            self.batches.tags,
            self.batches.conditions,
            self.scale,
            self.alignment,
            stage,
            typos=tuple(self.traces[index].batch.name for index in left_out),
            shares=fit.shares,
            grades=tuple(sorted({trace.batch.grade for trace in self.traces})),
            feedback=feedback,
            knowledge=self.batches.knowledge,
        )

    def sensor(self, fit: Fit) -> BatchSensor:
        sensor, task = self.final_sensor(fit), self.task
        marks = np.linspace(0, task.layout.steps, self.options.early_stages + 2).round().astype(int)
        means = input_means(sensor.final, torch.from_numpy(self.prepared.rows))
        return replace(
            sensor,
            early=tuple(self._early_stage(steps) for steps in np.unique(marks)[1:-1]),
            endings=fit_endings(self.alignment, self.traces, self.prepared),
            silence=longest_silence(self.traces),
            least_skill=self.options.least_skill,
            in_sample={self.traces[i].batch.name: means[i].tolist() for i in self.used},
            sampling=float(np.median([np.median(np.diff(trace.times)) for trace in self.traces])),
            units=self.batches.units,
            file_options=self.batches.file_options,
            left_out=self._left_out(),
        )

    def _early_stage(self, steps: int) -> Stage:
        groups, places = self.prepared.groups, np.arange(len(self.traces))
        if len(places) > EARLY_BATCHES:
            latest = [places[groups == group][-EARLY_OF_GROUP:] for group in np.unique(groups)]
            places = np.union1d(self.task.labelled[-EARLY_BATCHES:], np.concatenate(latest))
        rows, layout = unfolded(self.alignment, [self.traces[at] for at in places.tolist()], steps)
        prepared = prepare(rows, layout, groups[places], self.grades[places])
        task, levels = self._task(prepared, places), self.levels
        model = QuickBlend() if len(self.task.labelled) > EARLY_BATCHES else EARLY_MODEL
        stage, _ = calibrate(prepared, task, model.fit(task), levels.centres(prepared, places))
        _, told = prepared.inputs.centred(rows, torch.from_numpy(self.grades[places]))
        if np.mean((levels.means[told.numpy()] - levels.means[prepared.groups]) ** 2) > CONFUSION:
            return replace(stage, skill=-1.0)
        return stage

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
    grades = len({batch.grade for batch in batches.batches})
    if grades > min(MOST_GRADES, max(1, len(batches.batches) / 2)):
        raise SoftSensorError(
            f"There are {grades:,} grades in {len(batches.batches):,} batches. A sensor takes up "
            f"to {MOST_GRADES}, with two batches each on average. Check that grade names the right "
            "column, or name a measured quantity with conditions."
        )
    traces = read_traces(batches)
    if wanted := batches.knowledge.wanted:
        low, high = (of.reduce([of.reduce(t.values) for t in traces]) for of in (np.fmin, np.fmax))
        check_usable(batches.inputs, high > low, wanted)
    check_results(np.array([trace.quality for trace in traces]))
    steps = min(_most_steps(batches, options), max(len(trace.times) for trace in traces))
    if len(traces) * steps * len(batches.inputs) > MOST_VALUES:
        raise SoftSensorError(
            f"{len(traces):,} batches of {steps:,} steps and {len(batches.inputs):,} tags pass the "
            f"limit of {MOST_VALUES:,.0f} values. Lower batch.steps, or use fewer tags."
        )
    labelled = [trace for trace in traces if np.isfinite(trace.quality)]
    if len(labelled) == len(traces):
        return traces
    labelled = labelled[:: -(-len(labelled) // EARLY_BATCHES)]
    known = prepare_training(batches, options, labelled)
    endings = fit_endings(known.alignment, labelled, known.prepared)
    return [t for t in traces if np.isfinite(t.quality) or has_ended(endings, known.alignment, t)]


def prepare_training(batches: BatchSet, options: BatchOptions, traces: Sequence[Trace]) -> Training:
    by = options.alignment
    if by == "auto":
        phased = all(batch.phases is not None for batch in batches.batches)
        by = "indicator" if batches.indicator else "phase" if phased else "time"
    indicator = None
    if by == "indicator":
        if batches.indicator not in batches.inputs:
            raise SoftSensorError("Aligning by an indicator needs its tag. Give indicator=TAG.")
        indicator = batches.inputs.index(batches.indicator)
    alignment = fit_alignment(traces, _most_steps(batches, options), by == "phase", indicator)
    rows, layout = unfolded(alignment, traces)
    grades = np.unique([trace.batch.grade for trace in traces], return_inverse=True)[1]
    prepared = prepare(rows, layout, find_groups(rows, layout, grades), grades)
    return Training(batches, options, traces, alignment, prepared, grades)


def _most_steps(batches: BatchSet, options: BatchOptions) -> int:
    affordable = USUAL_VALUES / (len(batches.batches) * len(batches.inputs))
    return options.steps or int(np.clip(affordable, *USUAL_STEPS))


def check_results(results: np.ndarray, also: str = "") -> None:
    count = int(np.isfinite(results).sum())
    if count < LEAST_RESULTS:
        raise SoftSensorError(
            f"Training needs lab results for at least {LEAST_RESULTS} batches, besides any that "
            f"are held out{also}, and has {count}. Add batches, or raise label_fraction."
        )
