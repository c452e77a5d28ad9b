import json

import numpy as np
import pandas as pd
import pytest
import yaml

import softsensor
from scripts.bench_knowledge import gain
from softsensor.cli.main import run
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError
from softsensor.io import continuous
from softsensor.models.gp.dynamic import DynamicGp
from softsensor.models.linear.ridge import Ridge
from tests.deploy.live.test_engine import engine_of, play

RATIO = {"ratio": "[FI1]/[FI2]"}


@pytest.fixture(scope="module")
def derived(plant):
    return plant.fit(Ridge(), derived=RATIO, tags=["ratio", "TI3"])


def test_a_derived_tag_equals_a_column_that_was_calculated_beforehand(plant, derived):
    def with_ratio(rows):
        return rows.assign(ratio=rows["FI1"] / rows["FI2"])[["TI3", "ratio"]]

    expected = plant.fit(Ridge(), with_ratio(plant.past)).predict(
        with_ratio(plant.new), plant.later
    )
    assert derived.tags == ("FI1", "FI2", "TI3")
    said = derived.predict(plant.new, plant.later)
    np.testing.assert_allclose(said["prediction"], expected["prediction"], atol=1e-4)


def test_a_saved_sensor_streams_what_it_predicts(plant, derived, tmp_path):
    derived.save(tmp_path / "sensor.safetensors")
    loaded, rows = softsensor.load(tmp_path / "sensor.safetensors"), plant.new[:20]
    streamed = [loaded.add_row(time, row).prediction for time, row in rows.iterrows()]
    np.testing.assert_allclose(streamed, derived.predict(rows)["prediction"], atol=1e-5)
    assert loaded.core.tags_that_matter().tolist() == [True] * 3


def test_the_live_sensor_reads_the_measured_tags_and_names_a_lost_source(plant, derived):
    engine, rows = engine_of(derived), plant.new[list(derived.tags)][:12].copy()
    assert engine.tags == ("FI1", "FI2", "TI3")
    rows.loc[rows.index[-1], "FI2"] = np.nan
    outputs = play(engine, rows)
    assert (outputs[-1].status, *outputs[-1].blame) == ("input_missing", "FI2")


def test_an_excluded_source_is_converted_to_one_unit(plant, tmp_path):
    early, late = plant.past[:450], plant.past[450:].assign(FI2=plant.past["FI2"][450:] * 1000)
    for name, rows, unit in (("a", early, "t/h"), ("b", late, "kg/h")):
        rows.rename(columns={"FI2": f"FI2 [{unit}]"}).to_csv(tmp_path / f"{name}.csv")
    options = DataOptions(derived=RATIO, exclude="FI2*")
    readings = continuous.load(options, f"{tmp_path}/*.csv", plant.known).readings
    np.testing.assert_allclose(readings.values[:, 1], plant.past["FI2"])


def test_a_formula_cannot_bring_a_lab_value_back(plant):
    rows = plant.past.assign(lab_density=plant.known.reindex(plant.past.index).ffill() * 2)
    with pytest.raises(SoftSensorError, match="looks like a lab value"):
        plant.fit(Ridge(), rows, derived={"x": "[lab_density]/[FI1]"})


def test_sources_that_are_logged_at_different_times_meet_on_the_grid(plant):
    def staggered(rows):
        return pd.concat([rows.drop(columns="FI2"), rows[["FI2"]].shift(-1, "min")]).sort_index()

    sensor = plant.fit(Ridge(), staggered(plant.past), derived=RATIO, tags="ratio", step="10min")
    said = sensor.predict(staggered(plant.new), plant.later)
    assert (said["measured"] - said["prediction"]).std() < 0.7 * plant.later.std()


@pytest.mark.parametrize(
    "formula", ["[FI1]/[FI2] + 0/([PI4]-20)", "[FI1]/[FI2]+0*log(abs([PI4]-20))"]
)
def test_a_division_by_zero_or_a_bad_logarithm_is_a_missing_reading(plant, formula):
    sensor = plant.fit(Ridge(), derived={"ratio": formula}, tags=["ratio", "TI3"])
    rows = plant.new[:40].copy()
    rows.loc[rows.index[30:33], "PI4"] = 20.0
    said = sensor.predict(rows, plant.later)
    assert np.isfinite(said["prediction"]).all()
    assert said["status"][29] == "ok"
    assert set(zip(said["status"][30:33], said["blame"][30:33], strict=True)) == {
        ("input_missing", "ratio")
    }


