import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import softsensor
from softsensor import SoftSensorError

NUMBERS = ["prediction", "std", "lower", "upper"]


def stream(sensor, process, lab=None):
    said = []
    for time, row in process.iterrows():
        if lab is not None:
            for sampled, value in lab["C4"][lab["reported"] == time].items():
                sensor.add_lab(sampled, value)
        said.append(sensor.add_row(time, row))
    return pd.DataFrame(said)


def assert_same(found, expected):
    np.testing.assert_allclose(found[NUMBERS], expected[NUMBERS], rtol=1e-5)
    assert list(found["status"]) == list(expected["status"])


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, softsensor; print({'torch', 'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_fit_is_silent_leaves_no_file_and_scores_itself(plant, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    past, _, lab, _ = plant
    before = past.copy()
    sensor = softsensor.fit(past, lab, target="C4", model="fcnn", settings={"epochs": np.int64(2)})
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())
    pd.testing.assert_frame_equal(past, before)
    errors = (sensor.held_out["prediction"] - sensor.held_out["measured"]).dropna()
    assert sensor.metrics["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert sensor.latest == past.index[-1]


def test_skipping_the_score_gives_the_same_sensor(plant, sensor):
    past, new, lab, _ = plant
    quick = softsensor.fit(past, lab, target="C4", model="ridge", bounds=(0, 100), score=False)
    assert quick.metrics == {} and quick.held_out is None
    assert_same(quick.predict(new), sensor.predict(new))


def test_fit_works_inside_a_program_that_uses_hydra(plant, tmp_path):
    import hydra

    (tmp_path / "own.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.2"):
        softsensor.fit(plant[0], plant[2], target="C4", model="mean", score=False)
        assert hydra.compose("own").answer == 42


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "rigde"}, "Nearest first: 'ridge'"),
        ({"model": "ae_gp"}, "is for batches"),
        ({"lab_dleay": "1h"}, "Nearest first: 'lab_delay'"),
        ({"model": "pls", "settings": {"knotts": 3}}, "model.knots"),
        ({"model": "pls", "settings": {"knots": "many"}}, "must be of type int"),
        ({"seed": -1}, "seed must be"),
        ({"dataset": "column"}, "takes no process"),
    ],
)
def test_fit_names_a_mistake(plant, keys, message):
    with pytest.raises(SoftSensorError, match=message):
        softsensor.fit(plant[0], plant[2], target="C4", **keys)


def test_rows_one_at_a_time_give_the_numbers_of_the_frame(plant, sensor):
    _, new, _, lab = plant
    new = new.drop(new.index[100:140]).astype(object)
    new.iloc[20:40, 2], new.iloc[50, 0], new.iloc[51, 1] = None, "I/O Timeout", np.inf
    lab = lab[lab["reported"].isin(new.index)]
    whole = sensor.predict(new, lab)
    assert {"ok", "input_missing", "warming_up"} <= set(whole["status"])
    assert_same(stream(sensor, new[new.columns[::-1]].assign(extra=1), lab), whole)


@settings(max_examples=5)
@given(st.integers(1, 119))
def test_a_sensor_saved_in_mid_stream_goes_on(plant, sensor_file, tmp_path_factory, cut):
    new, lab = plant[1][:120], plant[3]
    sensor, path = softsensor.load(sensor_file), tmp_path_factory.mktemp("cut") / "sensor"
    whole = sensor.predict(new, lab)
    first = sensor.add_rows(new[:cut], lab)
    sensor.save(path)
    rest = softsensor.load(path).add_rows(new, lab)  # the overlap, and each result, count once
    assert_same(pd.concat([first, rest]), whole)


