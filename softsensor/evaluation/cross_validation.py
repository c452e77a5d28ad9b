"""Scores a batch model on batches that it has not seen, with everything refitted in each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from softsensor.data.batches import BatchSet
from softsensor.evaluation import batch_details, misses
from softsensor.evaluation.folds import Folds, keep_results, make_folds
from softsensor.evaluation.outcome import Outcome
from softsensor.evaluation.scores import metrics_by, table_metrics
from softsensor.evaluation.verdict.cautions import Trial
from softsensor.models.batch.baselines import SegmentRidge
from softsensor.models.batch.latent import LatentModel
from softsensor.models.task import BatchTask, Fit, Method, fit_many
from softsensor.preprocessing.batch.trace import Trace
from softsensor.sensor.batch.fit import (
    LabelledTraining,
    Training,
    prepare_training,
    training_traces,
)
from softsensor.sensor.batch.options import BatchOptions
from softsensor.sensor.batch.sensor import COLUMNS, BatchSensor

FOLD_VALUES = 2e7  # of the unfolded matrices of the folds that are in memory at once


def evaluate_batches(
    batches: BatchSet,
    method: Method[BatchTask],
    options: BatchOptions | None = None,
    label_fraction: float = 1.0,
    seed: int = 0,
    cache: dict[Any, Any] | None = None,
) -> Outcome:
    """`cache` may be shared by jobs with the same batches."""
    options = options or BatchOptions()
    cache = ({} if cache is None else cache).setdefault(("batches", options), {})
    if "traces" not in cache:
        cache["traces"] = training_traces(batches, options)
    traces = cache["traces"]
    job = _Job(batches, options, traces, label_fraction, seed, cache)
    training = job.labelled(np.arange(len(traces)))
    drifts = bool(training.levels.drift.any())
    folds = make_folds(traces, options, drifts, batches.lab_delay or 0.0)
    shared = options.share_encoder and isinstance(method, LatentModel) and len(folds.held) > 1
    table, sensor, split_sensor = job.score(method, folds, training, shared)

    table["last_lab"] = _last_results(training)[table.index]
    table["last_lab"] = table["last_lab"].fillna(table["mean"])
    trial = Trial(
        batches.target.unit,
        batches=True,
        simulated=batches.simulated,
        notes=(*batches.notes, *sensor.notes),
        label_fraction=label_fraction,
        optimistic=shared,
    )
    more: dict[str, Any] = {"optimistic": shared}
    if folds.scheme == "campaigns":
        campaigns = np.array([trace.batch.campaign for trace in traces])[table.index]
        more["campaigns"] = metrics_by(table, campaigns, trial)
    if any(sensor.grades):
        more["grades"] = metrics_by(table, table["grade"].to_numpy(), trial)
    metrics, lines = table_metrics(table, trial, **more), _one_line_each(table[sensor.column_names])

    details = batch_details.describe(sensor, training, table)
    worst = misses.worst((lines["measured"] - lines["prediction"]).to_numpy())
    readings = training.task.layout.split(torch.from_numpy(training.task.rows))[0].numpy()
    moves = misses.unusual_tags(
        readings, np.unique(table.index)[worst], sensor.inputs, details["parts"]
    )
    details["misses"] = {"lines": worst.tolist(), "moves": moves}
    notes = [_scheme_note(folds, traces)]
    if drifts and batches.lab_delay is None:
        notes.append(
            "lab_delay was not given, so each result counts as known when its batch ends. If the "
            "lab takes longer, give lab_delay, or these scores will be too good."
        )
    return Outcome(
        lines,
        metrics,
        replace(sensor, metrics=metrics),
        split_sensor and replace(split_sensor, metrics=metrics, left_out=sensor.left_out),
        (*notes, *sensor.notes),
        details,
    )


@dataclass(frozen=True, eq=False)
class _Job:
    batches: BatchSet
    options: BatchOptions
    traces: Sequence[Trace]
    label_fraction: float
    seed: int
    cache: dict[Any, Any]

    def results(self, places: np.ndarray) -> np.ndarray:
        results = np.array([self.traces[place].quality for place in places])
        return keep_results(results, self.label_fraction)

    def training(self, places: np.ndarray) -> Training:
        key = places.tobytes()
        if key in self.cache:
            return self.cache[key]
        training = prepare_training(self.batches, self.options, [self.traces[i] for i in places])
        if len(self.cache) * training.prepared.rows.size < FOLD_VALUES:
            self.cache[key] = training
        return training

    def labelled(self, places: np.ndarray) -> LabelledTraining:
        return self.training(places).with_results(self.results(places), self.seed)

    def score(
        self, method: Any, folds: Folds, everything: LabelledTraining, shared: bool
    ) -> tuple[pd.DataFrame, BatchSensor, BatchSensor | None]:
        """The held-out lines, the sensor on all batches, and that at the split if there is one."""
        count = max(1, int(FOLD_VALUES / everything.prepared.rows.size))
        chunks = [folds.held[first:][:count] for first in range(0, len(folds.held), count)]
        tables: list[pd.DataFrame] = []
        tasks, fits = [everything.task], []
        if shared:
            fits, tasks = [method.fit(everything.task)], []
            method = method.with_fitted_encoder(self.labelled(folds.pool).task)
        for chunk in chunks:  # the sensor's own fit joins the first
            trainings = [self._fold(folds, held, shared) for held in chunk]
            found = fit_many(method, [training.task for training in trainings] + tasks)
            fits, tasks = fits + found[len(chunk) :], []
            tables += map(partial(self._lines, folds), trainings, found, chunk)
        split = trainings[0].sensor(found[0]) if len(folds.held) == 1 else None
        return pd.concat(tables), everything.sensor(fits[0]), split

    def _fold(self, folds: Folds, held: np.ndarray, shared: bool) -> LabelledTraining:
        """With a shared encoder, a fold merely hides its lab results."""
        places, pool = folds.training(held), folds.pool
        if not shared:
            return self.labelled(places)
        results = np.full(len(pool), np.nan)
        results[np.isin(pool, places)] = self.results(places)
        return self.training(pool).with_results(results, self.seed)

    def _lines(
        self, folds: Folds, training: LabelledTraining, fit: Fit, held: np.ndarray
    ) -> pd.DataFrame:
        """The held-out predictions, with those of the baselines, indexed by batch."""
        places = np.union1d(folds.waiting, held)
        traces = [self.traces[place] for place in places]
        fed = self.results(places) if folds.in_order else np.full(len(places), np.nan)
        sensor, ridge = map(training.final_sensor, (fit, SegmentRidge().fit(training.task)))
        columns = sensor.columns(traces, fed=fed)
        columns["ridge"] = ridge.columns(traces, fed=fed)["prediction"]
        table = pd.DataFrame(columns | batch_details.coverage(sensor, columns), index=places)
        known = training.used
        results = pd.Series(
            training.results[known], [training.traces[i].batch.grade for i in known]
        )
        for name in ("mean", "median"):  # of the same grade
            by_grade = results.groupby(level=0).agg(name)
            table[name] = table["grade"].map(by_grade).fillna(results.agg(name))
        return table.loc[held]


def _last_results(training: LabelledTraining) -> np.ndarray:
    """For each batch, the last result of its own group that was known when it ended, or NaN."""
    ends, groups, results = training.ends, training.prepared.groups, training.results
    found = np.empty(len(ends))
    for own in (groups == group for group in np.unique(groups)):
        known = np.flatnonzero(own & np.isfinite(results))
        known = known[np.argsort(ends[known], kind="stable")]
        due = np.searchsorted(ends[known] + (training.batches.lab_delay or 0), ends[own], "right")
        found[own] = np.r_[np.nan, results[known]][
            np.minimum(due, ends[known].searchsorted(ends[own]))
        ]
    return found


def _one_line_each(table: pd.DataFrame) -> pd.DataFrame:
    """Leave-two-out predicts a batch many times; its line has their mean and usual status."""
    table = table.sort_index(kind="stable")
    if table.index.has_duplicates:
        rules: dict[str, Any] = dict.fromkeys(table, "first") | dict.fromkeys(COLUMNS[1:], "mean")
        rules |= dict.fromkeys(["status", "suspects"], lambda values: values.mode().iloc[0])
        table = table.groupby(level=0).agg(rules)
    return table.reset_index(drop=True)


def _scheme_note(folds: Folds, traces: Sequence[Trace]) -> str:
    pool = f"{len(folds.pool)} batches"
    if len(folds.pool) < len(traces):
        pool = f"the {pool} of campaign {traces[0].batch.campaign}"
    return {
        "campaigns": f"Trained on {pool}, and scored on the {len(folds.held[0])} later ones.",
        "holdout": f"Trained on the first {len(folds.pool)} batches, and scored on the rest "
        "in the order in which they ran.",
        "kfold": f"Scored by {len(folds.held)}-fold cross-validation on {pool}.",
        "leave_two_out": f"Scored over all {len(folds.held)} ways to leave two out of {pool}. "
        "A batch's line shows the mean of its predictions.",
    }[folds.scheme]
