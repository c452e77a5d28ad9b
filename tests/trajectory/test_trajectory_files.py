import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import softsensor
from softsensor.cli import inspect, predict, train
from softsensor.data.batches import BatchSet
from softsensor.data.clock import HOUR, SECOND
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError
from softsensor.io.batch import load

BATCHES = 6


@pytest.fixture(scope="module")
def frames(plant):
    """The readings and the results, each with the batch, the time and the age."""

    def frame(batch, times, columns):
        first = {"Batch": batch.name, "Time": pd.to_datetime(times)}
        return pd.DataFrame(first | {"Hours": (times - batch.times[0]) / HOUR} | columns)

    batches = plant.batches[:BATCHES]
    rows = [frame(b, b.times, dict(zip(plant.tags, b.values.T, strict=True))) for b in batches]
    results = [frame(b, b.lab.sampled, {"Titre": b.lab.values}) for b in batches]
    return pd.concat(rows, ignore_index=True), pd.concat(results, ignore_index=True)


def dated(frame):
    return frame.drop(columns="Hours")


def aged(frame, name="Time (h)"):
    return frame.drop(columns="Time").rename(columns={"Hours": name})


def write_each(frame, folder, name):
    for batch, own in frame.groupby("Batch"):
        (path := folder / name.format(batch)).parent.mkdir(parents=True, exist_ok=True)
        own.drop(columns="Batch").to_csv(path, index=False)
    return str(folder / name.format("*"))


def as_column(rows, lab, held=False):
    if held:
        lab = lab.assign(Time=lab["Time"] + pd.Timedelta("2h"))
    both = dated(rows).merge(dated(lab), "left", ["Batch", "Time"])
    return both.assign(Titre=both.groupby("Batch")["Titre"].ffill()) if held else both


LAYOUTS = {
    "dates": lambda rows, lab, _: (dated(rows), dated(lab)),
    "ages": lambda rows, lab, _: (aged(rows), aged(lab)),
    "a column called age": lambda rows, lab, _: (aged(rows, "Age (h)"), aged(lab, "Age (h)")),
    "ages in the lab": lambda rows, lab, _: (dated(rows), aged(lab, "Age (h)")),
    "bare ages in the lab": lambda rows, lab, _: (aged(rows), aged(lab, "t")),
    "no batch in the lab": lambda rows, lab, _: (dated(rows), dated(lab).drop(columns="Batch")),
    "shuffled": lambda rows, lab, _: (dated(rows), dated(lab).sample(frac=1, random_state=0)),
    "long": lambda rows, lab, _: (
        dated(rows),
        dated(lab).assign(Sugar=1.0).melt(["Batch", "Time"], None, "Analysis", "Value"),
    ),
    "one file": lambda rows, lab, _: (
        as_column(rows, lab).assign(Sugar=lambda f: f["Titre"] ** 2 + f.index % 7),
        None,
    ),
    "folders": lambda rows, lab, folder: (
        write_each(aged(rows), folder, "{}/data/online.csv"),
        write_each(aged(lab), folder, "{}/data/offline.csv"),
    ),
    "pairs of files": lambda rows, lab, folder: (
        write_each(aged(rows), folder, "{}_online.csv"),
        write_each(aged(lab), folder, "{}_offline.csv"),
    ),
    "dictionaries": lambda rows, lab, _: tuple(
        {name: aged(own).drop(columns="Batch") for name, own in frame.groupby("Batch")}
        for frame in (rows, lab)
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_batches(plant, frames, tmp_path, layout):
    options = DataOptions(target="Titre", lab_delay="2h")
    data = load(options, *LAYOUTS[layout](*frames, tmp_path))
    assert data.tags == plant.tags
    for read, true in zip(data.batches, plant.batches[:BATCHES], strict=True):
        assert read.name.removesuffix("_online") == true.name
        np.testing.assert_array_equal(read.ages, true.ages)
        np.testing.assert_array_equal(
            read.lab.known - read.times[0], true.lab.known - true.times[0]
        )
        np.testing.assert_allclose(read.lab.values, true.lab.values)


def test_a_held_result_counts_once_from_its_sample(plant, frames):
    data = load(DataOptions(target="Titre", lab_delay="2h"), as_column(*frames, held=True))
    read, true = data.batches[0].lab, plant.batches[0].lab
    assert len(read) > 8 and np.isin(read.sampled, true.sampled).all()


def test_final_takes_the_last_sample_and_replicates_are_no_course(plant, frames, tmp_path):
    options, (rows, lab) = DataOptions(target="Titre"), frames
    final = load(options, *LAYOUTS["folders"](rows, lab, tmp_path), predicts="final")
    assert [b.quality for b in final.batches] == [b.lab.values[-1] for b in plant.batches[:BATCHES]]
    last = dated(lab).groupby("Batch").tail(1)
    retests = pd.concat([last.assign(Titre=last["Titre"] + 0.01 * at) for at in range(3)])
    assert isinstance(load(options, dated(rows), retests), BatchSet)


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda lab: aged(lab).drop(columns="Batch"), {}, "which batch each sample"),
        (lambda lab: lab[["Batch", "Titre"]], {}, "when each sample was drawn"),
        (lambda lab: aged(lab, "t"), {}, "ages with a unit"),
        (lambda lab: dated(lab)[:20], {}, "Too few batches: 2 of 6"),
        (lambda lab: dated(lab).assign(OD=lab["Titre"]), {"conditions": "OD"}, "changes during"),
    ],
)
def test_bad_labs_get_a_clear_error(frames, change, keys, message):
    with pytest.raises(SoftSensorError, match=message):
        load(DataOptions(target="Titre", **keys), dated(frames[0]), change(frames[1]), "trajectory")