def test_the_onnx_file_takes_the_measured_tags(plant, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    formula = "max(log10([FI1]/[FI2]), -sqrt(abs([PI4]))^1.5)"
    keys = {"positive": ["FI1", "TI3"], "dead_time": {"TI3": "30min"}, "tags": "TI3"}
    sensor = plant.fit(Ridge(), derived={"ratio": formula}, **keys)
    sensor.add_rows(plant.new[:100])
    sensor.export(tmp_path / "sensor.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "sensor.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["derived"]) == {"ratio": formula}
    rows = plant.new[json.loads(metadata["tags"])][:101]
    windows = np.stack([rows[-int(metadata["window"]) :]] * 2).astype(np.float32)
    windows[1, -1, 1] = 0
    found = session.run(["prediction"], {"readings": windows})[0]
    assert found[0] == pytest.approx(sensor.predict(rows[100:])["prediction"][0], abs=1e-3)
    assert np.isfinite(found[1])


def first_response(sensor, rows, tag):
    """How many rows after a rise of the tag the prediction first moves."""
    risen = rows.copy()
    risen.loc[rows.index[20:], tag] += 1
    change = sensor.predict(risen)["prediction"] - sensor.predict(rows)["prediction"]
    return int(np.argmax(change.abs() > 1e-6)) - 20


@pytest.mark.parametrize(
    ("given", "rows"), [("30min..80min", 5), ("10min..30min", 3), ("70min", 7)]
)
def test_the_response_starts_at_the_best_dead_time_in_range(plant, given, rows):
    sensor = plant.fit(Ridge(), dead_time={"TI3": given})
    sensor.add_rows(plant.new[:200], plant.later[:30])
    assert first_response(sensor, plant.new[200:250].assign(echo=np.nan), "TI3") == rows
    assert f"Dead times in use: 'TI3' {rows * 10}min." in [
        note.replace("1h 10min", "70min") for note in sensor.notes
    ]


def test_a_dead_time_holds_in_auto_through_derived_tags_and_beyond_the_memory(plant, quick_auto):
    sensor = plant.fit(quick_auto, derived=RATIO, dead_time={"FI1": "3h"})
    assert first_response(sensor, plant.new[:50], "FI1") == 18


def test_an_included_tag_survives_screening(plant):
    def effect(**keys):
        return gain(plant.fit(DynamicGp(1, iterations=2, landmarks=8), **keys), plant.new, "TI3")

    assert abs(effect(include="TI3")) > 0.5 > abs(effect())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"include": "FI1", "exclude": "FI*"}, "Both include and exclude"),
        ({"include": "FI9"}, "Unknown tag"),
        ({"derived": RATIO, "exclude": "ratio"}, "no effect"),
        ({"derived": {"x": "log(-[FI1])"}}, "constant or missing throughout"),
        ({"derived": "[FI1]/[FI2]"}, "needs a name"),
        ({"dead_time": {"FI1": "1h"}, "exclude": "FI1"}, "Unknown input"),
        ({"dead_time": {"FI1": ("1h", "10min")}}, "shorter time must come first"),
        ({"dead_time": {"FI1": "1h.."}}, "both ends"),
        ({"dead_time": {"FI1": "100d"}}, "with dead_time"),
        ({"positive": "FI1", "model": "last_lab"}, "uses no readings"),
    ],
)
def test_a_key_that_cannot_act_is_refused(plant, keys, message):
    with pytest.raises(SoftSensorError, match=message):
        softsensor.fit(plant.past, plant.known, score=False, **{"model": "ridge"} | keys)


def test_the_command_line_takes_any_name_and_its_config_repeats_the_run(plant, tmp_path, capsys):
    names = {"FI1": "U1.FI 1.PV", "FI2": "F ${x}", "TI3": "T=3 [°C]"}
    plant.past.rename(columns=names).to_csv(tmp_path / "rows.csv")
    plant.known.to_csv(tmp_path / "lab.csv")
    keys = [f"process={tmp_path}/rows.csv", f"lab={tmp_path}/lab.csv", "lab_delay=20min"]
    keys += ["derived.r.<b>=max([U1.FI 1.PV]/[F ${x}],0)", "exclude=F ${x}", "include=PI4"]
    keys += ["positive=[r.<b>,T=3 [°C]]", "dead_time.T=3 [°C]=30min..1h"]
    assert run(["inspect", *keys]) == 0
    shown = capsys.readouterr().out
    assert "'T=3 [°C]' has a dead time of 30min to 1h." in shown
    assert shown.count("r.<b>") == 3  # its formula, its sign, and its line in the table

    assert run(["train", "dataset=continuous", "model=ridge", *keys, f"out={tmp_path}/a"]) == 0
    config = tmp_path / "a/config.yaml"
    assert yaml.safe_load(config.read_bytes())["dead_time"] == {"T=3 [°C]": "30min..1h"}
    assert run(["train", f"config={config}", f"out={tmp_path}/b"]) == 0
    first, second = ((tmp_path / name / "predictions.csv").read_bytes() for name in "ab")
    assert first == second
    page = (tmp_path / "a/report.html").read_text(encoding="utf-8")
    assert "may only raise the prediction" in page
    assert "<td>r.<b>" not in page

    capsys.readouterr()
    assert run(["train", f"config={config}", "dead_time.PI4=2", "--cfg", "job"]) == 0
    assert list(yaml.safe_load(capsys.readouterr().out)["dead_time"]) == ["T=3 [°C]", "PI4"]