@settings(max_examples=5)
@given(st.permutations(range(4)))
def test_late_corrected_and_withdrawn_results_leave_no_trace(plant, sensor_file, order):
    new, results = plant[1], plant[3]["C4"][:4]
    tidy, messy = softsensor.load(sensor_file), softsensor.load(sensor_file)
    for sensor in (tidy, messy):
        sensor.add_rows(new[:100])
    without = tidy.predict(new[100:110])
    assert [tidy.add_lab(*result) for result in results.items()] == ["used"] * 4

    messy.add_lab(results.index[1], results.iloc[1] + 0.3)
    messy.add_lab(new.index[7], 4.0)
    for place in order:
        messy.add_lab(results.index[place], results.iloc[place])
    assert messy.add_lab(results.index[0], results.iloc[0]) == "repeat"
    assert messy.withdraw_lab(new.index[7]) and not messy.withdraw_lab(new.index[7])
    assert_same(messy.predict(new[100:110]), tidy.predict(new[100:110]))
    assert not np.allclose(without["prediction"], tidy.predict(new[100:110])["prediction"])


def test_a_refused_call_leaves_the_sensor_as_it_was(plant, sensor):
    past, new, _, _ = plant
    expected, time, row = sensor.predict(new[:3]), new.index[0], new.iloc[0]
    calls = {
        "needs the tag 'pressure'": lambda: sensor.add_row(time, row.drop("pressure")),
        "Give one row": lambda: sensor.add_row(time, [1.0, 2.0]),
        "use add_rows": lambda: sensor.add_row(time, new),
        "not after": lambda: sensor.add_row(past.index[-1], row),
        "is not a time": lambda: sensor.add_row("soon", row),
        "level": lambda: sensor.add_row(time, row, level=95),
        "no result of C4": lambda: sensor.add_lab(past.index[-5], 101),
        "'pending' is no result": lambda: sensor.add_lab(past.index[-5], "pending"),
        "fixed when": lambda: sensor.predict(new, target="C5"),
        "is a folder": lambda: sensor.save("."),
    }
    for message, call in calls.items():
        with pytest.raises(SoftSensorError, match=message):
            call()
    assert_same(stream(sensor, new[:3]), expected)


@pytest.mark.parametrize("keys", [{}, {"timezone": "Europe/Berlin"}])
def test_streamed_local_times_pass_the_repeated_autumn_hour(plant, keys):
    past, new, lab, _ = plant
    shift = pd.Timestamp("2025-10-25 23:00", tz="UTC") - new.index[0]

    def local(frame):
        return frame.set_axis((frame.index + shift).tz_convert("Europe/Berlin").tz_localize(None))

    sensor = softsensor.fit(local(past), local(lab["C4"]), model="ridge", score=False, **keys)
    new = local(new[:60])
    assert new.index.has_duplicates
    whole = sensor.predict(new)
    assert_same(stream(sensor, new), whole)


def test_data_without_times_counts_rows(plant):
    past, new, lab, _ = plant
    table = past.join(lab["C4"]).reset_index(drop=True)
    table.iloc[700:703, 0] = -9999
    sensor = softsensor.fit(table, target="C4", model="ridge", sentinels=-9999, score=False)
    new = new[:20].reset_index(drop=True)
    new.iloc[5, 0] = -9999
    whole = sensor.predict(new)
    said = pd.DataFrame(sensor.add_row(None, row) for row in new.to_numpy())
    assert_same(said, whole)
    assert list(said["time"]) == list(range(len(past), len(past) + 20))
    assert sensor.add_lab(said["time"][3], said["prediction"][3]) == "used"


def test_batches_finished_and_running(batches, tmp_path):
    trends, results = batches
    last = trends["Batch"] == "B15"
    keys = {"batch_id": "Batch", "model": "pls", "settings": {"most_components": 2}}
    sensor = softsensor.fit(trends[~last], results[:15], batch={"folds": 3}, **keys)
    sensor.save(tmp_path / "sensor")
    sensor = softsensor.load(tmp_path / "sensor")
    whole, running = sensor.predict(trends[last]), sensor.predict({"B15": trends[last][:15]})
    assert whole["prediction"][0] == pytest.approx(results["Quality"][15], abs=1.5)
    assert whole["progress"][0] == 1 and 0.3 < running["progress"][0] < 0.7
    with pytest.raises(SoftSensorError, match="for continuous sensors"):
        sensor.add_row(None, {})
