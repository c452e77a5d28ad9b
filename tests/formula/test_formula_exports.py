"""Each export is run, and must give the Python sensor's numbers."""

import json
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest

import softsensor
from softsensor import SoftSensorError
from softsensor.cli.main import run
from tests.formula.plants import calculated, lagged, readings, results
from tests.formula.structured_text import FunctionBlock

SLOW, QUICK, THIRD = "=1+1 *) Bias := 9.0; (* {r}", 'Température "é" // $\'😀', "END_IF"
TAGS = [SLOW, QUICK, THIRD, "water", "steam", "feed", "idle"]
MIX = "sqrt(abs([water]))**3 / max(min([steam] - 10, 50, 60), 0) - log10([water]) * exp(-0.1)"
DELAY, CLOSE = 3, {"rtol": 0, "atol": 1e-4}  # the quality's standard deviation is about 3


def quality(process):
    mix = process["water"] ** 1.5 / (process["steam"] - 10)
    slow, quick, third = (process[tag].to_numpy() for tag in TAGS[:3])
    return 2 * lagged(slow, 5, 0.94) - quick + 2 * lagged(third, 2, 0.5) + lagged(mix.array, 1, 0)


@pytest.fixture(scope="module")
def sensor():
    process = readings(1200, TAGS)
    keys = {"lab_delay": "30min", "bounds": "0..79", "running": "feed>5", "derived": {"mix": MIX}}
    keys |= {"model": "formula", "settings": {"bias_limit": 0.7, "bias_gain": 0.3}}
    return softsensor.fit(process, results(process, quality(process)), score=False, **keys)


@pytest.fixture(scope="module")
def trial(sensor):
    """Weeks later: readings with every fault, results with a typo and a step, and the answer."""
    process = readings(300, TAGS, seed=5, start="2024-05-01")
    lab = results(process, quality(process) + 5.0 * (np.arange(300) > 200))
    lab.iloc[8] /= 10
    for rows, tag, value in [
        (slice(20, 23), SLOW, np.nan),  # held
        (slice(40, 60), QUICK, np.nan),  # for too long
        (slice(70, 72), THIRD, 1e9),
        (slice(80, 82), QUICK, 0.0),
        (slice(90, 100), THIRD, 50.0),  # beyond its limit, and the quality beyond its bound
        (slice(110, 113), "steam", 10.0),  # a division by zero
        (slice(130, 140), "feed", 0.0),  # a shutdown
    ]:
        process.iloc[rows, TAGS.index(tag)] = value
    expected = sensor.predict(process, lab)["prediction"].to_numpy()
    assert np.isnan(expected).sum() == 10 and np.nanmax(expected) == 79
    return process, lab["y"].reindex(process.index).to_numpy(), expected


def exported(sensor, path):
    sensor.export(path)
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize("spacing", ["10min", "1min"])
def test_the_equation_from_the_json_alone(spacing, tmp_path):
    def plant(seed, start):
        process = readings(3000, "abc", seed)
        process.index = pd.date_range(start, periods=3000, freq=spacing, name="time")
        return process, 9 + 3 * lagged(process["a"].array, 9, 0.96) - process["b"]

    process, y = plant(0, "2024-03-01")
    sensor = softsensor.fit(process, results(process, y, 25), model="formula", score=False)
    formula = json.loads(exported(sensor, tmp_path / "sensor.JSON"))
    assert (formula["step_seconds"] > 60) and abs(formula["bias"]["value"]) < 1e-4
    step = pd.Timedelta(seconds=formula["step_seconds"])
    for rows in (process, plant(1, "2024-06-01")[0]):
        grid = rows.resample(step, closed="right", label="right").mean()[:-1]
        expected = formula["intercept"] + sum(
            each["gain"]
            * lagged(grid[each["tag"]].array, each["dead_time_steps"], each["filter_factor"])
            for each in formula["inputs"]
        )
        said = sensor.predict(rows).set_index("time")["prediction"]
        np.testing.assert_allclose(said[grid.index], expected, **CLOSE)


