"""`ok` means that the number can be used, and any other status names what matters most."""

from dataclasses import replace

import numpy as np
import pytest

from scripts.live.plants import lag, plant, wander
from softsensor.data.record import Lab
from softsensor.models.linear.ridge import Ridge
from softsensor.preprocessing.failures import FailureLimits
from softsensor.sensor.fit import fit_sensor
from softsensor.sensor.predictions import Predictions
from tests.sensor.test_stream import assert_same

SPLIT, FAULT = 1800, slice(100, 124)


def simulated(seed, dead_time=12):
    """The training record, the new readings and results, and what the lab would find at each row.

    Tags stand at 50 +- 2. Tag 0 acts after the dead time, tag 1 at once, and 2 and 3 never.
    """
    random = np.random.default_rng(seed)
    x = wander(random, 2600, 4, 8, common=0)
    quality = np.roll(x[:, 0], dead_time) - 0.7 * lag(x[:, 1], 0.3)
    record = plant(random, x, quality, every=1, noise=0.2, drift=0.05)
    readings = replace(record.readings, values=50 + 2 * record.readings.values)
    lab = record.lab[::6]
    training = replace(record, readings=readings[:SPLIT], lab=lab[lab.known < SPLIT])
    return training, readings[SPLIT:], lab[lab.sampled >= SPLIT], record.lab.values[SPLIT - 1 :]


@pytest.fixture(scope="module")
def case():
    training, readings, lab, _ = simulated(0)
    sensor = fit_sensor(Ridge(), training)
    return sensor, readings, lab, sensor.predict(readings, lab)


def with_fault(readings, tag, value, rows=FAULT):
    values = readings.values.copy()
    values[rows, tag] = value
    return replace(readings, values=values)


WOBBLE = np.sin(np.arange(24))


@pytest.mark.parametrize("value", [0.0, 0.01 * WOBBLE, -9999.0, 1e20, 80.0, 110 + WOBBLE])
def test_a_failed_reading_is_a_missing_one_whose_status_lasts_with_its_effect(case, value):
    sensor, readings, lab, clean = case
    said = sensor.predict(with_fault(readings, 0, value), lab)
    missing = sensor.predict(with_fault(readings, 0, np.nan), lab)
    np.testing.assert_allclose(said.prediction, missing.prediction, atol=0.1)
    assert set(said.status[100:135]) == {"input_missing"}  # the dead time is 12 rows
    assert set(said.blame[100:135, 0]) == {0}
    assert set(said.status[145:200]) == {"ok"}
    ok = said.status == "ok"
    assert (np.abs(said.prediction - clean.prediction) < clean.std)[ok].all()


def test_failed_readings_are_not_trained_on():
    training, readings, lab, _ = simulated(0)
    said = []
    for zero, wild in ((0.0, -9999.0), (np.nan, np.nan)):
        faulty = with_fault(training.readings, 0, zero, slice(500, 560))
        faulty = with_fault(faulty, 1, wild, [0, 700, 901, 902])
        said.append(fit_sensor(Ridge(), replace(training, readings=faulty)).predict(readings, lab))
    assert_same(*said)


@pytest.mark.parametrize("rows", [1, 40])
def test_a_real_move_far_out_of_the_training_range_is_followed(case, rows):
    sensor, readings, _, _ = case
    move = 24 * np.clip((np.arange(len(readings)) - 100) / rows, 0, 1)
    moved = sensor.predict(with_fault(readings, 1, readings.values[:, 1] + move, slice(None)))
    small = sensor.predict(with_fault(readings, 1, readings.values[:, 1] + 1, slice(None)))
    gain = small.prediction - sensor.predict(readings).prediction
    change = moved.prediction - sensor.predict(readings).prediction
    assert np.median(change[200:300]) == pytest.approx(24 * np.median(gain[200:300]), rel=0.1)
    assert set(moved.status[150:300]) == {"outside_training"}


def test_usual_zeros_and_set_points_are_no_failures():
    random = np.random.default_rng(0)
    flow = np.where(np.arange(1000) % 100 < 20, 0, 50 + random.normal(size=1000))
    values = np.column_stack([flow, np.repeat([100.0, 101.0], 500), np.arange(1000) > 20])
    new = np.array([[0, 110, 0], [0, 110, 1], [50, 100, 0]])
    limits = FailureLimits.of(values)
    assert not limits.failed(new, values[-1], np.zeros(3, bool)).any()
    assert limits.failed(new - 9999, values[-1], np.zeros(3, bool)).all()


