"""Scores a continuous sensor by running it over the held-out period, as the plant would."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from softsensor.data.grades import by_grade
from softsensor.data.record import Lab, Readings, Record
from softsensor.errors import SoftSensorError
from softsensor.evaluation import misses
from softsensor.evaluation.labels import kept_labels
from softsensor.evaluation.metrics import rmse, score
from softsensor.evaluation.outcome import Outcome
from softsensor.evaluation.protocol import Protocol
from softsensor.evaluation.scores import metrics_by
from softsensor.evaluation.verdict.answers import verdict
from softsensor.evaluation.verdict.cautions import Trial
from softsensor.evaluation.verdict.held_out import HeldOut
from softsensor.models.auto import Auto
from softsensor.models.formula.method import Formula
from softsensor.models.linear.ridge import Ridge
from softsensor.models.task import Method
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.sensor.fit import LEAST_LABELS, fit_sensor
from softsensor.sensor.predictions import Predictions
from softsensor.training.together import fit_together

LEVELS = (0.95, 0.5, 0.8, 0.9, 0.99)  # the first is that of predictions.csv
PAPER_NOTE = (
    "protocol=paper exists to compare with the published tables: fixed inputs, no scaling, no lab "
    "feedback, and the model's own spread in place of a calibrated interval."
)


def evaluate_record(
    record: Record,
    method: Method,
    protocol: Protocol,
    label_fraction: float = 1.0,
    seed: int = 0,
    cache: dict[Any, Any] | None = None,
    fit: Callable[..., ContinuousSensor] | None = None,
) -> Outcome:
    """Jobs with the same record may share a `cache`. `fit` stands in for `fit_sensor`."""
    cache, fit = {} if cache is None else cache, fit or fit_sensor
    notes = _paper_notes(record) if protocol.paper else ()
    record = record.paper if protocol.paper and record.paper else record
    kept = replace(record, lab=thinned(record, label_fraction))
    split = int(record.readings.times.searchsorted(record.test_start))
    held_out = record.readings[split:]
    lab = record.lab[np.isfinite(record.lab.values) & (record.lab.sampled >= record.test_start)]
    if not len(held_out) or not len(lab):
        raise SoftSensorError("The held-out period has no lab results. Move its start earlier.")
    # A result that is not known at the split waits, like those of the held-out period.
    trained = (kept.lab.sampled < record.test_start) & (kept.lab.known <= held_out.times[0])
    training = replace(kept, readings=record.readings[:split], lab=kept.lab[trained])
    pending = kept.lab[~trained & (kept.lab.sampled < record.test_start)]
    if len(training.lab) < LEAST_LABELS <= len(training.lab) + len(pending):
        raise SoftSensorError(
            f"Too few lab results to train on: {len(pending)} are not yet known when the held-out "
            f"period begins, which leaves {len(training.lab)}. Check lab_delay, or give a longer "
            "record."
        )
    arriving = kept.lab[~trained] if protocol.feedback else pending

    fits = [partial(fit, method, training, seed, protocol.paper, cache)]
    if protocol.feedback and protocol.refit:
        fits.append(partial(fit, method, kept.whole(), seed, protocol.paper, cache))
    split_sensor, *refitted = fit_together(fits)
    if split_sensor.corrector:
        split_sensor.corrector.expect(pending)
    sensor = split_sensor.copy()

    def replayed(one: ContinuousSensor) -> Predictions:
        return one.advance(held_out.times, held_out.values, arriving, LEVELS, held_out.grades)

    said = replayed(sensor)

    rows = held_out.times.searchsorted(lab.sampled, "right") - 1
    near = lab.sampled - held_out.times[rows] <= max(sensor.grid.gap, sensor.grid.step)
    scored = (rows >= 0) & near & (said.status[rows] != "off")
    if not scored.any():
        raise SoftSensorError(
            "No lab result of the held-out period has readings at its sample time."
        )
    if not scored.all():
        notes += (f"Held-out lab results not scored, for want of readings: {np.sum(~scored)}.",)
    lab, rows = lab[scored], rows[scored]

    key: tuple[Any, ...] = ("baselines", protocol, label_fraction)
    if key not in cache:
        peer = fit_sensor(Ridge(), training, 0, protocol.paper, cache)
        known = kept.lab[protocol.feedback | (kept.lab.sampled < record.test_start)]
        newest = newest_of_grade(known, record.readings, split)
        usual = misses.usual_changes(record.readings, newest.sampled[rows], lab.sampled)
        cache[key] = replayed(peer).prediction, newest.values, newest.sampled, usual
    ridge, last_lab, last_sampled, usual = cache[key]

    spreads = (said.std[rows], said.lower[rows], said.upper[rows], said.raw_std[rows])
    metrics: dict[str, Any] = score(lab.values, said.prediction[rows], *spreads)
    baselines = {
        "mean": usual_result(np.nanmean, training.lab, record.readings, split + rows),
        "last_lab": last_lab[rows],
        "ridge": ridge[rows],
    }
    metrics["baselines"] = {name: {"rmse": rmse(lab.values, y)} for name, y in baselines.items()}
    if isinstance(method, Formula) and method.compare:
        if (key := ("auto", protocol, label_fraction, seed)) not in cache:
            peer = fit_sensor(Auto(), training, seed, protocol.paper, cache)
            cache[key] = replayed(peer).prediction
        metrics["baselines"]["auto"] = {"rmse": rmse(lab.values, cache[key][rows])}
    lines = {name: getattr(said, name)[rows] for name in ("prediction", "lower", "upper", "status")}
    median = usual_result(np.nanmedian, training.lab, record.readings, split + rows)
    lines |= baselines | {"measured": lab.values, "median": median}
    trial = Trial(
        record.target.unit,
        simulated=record.simulated,
        notes=(*record.notes, *split_sensor.notes),
        label_fraction=label_fraction,
        paper=protocol.paper,
        feedback=protocol.feedback,
    )
    if held_out.grades is not None:
        scored_lines = pd.DataFrame(lines | {"std": spreads[0], "raw_std": spreads[3]})
        metrics["grades"] = metrics_by(scored_lines, held_out.grades[rows], trial)
    metrics["verdict"] = verdict(metrics, HeldOut.of(pd.DataFrame(lines)), trial)

    table = said.table(held_out, lab, sensor.columns)
    worst = misses.worst(table["measured"].to_numpy() - said.prediction)
    moves = misses.moved_tags(record.readings, last_sampled[worst], held_out.times[worst], usual)
    details: dict[str, Any] = {
        "last_lab": last_lab,
        "scored": len(lab),
        "trained_on": len(training.lab),
    }
    details["misses"] = {"lines": worst.tolist(), "moves": moves}
    details |= _details(sensor, kept.lab, said, lab, rows)
    final = refitted[0] if refitted else sensor
    final.metrics, split_sensor.metrics = metrics, metrics
    return Outcome(table, metrics, final, split_sensor, notes + split_sensor.notes, details)


def thinned(record: Record, label_fraction: float) -> Lab:
    """Results 0, k, 2k, ... of each split, with k = round(1 / label_fraction)."""
    starts = record.lab.sampled.searchsorted([record.validation_start, record.test_start])
    splits = np.split(np.arange(len(record.lab)), starts)
    return record.lab[np.concatenate([kept_labels(results, label_fraction) for results in splits])]


def last_known(lab: Lab, times: np.ndarray) -> np.ndarray:
    """The baseline `last_lab` at each time."""
    return newest_known(lab, times).values


def newest_known(lab: Lab, times: np.ndarray) -> Lab:
    """At each time, the result of the newest sample among those known and taken before it."""
    lab = lab[np.isfinite(lab.values)]
    due = np.maximum(lab.known, lab.sampled + 1)
    order = np.argsort(due, kind="stable")
    newest = np.maximum.accumulate(order)
    return lab[newest[(due[order].searchsorted(times, "right") - 1).clip(0)]]


def newest_of_grade(lab: Lab, readings: Readings, first: int) -> Lab:
    """`newest_known` at the rows from `first` on, from each row's own grade once that has any."""
    times, lab = readings.times[first:], lab[np.isfinite(lab.values)]
    newest = newest_known(lab, times)
    for own, rows in _of_each_grade(lab, readings, np.arange(first, len(readings))):
        rows = rows[times[rows] >= np.maximum(own.known, own.sampled + 1).min()]
        found = newest_known(own, times[rows])
        newest.sampled[rows], newest.values[rows] = found.sampled, found.values
    return newest


