"""Batch sensors, live, with no server."""

import numpy as np
import pandas as pd
import pytest

import softsensor
from scripts.demo_live import coatings
from softsensor import SoftSensorError
from softsensor.data.options import DataOptions
from softsensor.data.simulated.fermenter import fermenter
from softsensor.deploy.live import logs
from softsensor.deploy.live.config import read_config
from softsensor.deploy.live.engines import batches
from softsensor.deploy.live.engines.base import Result, Sample
from softsensor.deploy.live.engines.final import FinalEngine
from softsensor.deploy.live.live_sensor import LiveSensor

NODES = {"opcua.nodes": "{tag}", "opcua.batch": "Run", "opcua.grade": "Product"}
NODES |= {"opcua.lab": "lab", "opcua.lab_batch": "of"}


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    """A sensor of the coater, the trends and results of 5 later runs, and `predict` for those."""
    trends, lab = coatings(65, pd.Timestamp("2025-03-01", tz="UTC"))
    old, path = (
        trends["Run"].isin(lab["Run"][:60]),
        tmp_path_factory.mktemp("line") / "s.safetensors",
    )
    keys = {"target": "Thickness", "batch_id": "Run", "grade": "Product", "model": "pls"}
    sensor = softsensor.fit(trends[old], lab[:60], **keys, score=False)
    sensor.save(path)
    return path, trends[~old], lab[60:], sensor.predict(trends[~old], lab[60:], finished=True)


def opened(file, out, **keys):
    live = LiveSensor(read_config(NODES | {"sensor": file, "out": out}, keys)[1][0], sensors=2)
    live.open()
    return live


def samples_of(time, row, named):
    return {key: Sample((named if key == "Run" else time).value, row[key]) for key in row.index}


def play(live, trends, lab, rows=slice(None)):
    """Each result comes as soon as its run has ended. Returns the outputs at the runs' ends."""
    finals = []
    for name, own in trends.groupby("Run"):
        for time, row in own[rows].iterrows():
            last = live.poll(time.value, samples_of(time, row, own.index[0]))
        if rows.stop:
            return last
        time += pd.Timedelta("30s")
        finals.append(live.poll(time.value, samples_of(time, row.replace(name, ""), time)))
        result = Result(time.value, lab.set_index("Run")["Thickness"][name], name.lower())
        live.take_results([result] * 2, after_outage=False)
    return finals


