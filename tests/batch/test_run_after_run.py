"""Grades, hidden recipes, and lab feedback from batch to batch, on the simulated coater."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import multivariate_normal

import softsensor
from softsensor import storage
from softsensor.data.simulated.coater import coater
from softsensor.data.simulated.examples import coater_tables
from softsensor.errors import SoftSensorError
from softsensor.evaluation.cross_validation import evaluate_batches
from softsensor.models.batch.baselines import SegmentRidge
from softsensor.models.batch.trees import SegmentTrees
from softsensor.preprocessing.batch.trace import read_traces
from softsensor.sensor.batch.fit import fit_batch_sensor
from softsensor.sensor.batch.inputs import unfolded
from softsensor.sensor.batch.options import BatchOptions
from softsensor.sensor.batch.run_to_run.drift import ResultSeries, fit_drift

FINAL_ONLY, RIDGE = BatchOptions(early_stages=0), SegmentRidge(1)


def part(batches, places):
    return replace(batches, batches=batches.batches[places])


def edited(batches, change):
    """`change` gives the new fields of a batch, from its place and itself."""
    changed = (replace(one, **change(at, one)) for at, one in enumerate(batches.batches))
    return replace(batches, batches=tuple(changed))


def fit(batches, method=RIDGE):
    return fit_batch_sensor(method, batches, FINAL_ONLY)


def rmse(table, measured=None):
    return np.sqrt(
        np.mean((table.prediction - (table.measured if measured is None else measured)) ** 2)
    )


def covered(table, measured=None):
    return (
        ((table.measured if measured is None else measured) - table.prediction)
        .abs()
        .le(table.upper - table.prediction)
        .mean()
    )


@pytest.fixture(scope="module")
def plant():
    return coater(400)


@pytest.fixture(scope="module")
def sensor(plant):
    return fit(part(plant, slice(200)))


@pytest.fixture(scope="module")
def new(plant):
    return part(plant, slice(200, None))


def test_results_follow_the_wear_and_the_intervals_hold_with_or_without_them(sensor, new):
    fed = sensor.predict(new)
    unfed = sensor.predict(edited(new, lambda *_: {"quality": np.nan}))
    assert rmse(fed) < min(1.55, 0.7 * rmse(unfed, fed.measured))
    assert 0.92 <= covered(fed) <= 0.98 and covered(unfed, fed.measured) >= 0.9
    assert (fed.status == "ok").mean() > 0.95


def test_three_grades_with_unlike_gains_err_about_as_much_as_one_product(sensor, new):
    alone = coater(400, products=["Clear"])
    single = fit(part(alone, slice(200))).predict(part(alone, slice(200, None)))
    assert rmse(sensor.predict(new)) < 1.15 * rmse(single)
    without_gains = replace(sensor, final=replace(sensor.final, gains=None))
    assert rmse(sensor.predict(new)) < 0.9 * rmse(without_gains.predict(new))


@pytest.mark.parametrize("products", [["Clear", "Bronze"], ["Clear", "Bronze", "Mirror", "Solar"]])
def test_the_others_of_its_grade_do_not_give_away_a_held_out_result(products):
    """With more features than batches, a model could exploit departures that add up to zero."""
    random = np.random.default_rng(0)
    noise = edited(
        coater(240, products=products),
        lambda at, b: {"grade": products[at % len(products)], "quality": random.normal()},
    )
    noise = edited(noise, lambda _, b: {"values": random.normal(size=(len(b.times), 5))})
    sensor = fit(part(noise, slice(24)), SegmentRidge(20))
    assert sensor.final.skill < 0.3
    assert covered(sensor.predict(part(noise, slice(24, None)), finished=True)) > 0.88


def test_recipes_that_only_the_readings_show_are_found_and_are_no_typos(plant, sensor, new):
    unnamed = edited(plant, lambda *_: {"grade": ""})
    found = fit(part(unnamed, slice(200)))
    assert len(found.feedback.levels) == 3 and not found.typos
    table = found.predict(part(unnamed, slice(200, None)))
    assert rmse(table) == pytest.approx(rmse(sensor.predict(new)), rel=0.05)
    assert (table.progress == 1).all()  # the short recipe is no running batch


def test_a_batch_that_idles_for_hours_keeps_its_recipe(plant):
    unnamed = edited(plant, lambda *_: {"grade": ""})
    sensor = fit(part(unnamed, slice(200)))

    def idle(_, batch):
        times, last = np.append(batch.times, 40 * batch.times[-1]), batch.values[-1:] * 1.0
        last[0, 1:] = 0  # only the power supply's set point still shows
        return {"times": times, "values": np.vstack([batch.values, last]), "quality": np.nan}

    new = part(unnamed, slice(200, 260))
    table = sensor.predict(edited(new, idle), finished=True)
    assert {*table.status} == {"outside_training"}
    inputs, grades = sensor.final.inputs, torch.zeros(60, dtype=int)
    sound, idling = (
        inputs.centred(unfolded(sensor.alignment, read_traces(each))[0], grades)[1]
        for each in (new, edited(new, idle))
    )
    assert (sound == idling).double().mean() > 0.9


def test_a_grade_with_two_results_borrows_the_gains_and_the_wear(plant):
    rare = [at for at, one in enumerate(plant.batches[:200]) if one.grade == "Mirror"][:-2]
    sensor = fit(
        edited(part(plant, slice(200)), lambda at, _: {"quality": np.nan} if at in rare else {})
    )
    table = sensor.predict(part(plant, slice(200, None))).query("grade == 'Mirror'")
    assert rmse(table) < 2.5 and covered(table) > 0.85 and "unknown_grade" not in {*table.status}


def test_an_unseen_grade_is_flagged_and_wide_until_its_first_results_teach_it(sensor, new):
    solar = coater(240, seed=1, products=["Solar"], wear=0)
    table = sensor.predict(part(solar, slice(200, None)))
    assert [*table.status[:3]] == ["unknown_grade"] * 3 and "unknown_grade" not in {
        *table.status[3:]
    }
    assert table["std"][0] > 50 and covered(table) > 0.9 and rmse(table[5:]) < 2.5


def test_a_typo_is_set_aside_and_a_step_is_followed(sensor, new):
    grades = np.array([one.grade for one in new.batches])
    first, second, third = np.flatnonzero(grades == "Clear")[10:13]
    sound = sensor.predict(new)
    typo = sensor.predict(
        edited(new, lambda at, b: {"quality": b.quality * (10 if at == first else 1)})
    )
    assert typo.status[second] == "lab_disagrees" and typo.status[third] == "ok"
    assert (typo.prediction - sound.prediction).abs().max() < 1.5
    step = sensor.predict(edited(new, lambda at, b: {"quality": b.quality + 25 * (at >= first)}))
    assert step.lower[second] < step.measured[second] < step.upper[second]
    assert rmse(step[third:].query("grade == 'Clear'")) < 2


@pytest.mark.parametrize("seed", range(4))
def test_nothing_from_the_future_reaches_a_prediction(sensor, new, seed):
    random = np.random.default_rng(seed)
    new = replace(part(new, slice(60)), lab_delay=3600.0 * seed)
    now = int(random.integers(20, 40))
    moment = new.batches[now].end

    def spoil(at, batch):
        unknown = at >= now or batch.end + new.lab_delay > moment
        values = batch.values * random.uniform(0.5, 2) if at > now else batch.values
        return {"values": values, "quality": batch.quality + unknown * random.normal(0, 20)}

    tables = (sensor.predict(each).drop(columns="measured") for each in (new, edited(new, spoil)))
    pd.testing.assert_frame_equal(*(table[: now + 1] for table in tables))


def test_drifting_batches_are_scored_in_time_order_as_the_split_sensor_would_run(plant):
    batches = replace(part(plant, slice(160)), lab_delay=3 * 3600.0)
    outcome = evaluate_batches(batches, RIDGE, FINAL_ONLY)
    lines, metrics = outcome.predictions, outcome.metrics
    assert [*lines.batch] == [one.name for one in batches.batches[120:]]
    assumed = evaluate_batches(replace(batches, lab_delay=None), RIDGE, FINAL_ONLY).notes
    assert "lab_delay was not given" in assumed[1] and assumed[1] not in outcome.notes
    first = len(outcome.split_sensor.in_sample)
    assert batches.batches[first - 1].end + batches.lab_delay <= batches.batches[120].end
    replayed = outcome.split_sensor.predict(part(batches, slice(first, None)))[-40:]
    assert lines.prediction.to_numpy() == pytest.approx(replayed.prediction.to_numpy())

    def last_lab(batch):
        own = (b for b in batches.batches if b.grade == batch.grade)
        return [b.quality for b in own if b.end + batches.lab_delay <= batch.end][-1]

    assert [*outcome.details["last_lab"]] == [last_lab(one) for one in batches.batches[120:]]
    errors = {name: own["rmse"] for name, own in metrics["grades"].items()}
    assert errors == pytest.approx({name: rmse(own) for name, own in lines.groupby("grade")})

    spoilt = edited(batches, lambda at, b: {"quality": b.quality + 3 * (at >= 118)})
    assert (
        evaluate_batches(spoilt, RIDGE, FINAL_ONLY).predictions.prediction[0] == lines.prediction[0]
    )
    steady = evaluate_batches(coater(60, wear=0), RIDGE, replace(FINAL_ONLY, folds=2))
    assert "cross-validation" in steady.notes[0]


def test_undated_batches_follow_drift_only_if_a_delay_vouches_for_their_order():
    undated = edited(coater(160, products=["Clear"]), lambda *_: {"end": np.nan})
    past, new = part(undated, slice(100)), part(undated, slice(100, None))
    by_quality = replace(past, batches=tuple(sorted(past.batches, key=lambda one: one.quality)))
    assert not fit(by_quality).feedback.drift.variances.any()
    assert rmse(fit(replace(past, lab_delay=1.0)).predict(new)) < 0.8 * rmse(fit(past).predict(new))


def test_the_drift_fit_has_the_gaussian_likelihood_and_the_leave_one_out_drift():
    random = np.random.default_rng(0)
    ends, groups = np.sort(random.uniform(0, 50, 50)), random.integers(2, size=50)
    values = np.sin(ends / 4) + 0.3 * random.normal(size=50)
    results = ResultSeries(ends, groups, values)
    found, same = fit_drift(results, 2), groups[:, None] == groups
    gaps = np.abs(ends[:, None] - ends)
    parts = zip(found.drift.variances, found.drift.times, [1, 1, same, same], strict=True)
    drift = sum(variance * np.exp(-gaps / time) * own for variance, time, own in parts)
    whole = drift + found.amplitudes[0] * same + np.diag(found.noises[groups])
    expected = multivariate_normal(cov=whole).logpdf(values) + 25 * np.log(2 * np.pi)
    assert found.log_likelihood == pytest.approx(expected)
    assert np.std(found.of_others(results) - np.sin(ends / 4)) < 0.25
    rest = np.arange(50) != 7
    alone = drift[7, rest] @ np.linalg.solve(whole[rest][:, rest], values[rest])
    assert found.of_others(results)[7] == pytest.approx(alone)
    assert fit_drift(replace(results, values=random.permutation(values)), 2).drift is None


def test_files_with_an_id_of_two_columns_a_grade_and_a_delay(plant, tmp_path):
    trends, lab = coater_tables(part(plant, slice(80)))
    for table in (trends, lab):  # a run's number alone names two batches
        number = table.pop("Run").str[1:].astype(int)
        table.insert(0, "Stage", np.where(number % 2, "A", "B"))
        table.insert(0, "Wafer", number // 2)
    trends["Time"] = (trends["Time"] - trends["Time"][0]).dt.total_seconds() + 4e8
    split = int(np.flatnonzero(trends["Wafer"] == lab["Wafer"][61])[0])
    for number, rows in enumerate((slice(1000), slice(1000, split))):  # a batch spans both
        trends[rows].to_csv(tmp_path / f"trends{number}.csv", index=False)
    keys = {"batch_id": ["Wafer", "Stage"], "model": "ridge", "batch": {"early_stages": 0}}
    files = str(tmp_path / "trends*.csv")
    plain = softsensor.fit(files, lab, score=False, **keys)
    assert any("grade=: 'Product'" in note for note in plain.notes)
    sensor = softsensor.fit(files, lab, grade="Product", lab_delay="90min", score=False, **keys)
    sensor.save(tmp_path / "sensor")
    sensor, later = softsensor.load(tmp_path / "sensor"), trends[split:]
    fed, unfed = sensor.predict(later, lab), sensor.predict(later)
    assert fed.batch[0] == "531/B" and [*fed.grade] == [b.grade for b in plant.batches[61:80]]
    assert [*(fed.prediction == unfed.prediction)[:3]] == [True, True, False]
    assert sensor.predict(later, lab, lab_delay="0s").prediction[1] != unfed.prediction[1]
    shouted = later.assign(Product=later["Product"].str.upper())
    pd.testing.assert_frame_equal(sensor.predict(shouted), unfed)
    with pytest.raises(SoftSensorError, match="needs each batch's grade"):
        sensor.predict(later.drop(columns="Product"))
    with pytest.raises(SoftSensorError, match="grade column"):
        softsensor.fit(files, lab, grade="Prodcut", **keys)


def test_an_export_has_the_correction_and_a_spread_that_holds_without_results(plant, new, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    sensor = fit(part(plant, slice(200)), SegmentTrees())
    softsensor.Sensor(sensor).export(tmp_path / "sensor.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "sensor.onnx")
    new = edited(new, lambda at, _: {"grade": "Solar"} if at == 9 else {})
    prediction, std = session.run(["prediction", "std"], sensor.aligned(new))
    table = sensor.predict(new)
    assert prediction[0] == pytest.approx(table.prediction[0], abs=0.1)
    assert np.mean(np.abs(table.measured - prediction) < 1.96 * std) > 0.9 and std[9] > 50


def test_a_batch_whose_readings_stopped_long_before_the_files_end_has_ended(sensor, new):
    def cut(at, batch):
        rows = slice(len(batch.times) // 3)
        return {"times": batch.times[rows], "values": batch.values[rows], "quality": np.nan}

    table = sensor.predict(edited(part(new, slice(3)), cut))
    assert [*(table.progress == 1)] == [True, True, False] and "ok" not in {*table.status}


def test_a_second_level_is_no_typo_and_keep_keeps_every_result():
    plant = coater(120, products=["Clear"], wear=0)
    raised = edited(plant, lambda at, b: {"quality": b.quality + 70 * (at % 15 == 0)})
    assert fit(raised).typos == ()
    slipped = edited(raised, lambda at, b: {"quality": b.quality * (10 if at == 7 else 1)})
    assert fit(slipped).typos == ("R1008",)
    assert fit(replace(slipped, target=replace(plant.target, keep_typos=True))).typos == ()


@pytest.mark.parametrize("value", [np.nan, 0.0, -9999.0, "frozen"])
@pytest.mark.parametrize("rows", [slice(None), slice(20, None), slice(8, 14)])
def test_a_fault_counts_by_what_it_does_to_the_prediction(sensor, new, value, rows):
    def broken(tag):
        def change(_, batch):
            values = batch.values.copy()
            values[rows, tag] = values[rows, tag][0] if value == "frozen" else value
            return {"values": values}

        return sensor.predict(edited(part(new, slice(40)), change), finished=True)

    idle, main = broken(new.tags.index("coolant_flow")), broken(new.tags.index("power"))
    assert (idle.status == "ok").mean() > 0.9 and rmse(idle) < 1.8
    usable = main[main.status == "ok"]
    assert usable.empty or covered(usable) >= 0.87
    assert (main.suspects[main.status != "ok"] == "power").all()


def test_a_saved_sensor_with_groups_is_whole(sensor, new, tmp_path):
    storage.save(sensor, tmp_path / "sensor")
    loaded = storage.load(tmp_path / "sensor")
    pd.testing.assert_frame_equal(loaded.predict(new), sensor.predict(new))
    assert torch.equal(loaded.final.gains, sensor.final.gains)


def test_it_is_degraded_once_known_results_show_that_it_has_stopped_tracking(plant):
    sensor, new = fit(part(plant, slice(200))), part(plant, slice(200, None))
    assert "degraded" not in set(sensor.predict(new).status)
    noise = 7 * np.random.default_rng(0).choice([-1, 1], 200)
    broken = edited(new, lambda at, one: {"quality": one.quality + noise[at] * (50 <= at < 80)})
    at_once, late = (
        np.flatnonzero(sensor.predict(replace(broken, lab_delay=delay)).status == "degraded")
        for delay in (0.0, 10.5 * 3600)
    )
    assert 53 < at_once[0] < 60 and 80 <= at_once[-1] < 100
    assert 63 < late[0] < 70
    typo = edited(new, lambda at, one: {"quality": one.quality * (10 if at == 50 else 1)})
    assert "degraded" not in set(sensor.predict(typo).status)
