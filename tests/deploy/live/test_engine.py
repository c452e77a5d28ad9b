"""What the live sensor decides, with no server."""

from pathlib import Path

import numpy as np
import pytest

import softsensor
from softsensor import SoftSensorError
from softsensor.api.live import config_keys
from softsensor.cli.run import read_keys
from softsensor.data.clock import DAY, HOUR, MINUTE, SECOND
from softsensor.deploy.live.config import read_config
from softsensor.deploy.live.engines.base import Result, Sample
from softsensor.deploy.live.engines.continuous import ContinuousEngine
from softsensor.deploy.live.live_sensor import LiveSensor
from softsensor.deploy.live.settings import read_service, read_settings
from softsensor.deploy.live.state import LiveState

KEYS = {"opcua.endpoint": "opc.tcp://127.0.0.1:1", "opcua.nodes": "ns=2;s={tag}"}
LAB = {"opcua.lab": "ns=2;s=Lab", "opcua.lab_time": "sampled"}


def engine_of(sensor, **keys):
    settings = read_settings(KEYS | LAB | keys, sensor.core)
    return ContinuousEngine(LiveState(sensor.core.copy(), "", settings.unit), settings)


def opened(file, out, keys=None):
    live = LiveSensor(read_config(KEYS | {"sensor": file, "out": out}, keys or {})[1][0])
    live.open()
    return live


def play(engine, process, lab=None, shift=0, stamp="sampled", asks=True):
    outputs = []
    for time, row in process.iterrows():
        now = time.value + shift
        if asks:
            engine.unseen(now)
        for sampled, value in () if lab is None else lab["C4"][lab["reported"] == time].items():
            source = now if stamp == "reported" else sampled.value + shift
            engine.take_result(Result(source, value), after_outage=False)
        outputs.append(engine.poll(now, [Sample(now, value) for value in row]))
    return outputs


def predictions(outputs):
    return np.array([output.numbers[0] for output in outputs])


@pytest.mark.parametrize("stamp", ["sampled", "reported"])
def test_it_gives_the_numbers_of_predict(plant, sensor, stamp):
    _, new, _, lab = plant
    outputs = play(engine_of(sensor, **{"opcua.lab_time": stamp}), new, lab, stamp=stamp)
    expected = sensor.predict(new, lab)[["prediction", "std", "lower", "upper"]]
    np.testing.assert_allclose([output.numbers for output in outputs], expected, rtol=1e-5)


def test_polling_between_the_readings_changes_nothing(plant, sensor):
    new, engine, outputs = plant[1][:40], engine_of(sensor), []
    for time, row in new.iterrows():
        samples = [Sample(time.value, value) for value in row]
        outputs += [engine.poll(time.value + seconds * SECOND, samples) for seconds in (1, 90, 299)]
    expected = sensor.predict(new)["prediction"].repeat(3)
    np.testing.assert_allclose(predictions(outputs), expected, rtol=1e-5)


@pytest.mark.parametrize("sensors", [1, 20_000])
def test_on_a_coarse_grid_it_gives_the_numbers_of_predict_however_long_rows_wait(plant, sensors):
    past, new, lab, new_lab = plant
    sensor = softsensor.fit(past, lab, target="C4", model="ridge", step="35min", score=False)
    settings = read_settings(KEYS | LAB, sensor.core, sensors)
    engine, live = ContinuousEngine(LiveState(sensor.core.copy(), "", 1), settings), []
    for row in range(100):
        live += play(engine, new[row : row + 1], new_lab, asks=not row)
        live[-1] = live[-1] if not engine.buffer else None
    made = np.array([output is not None for output in live])
    expected = sensor.predict(new[:100], new_lab)["prediction"][made]
    np.testing.assert_allclose(predictions(filter(None, live)), expected, rtol=1e-4)
    assert made.all() if sensors == 1 else 0.1 < made.mean() < 0.5


def test_derived_tags_need_no_nodes(plant):
    past, new, lab, new_lab = plant
    derived = {"ratio": "[pressure]/[feed_flow]"}
    sensor = softsensor.fit(past, lab, target="C4", model="ridge", derived=derived, score=False)
    live = predictions(play(engine_of(sensor), new[:30], new_lab))
    np.testing.assert_allclose(live, sensor.predict(new[:30], new_lab)["prediction"], rtol=1e-5)


def test_a_correction_is_ramped_in_along_a_line(plant, sensor):
    new, lab = plant[1][:24], plant[3][:1].assign(C4=lambda lab: lab["C4"] + 0.8)
    arrival = new.index.get_loc(lab["reported"].iloc[0])
    at_once = predictions(play(engine_of(sensor), new, lab))
    jump = at_once[arrival] - predictions(play(engine_of(sensor), new))[arrival]
    ramped = play(engine_of(sensor, ramp="20min"), new, lab)
    held_back = np.zeros(len(new))
    held_back[arrival : arrival + 4] = [1, 0.75, 0.5, 0.25]
    assert abs(jump) > 0.05
    np.testing.assert_allclose(predictions(ramped), at_once - jump * held_back, rtol=1e-6)
    assert all(each.numbers[2] <= each.numbers[0] <= each.numbers[3] for each in ramped)


