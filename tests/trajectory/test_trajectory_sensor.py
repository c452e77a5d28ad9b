from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from softsensor import storage
from softsensor.data.clock import HOUR
from softsensor.data.record import Lab
from softsensor.evaluation.trajectories import evaluate_trajectories
from softsensor.models.last_lab import LastLab
from softsensor.models.linear.ridge import Ridge
from softsensor.sensor.batch.options import BatchOptions
from softsensor.sensor.trajectory.fit import fit_trajectory_sensor
from softsensor.sensor.trajectory.samples import paired
from softsensor.sensor.trajectory.training import Training


def rows_of(batch, rows):
    return replace(batch, times=batch.times[rows], values=batch.values[rows])


def with_results(batch, values):
    return replace(batch, lab=replace(batch.lab, values=values))


def numbers(said):
    return np.column_stack([said.prediction, said.lower, said.upper])


def errors(sensor, batches, fed=True):
    found = []
    for batch in batches:
        lab, rows = paired(batch, 0)
        said = sensor.predict(batch if fed else replace(batch, lab=batch.lab[:0]))
        inside = (said.lower[rows] <= lab.values) & (lab.values <= said.upper[rows])
        found.append(np.array([lab.values - said.prediction[rows], inside]))
    return np.hstack(found)


def test_a_total_is_the_integral_of_the_held_readings(trained, new):
    inputs, batch = trained.fitted.inputs, rows_of(new[0], np.r_[0:40, 43:90])
    tag = trained.tags.index("offgas_co2")
    batch.values[50:52, tag] = np.nan, -9999
    floor, held, total, expected = inputs.floors[inputs.totalled == tag][0], 0.0, 0.0, []
    for hours, reading in zip(
        np.diff(batch.ages, prepend=0) / HOUR, batch.values[:, tag], strict=True
    ):
        total += held * hours
        held = reading - floor if reading > 0 else held
        expected.append(total)
    table = inputs.whole(batch)
    np.testing.assert_allclose(table[:, inputs.names.index("total of offgas_co2")], expected)
    np.testing.assert_allclose(table[:, -1], batch.ages / HOUR)
    assert "total of base_total" not in inputs.names


@given(cut=st.integers(1, 170), which=st.integers(0, 11), seed=st.integers(0, 99))
@settings(max_examples=15)
def test_nothing_from_the_future_reaches_a_prediction(trained, plant, cut, which, seed):
    batch, random = plant.batches[8 + which], np.random.default_rng(seed)
    values = np.where(random.random(batch.values.shape) < 0.05, np.nan, batch.values)
    times = batch.times + random.integers(0, 400, len(values)) * 10**9
    batch = replace(batch, times=times, values=values)
    later, unknown = values.copy(), batch.lab.known > times[cut - 1]
    later[cut:] = random.normal(size=later[cut:].shape) * 100
    other = with_results(replace(batch, values=later), batch.lab.values + 50 * unknown)
    said = trained.predict(batch)
    for twin in (other, rows_of(batch, slice(cut))):
        again = trained.predict(twin)
        np.testing.assert_allclose(numbers(again)[:cut], numbers(said)[:cut], 1e-3, 1e-3)
        assert list(again.status[:cut]) == list(said.status[:cut])


def test_a_held_out_batch_teaches_its_own_sensor_nothing(plant):
    data, options = replace(plant, batches=plant.batches[:4]), BatchOptions(folds=4)
    first = data.batches[0]
    values = np.where(first.times[:, None] > first.times[100], 1.3 * first.values, first.values)
    results = first.lab.values + 5 * (first.lab.known > first.times[100])
    changed = with_results(replace(first, values=values), results)
    tables = [
        evaluate_trajectories(replace(data, batches=(one, *data.batches[1:])), Ridge(), options)
        for one in (first, changed)
    ]
    before, after = (each.predictions[["prediction", "upper"]].to_numpy() for each in tables)
    np.testing.assert_allclose(after[:101], before[:101], 1e-4, 1e-4)
    assert not np.allclose(after[len(first.times) :], before[len(first.times) :], 1e-2)


def test_the_models_own_folds_are_whole_batches(plant):
    task = Training.of(replace(plant, batches=plant.batches[:7])).task
    assert len(set(zip(task.batches, task.folds, strict=True))) == 7 and len(set(task.folds)) == 5


def test_own_results_correct_a_batch_and_the_intervals_hold(trained, new):
    (fed, inside), (unfed, _) = errors(trained, new), errors(trained, new, fed=False)
    assert np.sqrt(np.mean(fed**2)) < min(0.6 * np.sqrt(np.mean(unfed**2)), 0.4)
    assert inside.mean() >= 0.9
    said = trained.predict(new[0])
    assert said.std[5] < said.std[-1] / 2 and said.lower.min() >= 0


