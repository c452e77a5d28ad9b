"""Bayesian search over a model's settings, on data that holds nothing held out."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import sqlalchemy
from optuna.trial import FrozenTrial, TrialState

from softsensor.data.batches import BatchSet
from softsensor.data.record import Record
from softsensor.data.trajectories import TrajectorySet
from softsensor.errors import SoftSensorError
from softsensor.evaluation import trajectories
from softsensor.evaluation.folds import keep_results, make_folds
from softsensor.evaluation.replay import thinned
from softsensor.sensor.batch.fit import training_traces
from softsensor.sensor.batch.options import BatchOptions

Node = dict[str, Any]


def searched_record(record: Record, label_fraction: float) -> Record:
    """The kept labels before the held-out period, with the validation period held out instead."""
    readings = record.readings[: record.readings.times.searchsorted(record.test_start)]
    lab = thinned(record, label_fraction)
    training = readings.times[readings.times < record.validation_start]
    return replace(
        record,
        readings=readings,
        lab=lab[lab.sampled < record.test_start],
        validation_start=int(training[len(training) * 3 // 4]),
        test_start=record.validation_start,
        late_running=None,
        paper=record.paper and searched_record(record.paper, label_fraction),
    )


def searched_batches(
    batches: BatchSet, options: BatchOptions, label_fraction: float
) -> tuple[BatchSet, str]:
    """The batches to search on, and the `batch.validation` that scores the others."""
    traces = training_traces(batches, options)
    folds = make_folds(traces, options)
    if len(folds.held) > 1:  # cross-validation scores every batch, so some must be set aside
        folds = make_folds(traces, replace(options, validation="holdout"))
    kept = [traces[place].batch for place in folds.training(folds.held[0])]
    results = keep_results(np.array([batch.quality for batch in kept]), label_fraction)
    kept = [replace(batch, quality=result) for batch, result in zip(kept, results, strict=True)]
    return replace(batches, batches=tuple(kept)), folds.scheme


def searched_trajectories(
    data: TrajectorySet, options: BatchOptions, label_fraction: float
) -> tuple[TrajectorySet, str]:
    """The same for batches that were sampled as they ran."""
    folds = trajectories.trajectory_folds(data, options)
    if len(folds.held) > 1:
        folds = trajectories.trajectory_folds(data, replace(options, validation="holdout"))
    kept = trajectories.thinned(data, label_fraction).batches
    return replace(data, batches=tuple(kept[place] for place in folds.pool)), folds.scheme


@contextmanager
def open_study(path: Path, identity: str) -> Iterator[optuna.Study]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    url = sqlalchemy.URL.create("sqlite", database=str(path)).render_as_string()
    try:
        study = optuna.create_study(storage=url, study_name="softsensor", load_if_exists=True)
        if study.user_attrs.get("identity", identity) != identity:
            raise SoftSensorError(
                f"{path} holds a search with other settings or data. Choose another out."
            )
        study.set_user_attr("identity", identity)
        yield study
    except (optuna.exceptions.StorageInternalError, sqlalchemy.exc.DBAPIError) as error:
        cause = error.__cause__  # SQLite's own, such as "database or disk is full"
        raise SoftSensorError(f"Cannot use {path}: {getattr(cause, 'orig', cause)}.") from error


def run_trials(
    study: optuna.Study,
    model: Node,
    space: Node,
    score: Callable[[Node], float],
    trials: int,
    seed: int,
) -> Iterator[FrozenTrial]:
    """Goes on until the study has so many trials. The first is the model as it was given."""
    ended = (TrialState.COMPLETE, TrialState.PRUNED)
    while (count := len(study.get_trials(deepcopy=False, states=ended))) < trials:
        study.sampler = optuna.samplers.TPESampler(seed=(seed + count) % 2**32, n_startup_trials=8)
        trial = study.ask()
        settings = _suggested(trial, model, space, "model") if count else model
        trial.set_user_attr("model", settings)
        try:
            study.tell(trial, score(settings))
        except SoftSensorError as error:  # these settings diverge, say
            if not count:
                raise
            trial.set_user_attr("error", str(error))
            study.tell(trial, state=TrialState.PRUNED)
        yield study.trials[trial.number]


def _suggested(trial: optuna.Trial, node: Node, space: Node, where: str) -> Node:
    """Keys of the space that this model lacks, such as a GP's layers, are passed over."""
    node = copy.copy(node)
    for key in sorted(space.keys() & node.keys()):
        name, part = f"{where}.{key}", space[key]
        if "low" not in part:
            node[key] = _suggested(trial, node[key], part, name)
        elif "layers" in part:
            count = trial.suggest_int(f"{name}.layers", *part["layers"])
            node[key] = [_number(trial, f"{name}.{layer}", part) for layer in range(count)]
        else:
            node[key] = _number(trial, name, part)
    return node


def _number(trial: optuna.Trial, name: str, bounds: Node) -> float:
    low, high = bounds["low"], bounds.get("high", 0)
    if not 0 < low <= high:
        raise SoftSensorError(f"The range of {name} needs 0 < low <= high.")
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(name, low, high, log=True)
    return trial.suggest_float(name, low, high, log=True)