@pytest.mark.parametrize("value", [np.nan, 0.0, 51.0])
def test_an_idle_tag_raises_nothing_and_hides_nothing(case, value):
    sensor, readings, lab, _ = case
    idle = with_fault(readings, 3, value, slice(None))
    assert np.mean(sensor.predict(idle, lab).status == "ok") > 0.95
    said = sensor.predict(with_fault(idle, 1, readings.values[FAULT, 1] + 20), lab)
    assert set(said.status[102:124]) == {"outside_training"}
    assert set(said.table(readings)["blame"][102:124]) == {"tag1"}


def test_rows_without_any_reading_are_missing_and_not_warming_up(case):
    sensor, readings, *_ = case
    said = sensor.predict(with_fault(readings, slice(None), np.nan))
    assert set(said.status[108:124]) == {"input_missing"}


def test_the_status_names_the_fault_with_the_larger_effect(case):
    sensor, readings, lab, _ = case
    missing = with_fault(readings, 0, np.nan, slice(80, 124))
    said = sensor.predict(with_fault(missing, 1, readings.values[FAULT, 1] + 20), lab)
    assert (said.status[95], said.blame[95, 0]) == ("input_missing", 0)
    assert (said.status[110], said.blame[110, 0]) == ("outside_training", 1)


@pytest.mark.parametrize(("dead_time", "least", "most"), [(0, 0, 2), (12, 10, 20)])
def test_it_warms_up_for_as_long_as_the_lags_carry_weight(dead_time, least, most):
    training, readings, _, _ = simulated(1, dead_time)
    status = fit_sensor(Ridge(), training).predict(readings[100:]).status
    assert least <= np.sum(status == "warming_up") <= most


def test_an_unrelated_file_without_times_does_not_start_as_ok(case):
    sensor, readings, *_ = case
    files = [replace(readings[start:][:60], times=np.arange(60)) for start in range(100, 700, 30)]
    cold = [set(sensor.predict(file).status[:10]) == {"warming_up"} for file in files]
    assert sum(cold) >= 19  # one starts next to the last training row by chance
    assert sensor.predict(replace(readings[:60], times=np.arange(60))).status[0] == "ok"


def random_faults(random, readings, lab):
    """Three faults of tags, each for 1 to 60 rows, and three of the lab."""
    values, results = readings.values.copy(), lab.values.copy()
    for start in random.integers(20, len(values) - 60, 3):
        rows, tag = slice(start, start + random.integers(1, 60)), random.integers(4)
        failures = [np.nan, 0.0, -9999.0, values[start, tag], values[rows, tag] + 30]
        values[rows, tag] = failures[random.integers(5)]
    for result in random.integers(len(results) - 12, size=3):
        if kind := random.integers(3):
            results[result] *= [10, 0.1][kind - 1]
        else:
            results[result : result + 12] = np.nan
    return replace(readings, values=values), Lab(lab.sampled, lab.known, results)


def inside_where_ok(seed):
    random = np.random.default_rng(seed)
    training, readings, lab, truth = simulated(seed, dead_time=random.integers(15))
    step = random.choice([0, 0, 2, -5]) * (readings.times >= random.integers(SPLIT, 2500))
    lab = replace(lab, values=lab.values + step[lab.sampled - SPLIT])  # which no tag shows
    said = fit_sensor(Ridge(), training).predict(*random_faults(random, readings, lab))
    ok, truth = said.status == "ok", truth + step
    assert ok.mean() > 0.5
    return ((said.lower <= truth) & (truth <= said.upper))[ok]


def test_ok_rows_hold_the_truth_whatever_fails():
    plants = [inside_where_ok(seed) for seed in range(20)]
    assert np.concatenate(plants).mean() >= 0.9
    assert min(inside.mean() for inside in plants) >= 0.85  # one plant's share varies by chance


def test_faults_on_a_coarse_grid_are_the_same_in_any_chunks():
    training, readings, lab, _ = simulated(2)
    sensor = fit_sensor(Ridge(), replace(training, step=3))
    readings, lab = random_faults(np.random.default_rng(3), readings[:250], lab[:40])
    readings = with_fault(readings, 1, 100.0, slice(200, 210))
    whole = sensor.predict(readings, lab)
    assert {"ok", "input_missing"} <= set(whole.status)
    for size in (1, 11):
        moving, rows = sensor.copy(), range(0, len(readings), size)
        parts = [
            moving.advance(
                readings.times[row:][:size], readings.values[row:][:size], None if row else lab
            )
            for row in rows
        ]
        assert_same(Predictions.join(parts, 1), whole)
        assert (Predictions.join(parts, 1).blame == whole.blame).all()
