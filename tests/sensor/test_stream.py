from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from scripts.live.plants import lag, plant, wander
from softsensor import storage
from softsensor.data.record import Clock, Lab, Readings, Running, Target
from softsensor.errors import SoftSensorError
from softsensor.models import auto
from softsensor.models.linear.ridge import Ridge
from softsensor.sensor.fit import fit_sensor
from softsensor.sensor.influence import influence
from softsensor.sensor.predictions import Predictions

MINUTE = 60 * 10**9


def assert_same(a, b, rows=slice(None)):
    assert list(a.status[rows]) == list(b.status[rows])
    for name in ("prediction", "std", "bounds"):
        np.testing.assert_allclose(getattr(a, name)[rows], getattr(b, name)[rows], atol=1e-4)


def stream(sensor, readings, lab):
    parts = []
    for row, time in enumerate(readings.times):
        parts.append(sensor.advance(readings.times[row : row + 1], readings.values[row : row + 1]))
        following = readings.times[min(row + 1, len(readings) - 1)]
        for index in np.flatnonzero((lab.known > time) & (lab.known <= following)):
            sensor.add_lab(lab.sampled[index], lab.values[index], lab.known[index])
    return Predictions.join(parts, 1)


def test_rows_one_at_a_time_equal_a_whole_file(sensor, new):
    readings, lab = new
    values = readings.values.copy()
    values[100:140, 0], values[200:260, 1], values[300:320] = np.nan, 0.5, np.nan
    readings = replace(readings, values=values)[np.r_[0:400, 450:600]]
    assert_same(sensor.predict(readings, lab), stream(sensor, readings, lab))