def test_bad_and_stale_inputs_never_look_good(plant, sensor):
    engine, now, row = engine_of(sensor), plant[1].index[0].value, plant[1].iloc[0]
    good = [Sample(now, value) for value in row]

    def verdict(samples, **keys):
        output = engine.poll(now, samples, **keys)
        assert np.isnan(output.numbers).all() == (output.quality == "bad")
        return output.quality, output.status, output.blame[:1]

    first = ("feed_flow",)
    assert verdict(good) == ("good", "ok", ())
    for value in (None, "Bad Input", float("nan"), 3.4e38, [1.0, 2.0]):
        assert verdict([Sample(now, value), *good[1:]]) == ("uncertain", "input_missing", first)
    for time in (now - 2 * HOUR, now + 2 * HOUR, 0):
        assert verdict([Sample(time, 60.0), *good[1:]]) == ("uncertain", "input_stuck", first)
    assert verdict([Sample(now, None)] * 5 + good[5:]) == ("bad", "input_missing", first)
    assert verdict(good, stalled=2 * HOUR) == ("bad", "input_stuck", first)


def test_a_set_point_is_never_stale_and_a_stopped_unit_is_bad(plant):
    past, new, lab, _ = plant
    past = past.assign(pump=(np.arange(len(past)) > 50) * 1.0)
    sensor = softsensor.fit(past, lab, target="C4", model="ridge", running="pump=1", score=False)
    engine, outputs = engine_of(sensor), []
    for (time, row), pump in zip(new[:2].iterrows(), (True, False), strict=True):
        samples = [*(Sample(time.value, value) for value in row), Sample(time.value - DAY, pump)]
        outputs.append(engine.poll(time.value, samples))
    assert [(each.quality, each.status) for each in outputs] == [("good", "ok"), ("bad", "off")]


def test_which_values_on_the_lab_node_are_new_results(plant, sensor):
    engine, start = engine_of(sensor), plant[1].index[0].value
    engine.unseen(start)
    seen = [
        (0, 4.1, False, True),
        (0, 4.1, False, False),  # polled again
        (1, 4.1, False, False),  # stamped anew at a scan
        (0, 4.2, False, True),  # corrected
        (120, 4.2, False, True),  # the next sample, with the same result
        (240, 4.2, True, False),  # stamped anew as the server restarts
        (241, 0.0, True, False),  # or set to zero then
        (241, 0.0, False, False),
        (250, None, False, False),
        (120, 4.2, True, False),  # from the server's history
        (230, 4.4, True, True),
    ]
    for minutes, value, after_outage, is_new in seen:
        assert engine.take_result(Result(start + minutes * MINUTE, value), after_outage) == is_new
    engine.take_result(Result(start, -5.0), False)
    engine.take_result(Result(plant[2].index[-1].value + MINUTE, 3.0), False)  # training had it
    assert [each.receipt for each in engine.receipts] == ["out_of_bounds", "too_old"]


def test_a_result_sampled_in_an_outage_is_logged_as_such(plant, sensor):
    new, engine = plant[1], engine_of(sensor)
    play(engine, new[:3])
    for row in (4, 30):  # the last readings stand in for the first, and not for the second
        engine.take_result(Result(new.index[row].value, 8.0 + row / 1000), after_outage=True)
    play(engine, new[40:41])
    assert [each.receipt for each in engine.receipts] == ["used", "no_readings"]


def test_it_starts_cold_when_the_clock_is_set_back(plant, sensor):
    new, engine = plant[1], engine_of(sensor)
    play(engine, new[:5], shift=400 * DAY)
    outputs = play(engine, new[:150])
    assert outputs[0].status == "warming_up" and outputs[-1].status != "warming_up"
    expected = sensor.predict(new[:150]).iloc[-1]
    assert outputs[-1].numbers[0] == pytest.approx(expected["prediction"], abs=expected["std"])


def test_local_training_times_continue_only_with_a_timezone(plant):
    past, new, lab, _ = plant
    past, results = (each.tz_convert("Asia/Tokyo").tz_localize(None) for each in (past, lab["C4"]))
    sensor = softsensor.fit(past, results, model="ridge", score=False)
    assert play(engine_of(sensor, timezone="Asia/Tokyo"), new[:1])[0].status == "ok"
    assert play(engine_of(sensor), new[:1])[0].status == "warming_up"