def test_it_gives_the_numbers_of_predict_across_a_kill(line, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_REFRESH", 10 * 60 * 10**9)
    (file, trends, lab, expected), live = line, opened(line[0], tmp_path)
    early, late = trends[trends["Run"] < "R1063"], trends[trends["Run"] >= "R1063"]
    finals = play(live, early, lab)
    running = play(live, late, lab, slice(0, 21))
    so_far = softsensor.load(file).predict(pd.concat([early, late[:21]]), lab[:2]).iloc[-1]
    assert (running.batch, running.progress) == ("R1063", so_far["progress"])
    assert running.numbers[0] == pytest.approx(so_far["prediction"])

    live._lock.close()
    live = opened(file, tmp_path)
    live.replay_own_log(late.index[21].value)
    finals += play(live, late[21:], lab)
    np.testing.assert_allclose(
        [each.numbers for each in finals], expected.loc[:, "prediction":"upper"]
    )
    assert [(each.batch, each.status) for each in finals] == list(
        expected[["batch", "status"]].itertuples(index=False, name=None)
    )
    live.close(has_published=False)
    results = logs.read_results(tmp_path)
    assert results[["batch", "receipt"]].to_numpy().tolist() == [
        [run, "used"] for run in lab["Run"]
    ]
    assert (
        logs.read_log(tmp_path / logs.PREDICTIONS).groupby("batch")["progress"].max() == 1
    ).all()
    checked = softsensor.check(tmp_path).predictions.loc[:, "measured":"upper"]
    np.testing.assert_allclose(checked, expected.loc[:, "measured":"upper"], rtol=1e-4)


def test_runs_in_an_outage_come_from_the_history_and_a_missed_end_is_flagged(line, tmp_path):
    file, trends, lab, expected = line
    end = trends.index[-1] + pd.Timedelta("30s")
    histories = {
        key: [Sample(t.value, value) for t, value in trends[key].items()] for key in trends
    }
    histories["Run"] = [
        Sample(time.value, value)
        for name, own in trends.groupby("Run")
        for time, value in ((own.index[0], name), (own.index[-1] + pd.Timedelta("30s"), ""))
    ]
    for kept, status in ((slice(None), expected["status"][0]), (slice(-1, None), "input_missing")):
        live = opened(file, tmp_path / status)
        play(live, trends, lab, slice(0, 10))
        engine = live.engines["publishing"]
        engine.unseen(end.value)
        engine.catch_up(end.value, [histories[key][kept] for key in engine.settings.inputs])
        live.take_results([Result(0, row.Thickness, row.Run) for row in lab.itertuples()], True)
        output = live.poll(end.value, {key: own[-1] for key, own in histories.items()})
        if kept.start:
            assert (output.batch, output.status) == ("R1061", status)
            assert set(pd.read_csv(tmp_path / status / "lab.csv")["receipt"]) == {"no_readings"}
            assert softsensor.check(tmp_path / status).predictions["measured"].isna().all()
        else:
            assert output.numbers[0] == pytest.approx(expected["prediction"].iloc[-1])


def test_a_long_batch_takes_bounded_memory(line, tmp_path, monkeypatch):
    monkeypatch.setattr(FinalEngine, "most_rows", 16)
    monkeypatch.setattr(batches, "_REFRESH", 10**15)
    live, first = opened(line[0], tmp_path), line[1][line[1]["Run"] == "R1061"]
    (final,) = play(live, first, line[2])
    assert len(live.folder.states["publishing"].batches[0].times) <= 16
    assert final.numbers[0] == pytest.approx(line[3]["prediction"][0], abs=2 * line[3]["std"][0])


def test_the_quality_during_a_batch_is_that_of_predict(tmp_path):
    plant, file = fermenter(DataOptions(), 7), tmp_path / "sensor.safetensors"
    frames = [
        pd.DataFrame(b.values, pd.to_datetime(b.times, utc=True), plant.tags).assign(Run=b.name)
        for b in plant.batches
    ]
    labs = [
        pd.DataFrame({"Run": b.name, "y": b.lab.values}, pd.to_datetime(b.lab.sampled, utc=True))
        for b in plant.batches
    ]
    keys = {"target": "y", "batch_id": "Run", "lab_delay": "2h", "model": "ridge", "score": False}
    sensor = softsensor.fit(pd.concat(frames[:-1]), pd.concat(labs[:-1]), **keys)
    sensor.save(file)
    rows, lab = frames[-1][:60], labs[-1]
    pd.concat(labs).to_csv(tmp_path / "lab.csv", index_label="Sampled")
    own = {"opcua.grade": None, "opcua.lab_batch": None, "opcua.lab_time": "sampled"}
    live, outputs = opened(file, tmp_path / "live", **own), []
    for number, (time, row) in enumerate(rows.iterrows()):
        if number == 40:
            live._lock.close()
            live = opened(file, tmp_path / "live", **own)
            live.replay_own_log(time.value)
        known = lab["y"][: time - pd.Timedelta("2h")]
        live.take_results([Result(at.value, value) for at, value in known.items()], False)
        outputs.append(live.poll(time.value, samples_of(time, row, rows.index[0])))
    expected = sensor.predict(rows, lab)
    np.testing.assert_allclose(
        [each.numbers for each in outputs], expected.loc[:, "prediction":"upper"], rtol=1e-5
    )
    assert len(known) > 1 and logs.read_results(tmp_path / "live")[
        "value"
    ].tolist() == pytest.approx(known.tolist())
    assert (
        live.poll(
            time.value + 1, samples_of(time, row.replace(row["Run"], ""), time + pd.Timedelta(1))
        ).status
        == "off"
    )
    checked = softsensor.check(tmp_path / "live")
    assert checked.metrics["results"] == len(known)
    np.testing.assert_allclose(checked.predictions["prediction"], expected["prediction"], rtol=1e-4)

    files = opened(
        file, tmp_path / "other", **own | {"opcua.lab": None, "lab": tmp_path / "lab.csv"}
    ).lab_files
    for _ in range(2):
        listed = files.look(lab.index[-1].value, ((row["Run"], rows.index[0].value),))
    assert listed == pytest.approx({at.value: value for at, value in lab["y"].items()})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"opcua.batch": None}, "holds the batch's name"),
        ({"opcua.grade": None}, "holds the grade's name"),
        ({"opcua.lab_batch": None}, "Say which batch"),
        ({"row_time": "1min"}, "Leave it out"),
    ],
)
def test_a_mistake_in_the_keys_is_named(line, tmp_path, keys, message):
    with pytest.raises(SoftSensorError, match=message):
        opened(line[0], tmp_path, **keys)