def test_the_same_holds_for_uneven_times_off_the_grid(record):
    random = np.random.default_rng(0)
    times = record.readings.times * MINUTE + random.integers(0, MINUTE // 2, 1500)
    times[1200:] += 500 * MINUTE
    readings = Readings(times, record.readings.values, record.readings.tags, Clock(dated=True))
    lab = Lab(times[record.lab.sampled] + 1, times[record.lab.sampled] + 2, record.lab.values)
    training = replace(record, readings=readings[:900], lab=lab[:89], lab_delay=0, step=2 * MINUTE)
    sensor = fit_sensor(Ridge(), training)
    whole = sensor.predict(readings[900:], lab[89:])
    assert np.isfinite(whole.bounds).all()
    assert whole.status[300] == "warming_up"
    assert_same(whole, stream(sensor, readings[900:], lab[89:]))


@given(st.integers(1, 150), st.integers(0, 2**16))
def test_nothing_unknown_yet_changes_a_prediction(fitted, new, row, seed):
    (readings, lab), random = new, np.random.default_rng(seed)
    readings = readings[:160]
    lab = replace(lab, known=lab.sampled + random.integers(0, 30, len(lab)))
    values, time = readings.values.copy(), readings.times[row]
    values[row + 1 :] = random.normal(size=values[row + 1 :].shape)
    unknown = (lab.known > time) | (lab.sampled >= time)
    changed = fitted.predict(
        replace(readings, values=values), replace(lab, values=lab.values + unknown)
    )
    assert_same(fitted.predict(readings, lab), changed, slice(row + 1))


def test_a_sensor_saved_in_mid_stream_goes_on(sensor, new, tmp_path):
    readings, lab = new
    sensor.advance(readings.times[:302], readings.values[:302], lab)
    storage.save(sensor, tmp_path / "sensor")
    assert_same(
        storage.load(tmp_path / "sensor").predict(readings[302:]), sensor.predict(readings[302:])
    )


def test_late_corrected_and_withdrawn_results_end_in_the_same_state(sensor, new):
    readings, lab = new
    sensor.advance(readings.times[:100], readings.values[:100])
    orderly, lab = sensor.copy(), lab[:8]
    for sampled, value in zip(lab.sampled, lab.values, strict=True):
        assert orderly.add_lab(sampled, value) == "used"
    assert sensor.add_lab(955, 21.0) == "used"
    assert sensor.add_lab(lab.sampled[3], 10 * lab.values[3]) == "suspect"
    for index in (7, 0, 5, 3, 1, 6, 2, 4):
        assert sensor.add_lab(lab.sampled[index], lab.values[index]) == "used"
    assert sensor.add_lab(lab.sampled[2], lab.values[2]) == "repeat"
    assert sensor.withdraw_lab(955)
    assert not sensor.withdraw_lab(955)
    assert sensor.typos == orderly.typos
    assert_same(sensor.predict(readings[100:]), orderly.predict(readings[100:]))


def test_receipts_for_results_that_cannot_be_used_now(sensor):
    assert sensor.add_lab(950, 20.0) == "waiting"
    assert sensor.withdraw_lab(950)
    assert sensor.add_lab(-5, 20.0) == "no_readings"
    with pytest.raises(SoftSensorError, match="finite"):
        sensor.add_lab(890, np.nan)
    with pytest.raises(SoftSensorError, match="time order"):
        sensor.advance(np.array([899]), np.zeros((1, 4)))


def test_memory_is_flat_and_very_old_results_are_refused(ridge_sensor, record):
    sensor, sizes = ridge_sensor.copy(), []
    for start in range(900, 45_000, 1500):
        sensor.advance(start + np.arange(1500), record.readings.values)
        sizes.append(len(storage.to_bytes(sensor)))
    assert sizes[-1] <= sizes[10] + 100
    assert sensor.add_lab(1000, 20.0) == "too_old"
    assert sensor.add_lab(sensor.latest - 9900, 20.0) == "used"


def test_a_file_may_overlap_training_or_count_its_rows_from_zero(sensor, record, new):
    readings, lab = new
    before, expected = storage.fingerprint(sensor), sensor.predict(readings, lab)
    overlapping = sensor.predict(record.readings, record.lab)
    assert set(overlapping.status[:900]) == {"in_sample"}
    np.testing.assert_allclose(overlapping.bounds[900:], expected.bounds, atol=1e-4)
    renumbered = Lab(lab.sampled - 900, lab.known - 900, lab.values)
    assert_same(sensor.predict(replace(readings, times=np.arange(600)), renumbered), expected)
    middle = sensor.predict(replace(record.readings[800:1000], times=np.arange(200)))
    assert list(middle.status == "in_sample") == [True] * 100 + [False] * 100
    assert "warming_up" not in expected.status
    assert storage.fingerprint(sensor) == before


def test_a_typo_is_flagged_and_a_step_is_followed(sensor, new):
    readings, lab = new
    clean, values = sensor.predict(readings, lab), lab.values.copy()
    values[20] *= 10
    assert (
        np.abs(
            sensor.predict(readings, replace(lab, values=values)).prediction - clean.prediction
        ).max()
        < 0.2
    )
    for step, results in ((1.0, 6), (8.0, 2)):
        stepped = replace(lab, values=lab.values + step * (np.arange(len(lab)) >= 20))
        moved = sensor.predict(readings, stepped).prediction - clean.prediction
        assert np.median(moved[200 + 10 * results :][:50]) == pytest.approx(step, rel=0.2)
    sensor.advance(readings.times, readings.values, replace(lab, values=values))
    assert sensor.typos == [lab.sampled[20]]


def test_the_first_result_back_from_a_step_is_believed(sensor, new):
    readings, lab = new
    away = np.isin(np.arange(len(lab)), range(20, 26))
    moved = sensor.predict(readings, replace(lab, values=lab.values + 8 * away)).prediction
    moved = (moved - sensor.predict(readings, lab).prediction)[lab.known - 900]
    assert moved[[20, 21, 25, 26]] == pytest.approx([0, 8, 8, 0], abs=0.6)


def test_auto_learns_sooner_than_a_fixed_blend_that_the_response_has_weakened(
    sensor, training, new, quick_auto, monkeypatch
):
    monkeypatch.setattr(auto, "LearningBlend", auto.Blend)
    fixed, (readings, lab) = (fit_sensor(quick_auto, training)), new
    lab = replace(lab, values=20 + 0.7 * (lab.values - 20))
    ours, theirs = (
        np.std((each.predict(readings, lab).prediction[lab.sampled - 900] - lab.values)[20:])
        for each in (sensor, fixed)
    )
    assert ours < 0.95 * theirs


def test_a_typo_in_training_is_left_out(training, new):
    values = training.lab.values.copy()
    values[[30, -1]] *= 10
    sensor = fit_sensor(Ridge(), replace(training, lab=replace(training.lab, values=values)))
    assert sensor.typos == list(training.lab.sampled[[30, -1]])
    without = fit_sensor(Ridge(), replace(training, lab=training.lab[values < 100]))
    assert sensor.predict(*new).prediction == pytest.approx(without.predict(*new).prediction)


@pytest.mark.parametrize(
    ("value", "status"),
    [(np.nan, "input_missing"), (0.3, "input_stuck"), (1e9, "input_missing")],
)
def test_a_failed_tag_is_named_and_widens_the_interval(sensor, new, value, status):
    readings, lab = new
    values = readings.values.copy()
    values[100:160, 1] = value * (1 + np.arange(60) * (status != "input_stuck"))
    clean, failed = (
        sensor.predict(readings, lab),
        sensor.predict(replace(readings, values=values), lab),
    )
    assert set(failed.status[130:160]) == {status}
    assert set(failed.table(readings)["blame"][130:160]) == {"tag1"}
    assert (failed.std[130:160] > 1.5 * clean.std[130:160]).all()
    assert np.isfinite(failed.bounds).all()
    assert np.mean(clean.status == "ok") > 0.95


def test_few_and_overdue_results_are_said(training, new):
    sensor = fit_sensor(Ridge(), replace(training, lab=training.lab[-12:]))
    status = sensor.predict(new[0]).status
    assert (status[0], status[50]) == ("few_labels", "lab_overdue")
    assert sensor.predict(new[0], level=0.5).status[0] == "ok"


def test_no_window_reaches_across_a_shutdown(training, new):
    sensor = fit_sensor(Ridge(), replace(training, running=Running("tag3", lower=-10)))
    (readings, _), said = new, []
    for before in (0.0, 1.0):
        values = readings.values.copy()
        values[:100] += before
        values[100:105, 3] = -20
        said.append(sensor.predict(replace(readings, values=values)))
    assert set(said[0].status[100:105]) == {"off"}
    assert np.isnan(said[0].prediction[100:105]).all()
    assert said[0].status[105] == "warming_up"
    assert_same(*said, slice(105, None))


def test_predictions_respect_the_targets_bounds(training, new):
    lab = replace(training.lab, values=np.exp(training.lab.values - 20))
    target = Target("impurity", upper=3.0, log=True)
    said = (fit_sensor(Ridge(), replace(training, lab=lab, target=target))).predict(new[0])
    assert said.lower.min() > 0
    assert said.upper.max() == 3.0


def test_the_snapshot_equals_the_next_prediction(sensor, new):
    readings, lab = new
    sensor.advance(readings.times[:207], readings.values[:207], lab)
    window = torch.tensor(readings.values[None, 208 - sensor.grid.window : 208]).float()
    prediction, std = sensor.snapshot()(window)
    said = sensor.predict(readings[207:208])
    assert prediction.item() == pytest.approx(said.prediction[0], 1e-4)
    assert said.std[0] < std.item() < 2 * said.std[0]


def test_influence_finds_the_tags_and_the_dead_time(sensor):
    found = {each.tag: each for each in influence(sensor)[:2]}
    assert 11 <= found["tag0"].delay <= 14
    assert found["tag1"].delay == 0
    assert found["tag0"].effect > 0 > found["tag1"].effect


@pytest.mark.parametrize(("length", "left"), [(4, 0.0), (100, 6.0)])
def test_with_dense_results_only_a_lasting_step_outlives_the_feedback(length, left):
    random = np.random.default_rng(0)
    x, unseen = wander(random, 1400, 2, 5), lag(wander(random, 1400, 1, 3), 3)[:, 0]
    record = plant(random, x, x[:, 0] + 0.5 * unseen, every=1, noise=0.02, drift=0)
    sensor = fit_sensor(
        Ridge(), replace(record, readings=record.readings[:1000], lab=record.lab[:990])
    )
    lab = record.lab[1000:1105]
    raised = (lab.sampled > 1101 - length) & (lab.sampled <= 1101 + left)
    a, b = (
        sensor.predict(record.readings[1000:], replace(lab, values=lab.values + size * raised))
        for size in (0, 6)
    )
    assert (b.prediction - a.prediction)[200:250].mean() == pytest.approx(left, abs=0.6)