def test_batches_that_run_at_once_share_nothing(core, trained, new, tmp_path):
    high = with_results(new[0], new[0].lab.values * 1.3)
    batches, parts = [high, new[1]], [[], []]
    for rows in (slice(0, 1), slice(1, 60), slice(60, 61), slice(61, None)):
        for batch, own in zip(batches, parts, strict=True):
            own.append(numbers(core.advance(rows_of(batch, rows))))
        storage.save(core, tmp_path / "sensor.safetensors")
        core = storage.load(tmp_path / "sensor.safetensors")
    for batch, own in zip(batches, parts, strict=True):
        np.testing.assert_allclose(np.vstack(own), numbers(trained.predict(batch)), 1e-3, 1e-3)
    fresh = numbers(trained.predict(new[2]))
    np.testing.assert_allclose(numbers(core.advance(new[2])), fresh, 1e-3, 1e-4)


def test_a_result_can_be_corrected_and_withdrawn(core, new):
    batch = replace(new[0], lab=new[0].lab[:0])
    core.advance(rows_of(batch, slice(120)))
    sampled, rest = int(batch.times[110]), rows_of(batch, slice(120, 125))
    plain = core.predict(rest).prediction
    assert core.add_lab(batch.name, sampled, 100 * plain[0]) == "suspect"
    assert set(core.predict(rest).status) == {"lab_disagrees"}
    assert core.add_lab(batch.name, sampled, 1.1 * plain[0]) == "used"
    assert (core.predict(rest).prediction > 1.03 * plain).all()
    assert core.withdraw_lab(batch.name, sampled)
    np.testing.assert_allclose(core.predict(rest).prediction, plain, 1e-5)
    assert core.add_lab(batch.name, int(batch.times[0]) - 30 * HOUR, 1.0) == "no_readings"


def test_statuses(plant):
    data = replace(plant, batches=plant.batches[:7])
    biomass = [one.values[one.times.searchsorted(one.lab.sampled), 4] * 10 for one in data.batches]
    data = replace(data, batches=tuple(map(with_results, data.batches, biomass)))
    sensor = fit_trajectory_sensor(Ridge(), data)
    batch = replace(plant.batches[8], lab=Lab(*np.empty((3, 0), np.int64)))
    assert set(sensor.predict(data.batches[0]).status) == {"in_sample"}
    sound = sensor.predict(batch)
    assert set(sound.status[:30]) == {"ok"} and sound.status[-1] == "lab_overdue"
    lost = batch.values.copy()
    lost[100:, 4] = np.nan
    said = sensor.predict(replace(batch, values=lost))
    assert said.status[-1] == "input_missing" and said.std[-1] > 1.5 * sound.std[-1]
    assert sensor.blamed[said.blame[-1, 0]] == "base_total"


def test_a_batch_far_older_than_any_in_training_is_flagged(trained, new):
    batch = new[0]
    times = batch.times[0] + np.arange(400) * HOUR // 4
    values = batch.values[np.minimum(np.arange(400), len(batch.times) - 1)]
    values = values + 0.01 * np.random.default_rng(0).normal(size=values.shape)
    said = trained.predict(replace(batch, times=times, values=values))
    assert set(said.status[320:]) == {"outside_training"} and said.status[100] == "ok"


def test_a_typo_is_left_out_of_training_and_a_fault_is_not(plant):
    batches = list(plant.batches[:12])
    assert not len(Training.of(replace(plant, batches=tuple(batches))).typos)
    values = batches[2].lab.values.copy()
    values[-3] *= 10
    batches[2] = with_results(batches[2], values)
    assert Training.of(replace(plant, batches=tuple(batches))).typos.tolist() == [values[-3]]


def test_a_totaliser_that_is_never_reset_counts_from_the_batchs_start(plant):
    shift = 50.0 * (np.array(plant.tags) == "base_total")
    lifelong = [replace(b, values=b.values + at * shift) for at, b in enumerate(plant.batches)]
    inputs = Training.of(replace(plant, batches=tuple(lifelong[:5]))).inputs
    tag, batch = plant.tags.index("base_total"), plant.batches[-1]
    assert inputs.counters.tolist() == [tag]
    expected = batch.values[:, tag] - batch.values[0, tag]
    np.testing.assert_allclose(inputs.whole(lifelong[-1])[:, tag], expected, atol=1e-9)


def test_the_model_last_lab_scores_as_that_baseline(plant):
    data = replace(plant, batches=plant.batches[:3])
    metrics = evaluate_trajectories(data, LastLab()).metrics
    assert metrics["rmse"] == pytest.approx(metrics["baselines"]["last_lab"]["rmse"], 0.01)
    assert metrics["interval_width"] < 6 * metrics["rmse"]
    assert any("rest on 3 batches" in warning for warning in metrics["verdict"]["warnings"])


@pytest.mark.parametrize("level", [0.0, 4.0])
def test_a_constant_quality_is_predicted_as_it_is(plant, level):
    batches = [with_results(one, np.full(len(one.lab), level)) for one in plant.batches[:4]]
    sensor = fit_trajectory_sensor(Ridge(), replace(plant, batches=tuple(batches[:3])))
    np.testing.assert_allclose(numbers(sensor.predict(batches[3])), level, atol=1e-3)
