import json
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import softsensor
from softsensor import SoftSensorError, config
from softsensor.cli.main import run

onnxruntime = pytest.importorskip("onnxruntime")

MODELS = sorted(path.stem for path in (config.CONF / "model").glob("*.yaml"))
NODES = {name: config.resolve(config.compose([f"model={name}"]))["model"] for name in MODELS}
BATCH_ONLY = [name for name in MODELS if "encoder" in NODES[name]]


def quick(name):
    """Settings that make a network small, and leave its graph of the same kind."""

    def shrink(node):
        small = {key: 2 for key in ("epochs", "members") if key in node}
        return small | {key: shrink(node[key]) for key in ("encoder", "regressor") if key in node}

    return shrink(NODES[name])


def opened(path):
    session = onnxruntime.InferenceSession(path)
    return session, session.get_modelmeta().custom_metadata_map


def assert_file_predicts_the_next_row(sensor, process, path):
    session, metadata = opened(path)
    tags, window = json.loads(metadata["tags"]), int(metadata["window"])
    end = process.index.get_loc(sensor.latest) + 2
    windows = np.stack([process[tags][stop - window : stop] for stop in (end - 9, end)])
    prediction, std = session.run(["prediction", "std"], {"readings": windows.astype(np.float32)})
    expected = sensor.predict(process[end - 1 : end]).iloc[0]
    assert prediction[1] == pytest.approx(expected["prediction"], rel=1e-4)
    assert std[1] > 0.99 * expected["std"]
    return expected, metadata


@pytest.mark.parametrize("model", [name for name in MODELS if name not in BATCH_ONLY])
def test_a_continuous_model_as_it_stands(plant, tmp_path, model):
    past, new, lab, new_lab = plant
    keys = {"target": "C4", "model": model, "settings": quick(model), "score": False}
    sensor = softsensor.fit(past[-600:], lab, **keys)
    sensor.add_rows(new[:70], new_lab)
    sensor.export(tmp_path / "sensor.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["sensor.onnx"]
    expected, metadata = assert_file_predicts_the_next_row(sensor, new, tmp_path / "sensor.onnx")
    reach = float(metadata["factor95"]) * expected["std"]
    assert expected["upper"] == pytest.approx(expected["prediction"] + reach)

    sensor.save(tmp_path / "saved")  # and it streams as it predicts
    whole, saved = sensor.predict(new[70:80]), softsensor.load(tmp_path / "saved")
    streamed = [saved.add_row(*row).prediction for row in new[70:80].iterrows()]
    np.testing.assert_allclose(streamed, whole["prediction"], rtol=1e-4)


@pytest.mark.parametrize("model", [*BATCH_ONLY, *(m for m in MODELS if "batch" in NODES[m])])
def test_a_batch_model(batches, tmp_path, model):
    trends, results = batches
    keys = {"model": model, "settings": quick(model), "batch": {"early_stages": 0}, "score": False}
    sensor = softsensor.fit(trends, results[:12], batch_id="Batch", **keys)
    sensor.export(tmp_path / "sensor.onnx")
    session, metadata = opened(tmp_path / "sensor.onnx")
    inputs = sensor.aligned(trends)
    assert inputs["readings"].shape == (16, int(metadata["steps"]), 2)
    expected = sensor.predict(trends)[["prediction", "std"]].T
    np.testing.assert_allclose(session.run(["prediction", "std"], inputs), expected, rtol=1e-4)


def test_auto_with_its_trees(plant, tmp_path):
    past, new = plant[0][-700:], plant[1]
    high = past > past.median()
    regime = (2.0 * (high["feed_flow"] ^ high["pressure"]) + high["steam_flow"]).rename("regime")
    sensor = softsensor.fit(past, regime[::2], lab_delay="6h", memory="30min", score=False)
    assert sensor.core.shares["trees"] > 0
    sensor.export(tmp_path / "sensor.onnx")
    assert_file_predicts_the_next_row(sensor, pd.concat([past, new]), tmp_path / "sensor.onnx")


def test_the_command_with_a_logarithm_bounds_and_units(plant, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    past, new, lab, _ = plant
    softsensor.fit(past, lab, target="C4", model="ridge", log=True, bounds="0..100").save("s")
    sensor = softsensor.load("s")
    sensor.core.fitted = replace(sensor.core.fitted, units={"pressure": "bar"})
    sensor.save("s")
    assert run(["export", "sensor=s"]) == 0
    assert "lab feedback" in capsys.readouterr().out
    _, metadata = assert_file_predicts_the_next_row(sensor, pd.concat([past, new]), "sensor.onnx")
    assert json.loads(metadata["units"])[sensor.tags.index("pressure")] == "bar"
    assert (metadata["target"], float(metadata["step_seconds"])) == ("C4", 300)
    assert b"softsensor/" not in (tmp_path / "sensor.onnx").read_bytes()
    (readings,) = opened("sensor.onnx")[0].get_inputs()
    assert (readings.type, readings.shape[0]) == ("tensor(float)", "cases")


@pytest.mark.parametrize(
    ("mean", "message"),
    [
        (lambda windows: windows[:, 0, 0] + torch.compiler.is_exporting(), "differs"),
        (lambda windows: torch.from_numpy(np.sort(windows.numpy()))[:, 0, 0], "cannot be exported"),
    ],
)
def test_a_file_that_would_be_wrong_is_not_written(sensor, tmp_path, mean, message):
    def predictor(windows):
        return mean(windows), torch.ones_like(windows[:, 0, 0])

    model = replace(sensor.core.model, predictor=predictor)
    sensor.core.fitted = replace(sensor.core.fitted, model=model)
    with pytest.raises(SoftSensorError, match=message):
        sensor.export(tmp_path / "sensor.onnx")
    assert not list(tmp_path.iterdir())


def test_a_tag_that_float32_would_blur_is_named(plant, tmp_path):
    past = plant[0].assign(pressure=plant[0]["pressure"] + 1e9, constant=1e9)
    sensor = softsensor.fit(past, plant[2], target="C4", model="ridge", score=False)
    with pytest.raises(SoftSensorError, match="The tag 'pressure' varies too little"):
        sensor.export(tmp_path / "sensor.onnx")


def test_a_missing_extra_is_named(sensor, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(SoftSensorError, match=r"pip install .*onnx"):
        sensor.export(tmp_path / "sensor.onnx")