@pytest.mark.parametrize(
    "form", [dated, lambda frame: aged(frame, "Age (h)"), lambda frame: aged(frame, "t")]
)
def test_a_stream_agrees_with_predict(frames, form, tmp_path):
    rows, lab = (form(frame) for frame in frames)
    time, is_new = rows.columns[1], rows["Batch"] == "F106"
    rows["Strain"] = np.where(rows["Batch"].isin(["F101", "F103"]), "a", "b")
    rows["Inoculum"] = rows["Batch"].str[-1].astype(float) % 4
    keys = {"target": "Titre", "conditions": "Inoculum", "grade": "Strain", "lab_delay": 8}
    sensor = softsensor.fit(rows[~is_new], lab, model="ridge", score=False, **keys)
    rows, lab = rows[is_new][:70], lab[lab["Batch"] == "F106"]
    expected = sensor.predict(rows, lab)
    assert np.isfinite(expected["measured"]).sum() == (lab[time] <= rows[time].max()).sum()
    said, delay = [], pd.Timedelta("2h") if form is dated else 2.0
    first = lab.iloc[0]
    assert (
        sensor.add_lab(first[time], first["Titre"], first[time] + delay, batch="F106") == "waiting"
    )
    for number, (_, row) in enumerate(rows.iterrows()):
        for _, result in lab[1:][lab[time][1:] + delay == row[time]].iterrows():
            assert sensor.add_lab(result[time], result["Titre"], batch="F106") == "used"
        readings = row.drop(["Inoculum", "Strain"]) if number else row
        said.append(sensor.add_row(row[time], readings, batch="F106")[1:5])
        if number == 30:
            sensor.save(tmp_path / "sensor.safetensors")
            sensor = softsensor.load(tmp_path / "sensor.safetensors")
    np.testing.assert_allclose(said, expected[["prediction", "std", "lower", "upper"]], 2e-2, 1e-3)
    assert sensor.running == {"F106": row[time]} and sensor.add_rows(rows, lab).empty
    with pytest.raises(SoftSensorError, match="not after"):
        sensor.add_row(row[time], row, batch="F106")
    with pytest.raises(SoftSensorError, match="batch=NAME"):
        sensor.add_row(row[time], row)
    assert sensor.end_batch("F106") and not sensor.running
    parts = [sensor.add_rows(rows[:40], lab), sensor.add_rows(rows, lab)]
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), expected, atol=1e-3)
    unseen = sensor.predict(rows.assign(Strain="c", Batch="F107"))
    assert set(unseen["status"]) == {"unknown_grade"}