def usual_result(
    average: Callable[[np.ndarray], Any], lab: Lab, readings: Readings, rows: np.ndarray
) -> np.ndarray:
    """At each of these rows, the average of its grade's results, or of all if that has none."""
    usual = np.full(len(rows), average(lab.values))
    for own, places in _of_each_grade(lab, readings, rows):
        usual[places] = average(own.values)
    return usual


def _of_each_grade(lab: Lab, readings: Readings, rows: np.ndarray) -> list[tuple[Lab, np.ndarray]]:
    """For each grade that has results: those, and its places among these rows."""
    if readings.grades is None:
        return []
    grades, sampled = readings.grades[rows], readings.grades_at(lab.sampled)
    pairs = [(lab[sampled == grades[places[0]]], places) for places in by_grade(grades)]
    return [pair for pair in pairs if len(pair[0])]


def _paper_notes(record: Record) -> tuple[str, ...]:
    if record.paper is None:
        raise SoftSensorError(
            "protocol=paper needs the paper's fixed inputs, which only debutanizer and sru have. "
            "Use protocol=live or protocol=frozen."
        )
    return (PAPER_NOTE, *record.paper.notes)


def _details(
    sensor: ContinuousSensor, kept: Lab, said: Predictions, lab: Lab, rows: np.ndarray
) -> dict[str, Any]:
    suspects = kept[np.isin(kept.sampled, sensor.typos)]
    lower, upper = said.bounds[rows].T
    observed, order = (
        ((lower <= lab.values) & (lab.values <= upper)).mean(axis=1),
        np.argsort(LEVELS),
    )
    details = {
        "coverage": {"promised": np.array(LEVELS)[order], "observed": observed[order]},
        "suspects": {"sampled": suspects.sampled, "values": suspects.values},
        "shares": sensor.shares,
    }
    if (latent := getattr(sensor.model.predictor, "latent_map", None)) is not None:
        latent, scale = latent.numpy(), sensor.model.scale
        quality, spread = scale.back(latent[:, 0]), scale.back_std(latent[:, 0], latent[:, 1])
        details["latent"] = {"vectors": latent[:, 2:], "quality": quality, "spread": spread}
    return details
