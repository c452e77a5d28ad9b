import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from softsensor import storage
from softsensor.cli.main import run

NUMBERS = ["prediction", "std", "lower", "upper"]


@pytest.fixture(scope="module")
def folder(plant, tmp_path_factory):
    """Files of the past and of the new period, and a run that was trained on the past."""
    folder = tmp_path_factory.mktemp("files")
    for name, frame in zip(("past", "new", "past_lab", "new_lab"), plant, strict=True):
        frame.to_csv(folder / f"{name}.csv")
    files = [f"process={folder / 'past.csv'}", f"lab={folder / 'past_lab.csv'}"]
    keys = ["dataset=continuous", "target=C4", "model=ridge", f"out={folder / 'run'}"]
    assert run(["train", *files, *keys]) == 0
    return folder


@pytest.fixture
def predict(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)

    def predict(*keys):
        assert run(["predict", "sensor=run", f"out={tmp_path / 'out.csv'}", *keys]) == 0
        return pd.read_csv(tmp_path / "out.csv")

    return predict


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_state_at_the_split_reproduces_the_held_out_predictions(predict):
    held_out = pd.read_csv("run/predictions.csv")
    found = predict("state=split", "process=past.csv", "lab=past_lab.csv")
    assert list(found) == list(held_out)
    assert set(found["status"][: -len(held_out)]) == {"in_sample"}
    pd.testing.assert_frame_equal(
        found[-len(held_out) :].reset_index(drop=True), held_out, rtol=1e-5
    )


def test_a_file_that_continues_needs_no_warm_up_and_changes_nothing(predict, folder, plant):
    before = contents(folder)
    found = predict("process=new.csv", "lab=new_lab.csv")
    assert contents(folder) == before
    assert found["time"][0] == plant[1].index[0].isoformat() and found["status"][0] == "ok"
    assert found["measured"].dropna().tolist() == plant[3]["C4"].tolist()
    again = predict("process=new.csv", "lab=[past_lab.csv,new_lab.csv]")
    pd.testing.assert_frame_equal(again, found)
    narrow = predict("process=new.csv", "lab=new_lab.csv", "level=0.5")
    assert (narrow["upper"] < found["upper"]).all()


def test_columns_are_matched_by_name(predict, plant, tmp_path, capsys):
    new, path = plant[1], tmp_path / "other.csv"
    new[new.columns[::-1]].assign(comment="x").to_csv(path, sep=";", decimal=",")
    pd.testing.assert_frame_equal(predict(f"process={path}"), predict("process=new.csv"))
    new.drop(columns="steam_flow").to_csv(path)
    assert run(["predict", "sensor=run", f"process={path}"]) == 1
    assert "'steam_flow', which is missing" in capsys.readouterr().err


@pytest.mark.parametrize("rate", ["1min", "10min"])
def test_another_sampling_rate(predict, plant, tmp_path, rate):
    other = plant[1].resample(rate).bfill()
    other.to_csv(tmp_path / "other.csv")
    found = predict(f"process={tmp_path / 'other.csv'}").set_index("time")
    usual = predict("process=new.csv").set_index("time")
    assert len(found) == len(other) and "input_missing" not in set(found["status"])
    assert ((found["prediction"] - usual["prediction"]).abs() / usual["std"]).max() < 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict sensor=run process=new.csv out=new.csv", "is an input"),
        ("predict sensor=run process=n?w.csv out=./run/../new.csv", "is an input"),
        ("predict sensor=run process=new.csv lab=new_lab.csv out=new_lab.csv", "is an input"),
        ("predict sensor=run process=new.csv out=run/predictions.csv", "belongs to"),
        ("predict sensor=run process=new.csv out=run", "is a folder"),
        ("export sensor=run out=run/sensor.safetensors", "is an input"),
        ("export sensor=run out=run/sensor_split.safetensors", "belongs to"),
        ("predict process=new.csv", "sensor=outputs/RUN"),
        ("predict sensor=run", "process=new.csv"),
        ("predict sensor=nowhere process=new.csv", "no run or saved sensor"),
        ("predict sensor=new.csv process=new.csv", "damaged"),
        ("predict sensor=run/details.safetensors process=new.csv", "holds no sensor"),
        ("predict sensor=run process=new.csv state=first", "Unknown state"),
        ("predict sensor=run process=new.csv level=95", "level"),
        ("predict sensor=run process=new.csv finished=true", "is for batches"),
        ("predict sensor=run process=new.csv step=1h", "fixed when"),
        ("predict sensor=run process=new.csv plugins=no_such_plugin", "Cannot import"),
    ],
)
def test_a_mistake_gets_a_message_and_costs_no_file(folder, monkeypatch, capsys, words, message):
    monkeypatch.chdir(folder)
    before = contents(folder)
    assert run(words.split()) == 1
    assert message in capsys.readouterr().err
    assert contents(folder) == before


def test_a_damaged_or_newer_sensor_is_refused(sensor_file, folder, tmp_path, capsys):
    content, path = sensor_file.read_bytes(), tmp_path / "sensor"
    flipped = content[:-50] + bytes([content[-50] ^ 1]) + content[-49:]
    newer = safetensors.numpy.save({}, {"format_version": str(storage.FORMAT_VERSION + 1)})
    for changed, message in ((content[:-9], "damaged"), (flipped, "damaged"), (newer, "Upgrade")):
        path.write_bytes(changed)
        assert run(["predict", f"sensor={path}", f"process={folder / 'new.csv'}"]) == 1
        assert message in capsys.readouterr().err


def test_finished_and_running_batches(batches, tmp_path, monkeypatch):
    import softsensor

    monkeypatch.chdir(tmp_path)
    trends, results = batches
    softsensor.fit(trends, results[:14], batch_id="Batch", model="ridge", score=False).save("s")
    trends[:-15].to_csv("new.csv", index=False)
    assert run(["predict", "sensor=s", "process=new.csv"]) == 0
    found = pd.read_csv("predictions.csv")
    assert list(found["batch"]) == list(results["Batch"]) and found["status"][0] == "in_sample"
    assert list(found["progress"] < 1) == [False] * 15 + [True]
    np.testing.assert_allclose(found["prediction"], results["Quality"], atol=2)


PLUGIN = """
from dataclasses import dataclass
from softsensor.storage import Stored

@dataclass(frozen=True)
class Level(Stored):
    def __call__(self, windows):
        return 0 * windows[:, 0, 0], 1 + 0 * windows[:, 0, 0]
"""
SCRIPT = """
import sys
from softsensor.cli.main import run
assert run(sys.argv[1:]) == 1
assert run([*sys.argv[1:], "plugins=own_model"]) == 0
assert not {"hydra", "pytorch_lightning", "sklearn", "scipy", "gpytorch"} & set(sys.modules)
"""


def test_a_plugin_is_imported_only_when_named_and_start_up_is_light(
    sensor, folder, tmp_path, monkeypatch
):
    from dataclasses import replace

    (tmp_path / "own_model.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    import own_model

    model = replace(sensor.core.model, predictor=own_model.Level())
    sensor.core.fitted = replace(sensor.core.fitted, model=model)
    sensor.save(tmp_path / "own")
    words = ["predict", "sensor=own", f"process={folder / 'new.csv'}"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-c", SCRIPT, *words]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "plugins=own_model" in done.stderr, done.stderr
