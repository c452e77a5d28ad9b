"""Scores the quality during a batch, by running sensors over whole batches that they never saw."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from softsensor.data.trajectories import Trajectory, TrajectorySet
from softsensor.errors import SoftSensorError
from softsensor.evaluation.folds import Folds, split_batches
from softsensor.evaluation.labels import kept_labels
from softsensor.evaluation.metrics import BASELINES, rmse, score
from softsensor.evaluation.outcome import Outcome
from softsensor.evaluation.protocol import Protocol
from softsensor.evaluation.replay import LEVELS, newest_known
from softsensor.evaluation.verdict.answers import verdict
from softsensor.evaluation.verdict.cautions import Trial
from softsensor.evaluation.verdict.held_out import HeldOut
from softsensor.models.linear.ridge import Ridge
from softsensor.models.task import Method, Task
from softsensor.sensor.batch.options import BatchOptions
from softsensor.sensor.trajectory.fit import fit_to_training, fit_trajectory_sensor
from softsensor.sensor.trajectory.samples import by_age, paired, usual_course
from softsensor.sensor.trajectory.sensor import TrajectorySensor
from softsensor.sensor.trajectory.training import Training
from softsensor.training.together import fit_together

_SCORED = ("prediction", "std", "lower", "upper", "raw_std")
_FOLD_VALUES = 5e7  # readings of the folds that are in memory at once


def evaluate_trajectories(
    data: TrajectorySet,
    method: Method[Task],
    options: BatchOptions | None = None,
    protocol: Protocol | None = None,
    label_fraction: float = 1.0,
    seed: int = 0,
) -> Outcome:
    protocol, folds = protocol or Protocol(), trajectory_folds(data, options or BatchOptions())
    if protocol.paper:
        raise SoftSensorError("protocol=paper is for continuous data. Use live or frozen.")
    kept = thinned(data, label_fraction)
    fed = [one if protocol.feedback else replace(one, lab=one.lab[:0]) for one in kept.batches]

    def fold(held: np.ndarray) -> tuple[TrajectorySensor, dict[int, tuple[pd.DataFrame, ...]]]:
        batches = tuple(kept.batches[at] for at in folds.training(held))
        training = Training.of(replace(kept, batches=batches))
        sensors = fit_to_training(method, training, seed), fit_to_training(Ridge(), training, 0)
        return sensors[0], _replay(data, fed, held, batches, *sensors)

    def final() -> Any:
        return fit_trajectory_sensor(method, kept, seed), {}

    fits: list[Callable[[], Any]] = [*(partial(fold, held) for held in folds.held), final]
    found: list[Any] = []
    count = max(1, int(_FOLD_VALUES / sum(one.values.size for one in data.batches)))
    for first in range(0, len(fits), count):
        found += fit_together(fits[first : first + count])
    sensor, split = found[-1][0], found[0][0] if len(folds.held) == 1 else None
    parts = sorted((item for _, own in found for item in own.items()), key=lambda item: item[0])
    table, lines = (pd.concat([own[at] for _, own in parts], ignore_index=True) for at in (0, 1))
    if lines.empty:
        raise SoftSensorError("No lab result of a held-out batch has readings at its sample time.")

    trial = Trial(
        data.target.unit,
        simulated=data.simulated,
        notes=(*data.notes, *sensor.notes),
        label_fraction=label_fraction,
        feedback=protocol.feedback,
    )
    metrics = _scores(lines)
    for key, column in (("batches", "batch"), ("grades", "grade"), ("campaigns", "campaign")):
        if key == "batches" or lines[column].nunique() > 1:
            metrics[key] = {name: _scores(own) for name, own in lines.groupby(column, sort=False)}
    metrics["verdict"] = verdict(metrics, HeldOut.of(lines), trial)
    for each in filter(None, (sensor, split)):
        each.metrics = metrics
    details = {
        "last_lab": table.pop("last_lab").to_numpy(),
        "scored": len(lines),
        "coverage": {
            "promised": np.sort(LEVELS),
            "observed": lines[sorted(LEVELS)].mean().to_numpy(),
        },
        "shares": sensor.shares,
        "set_aside": lines.loc[lines["set_aside"], ["batch", "age", "measured"]].to_dict("list"),
    }
    notes = _notes(data, folds, len(lines))
    return Outcome(table, metrics, sensor, split, (*notes, *sensor.notes), details)


def trajectory_folds(data: TrajectorySet, options: BatchOptions) -> Folds:
    if options.validation == "leave_two_out":
        raise SoftSensorError(
            "batch.validation=leave_two_out is for final results. To hold out each batch in turn, "
            f"give batch.validation=kfold batch.folds={len(data.batches)}."
        )
    campaigns = np.array([batch.campaign for batch in data.batches])
    labelled = np.array([len(batch.lab) > 0 for batch in data.batches])
    return split_batches(campaigns, labelled, np.arange(len(labelled)), options)


def thinned(data: TrajectorySet, label_fraction: float) -> TrajectorySet:
    """Results 0, k, 2k, ... of all, so that the batches keep samples of different ages."""
    ends = np.cumsum([len(batch.lab) for batch in data.batches])
    kept = np.isin(np.arange(ends[-1]), kept_labels(np.arange(ends[-1]), label_fraction))
    pairs = zip(data.batches, np.split(kept, ends[:-1]), strict=True)
    return replace(data, batches=tuple(replace(one, lab=one.lab[own]) for one, own in pairs))


def _replay(
    data: TrajectorySet,
    fed: Sequence[Trajectory],
    held: np.ndarray,
    training: Sequence[Trajectory],
    sensor: TrajectorySensor,
    ridge: TrajectorySensor,
) -> dict[int, tuple[pd.DataFrame, ...]]:
    """For each held-out batch: a line for each row, and one for each result with the baselines'.

    `fed` has the batches with those results that reach the sensors and the baselines.
    """
    reach, found = sensor.fitted.reach, {}
    labs = [lab for one in training if len(lab := paired(one, reach)[0])]
    results = np.concatenate([lab.values for lab in labs])
    for at in held.tolist():
        batch, given = data.batches[at], fed[at]
        said, (lab, rows) = sensor.predict(given, LEVELS), paired(batch, reach)
        known = by_age(given.lab, int(batch.times[0]), reach)[0]
        # Until the batch has a result of its own, the last one is the usual first result.
        last = np.full(len(said), np.median([lab.values[0] for lab in labs]))
        if len(known):
            has_one = batch.ages >= np.maximum(known.known, known.sampled + 1).min()
            last[has_one] = newest_known(known, batch.ages[has_one]).values
        lower, upper = said.bounds[rows].T
        aside = (given.lab.sampled[said.set_aside] - batch.times[0]).clip(0)
        lines: dict[Any, Any] = {name: getattr(said, name)[rows] for name in (*_SCORED, "status")}
        lines |= dict(zip(LEVELS, (lower <= lab.values) & (lab.values <= upper), strict=True))
        lines |= {"measured": lab.values, "age": lab.sampled, "last_lab": last[rows]}
        lines |= {"mean": results.mean(), "median": np.median(results)}
        lines |= {"ridge": ridge.predict(given).prediction[rows]}
        lines |= {"usual_course": usual_course(labs, lab.sampled)}
        lines |= {"batch": batch.name, "grade": batch.grade, "campaign": batch.campaign}
        lines |= {"set_aside": np.isin(lab.sampled, aside)}
        found[at] = sensor.table(batch, said, data.axis).assign(last_lab=last), pd.DataFrame(lines)
    return found


def _scores(lines: pd.DataFrame) -> dict[str, Any]:
    measured = lines["measured"].to_numpy()
    errors = {name: rmse(measured, lines[name].to_numpy()) for name in (*BASELINES, "usual_course")}
    scores = score(measured, *(lines[name].to_numpy() for name in _SCORED))
    return {**scores, "baselines": {name: {"rmse": error} for name, error in errors.items()}}


def _notes(data: TrajectorySet, folds: Folds, scored: int) -> list[str]:
    held = np.concatenate(folds.held)
    notes = [f"Trained on {len(folds.pool)} batches, and scored on the {len(held)} later ones."]
    if len(folds.held) > 1:
        notes = [f"Scored on {len(held)} batches, held out whole in {len(folds.held)} folds."]
    if lost := sum(len(data.batches[at].lab) for at in held) - scored:
        notes.append(f"Held-out lab results not scored, for want of readings: {lost}.")
    return notes