def test_a_sensor_without_times_takes_a_row_time(plant):
    past, new, lab, new_lab = plant
    table = past.join(lab["C4"]).reset_index(drop=True)
    sensor = softsensor.fit(table, target="C4", model="ridge", lab_delay=12, score=False)
    with pytest.raises(SoftSensorError, match="row_time=1min"):
        engine_of(sensor)
    engine = engine_of(sensor, row_time="5min")
    outputs = play(engine, new, new_lab)
    errors = predictions(outputs)[new.index.isin(new_lab.index)][3:] - new_lab["C4"][3:]
    assert outputs[0].status == "warming_up" and np.abs(errors).mean() < 0.5
    assert {each.receipt for each in engine.receipts} == {"used"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"opcua.endpoint": ""}, "Name the server"),
        ({"opcua.endpoint": "opc.tcp://127.0.0.1:port"}, "Name the server"),
        ({"opcua.endpoint": "opc.tcp://me:secret@127.0.0.1:1"}, "no user or password"),
        ({"opcua.endpoint": "opc.tcp://plant.invalid:4840"}, "server's certificate"),
        ({"opcua.user": "me"}, "server's certificate"),
        ({"opcua.security": "none", "opcua.server_certificate": "a"}, "uses no"),
        ({"opcua.server_certificate": "a", "opcua.certificate": "b"}, "Give both"),
        ({"opcua.nodes": "ns=2;s=Plant"}, "needs {tag}"),
        ({"opcua.nodes": "", "opcua.node.pressure": "i=5"}, "No node is named for the tag 'feed"),
        ({"opcua.node.presure": "i=5"}, "Nearest first: 'pressure'"),
        ({"opcua.lab": "i=5"}, "opcua.lab_time=sampled"),
        ({"opcua.period": "1h"}, "must not pass"),
        ({"opcua.clock": "wall"}, "Unknown value"),
        ({"ramp": "30"}, "needs a unit"),
        ({"page": "yes"}, "page=8050"),
        ({"opcua.batch": "i=5"}, "not for a sensor of this kind"),
        (LAB | {"lab": "lab.csv"}, "not both"),
    ],
)
def test_a_mistake_in_the_keys_is_named(sensor_file, tmp_path, keys, message):
    with pytest.raises(SoftSensorError, match=message):
        read_service(KEYS | keys)
        opened(sensor_file, tmp_path, keys)


def test_a_config_file_gives_text_and_no_password(tmp_path):
    path = tmp_path / "live.yaml"
    path.write_text("ramp: 01:30\nopcua:\n  user: no\n  node:\n    A=1.10: ns=2;s=${x}\n")
    keys, _ = read_config(config_keys(path), read_keys(["opcua.user=me"]))
    assert keys == {"ramp": "01:30", "opcua.user": "me", "opcua.node.A=1.10": "ns=2;s=${x}"}
    path.write_text("opcua:\n  password: secret\n")
    for given in (config_keys(path), read_keys(["opcua.password=secret"])):
        with pytest.raises(SoftSensorError, match="environment only") as refusal:
            read_config(given)
        assert "secret" not in str(refusal.value)


def test_sensors_share_the_keys_outside_them():
    shared = {"sensor": "runs/{sensor}", "out": "live", "ramp": "1h", "lab": ["a.csv", "b.csv"]}
    sensors = {"c4": "null", "v1.2": {"ramp": "null", "opcua": {"lab": "i={sensor}"}}}
    words = read_keys(["sensors.v1.2.level=0.9", "sensors.c4.lab_where=[Point=Top,Unit=1]"])
    first, second = read_config(shared | {"sensors": sensors}, words)[1]
    assert first.shared | first.own == {
        **{"sensor": "runs/c4", "out": str(Path("live/c4")), "ramp": "1h"},
        **{"lab": ("a.csv", "b.csv"), "lab_where": ("Point=Top", "Unit=1")},
    }
    assert second.shared == {"sensor": "runs/v1.2", "out": str(Path("live/v1.2"))}
    assert second.own == {"opcua.lab": "i=v1.2", "level": "0.9"}
    mistakes = {
        "cannot be that of a folder": [{"../up": {}}, {"a": {}, "A": {}}, {"pki": {}}],
        "same for all sensors": [{"a": {"opcua": {"endpoint": "x"}}}],
        "Nearest first: 'ramp'": [{"a": {"rampe": "1h"}}],
        "its keys below that": [["a"], {"a": "runs/a"}],
    }
    for message, cases in mistakes.items():
        for sensors in cases:
            with pytest.raises(SoftSensorError, match=message):
                read_config({"sensors": sensors})


def test_a_folder_serves_one_run_of_one_sensor(plant, sensor, sensor_file, tmp_path):
    live = opened(sensor_file, tmp_path)
    with pytest.raises(SoftSensorError, match="Another run"):
        opened(sensor_file, tmp_path)
    live.close(has_published=False)
    sensor.add_rows(plant[1][:1])
    sensor.save(tmp_path / "run/sensor.safetensors")
    for folder in (tmp_path, tmp_path / "run"):
        with pytest.raises(SoftSensorError, match="another sensor"):
            opened(tmp_path / "run", folder)
    assert softsensor.load(tmp_path).latest == softsensor.load(sensor_file).latest
