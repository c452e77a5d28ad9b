"""A formula with a level and a bias for each grade, in Python and in its exports."""

import json
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest

import softsensor
from softsensor.cli.main import run
from softsensor.sensor.formula.description import describe
from tests.formula.plants import calculated, lagged, readings, results
from tests.formula.structured_text import FunctionBlock

LEVELS = {"Film": 0.0, "=Pipe*": 30.0, "7": -12.0, "New": 70.0}
SET_POINTS = {"Film": 0.0, "=Pipe*": 8.0, "7": 15.0, "New": 4.0}  # of the tag a
DELAY, CLOSE = 3, {"rtol": 0, "atol": 2e-3}


def plant(campaigns, length, **keys):
    """Two of four tags matter, and one of those is set by the grade."""
    grades = pd.Series(np.repeat(campaigns, length))
    process = readings(len(grades), "abcd", **keys).assign(kind=grades.array)
    process["a"] += grades.map(SET_POINTS).array
    level = lagged(grades.map(LEVELS).array, 4, 0.8)
    return process, level + 2 * lagged(process["a"].array, 3, 0.6) - process["b"].to_numpy()


@pytest.fixture(scope="module")
def sensor():
    process, quality = plant(["Film", "=Pipe*", "7", "=Pipe*", "Film", "7"] * 2, 110)
    lab = results(process, quality + np.linspace(0, 2, len(quality)), noise=0.1)
    keys = {"grade": "kind", "lab_delay": "30min", "running": "d>5", "score": False}
    return softsensor.fit(process, lab, model="formula", settings={"bias_gain": 0.3}, **keys)


@pytest.fixture(scope="module")
def trial(sensor):
    """One grade has shifted, a shutdown interrupts a change, and the last grade is new."""
    process, quality = plant(["7", "Film", "=Pipe*", "Film", "New"], 70, seed=5, start="2024-05-01")
    lab = results(process, quality + 2 + 3 * (process["kind"] == "Film"))
    process.iloc[143:150, 3] = 0.0
    said = sensor.predict(process, lab)
    return process, lab["y"].reindex(process.index).to_numpy(), said


def test_it_finds_the_levels_the_transition_and_the_shared_gains(sensor):
    formula = describe(sensor.core)
    gains = {each.value.tag: each.gain for each in formula.inputs}
    assert gains == pytest.approx({"a": 2, "b": -1}, rel=0.03)
    levels = {each.name: each.level for each in formula.grades.known}
    assert levels == pytest.approx({"Film": -6, "=Pipe*": 24, "7": -18}, abs=0.6)
    assert formula.grades.dead_time_steps == 4
    assert formula.grades.filter_factor == pytest.approx(0.8, abs=0.01)


def test_a_new_grade_is_flagged_and_then_learnt(sensor, trial):
    _, lab, said = trial
    assert said["status"].iloc[281] == "unknown_grade" != said["status"].iloc[-1]
    assert np.nanmax(np.abs(said["prediction"].to_numpy() - lab)[-30:]) < 3


def test_the_biases_from_the_json_alone(sensor, trial, tmp_path):
    process, lab, said = trial[0][:140], trial[1], trial[2]["prediction"][:140]
    sensor.export(tmp_path / "sensor.json")
    formula = json.loads((tmp_path / "sensor.json").read_text())
    grades, rule, known = (
        formula["grades"],
        formula["bias"],
        pd.DataFrame(formula["grades"]["known"]),
    )

    def filtered(values, how):
        return lagged(values.to_numpy(float), how["dead_time_steps"], how["filter_factor"])

    shares = np.column_stack([filtered(process["kind"] == name, grades) for name in known["name"]])
    model = formula["intercept"] + shares @ known["level"].to_numpy()
    model += sum(each["gain"] * filtered(process[each["tag"]], each) for each in formula["inputs"])
    bias, own, expected = rule["value"], known["bias"].to_numpy(), []
    for row in range(140):
        if (then := row - DELAY) >= 0 and np.isfinite(lab[then]):
            error = lab[then] - model[then] - bias - shares[then] @ own
            step = rule["gain"] * np.clip(error, -rule["error_limit"], rule["error_limit"])
            bias += (1 - grades["own_share"]) * step
            own = own + grades["own_share"] * step * shares[then]
        expected.append(model[row] + bias + shares[row] @ own)
    assert np.ptp(own) > 0.1
    np.testing.assert_allclose(said, expected, **CLOSE)