def test_the_commands(frames, tmp_path, capsys):
    rows, lab = (dated(frame).replace("F102", "=F<b>2") for frame in frames)
    process, results = (
        write_each(frame, tmp_path, f"{{}}/{name}.csv")
        for frame, name in ((rows, "online"), (lab, "offline"))
    )
    keys, run = [f"process={process}", f"lab={results}", "target=Titre"], tmp_path / "run"
    inspect.main([*keys, "batch.predicts=trajectory"])
    assert "sampled during 6 batches" in capsys.readouterr().out
    train.main(["dataset=batch", *keys, "model=ridge", f"out={run}"])
    table, metrics = (
        pd.read_csv(run / "predictions.csv"),
        json.loads((run / "metrics.json").read_text()),
    )
    assert len(table) == len(rows) and list(table)[:4] == ["batch", "time", "age", "measured"]
    error = np.sqrt(((table["measured"] - table["prediction"]) ** 2).mean())
    assert metrics["rmse"] == pytest.approx(error, 1e-4) and len(metrics["batches"]) == BATCHES
    page = (run / "report.html").read_text()
    assert "By batch" in page and "F<b>2" not in page
    one = [word.replace("*", "F103") for word in keys[:2]]
    predict.main([f"sensor={run}", *one, f"out={tmp_path / 'new.csv'}"])
    table = pd.read_csv(tmp_path / "new.csv")
    assert (
        set(table["batch"]) == {"F103"}
        and table["measured"].count() == (lab["Batch"] == "F103").sum()
    )


def test_the_last_lab_baseline_knows_only_this_batch(frames):
    rows, lab = map(dated, frames)
    sensor = softsensor.fit(
        rows, lab, target="Titre", lab_delay="2h", model="mean", batch_id="Batch"
    )
    firsts = lab.groupby("Batch")["Titre"].first()
    before = lab.groupby("Batch")["Titre"].shift()  # samples lie more than 2h apart
    before = before.fillna(lab["Batch"].map(lambda name: firsts.drop(name).median()))
    expected = np.sqrt(((lab["Titre"] - before) ** 2).mean())
    assert sensor.metrics["baselines"]["last_lab"]["rmse"] == pytest.approx(expected)


def test_onnx_gives_the_prediction_before_any_result(frames, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    sensor = softsensor.fit(*map(dated, frames), dataset="batch", model="ridge", score=False)
    rows = dated(frames[0])[:150]
    sensor.export(tmp_path / "sensor.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "sensor.onnx")
    mean, std = session.run(None, sensor.aligned(rows))
    expected = sensor.predict(rows)
    np.testing.assert_allclose(mean, expected["prediction"], 1e-3, 1e-3)
    np.testing.assert_allclose(std, expected["std"], 0.4)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["inputs"])[-1] == "batch age"
    assert float(metadata["age_seconds"]) == HOUR / SECOND


@pytest.mark.public_data("plants/yeast")
def test_the_yeast_runs_are_read_as_they_are():
    runs = Path(os.environ["SOFTSENSOR_DATA"], "plants/yeast/*")
    options = DataOptions(runs / "online.CSV", runs / "offline.csv", target="cX", lab_delay="1h")
    data = load(options)
    assert {one.name: len(one.lab) for one in data.batches} == {
        "F4": 20,
        "F5": 22,
        "F6": 21,
        "F7": 24,
        "F8": 25,
    }


def test_a_streamed_batch_is_named_as_in_a_file(frames):
    rows, lab = (dated(frame) for frame in frames)
    sensor = softsensor.fit(rows, lab, target="Titre", batch_id="Batch", model="ridge", score=False)
    for (_, row), name in zip(rows[:4].iterrows(), (7, 7.0, "7.00", " 7 "), strict=True):
        sensor.add_row(row.iloc[1], row, batch=name)
    assert list(sensor.running) == ["7"]
