"""What every model in conf/model must do, on ordinary and on degenerate data."""

import json

import numpy as np
import pandas as pd
import pytest

import softsensor
from softsensor import config

MODELS = {
    path.stem: config.resolve(config.compose([f"model={path.stem}"]))["model"]
    for path in sorted((config.CONF / "model").glob("*.yaml"))
}
CASES = [(name, "continuous") for name, node in MODELS.items() if "encoder" not in node]
CASES += [(name, "batch") for name, node in MODELS.items() if {"encoder", "batch"} & set(node)]
every_model = pytest.mark.parametrize(("model", "kind"), CASES)


def plant(kind):
    """Readings and results. The quality follows tag a."""
    random = np.random.default_rng(0)
    if kind == "batch":
        levels = random.normal(size=(16, 1, 3))
        values = (levels + 0.1 * random.normal(size=(16, 12, 3))).reshape(-1, 3) + 10
        process = pd.DataFrame(values, columns=list("abc")).assign(batch=np.arange(16).repeat(12))
        quality = levels[:, 0, 0] + 10 + 0.05 * random.normal(size=16)
        return process, pd.DataFrame({"batch": range(16), "y": quality})
    times = pd.date_range("2024-03-13", periods=480, freq="10min", name="time")
    values = np.sin(np.arange(480)[:, None] / [9, 14, 23]) + 0.05 * random.normal(size=(480, 3))
    process = pd.DataFrame(values + 10, times, list("abc"))
    return process, (process["a"][::6] + 0.05 * random.normal(size=80)).to_frame("y")


def fit(model, kind, process, lab, epochs=2):
    node, settings = MODELS[model], {}
    if "network" in node:
        settings = {"epochs": epochs if "inputs" in node else min(epochs, 25), "members": 2}
    elif "encoder" in node:
        parts = [part for part in ("encoder", "regressor") if "epochs" in node[part]]
        settings = {part: {"epochs": epochs} for part in parts} | {"members": 2}
    keys = {"lab_delay": "20min"}
    if kind == "batch":
        keys = {"batch_id": "batch", "batch": {"validation": "holdout", "early_stages": 1}}
    return softsensor.fit(process, lab, target="y", model=model, settings=settings, **keys)


def assert_sound(sensor):
    numbers = sensor.held_out[["lower", "prediction", "upper", "std"]].to_numpy()
    assert np.isfinite(numbers).all()
    assert (np.diff(numbers[:, :3]) >= 0).all()
    json.dumps(sensor.metrics, allow_nan=False)


@every_model
def test_it_learns_repeats_and_reloads(model, kind, tmp_path):
    process, lab = plant(kind)
    sensor, again = (fit(model, kind, process, lab, epochs=100) for _ in range(2))
    assert_sound(sensor)
    if model not in ("mean", "last_lab"):
        assert sensor.metrics["rmse"] < 0.7 * sensor.metrics["baselines"]["mean"]["rmse"]
    pd.testing.assert_frame_equal(sensor.held_out, again.held_out, check_exact=True)
    sensor.save(tmp_path / "sensor")
    reloaded = softsensor.load(tmp_path / "sensor").predict(process)
    pd.testing.assert_frame_equal(reloaded, sensor.predict(process), rtol=1e-9, atol=0)


def numbers(node, prefix=""):
    for key, value in node.items():
        if isinstance(value, dict) and key != "batch":
            yield from numbers(value, f"{prefix}{key}.")
        elif type(value) in (int, float):
            yield prefix + key


@pytest.mark.parametrize("model", MODELS)
def test_a_negative_setting_is_refused_by_name(model):
    for key in set(numbers(MODELS[model])) - {"network.entropy_weight"}:
        node = config.resolve(config.compose([f"model={model}", f"model.{key}=-1"]))["model"]
        node.pop("batch", None)
        with pytest.raises(softsensor.SoftSensorError, match=key.split(".")[-1]):
            method = config.build(node, "model")
            sizes = (
                {"inputs": 10, "widths": (8, 4)} if "inputs" in node else {"tags": 3, "window": 8}
            )
            method.network(**sizes)


@every_model
def test_a_constant_target_is_predicted_or_refused(model, kind):
    process, lab = plant(kind)
    try:
        sensor = fit(model, kind, process, lab.assign(y=5.0))
    except softsensor.SoftSensorError as error:
        assert "same" in str(error)
    else:
        assert_sound(sensor)
        np.testing.assert_allclose(sensor.held_out["prediction"], 5, rtol=1e-3)


@every_model
def test_bad_tags_and_more_tags_than_labels(model, kind):
    process, lab = plant(kind)
    noise = np.random.default_rng(1).normal(size=(len(process), 40))
    process = process.assign(
        twin=process["a"], flat=3.0, **{f"n{i}": noise[:, i] for i in range(40)}
    )
    process.iloc[[5, 50, -3], 1] = [np.inf, -np.inf, np.inf]
    assert_sound(fit(model, kind, process, lab if kind == "batch" else lab[::4]))


@every_model
def test_units_near_a_billion_and_a_billionth_change_nothing(model, kind):
    process, lab = plant(kind)
    usual = fit(model, kind, process, lab)
    process = process.assign(a=process["a"] * 1e-9, b=process["b"] + 1e9, c=process["c"] * 1e9)
    extreme = fit(model, kind, process, lab.assign(y=lab["y"] * 1e-9))
    assert_sound(extreme)
    assert extreme.metrics["rmse"] * 1e9 == pytest.approx(usual.metrics["rmse"], rel=0.05)