def test_the_function_block(sensor, trial, tmp_path):
    process, lab, expected = trial
    sensor.export(tmp_path / "sensor.st")
    block, lines = FunctionBlock((tmp_path / "sensor.st").read_text()), []
    numbers = {each.name: k for k, each in enumerate(describe(sensor.core).grades.known, 1)}
    for row, value in zip(process.itertuples(), np.r_[[np.nan] * DELAY, lab], strict=False):
        given = {"In1_a": row.a, "In2_b": row.b, "Grade": numbers.get(row.kind, 0)}
        result = {"NewLab": bool(np.isfinite(value)), "LabValue": float(value)}
        lines.append(block(**given, **result, Stopped=row.d < 5))
    said = pd.DataFrame(lines)
    predicted = said["Prediction"].mask(said["Stopped"])
    np.testing.assert_allclose(predicted[:284], expected["prediction"][:284], **CLOSE)
    assert said["Valid"][150:280].all() and not said["Valid"][280:].any()
    assert not said["LabUsed"][287:].any()


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_the_workbook(sensor, trial, tmp_path):
    process, lab, expected = trial
    sensor.export(tmp_path / "sensor.xlsx")
    book = openpyxl.load_workbook(tmp_path / "sensor.xlsx")
    sheet, titles = book["Data"], [cell.value for cell in book["Data"][1]]
    assert sheet.cell(2, titles.index("kind") + 1).value == "Film"
    changes = process["kind"].where(process["kind"] != process["kind"].shift())
    given = {"kind": changes.replace({"7": 7, "Film": "film "}), "Lab result": lab}
    given = process.assign(**given, Stopped=1.0 * (process["d"] < 5))
    for title in set(titles) & set(given):
        for row, value in enumerate(given[title], 2):
            cell = sheet.cell(row, titles.index(title) + 1)
            cell.value = None if pd.isna(value) else value
            cell.data_type = "s" if isinstance(value, str) else "n"
    book.save(tmp_path / "filled.xlsx")
    (said,) = calculated(tmp_path, "filled.xlsx")
    np.testing.assert_allclose(said["Prediction"][:284], expected["prediction"][:284], **CLOSE)
    assert said["Valid"][[0, 279, 280, 349]].tolist() == [1, 1, 0, 0]


def test_it_is_saved_explained_and_exported_as_onnx(sensor, trial, tmp_path):
    pytest.importorskip("onnxruntime")
    sensor.save(tmp_path / "sensor.safetensors")
    table = softsensor.load(tmp_path / "sensor.safetensors").predict(trial[0][:70], explain=True)
    np.testing.assert_allclose(
        table["effect:kind"], describe(sensor.core).grades.known[2].level, **CLOSE
    )
    assert sensor.export(tmp_path / "sensor.onnx") < 0.01


def test_it_is_scored_beside_auto_has_its_levels_on_the_page_and_resumes(tmp_path):
    process, quality = plant(["Film", "7"] * 4, 50)
    process.assign(y=results(process, quality)).to_csv(tmp_path / "plant.csv")
    keys = [
        f"process={tmp_path / 'plant.csv'}",
        "target=y",
        "grade=kind",
        f"out={tmp_path / 'run'}",
    ]
    for _ in range(2):
        assert run(["train", "dataset=continuous", "model=formula", *keys]) == 0
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["rmse"] < 1.15 * metrics["baselines"]["auto"]["rmse"]
    assert "own bias takes" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
