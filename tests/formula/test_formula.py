import json

import numpy as np
import pandas as pd
import pytest

import softsensor
from softsensor import SoftSensorError
from softsensor.cli.main import run
from softsensor.models.formula.bias import after_bias
from softsensor.sensor.formula.description import describe
from tests.formula.plants import lagged, readings, results


def fit(process, lab, **keys):
    sensor = softsensor.fit(process, lab, model="formula", score=False, **keys)
    formula = describe(sensor.core)
    return sensor, formula, {each.value.tag: each for each in formula.inputs}


@pytest.fixture(scope="module")
def plant():
    """Two of eight tags matter, and the quality also drifts."""
    process = readings(1600, "abcdefgh")
    quality = 3 * lagged(process["a"].array, 7, 0.8) - 1.5 * lagged(process["c"].array, 2, 0)
    return process, results(process, quality + np.linspace(0, 4, 1600), noise=0.1)


def test_it_finds_the_plant_through_drift(plant):
    _, _, inputs = fit(*plant, lab_delay="1h")
    assert inputs.keys() == {"a", "c"}
    for tag, (gain, dead_time, factor) in {"a": (3, 7, 0.8), "c": (-1.5, 2, 0)}.items():
        found = inputs[tag]
        assert found.gain == pytest.approx(gain, rel=0.04)
        assert found.dead_time_steps == dead_time
        assert found.filter_factor == pytest.approx(factor, abs=0.03)
        assert found.gain_range[0] < found.gain < found.gain_range[1] < found.gain + 0.3


@pytest.mark.parametrize(("settings", "most"), [({}, 6), ({"inputs": 2}, 2)])
def test_the_limit_on_inputs_holds(settings, most):
    process = readings(800, "abcdefghi")
    _, formula, _ = fit(process, results(process, process.sum(axis=1)), settings=settings)
    assert len(formula.inputs) == most


def test_it_keeps_to_what_the_engineer_knows(plant):
    keys = {"include": ["e", "c"], "positive": "c", "dead_time": {"a": "20min..40min"}}
    _, _, inputs = fit(*plant, **keys, settings={"inputs": 3})
    assert inputs.keys() == {"a", "c", "e"}
    assert inputs["a"].dead_time_steps == 4
    assert 0 <= inputs["c"].gain_range[0] <= inputs["c"].gain < 0.2
    assert "c" not in fit(*plant, positive="c", negative="a")[2]
    with pytest.raises(SoftSensorError, match=r"model\.inputs"):
        fit(*plant, include=list("abc"), settings={"inputs": 2})


def test_a_ratio_keeps_the_sign_of_its_divisor():
    process = np.exp(readings(600, "ab", spread=0.5) - 20)
    sensor, _, _ = fit(process, results(process, process["a"] / process["b"]), positive="b")
    low, high = (sensor.predict(process * [1, rise])["prediction"] for rise in (1, 1.3))
    assert (high >= low).all()


def test_the_bias_follows_its_rule_and_forgets_a_withdrawn_result(plant):
    sensor, formula, _ = fit(*plant, settings={"bias_gain": 0.5, "bias_limit": 1})
    rule, bias, new = formula.bias, 0.0, readings(12, "abcdefgh", 3, "2024-06-01")
    assert rule.upper == pytest.approx(plant[1]["y"].std(ddof=0))
    without = sensor.predict(new)["prediction"].to_numpy()
    errors = [0.4, -0.2, 1000, 0.1, 50, 50, 50, -50, 0, 0, 0, 0]
    for time, model, error in zip(new.index, without, errors, strict=True):
        assert sensor.add_row(time, new.loc[time]).prediction == pytest.approx(model + bias)
        sensor.add_lab(time, model + error)
        step = 0.5 * np.clip(error - bias, -rule.error_limit, rule.error_limit)
        before, bias = bias, np.clip(bias + step, rule.lower, rule.upper)
    sensor.withdraw_lab(time)
    assert describe(sensor.core).bias.value == pytest.approx(before, abs=1e-4)


def test_it_is_explained_and_exported_as_onnx(plant, tmp_path):
    pytest.importorskip("onnxruntime")
    sensor, _, _ = fit(plant[0][:400], plant[1][:100])
    table = sensor.predict(plant[0][400:], explain=True)
    parts = table.filter(regex="^(usual|effect:|lab_correction)").sum(axis=1)
    np.testing.assert_allclose(parts, table["prediction"])
    assert sensor.export(tmp_path / "sensor.onnx") < 0.01


def test_after_bias_is_the_update_without_limits():
    errors, known = np.random.default_rng(0).normal(size=30), np.maximum(np.arange(30) - 2, 0)
    biases = [0.0]
    for error in errors:
        biases.append(biases[-1] + 0.3 * (error - biases[-1]))
    np.testing.assert_allclose(after_bias(errors, 0.3, known), errors - np.array(biases)[known])


def test_what_a_formula_cannot_hold_is_refused(plant):
    with pytest.raises(SoftSensorError, match="log=true"):
        fit(*plant, log=True)


def test_the_page(tmp_path):
    process = readings(400, ["<b>a", "b"])
    lab = results(process, 2 * process["<b>a"])
    pd.concat([process, lab], axis=1).to_csv(tmp_path / "plant.csv")
    keys = [f"process={tmp_path / 'plant.csv'}", "target=y", f"out={tmp_path / 'run'}"]
    assert run(["train", "dataset=continuous", "model=formula", *keys]) == 0
    page = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    (found,) = describe(softsensor.load(tmp_path / "run").core).inputs
    assert f"+ {found.gain:.6g} × f(&lt;b&gt;a) + bias" in page
    for title in ("Its 95% range", "Error against the number of inputs", "gives up to auto"):
        assert title in page
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["rmse"] < 1.15 * metrics["baselines"]["auto"]["rmse"]


@pytest.mark.parametrize("keys", [{}, {"grade": "grade"}])
def test_it_needs_only_its_own_tags(plant, keys):
    process, lab = plant
    process = process.assign(b=process["a"] + 0.3 * process["b"], on=process["h"])
    if keys:
        process["grade"] = np.where(np.arange(1600) // 200 % 2, "A", "B")
    sensor, _, inputs = fit(process[:1200], lab[:300], lab_delay="1h", running="on>0", **keys)
    assert inputs.keys() == {"a", "c"}
    new = process[1200:].copy()
    new.loc[new.index[200:230], "c"] += 8
    expected = sensor.predict(new, lab[300:])
    assert {"ok", "outside_training"} <= set(expected["status"])
    pd.testing.assert_frame_equal(sensor.predict(new[["a", "c", "on", *keys]], lab[300:]), expected)
    said = sensor.add_row(new.index[0], new.iloc[0][["a", "c", "on", *keys]])
    assert said.upper == pytest.approx(expected["upper"][0])
    for tag in ("c", "on"):
        with pytest.raises(SoftSensorError, match=f"needs the tag '{tag}'"):
            sensor.predict(new.drop(columns=tag))