def test_the_function_block(sensor, trial, tmp_path):
    process, lab, expected = trial
    tags = [each["tag"] for each in json.loads(exported(sensor, tmp_path / "a.json"))["readings"]]
    assert tags == TAGS[:5]
    block = FunctionBlock(source := exported(sensor, tmp_path / "sensor.st"))
    assert source.isascii() and '"=1+1 $002A) Bias := 9.0; ($002A $007Br$007D"' in source
    pins = [name for name in block.variables if name.startswith("In") and name[2].isdigit()]
    lines = []
    for (_, row), value in zip(process.iterrows(), np.r_[[np.nan] * DELAY, lab], strict=False):
        given = dict(zip(pins, row[tags].tolist(), strict=True))
        if bad := bool(np.isnan(row[SLOW])):  # as a quality flag, beside a plausible number
            given[pins[0]] = 21.0
        result = {"NewLab": bool(np.isfinite(value)), "LabValue": float(value), "LabAge": DELAY}
        lines.append(block(**given, **result, Bad1=bad, Stopped=bool(row["feed"] < 5)))
    said = pd.DataFrame(lines)
    np.testing.assert_allclose(said["Prediction"].mask(said["Stopped"]), expected, **CLOSE)
    assert said["Valid"][[0, 21, 59, 95, 111, 135]].tolist() == [True] * 2 + [False] * 4
    assert said["BiasLimited"].iloc[-1] and not said["BiasLimited"][:40].any()


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_the_workbook(sensor, trial, tmp_path):
    process, lab, expected = trial
    sensor.export(tmp_path / "fresh.xlsx")
    book = openpyxl.load_workbook(tmp_path / "fresh.xlsx")
    names = [cell for sheet in book for line in sheet for cell in line if cell.value == SLOW]
    assert len(names) == 4 and {cell.data_type for cell in names} == {"s"}
    sheet, titles = book["Data"], [cell.value for cell in book["Data"][1]]
    given = process.assign(**{"Lab result": lab, "Stopped": 1.0 * (process["feed"] < 5)})
    for title in set(titles) & set(given):
        for row, value in enumerate(given[title], 2):
            sheet.cell(row, titles.index(title) + 1).value = None if np.isnan(value) else value
    sheet["B23"], sheet["B24"] = "Bad Input", "#N/A"  # where the readings are missing
    book.save(tmp_path / "filled.xlsx")
    fresh, said = calculated(tmp_path, "fresh.xlsx", "filled.xlsx")
    np.testing.assert_allclose(said["Prediction"], np.r_[expected, [np.nan] * 700], **CLOSE)
    assert said["Valid"][[0, 21, 59, 95, 111]].tolist() == [1, 1, 0, 0, 0]
    example = readings(1200, TAGS)[-200:].shift(30, "D")
    np.testing.assert_allclose(
        fresh["Prediction"][:200], sensor.predict(example)["prediction"], **CLOSE
    )


@pytest.mark.parametrize(
    ("y", "name"), [("a / b", "[a]/[b]"), ("log(a)", "log([a])")], ids=["ratio", "log"]
)
def test_a_ratio_or_logarithm_is_found_and_exported(y, name, tmp_path):
    process = 30 * np.exp(readings(600, "abc", spread=0.5) - 20) * [1, 0.1, 5]
    truth = 4 * lagged(process.eval(y).to_numpy(), 2, 0)
    lab = results(process, truth, noise=0.02 * truth.std())
    sensor = softsensor.fit(process, lab, model="formula", score=False)
    (found,) = json.loads(exported(sensor, tmp_path / "sensor.json"))["inputs"]
    assert (found["tag"], found["dead_time_steps"]) == (name, 2)
    assert found["gain"] == pytest.approx(4, rel=0.02)
    process.iloc[50, :2] = -0.37
    block = FunctionBlock(exported(sensor, tmp_path / "sensor.st"))
    pins = [name for name in block.variables if name.startswith("In") and name[2].isdigit()]
    said = [block(**dict(zip(pins, row, strict=False))) for row in process.to_numpy().tolist()]
    expected = sensor.predict(process)["prediction"]
    np.testing.assert_allclose([each["Prediction"] for each in said], expected, rtol=1e-4)


def test_the_command_writes_by_the_ending(sensor, tmp_path, capsys):
    sensor.save(tmp_path / "saved.safetensors")
    run(["export", f"sensor={tmp_path / 'saved.safetensors'}", f"out={tmp_path / 'a.st'}"])
    assert "a.st" in capsys.readouterr().out
    assert (tmp_path / "a.st").read_text() == exported(sensor, tmp_path / "b.st")


def test_other_endings_and_other_models_are_refused(sensor, tmp_path):
    for name in ("sensor.csv", "sensor"):
        with pytest.raises(SoftSensorError, match=r"names no format.*\.onnx"):
            sensor.export(tmp_path / name)
    process = readings(200, "ab")
    ridge = softsensor.fit(process, results(process, process["a"]), model="ridge", score=False)
    for name in ("sensor.json", "sensor.st", "sensor.xlsx"):
        with pytest.raises(SoftSensorError, match="model=formula"):
            ridge.export(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_several_targets_get_a_file_each(tmp_path):
    process = readings(400, "ab").reset_index(drop=True)  # and without times
    table = process.assign(y=results(process, process["a"]), z=results(process, -process["b"], 8))
    both = softsensor.fit(table, target=["y", "z"], model="formula", score=False)
    both.export(tmp_path / "both.json")
    formula = json.loads((tmp_path / "both_1.json").read_text())
    assert (formula["target"], formula["step_seconds"], formula["step_rows"]) == ("z", None, 1)
    assert formula["inputs"][0]["gain"] == pytest.approx(-1, abs=0.05)
