"""What `predict` writes joins back to its input, and no other file passes for a sensor."""

import csv
import json
import re
from dataclasses import fields, replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
import safetensors.numpy

import softsensor
from softsensor import SoftSensorError, storage
from softsensor.cli.main import run
from softsensor.data.clock import HOUR, MINUTE
from softsensor.deploy.live.engines.base import Sample
from softsensor.deploy.live.engines.continuous import ContinuousEngine
from softsensor.deploy.live.settings import read_settings
from softsensor.deploy.live.state import LiveState
from softsensor.io import writing

NODES = {"opcua.nodes": "ns=2;s={tag}", "opcua.lab": "ns=2;s=Lab", "opcua.lab_time": "sampled"}
IDS = ["007", "1e3", "=1+1", "-A", "+1", "'x", "{=A1}", "http://a.b", "<r>&</r>", "NA"]


def read_back(path):
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    sheets = [list(sheet.values) for sheet in openpyxl.load_workbook(path)]
    return pd.DataFrame([row for sheet in sheets for row in sheet[1:]], columns=sheets[0][0])


@pytest.mark.parametrize("ending", [".parquet", ".xlsx"])
def test_ids_times_and_numbers_come_back_as_they_were(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(writing, "SHEET_ROWS", 4)
    times = pd.date_range("2024-03-31 01:00:01", periods=len(IDS), freq="37min")
    table = pd.DataFrame({"=id": IDS, "time": times, "value": [np.nan, *np.arange(9) / 7]})
    writing.write_table(table, tmp_path / f"out{ending}")
    pd.testing.assert_frame_equal(read_back(tmp_path / f"out{ending}"), table, check_dtype=False)
    if ending == ".xlsx":
        book = openpyxl.load_workbook(tmp_path / "out.xlsx")
        assert [sheet.max_row for sheet in book] == [5, 5, 3]
        assert {cell.data_type for sheet in book for cell in sheet["A"]} == {"s"}


@pytest.mark.parametrize("ending", [".parquet", ".xlsx"])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "+05:30"])
def test_a_repeated_hour_keeps_its_offsets(tmp_path, ending, zone):
    times = pd.date_range("2024-10-27", periods=3, freq="h", tz="UTC").tz_convert(zone)
    writing.write_table(pd.DataFrame({"time": times}), tmp_path / f"out{ending}")
    found = read_back(tmp_path / f"out{ending}")["time"]
    assert [pd.Timestamp(time).isoformat() for time in found] == [t.isoformat() for t in times]


@pytest.mark.parametrize("ending", [".csv", ".parquet", ".xlsx"])
def test_control_characters_are_not_written(tmp_path, ending):
    path = tmp_path / f"out{ending}"
    writing.write_table(pd.DataFrame({"a\x07b": ["T\x1b[2J\x00I", "\t=1", "x\u202ey\x9b"]}), path)
    found = pd.read_csv(path) if ending == ".csv" else read_back(path)
    assert found["a b"].tolist() == ["T [2J I", "'=1" if ending == ".csv" else "=1", "x y"]


