"""A continuous sensor on a simulated reactor that makes several grades."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import softsensor
from softsensor.data.simulated.reactor import TAGS, THREE_GRADES, Grade, reactor
from softsensor.errors import SoftSensorError

ROWS, TRAINED, EVERY = 5400, 4000, 12
NEW = Grade("Cap", 110.0, 1.2, (-12, 2, 0, 9, 0), share=2, first_row=TRAINED + 100)
NUMBERS = ["prediction", "std", "lower", "upper"]


@cache
def plant(grades=THREE_GRADES):
    return reactor(grades, ROWS, campaign=200, every=EVERY)


@cache
def fitted(grades=THREE_GRADES, model="ridge", grade="Product"):
    readings, lab = plant(grades)
    lab = lab[lab["Sampled"] < readings["Time"][TRAINED]]
    keys = {"grade": grade} if grade else {}
    return softsensor.fit(readings[:TRAINED], lab, lab_delay="1h", model=model, **keys)


def later(grades=THREE_GRADES):
    readings, lab = plant(grades)
    new = lab[lab["Sampled"] >= readings["Time"][TRAINED]]
    return readings[TRAINED:].reset_index(drop=True), new.reset_index(drop=True)


def reloaded(sensor, folder):
    sensor.save(folder / "sensor.safetensors")
    return softsensor.load(folder / "sensor.safetensors")


def errors(table):
    return (table["measured"] - table["prediction"]).dropna()


def rmse(table):
    return np.sqrt(np.mean(errors(table) ** 2))


@cache
def alone():
    return rmse(fitted(THREE_GRADES[:1], grade=None).predict(*later(THREE_GRADES[:1])))


def test_three_grades_err_little_more_than_one_product_and_raise_no_flag():
    table = fitted().predict(*later())
    assert rmse(table) < 1.3 * alone()
    assert set(table["status"]) == {"ok"}
    assert not fitted().core.typos and not table.attrs["set_aside"]
    scored = table.dropna()
    assert scored["measured"].between(scored["lower"], scored["upper"]).mean() > 0.88


def test_grades_that_do_not_differ_cost_next_to_nothing():
    same = tuple(Grade(each.name) for each in THREE_GRADES)
    assert rmse(fitted(same).predict(*later(same))) < 1.05 * alone()
    assert not fitted(same).core.model.predictor.gains.any()


def test_the_transition_has_the_plants_dead_time_and_lag():
    grades = tuple(Grade(each.name, each.level, each.gains) for each in THREE_GRADES)
    found = fitted(grades).core.model.predictor.response.flip(0).cumsum(0).numpy()
    true = -np.expm1(-(np.arange(len(found)) - 3).clip(0) / 9)
    assert np.abs(found - true).max() < 0.04


def test_scores_and_baselines_go_by_grade():
    table, metrics, (readings, lab) = fitted().held_out.dropna(), fitted().metrics, plant()
    lab = lab.merge(readings[["Time", "Product"]], left_on="Sampled", right_on="Time")
    last = lab.groupby("Product")["Viscosity"].shift().set_axis(lab["Time"])[table["time"]]
    table = table.assign(last=last.to_numpy())
    assert set(metrics["grades"]) == {"Film", "Pipe", "Fibre"}
    for own, scores in [
        (table, metrics),
        *((t, metrics["grades"][g]) for g, t in table.groupby("grade")),
    ]:
        assert scores["rmse"] == pytest.approx(rmse(own))
        by_last = rmse(own.assign(prediction=own["last"]))
        assert scores["baselines"]["last_lab"]["rmse"] == pytest.approx(by_last)


def test_the_model_last_lab_holds_the_last_result_of_the_same_grade():
    metrics = fitted(model="last_lab").metrics
    assert metrics["rmse"] == pytest.approx(metrics["baselines"]["last_lab"]["rmse"], rel=0.01)


def test_a_grade_takes_up_its_own_correction_when_it_returns():
    readings, lab = later()
    made = readings.set_index("Time")["Product"][lab["Sampled"]].to_numpy()
    moved = lab.assign(Viscosity=lab["Viscosity"] + 6 * (made == "Pipe"))
    plain, table = (fitted().predict(readings, each) for each in (lab, moved))
    shift, runs = (
        table["prediction"] - plain["prediction"],
        table["grade"].ne(table["grade"].shift()),
    )
    starts = np.flatnonzero(runs)
    last = starts[table["grade"][starts] == "Pipe"][-1]
    known = lab["Sampled"] < readings["Time"][last]
    frozen = [fitted().predict(readings, each[known])["prediction"] for each in (lab, moved)]
    assert (frozen[1] - frozen[0])[last + 50] == pytest.approx(6, abs=1.5)
    assert abs(shift[last - 1]) < 0.5


def test_a_noisy_grade_has_the_wider_interval():
    grades = (Grade("Calm"), Grade("Rough", 70.0, noise=6))
    table = fitted(grades).predict(*later(grades)).dropna()
    spreads = table.groupby("grade")["std"].median()
    assert spreads["Rough"] > 2 * spreads["Calm"]
    inside = table["measured"].between(table["lower"], table["upper"])
    assert inside.groupby(table["grade"]).mean().min() > 0.85
    assert "degraded" not in set(table["status"])


def test_an_unseen_grade_is_flagged_and_then_learnt():
    grades = (*THREE_GRADES, NEW)
    table = fitted(grades).predict(*later(grades))
    own = table[table["grade"] == "Cap"]
    assert own["status"].iloc[0] == "unknown_grade"
    assert own["std"].iloc[0] > 10 * table["std"].iloc[0]
    assert set(table["status"]) == {"ok", "unknown_grade"} and not table.attrs["set_aside"]
    unknown = own[own["status"] == "unknown_grade"].dropna()
    assert 3 <= len(unknown) <= 6
    assert unknown["measured"].between(unknown["lower"], unknown["upper"]).all()
    assert errors(own)[-20:].abs().median() < 2 * alone()


def test_a_typo_is_still_set_aside_in_training_and_after():
    readings, lab = plant()
    settled = readings["Product"].eq(readings["Product"].shift(60))[EVERY::EVERY].to_numpy()
    wrong = lab.index.isin(np.flatnonzero(settled)[[50, -40]])
    lab = lab.assign(Viscosity=lab["Viscosity"] + 20 * wrong)  # within the range of the grades
    sensor = softsensor.fit(readings[:TRAINED], lab, lab_delay="1h", model="ridge", grade="Product")
    assert len(sensor.core.typos) == 1
    new = lab[lab["Sampled"] >= readings["Time"][TRAINED]]
    assert [*sensor.predict(readings[TRAINED:], new).attrs["set_aside"].values()] == [
        lab["Viscosity"][wrong].iloc[1]
    ]


def test_a_tag_that_a_grade_leaves_unused_is_no_fault():
    readings, lab = plant()
    readings = readings.assign(
        comonomer=readings["comonomer"].mask(readings["Product"] == "Film", 0)
    )
    sensor = softsensor.fit(readings, lab, lab_delay="1h", model="ridge", grade="Product")
    assert set(sensor.held_out["status"]) == {"ok"}


def test_the_window_grows_to_hold_a_slow_transition():
    readings, lab = plant((Grade("Low"), Grade("High")))
    level = 30.0 * (readings["Product"] == "High").shift(
        5, fill_value=readings["Product"][0] == "High"
    )
    lab = lab.assign(
        Viscosity=lab["Viscosity"]
        + level.ewm(alpha=1 / 25, adjust=False).mean()[EVERY::EVERY].to_numpy()
    )
    sensor = softsensor.fit(readings, lab, lab_delay="1h", model="ridge", grade="Product")
    assert sensor.core.grid.window > 100 and sensor.metrics["rmse"] < 1.5 * alone()


def test_more_new_grades_than_places_stay_flagged():
    readings, lab = later()
    table = fitted().predict(readings.assign(Product=[f"N{n // 70}" for n in readings.index]), lab)
    assert set(table["status"][-200:]) == {"unknown_grade"}
    assert np.isfinite(table[NUMBERS].to_numpy()).all()


def test_rows_one_at_a_time_and_a_save_change_nothing(tmp_path):
    readings, lab = later((*THREE_GRADES, NEW))
    first = int(np.argmax(readings["Product"] == "Cap")) - 10
    readings, sensor = readings[: first + 70], reloaded(fitted(), tmp_path)
    expected = fitted().predict(readings, lab)[first:]
    sensor.add_rows(readings[:first], lab)
    said, before = [], ""
    for at, row in readings[first:].iterrows():
        sensor = reloaded(sensor, tmp_path) if at == first + 40 else sensor
        grade, before = None if row["Product"] == before else row["Product"].lower(), row["Product"]
        values = [*row[list(TAGS)], grade] if at % 2 else dict(row) | {"Product": grade}
        said.append(sensor.add_row(row["Time"], values))
    said = pd.DataFrame(said)
    assert said["status"].tolist() == expected["status"].tolist()
    assert np.allclose(said[NUMBERS], expected[NUMBERS], atol=2e-3)


def test_new_data_without_the_grade_is_refused():
    readings = later()[0].drop(columns="Product")
    with pytest.raises(SoftSensorError, match="needs the grade's column, 'Product'"):
        fitted().predict(readings)
    with pytest.raises(SoftSensorError, match="needs the grade, 'Product'"):
        fitted().add_row(readings["Time"][0], readings.iloc[0])


@settings(max_examples=6)
@given(st.integers(1, 400), st.sampled_from(["Film", "Pipe", "Other", "FILM", None]))
def test_nothing_from_the_future_reaches_a_prediction(cut, grade):
    readings, lab = (table[:450] for table in later())
    other, known = readings.copy(), lab["Sampled"] + pd.Timedelta("1h") < readings["Time"][cut]
    other["Product"] = [*readings["Product"][:cut], *[grade] * (len(readings) - cut)]
    other.loc[cut:, list(TAGS)] *= 1.1
    changed = fitted().predict(other, lab.assign(Viscosity=lab["Viscosity"].where(known, 7.0)))
    pd.testing.assert_frame_equal(
        changed[:cut].drop(columns="measured"),
        fitted().predict(readings, lab)[:cut].drop(columns="measured"),
    )


def test_the_held_out_period_does_not_reach_training():
    readings, lab = plant()
    held_out, lab = fitted().held_out, lab[lab["Sampled"] < readings["Time"][TRAINED]]
    start = held_out["time"][100]
    readings = readings[:TRAINED].assign(
        Product=readings["Product"].mask(readings["Time"] >= start, "X")
    )
    lab = lab.assign(Viscosity=lab["Viscosity"].mask(lab["Sampled"] >= start, 3 * lab["Viscosity"]))
    other = softsensor.fit(readings, lab, lab_delay="1h", model="ridge", grade="Product")
    pd.testing.assert_frame_equal(other.held_out[:100], held_out[:100])


def test_the_onnx_file_takes_each_rows_grade(tmp_path):
    onnxruntime, sensor = pytest.importorskip("onnxruntime"), fitted()
    sensor.export(tmp_path / "sensor.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "sensor.onnx")
    about = session.get_modelmeta().custom_metadata_map
    window, names = int(about["window"]), json.loads(about["grades"])
    readings = later()[0][:500]
    rows = np.arange(window - 1, 500, 10)[:, None] + np.arange(1 - window, 1)
    inputs = {
        "readings": readings[list(TAGS)].to_numpy(np.float32)[rows],
        "grade": readings["Product"].map(names.index).to_numpy(np.int64)[rows],
    }
    prediction, std = session.run(None, inputs)
    assert np.abs(prediction - sensor.predict(readings)["prediction"][rows[:, -1]]).max() < 1
    unseen = session.run(None, inputs | {"grade": np.full_like(inputs["grade"], -1)})[1]
    assert unseen.min() > 10 * np.median(std)
