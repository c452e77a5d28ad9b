"""Steps, typos, a sensor that stops tracking, and the width of intervals, on simulated plants."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from scripts.live.plants import lag, plant, wander
from softsensor import storage
from softsensor.data.record import Lab
from softsensor.data.simulated.column import simulate
from softsensor.evaluation.protocol import Protocol
from softsensor.evaluation.replay import evaluate_record
from softsensor.models.linear.ridge import Ridge
from softsensor.sensor.fit import fit_sensor
from softsensor.sensor.quantiles import interval_factor

SPLIT, EVERY = 1500, 10


def linear_plant(seed, noise=0.15):
    random = np.random.default_rng(seed)
    x = wander(random, 4000, 3, 8)
    return plant(random, x, x[:, 0] - 0.6 * x[:, 1], every=EVERY, noise=noise)


def split(record, rows=SPLIT):
    """A ridge sensor, and the later readings and results."""
    start, lab = record.readings.times[rows], record.lab
    training = replace(record, readings=record.readings[:rows], lab=lab[lab.known < start])
    return fit_sensor(Ridge(), training), record.readings[rows:], lab[lab.sampled >= start]


def shuffled(lab, results, seed=0):
    values = lab.values.copy()
    values[results] = np.random.default_rng(seed).permutation(values[results])
    return replace(lab, values=values)


@pytest.fixture(scope="module")
def sound():
    return split(linear_plant(0))


@pytest.mark.parametrize("size", [-5.0, 1.6, 5.0, 500.0])
@pytest.mark.parametrize("lasts", [True, False])
def test_while_a_result_is_in_doubt_the_interval_holds_both_levels(sound, size, lasts):
    sensor, readings, lab = sound
    moved = (lab.sampled >= lab.sampled[20]) if lasts else (lab.sampled == lab.sampled[20])
    clean = sensor.predict(readings, lab)
    said = sensor.predict(readings, replace(lab, values=lab.values + size * moved))
    doubt = np.arange(*lab.known[20:22]) - SPLIT
    assert list(np.flatnonzero(said.status == "lab_disagrees")) == list(doubt)
    for level in (clean.prediction[doubt], clean.prediction[doubt] + size):
        assert ((said.lower[doubt] < level) & (level < said.upper[doubt])).all()
    after = (said.prediction - clean.prediction)[doubt + EVERY]
    assert after == pytest.approx(size * lasts, abs=0.4)
    assert "degraded" not in said.status


def test_a_step_at_the_last_training_result_is_in_doubt_too():
    record = linear_plant(0)
    values = record.lab.values + 30 * (record.lab.sampled >= SPLIT - EVERY)
    sensor, readings, lab = split(replace(record, lab=replace(record.lab, values=values)))
    said = sensor.predict(readings, lab)
    assert said.status[0] == "lab_disagrees"
    assert said.lower[0] < 20 < lab.values[0] < said.upper[0]
    assert said.prediction[EVERY] == pytest.approx(lab.values[1], abs=1)


@pytest.mark.parametrize("seed", range(3))
def test_usual_steps_are_followed_at_once(seed):
    random = np.random.default_rng(seed)
    x, level = wander(random, 4000, 3, 20), np.cumsum(random.random(4000) < 0.005) % 2
    record = plant(random, x, 0.5 * lag(x[:, 0], 3) + 5 * level, every=EVERY, noise=0.03, drift=0)
    outcome = evaluate_record(record, Ridge(), Protocol(refit=False))
    assert outcome.metrics["rmse"] < outcome.metrics["baselines"]["last_lab"]["rmse"]
    assert not {"lab_disagrees", "degraded"} & set(outcome.predictions["status"])


@pytest.mark.parametrize("seed", range(4))
def test_shuffled_results_degrade_the_sensor_until_they_end(sound, seed):
    sensor, readings, lab = sound
    said = sensor.predict(readings, shuffled(lab, slice(30, 130), seed))
    degraded = said.status[lab.known[:-1] - SPLIT] == "degraded"
    assert not degraded[:30].any()
    assert degraded[45:130].mean() > 0.85  # a few shuffled results in a row can fit by chance
    assert not degraded[145:].any()
    errors = (said.prediction[lab.sampled - SPLIT] - lab.values)[145:]
    assert np.sqrt(np.mean(errors**2)) < 0.25


def test_a_degraded_sensor_is_saved_whole(sound, tmp_path):
    sensor, readings, lab = sound
    sensor, lab = sensor.copy(), shuffled(lab, slice(30, 130))
    sensor.advance(readings.times[:1000], readings.values[:1000], lab)
    feedback = sensor.corrector.feedback  # as if its results had all left the journal
    feedback.settled, feedback.times, feedback.journal = (
        feedback.state,
        feedback.times[:0],
        feedback.journal[:0],
    )
    storage.save(sensor, tmp_path / "sensor")
    status = storage.load(tmp_path / "sensor").predict(readings[1000:]).status
    assert status[0] == "degraded"
    assert "degraded" not in status[500:]


@pytest.mark.parametrize("seed", range(3))
def test_a_sensor_trained_on_shuffled_results_is_degraded(seed):
    record = linear_plant(seed)
    sensor, readings, lab = split(replace(record, lab=shuffled(record.lab, slice(None), seed)))
    assert np.mean(sensor.predict(readings, lab).status == "degraded") > 0.9


@pytest.mark.parametrize(("seed", "noise"), list(enumerate([0.05, 0.15, 0.3, 0.6, 1.0])))
def test_a_sound_sensor_is_ok_and_its_interval_holds(seed, noise):
    sensor, readings, lab = split(linear_plant(seed, noise))
    said, rows = sensor.predict(readings, lab), lab.sampled - SPLIT
    assert np.mean(np.isin(said.status, ["degraded", "lab_disagrees"])) < 0.01
    assert (
        0.92 <= np.mean((said.lower[rows] < lab.values) & (lab.values < said.upper[rows])) <= 0.98
    )


def test_a_calm_plant_that_a_constant_would_do_for_is_not_degraded(sound):
    sensor, readings, lab = sound
    random = np.random.default_rng(0)
    calm = replace(readings, values=0.05 * random.normal(size=readings.values.shape))
    results = 20 + 0.15 * random.normal(size=len(lab))
    assert "degraded" not in sensor.predict(calm, replace(lab, values=results)).status


def test_results_that_are_entered_late_do_not_degrade_a_sound_sensor(sound):
    sensor, readings, lab = sound
    late = Lab(lab.sampled, (lab.known // 300 + 1) * 300, lab.values)
    assert "degraded" not in sensor.predict(readings, late).status


def test_the_snapshots_interval_holds_for_ten_days_without_results():
    covered = []
    for seed in range(4):
        sensor, readings, lab = split(simulate(4000 + 2880, seed), rows=4000)
        window = sensor.grid.window
        rows = readings.times.searchsorted(lab.sampled, "right")
        lab, rows = lab[rows >= window], rows[rows >= window]
        windows = torch.tensor(np.stack([readings.values[row - window : row] for row in rows]))
        prediction, std = (each.numpy() for each in sensor.snapshot()(windows.float()))
        reach = sensor.export_metadata()["factor95"] * std
        covered.append(np.mean(np.abs(lab.values - prediction) <= reach))
        assert np.median(reach) < 5 * np.std(lab.values - prediction) + abs(
            np.mean(lab.values - prediction)
        )
    assert min(covered) > 0.9


def test_a_quantile_of_few_scores_leans_on_the_normal_one():
    scores = np.append(np.ones(24), 6.0)
    assert interval_factor(scores, 0.95) == (6.0, False)
    assert interval_factor(scores, 0.95, 100)[0] == pytest.approx(0.25 * 6 + 0.75 * 1.96, 1e-4)
    assert interval_factor(np.arange(199.0), 0.95, 100) == (189, False)


def altered(seed, change, count=8, keep=False):
    """A plant with isolated results changed: `count` in training, and one after it."""
    record = linear_plant(seed)
    record = replace(record, target=replace(record.target, keep_typos=keep))
    places = np.append(np.linspace(10, 290, count).astype(int), 330)
    values = record.lab.values.copy()
    values[places] = change(values[places])
    sensor, readings, lab = split(replace(record, lab=replace(record.lab, values=values)), 3000)
    sensor.advance(readings.times, readings.values, lab)
    return sensor.typos, list(record.lab.sampled[places])


@pytest.mark.parametrize("count", [4, 12])
@pytest.mark.parametrize("shift", [-14, 15, 60])
def test_a_second_level_is_no_typo(count, shift):
    assert altered(0, lambda values: values + shift, count)[0] == []


@pytest.mark.parametrize("change", [lambda y: y * 10, lambda y: y / 10, lambda y: 0 * y + 999])
def test_like_typos_are_no_second_level(change):
    found, typos = altered(0, change, count=5)
    assert found == typos
    assert altered(0, change, count=1, keep=True)[0] == []
