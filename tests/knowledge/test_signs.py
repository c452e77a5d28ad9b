import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

import softsensor
from scripts.bench_knowledge import STEAM_GAIN, dryer, gain
from softsensor.errors import SoftSensorError
from softsensor.models.formula.method import Formula
from softsensor.models.knowledge.signs import _path
from softsensor.models.linear.ridge import Ridge
from tests.formula.plants import readings, results

RATIO = {"ratio": "[FI1]/[FI2]"}
# The first of each goes against the data, so that fitting and feedback both pull the wrong way.
SIGNS = {"FI1": -1, "TI3": 1}
KEYS = {"negative": "FI1", "positive": "TI3", "derived": RATIO | {"bent": "log([ratio])"}}


def with_grades(rows):
    return rows.assign(product=np.where(np.arange(len(rows)) // 150 % 2, "A", "B"))


@pytest.fixture(scope="module", params=["auto", "logarithm", "grades", "formula"])
def taught(request, plant, quick_auto):
    """A sensor after lab results that reverse both gains, and the rows that come next."""
    rows = plant.new
    if request.param == "auto":
        sensor = plant.fit(quick_auto, **KEYS)
    elif request.param == "formula":
        sensor = plant.fit(Formula(), **KEYS)
    elif request.param == "logarithm":
        sensor = plant.fit(Ridge(), log=True, dead_time={"TI3": "20min..1h"}, **KEYS)
    else:
        past, rows = with_grades(plant.past), with_grades(rows)
        known = plant.known * np.where(past["product"][plant.known.index] == "A", 1, 1.5)
        sensor = plant.fit(
            Ridge(), past, known, grade="product", dead_time={"TI3": "30min"}, **KEYS
        )
    contrary = 8 + 0.5 * (rows["FI1"] - 20) - (rows["TI3"] - 20)
    sensor.add_rows(rows[:340], contrary[:330:3].clip(0.5).rename("quality"))
    return sensor, rows[340:]


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from(list(SIGNS)), st.sampled_from([None, "echo", "FI2"]))
def test_a_rise_never_moves_the_prediction_against_its_sign(plant, taught, seed, tag, lost):
    sensor, rows = taught
    random, rows = np.random.default_rng(seed), rows.copy()
    low, high = plant.past.min(), plant.past.max()
    for name in plant.past:  # anywhere in range, whatever the tags usually do together
        level = random.uniform(low[name], high[name])
        rows[name] = (level + random.normal(0, 0.1, len(rows))).clip(low[name], high[name])
    if lost:
        rows[lost] = np.nan
    risen = rows.copy()
    risen.loc[rows.index[random.integers(30) :], tag] += (
        random.random() * (high - rows[tag].max())[tag]
    )
    before, after = (sensor.predict(each)["prediction"] for each in (rows, risen))
    change = SIGNS[tag] * (after - before)
    assert change.min() >= -1e-5
    assert change.iloc[-1] > 0 or tag == "FI1"


def test_the_exported_function_keeps_the_signs(plant, taught):
    core, random = taught[0].core, np.random.default_rng(0)
    windows, *grades = core.export_inputs().values()
    low, high = plant.past.min().to_numpy(), plant.past.max().to_numpy()
    windows, grades = random.uniform(low, high, windows.shape), [*map(torch.from_numpy, grades)]
    for tag, sign in SIGNS.items():
        rise = (high - windows) * (random.random(windows.shape) * (plant.past.columns == tag))
        before, after = (
            core.snapshot()(torch.tensor(each).float(), *grades)[0]
            for each in (windows, windows + rise)
        )
        assert (sign * (after - before)).min() >= -1e-5


def test_without_the_key_the_data_gives_the_other_sign(plant):
    sensor, rows = plant.fit(Ridge(), derived=RATIO), plant.new
    assert gain(sensor, rows, "FI1") > 0.2


def test_a_derived_tags_sign_passes_to_its_sources(plant):
    sensor = plant.fit(Ridge(), derived=RATIO, negative="ratio")
    assert gain(sensor, plant.new, "FI1") <= 0 <= gain(sensor, plant.new, "FI2")
    assert any("no gain of the given sign for 'ratio'" in note for note in sensor.notes)


def test_a_sign_that_the_data_agrees_with_costs_little(plant):
    def error(**keys):
        said = plant.fit(Ridge(), **keys).predict(plant.new, plant.later)
        return (said["measured"] - said["prediction"]).std()

    assert error(positive=["FI1", "TI3"], negative="FI2") < 1.1 * error()


def test_a_gain_is_not_called_absent_because_the_grades_lie_far_apart():
    process = readings(600, "abc").assign(kind=np.repeat(list("XYXYXY"), 100))
    lab = results(process, process["a"] + 200 * (process["kind"] == "X"))
    keys = {"grade": "kind", "model": "ridge", "score": False}
    sensor = softsensor.fit(process, lab, positive="a", **keys)
    assert not any("no gain" in note for note in sensor.notes)
    low, high = (sensor.predict(process[:90].eval(f"a = a + {rise}")) for rise in (0, 1))
    assert (high["prediction"] - low["prediction"]).mean() == pytest.approx(1, abs=0.05)


def test_a_signed_gain_may_level_off(plant, quick_auto):
    def results(rows):
        return np.tanh(3 * (rows["TI3"] - 20))[::6].rename("quality")

    sensor = plant.fit(quick_auto, known=results(plant.past), positive="TI3", tags="TI3")
    said, true = sensor.predict(plant.new)["prediction"][::6].to_numpy(), results(plant.new)
    straight = np.polyval(np.polyfit(plant.new["TI3"][::6], true, 1), plant.new["TI3"][::6])
    assert np.std(said - true) < 0.4 * np.std(straight - true)


def test_each_target_may_have_its_own_sign(plant):
    lab = plant.known.to_frame().assign(other=-plant.known)
    keys = {"positive": ["quality=FI1", "other=FI2"], "negative": ["other=FI1", "PI4"]}
    sensor = softsensor.fit(plant.past, lab, target=list(lab), model="ridge", score=False, **keys)
    assert sensor.core.sensors["quality"].knowledge.signs == {"FI1": 1, "PI4": -1}
    assert sensor.core.sensors["other"].knowledge.signs == {"FI1": -1, "FI2": 1, "PI4": -1}


def test_two_ratios_with_one_divisor_may_have_opposite_signs(plant):
    derived = RATIO | {"other": "[TI3]/[FI2]"}
    sensor = plant.fit(Ridge(), derived=derived, positive="ratio", negative="other")
    assert gain(sensor, plant.new, "TI3") <= 0 < gain(sensor, plant.new, "FI1")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"derived": {"x": "([FI1]-20)^2"}, "positive": "FI1"}, "both up and down"),
        ({"derived": {"x": "[FI1]/([FI2]-20)"}, "positive": "FI1"}, "both up and down"),
        ({"derived": RATIO, "positive": ["FI1", "FI2"]}, "both signs"),
        ({"derived": RATIO, "positive": ["ratio", "FI2"]}, "both signs"),
        ({"positive": "FI*", "negative": "FI2"}, "Both positive and negative"),
        ({"positive": "FI1", "exclude": "FI1"}, "no effect"),
    ],
)
def test_a_sign_that_cannot_be_kept_is_refused(plant, keys, message):
    with pytest.raises(SoftSensorError, match=message):
        plant.fit(Ridge(), **keys)


def test_the_constrained_ridge_matches_bounded_least_squares():
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 7)) @ random.normal(size=(7, 7))
    y = x @ [1, -1, 2, -2, 1, -1, 1] + random.normal(size=60)
    table, bounds = np.column_stack([x, y]), ([-np.inf] * 3 + [0] * 4, np.inf)
    expected = lsq_linear(np.vstack([x, 2 * np.eye(7)]), np.r_[y, np.zeros(7)], bounds, "bvls").x
    assert (expected == 0).any()
    np.testing.assert_allclose(
        _path(table.T @ table, 4, np.array([4.0]))[:, 0], expected, atol=1e-8
    )


def test_under_closed_loop_control_the_data_gives_a_wrong_sign_and_the_key_mends_it():
    readings, lab = dryer()
    past, new, known = readings[:3000], readings[3000:3300], lab[:500]
    alone, told = (
        softsensor.fit(past, known, model="ridge", lab_delay="1h", score=False, **keys)
        for keys in ({}, {"negative": "steam"})
    )
    assert STEAM_GAIN < 0 < gain(alone, new, "steam")
    assert gain(told, new, "steam") < 0