def test_a_csv_guards_what_would_run_and_nothing_else(tmp_path):
    writing.write_table(pd.DataFrame({"=id": IDS}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == ["'=id", *(f"'{id}" if id in ("=1+1", "-A") else id for id in IDS)]


@pytest.mark.parametrize("ending", [".parquet", ".xlsx"])
def test_the_command_writes_by_the_ending(plant, sensor, sensor_file, tmp_path, ending):
    plant[1].to_csv(tmp_path / "new.csv")
    out = tmp_path / f"out{ending}"
    keys = [f"sensor={sensor_file}", f"process={tmp_path / 'new.csv'}", f"out={out}"]
    assert run(["predict", *keys]) == 0
    found, expected = read_back(out), sensor.predict(plant[1])
    assert list(found) == list(expected)
    assert pd.to_datetime(found["time"]).tolist() == plant[1].index.tolist()
    np.testing.assert_allclose(found["prediction"], expected["prediction"], rtol=1e-6)


def test_a_result_dated_in_the_future_says_so(plant, sensor):
    assert sensor.add_lab(plant[1].index[3], 4.0) == "waiting"
    assert sensor.add_lab(plant[1].index[3] + pd.Timedelta(days=30), 4.0) == "future"


@pytest.mark.parametrize("version", ["1", "3"])
@pytest.mark.parametrize(
    "tree",
    [
        "not JSON",
        "[" * 5000 + "]" * 5000,
        *map(
            json.dumps,
            [
                None,
                {"array": "9"},
                {"dict": 3},
                {"class": [], "fields": {}},
                {"class": "continuous_sensor", "fields": {}},
                {"class": "batch_sensor", "fields": {"tags": 1, "other": 2}},
                {"class": "softsensor.sensor.continuous.ContinuousSensor", "fields": {}},
                {"class": "live_state", "fields": {"sensor": 1, "trained": 2, "unit": 3}},
            ],
        ),
    ],
    ids=lambda tree: tree[:30],
)
def test_a_well_formed_file_that_is_no_sensor_is_refused(tmp_path, capsys, version, tree):
    file = tmp_path / "sensor.safetensors"
    metadata = {"format_version": version, "tree": tree}
    safetensors.numpy.save_file({}, file, metadata | {"crc32": storage.format._checksum(tree, {})})
    live = ["run", "opcua.endpoint=opc.tcp://127.0.0.1:4840", f"out={tmp_path / 'live'}"]
    for command in (["predict"], ["export"], live):  # it is refused before any connection
        assert run([*command, f"sensor={file}"]) == 1
        assert re.search("damaged|holds no sensor|not part of", capsys.readouterr().err)


@pytest.mark.parametrize("wrong", [None, "text", np.ones(2)], ids=["none", "text", "array"])
def test_a_sensor_with_a_wrong_part_is_refused_or_works(plant, sensor, tmp_path, wrong):
    core, refused = sensor.core, []
    parts = {"": core, "fitted": core.fitted, "state": core.state}
    for name, field in [(key, each) for key in parts for each in fields(parts[key])]:
        broken = replace(parts[name], **{field.name: wrong})
        storage.save(replace(core, **{name: broken}) if name else broken, tmp_path / "file", False)
        try:
            loaded = softsensor.load(tmp_path / "file")
        except SoftSensorError:
            refused.append(field.name)
        else:
            assert len(loaded.predict(pd.concat(plant[:2])[-310:], plant[3])) == 310, field.name
    assert {"model", "stream", "history"} <= set(refused)


@pytest.mark.parametrize("call", ["predict", "add_rows"])
def test_every_row_with_a_time_gets_a_line(plant, sensor, tmp_path, call):
    new, minute = plant[1][:60].assign(C4=np.nan), pd.Timedelta(minutes=1)
    new.iloc[20:23] = np.nan
    new.iloc[21, -1] = 4.0
    lab_alone = pd.DataFrame({"C4": [4.1]}, new.index[[30]] + minute)
    stray = new[:1].set_axis(new.index[:1] + pd.Timedelta(days=3650))
    rows = pd.concat([new, new[5:7], new[6:7], lab_alone, stray]).sort_index(kind="stable")
    rows.to_csv(tmp_path / "new.csv", index_label="time")
    plain = sensor.predict(new[:20]).set_index("time")["prediction"]
    found = getattr(sensor, call)(tmp_path / "new.csv").set_index("time")
    assert found.index.tolist() == rows.index.tolist()
    np.testing.assert_array_equal(found["measured"], rows["C4"])
    np.testing.assert_allclose(found["prediction"][:23], plain[rows.index[:23]], rtol=1e-5)
    assert found["prediction"][lab_alone.index[0]] == found["prediction"][new.index[30]]
    assert found["prediction"].isna().tolist() == [False] * (len(rows) - 1) + [True]
    assert found["status"].iloc[-1] == "input_missing"


def test_predict_says_which_results_it_set_aside(plant, sensor, sensor_file, tmp_path, capsys):
    lab = plant[3].copy()
    assert sensor.predict(plant[1], lab).attrs["set_aside"] == {}
    lab.loc[lab.index[4], "C4"] = 61.5
    assert sensor.predict(plant[1], lab).attrs["set_aside"] == {str(lab.index[4]): 61.5}
    plant[1].to_csv(tmp_path / "new.csv")
    lab.to_csv(tmp_path / "lab.csv")
    files = [f"process={tmp_path}/new.csv", f"lab={tmp_path}/lab.csv", f"out={tmp_path}/out.csv"]
    assert run(["predict", f"sensor={sensor_file}", *files]) == 0
    assert f"1 (61.5 sampled at {lab.index[4]})" in capsys.readouterr().out


def test_a_live_result_dated_in_the_future_gets_a_receipt(plant, sensor):
    settings = read_settings({"opcua.endpoint": "opc.tcp://127.0.0.1:1", **NODES}, sensor.core)
    engine, now = (
        ContinuousEngine(LiveState(sensor.core, "", settings.unit), settings),
        plant[1].index[0].value,
    )
    engine.unseen(now)
    for ahead, value in ((MINUTE, 4.1), (2 * HOUR, 4.2)):
        engine.take_result(Sample(now + ahead, value), after_outage=False)
    engine.poll(now, [Sample(now, value) for value in plant[1].iloc[0]])
    assert engine.receipts == [(now + 2 * HOUR, 4.2, "future", "")]
    assert engine.state.inbox.pending == [(now + MINUTE, 4.1)]
