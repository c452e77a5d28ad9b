import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import softsensor
from softsensor import SoftSensorError
from softsensor.data.options import DataOptions
from softsensor.io.continuous import load
from softsensor.models.linear.ridge import Ridge
from softsensor.sensor.fit import fit_sensor

NUMBERS = ["prediction", "std", "lower", "upper"]


def own(table, target):
    return table[table["target"] == target].drop(columns="target").reset_index(drop=True)


def test_a_frequent_test_informs_a_rare_one_and_an_unrelated_one_costs_nothing(trained, old):
    scores = trained.metrics["targets"]
    cetane, water = (
        softsensor.fit(*old, target=name, model="ridge") for name in ("Cetane", "Water")
    )
    assert scores["Cetane"]["rmse"] < 0.75 * cetane.metrics["rmse"]
    assert scores["Cetane"]["coverage95"] > 0.8
    assert scores["Cetane"]["baselines"] == cetane.metrics["baselines"]
    assert scores["Water"] == water.metrics
    pd.testing.assert_frame_equal(own(trained.held_out, "Water"), water.held_out)
    assert trained.tags == cetane.tags
    assert trained.units["Density"] == "kg/m3"


@pytest.mark.parametrize("seed", range(4))
def test_nothing_from_the_future_reaches_a_prediction(trained, new, seed):
    random, (process, lab) = np.random.default_rng(seed), new
    # Just before a result is reported, or at the time of its sample.
    moments = lab["Reported"] - pd.Timedelta("1min") if seed % 2 else lab["Sampled"]
    now = moments.iloc[random.integers(10, len(lab) - 10)]
    other_process, other_lab = process.copy(), lab.copy()
    other_process.loc[process["Time"] > now, list(trained.tags)] *= random.uniform(0.97, 1.03)
    unknown = lab["Reported"] > now
    other_lab.loc[unknown, "Result"] += random.normal(size=unknown.sum())
    said, other = trained.predict(process, lab), trained.predict(other_process, other_lab)
    past, columns = said["time"] <= now, [*NUMBERS, "status"]
    pd.testing.assert_frame_equal(said.loc[past, columns], other.loc[past, columns], rtol=1e-5)
    assert not np.allclose(said["prediction"], other["prediction"])


def test_held_out_results_reach_no_earlier_prediction_through_training(trained, old):
    process, lab = old
    now = process["Time"].iloc[-300]
    changed = lab.assign(Result=lab["Result"] + 3 * (lab["Reported"] > now))
    other = softsensor.fit(process, changed, target=["Cetane", "Density"], model="ridge").held_out
    ours, theirs = (
        own(table[table["time"] <= now], "Cetane") for table in (trained.held_out, other)
    )
    assert np.array_equal(ours[NUMBERS], theirs[NUMBERS])


def test_streaming_agrees_with_predict(sensor, new):
    process, lab = new[0][:60], new[1]
    expected, said = sensor.predict(process, lab), []
    for line in lab.itertuples():
        sensor.add_lab(line.Sampled, line.Result, line.Reported, target=line.Analysis)
    for row in process[:30].to_dict("records"):
        said.append(sensor.add_row(row["Time"], row)["Cetane"].prediction)
    said += own(sensor.add_rows(process, lab), "Cetane")["prediction"].tolist()
    assert np.allclose(said, own(expected, "Cetane")["prediction"], atol=1e-4)
    with pytest.raises(SoftSensorError, match="target=NAME"):
        sensor.add_lab(sensor.latest, 50)


def test_a_withdrawn_result_leaves_the_other_quality_too(sensor, new):
    process = new[0]
    sensor.add_rows(process[:4])
    before = sensor.predict(process[4:8])
    assert sensor.add_lab(process["Time"].iloc[2], 840.0, target="density") == "used"
    moved = sensor.predict(process[4:8])
    assert not np.allclose(own(moved, "Cetane")["prediction"], own(before, "Cetane")["prediction"])
    assert sensor.withdraw_lab(process["Time"].iloc[2], target="Density")
    pd.testing.assert_frame_equal(sensor.predict(process[4:8]), before)


def test_the_rare_quality_says_when_the_frequent_results_stop(trained, new):
    process, lab = new
    fed = own(trained.predict(process, lab), "Cetane")[100:]
    table = trained.predict(process, lab[lab["Analysis"] != "Density"])
    starved = own(table, "Cetane")[100:]
    assert "lab has no results of 'Density'." in table.attrs["notes"]
    assert (fed["status"] == "ok").mean() > 0.9
    assert (starved["status"] == "lab_overdue").mean() > 0.9
    assert starved["std"].mean() > 1.3 * fed["std"].mean()


def test_a_failed_tag_is_named_although_it_acts_through_the_other_quality(trained, new):
    process, lab = new
    sound = own(trained.predict(process, lab), "Cetane")[50:]
    failed = own(trained.predict(process.assign(reactor_temperature=np.nan), lab), "Cetane")[50:]
    assert (failed["status"] == "input_missing").all()
    assert (failed["blame"] == "reactor_temperature").all()
    assert failed["std"].mean() > 1.3 * sound["std"].mean()


def test_a_frequent_quality_teaches_a_rare_one_its_many_tags():
    random = np.random.default_rng(0)
    readings = pd.DataFrame(random.normal(size=(1200, 24))).add_prefix("tag")
    level = readings.sum(axis=1) / 6 + 0.05 * random.normal(size=1200)
    readings["frequent"] = np.exp(level).where(readings.index % 3 == 1)
    readings["rare"] = 5 * np.exp(-level).where(readings.index % 33 == 0)
    keys = {"model": "ridge", "lab_delay": 2, "memory": 1, "score": False}
    rare = softsensor.fit(readings, target=["rare", "frequent"], **keys).core.sensors["rare"]
    assert rare.model.scale.logarithm
    assert rare.inner.tags[24:] == ("frequent estimate",)


def test_a_presumed_logarithm_needs_only_skewed_results():
    feed, noise = np.random.default_rng(0).exponential(size=(2, 100))
    readings = pd.DataFrame({"feed": feed, "rare": feed + 0.1 * noise})
    record = load(DataOptions(target="rare", lab_delay=2, memory=1), readings)
    for presumed in (False, True):
        trial = replace(record, target=replace(record.target, presume_log=presumed))
        assert bool(fit_sensor(Ridge(), trial).model.scale.logarithm) == presumed


def test_the_onnx_file_takes_the_plants_tags_alone(sensor, new, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    process, lab = new
    said = sensor.add_rows(process, lab).groupby("target", sort=False).last()
    sensor.export(tmp_path / "sensor.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "sensor.onnx")
    inputs = {}
    for at, part in enumerate(json.loads(session.get_modelmeta().custom_metadata_map["targets"])):
        size = int(part["step_seconds"]) // 900
        rows = process[list(sensor.tags)].to_numpy(np.float32)[-part["window"] * size :]
        rows = np.pad(rows, ((part["window"] * size - len(rows), 0), (0, 0)), mode="edge")
        inputs[f"readings_{at}"] = rows.reshape(1, part["window"], size, -1).mean(axis=2)
    prediction, std = session.run(None, inputs)
    assert (np.abs(prediction[0] - said["prediction"]) < said["std"]).all()
    assert (std[0] > said["std"]).all()
