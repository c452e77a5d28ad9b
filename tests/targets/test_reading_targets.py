import json

import numpy as np
import pandas as pd
import pytest

import softsensor
from softsensor import SoftSensorError
from softsensor.api.settings import load_data
from softsensor.cli.arguments import DATA_KEYS, parse
from softsensor.cli.main import run
from softsensor.data import lists
from softsensor.data.clock import HOUR
from softsensor.data.options import DataOptions
from softsensor.data.targets import options_by_target
from softsensor.io.historian import process as historian

BOTH = ["Density", "Water"]


def load(process, lab=None, **keys):
    return load_data(
        process, lab, {"dataset": {"name": "continuous"}, "batch": {"predicts": "auto"}} | keys
    )


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("lab_delay", "2h", ["2h", "2h"]),
        ("lab_delay", "[2h, 30min]", ["2h", "30min"]),
        ("lab_delay", "[b=30min]", [None, "30min"]),
        ("lab_delay", {"B": 4, "A": "2h"}, ["2h", "4"]),
        ("bounds", (0, None), ["0..", "0.."]),
        ("bounds", "[0,100]", ["[0,100]", "[0,100]"]),
        ("bounds", [(0, 1), None], ["0..1", None]),
        ("bounds", {"B": (0, 5)}, [None, "0..5"]),
        ("log", [True, False], ["True", "False"]),
    ],
)
def test_a_key_may_differ_by_target(key, given, expected):
    each = options_by_target(DataOptions(**{key: given}), ["A", "B"])
    assert [getattr(options, key) for options in each] == expected


def test_lists_keep_any_name():
    names = ("Fe, total", "[H2S]", "C4 [mol %]", "it's", 'a "b"')
    assert lists.items(DataOptions(target=names).target) == names
    swept = parse(["-m", "target=A,[B [%],C]"], DATA_KEYS).texts["target"]
    assert swept == ["A", "[B [%],C]"]


@pytest.mark.parametrize("name", ["[H2S]", "[Fe,total]", "Fe, total", "[A] and [B]"])
def test_one_name_may_look_like_a_list(wide, name):
    process, lab = wide
    assert load(process, lab.rename(columns={"Water": name}), target=name).target.name == name
    assert load(process, lab, target="[Water]").target.name == "Water"


def test_the_readings_are_read_once(wide, monkeypatch):
    calls, read = [], historian.read_parts
    monkeypatch.setattr(historian, "read_parts", lambda *given: calls.append(1) or read(*given))
    data = load(*wide, target=BOTH, lab_delay=["1h", "3h"], bounds={"Water": "0.."})
    assert len(calls) == 1
    assert [part.lab_delay for part in data.parts] == [HOUR, 3 * HOUR]
    assert [part.target.lower for part in data.parts] == [None, 0]


def test_columns_of_results_are_read_once_and_as_they_are_alone(wide, monkeypatch):
    process, lab = wide
    both = process.merge(lab, "left", left_on="Time", right_on="Sampled").drop(columns="Sampled")
    both = both.drop(columns="Cetane").astype({"Water": object})
    both.loc[32, "Water"] = "<60"
    both = both.rename(columns={"Water": "Water [ppm]", "Density": "Density [kg/m3]"})
    alone = [load(both, target=one, exclude=other) for one, other in (BOTH, BOTH[::-1])]
    calls, read = [], historian.read_parts
    monkeypatch.setattr(historian, "read_parts", lambda *given: calls.append(1) or read(*given))
    for part, own in zip(load(both, target=BOTH).parts, alone, strict=True):
        assert np.array_equal(part.lab.values, own.lab.values)
        assert (part.target, part.readings.tags) == (own.target, own.readings.tags)
        assert part.file_options.get("below_limit") == own.file_options.get("below_limit")
    assert len(calls) == 1


def test_no_target_is_a_tag_of_another(wide):
    process, lab = wide
    dense = process.assign(Purity=np.sin(process["feed_flow"]), Haze=np.cos(process["feed_flow"]))
    for source, targets in ((None, ["Purity", "Haze"]), (lab, ["Water", "Purity", "Haze"])):
        data = load(dense, source, target=targets, lab_delay="1h")
        assert {part.readings.tags for part in data.parts} == {tuple(process.columns[1:])}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"target": ["Water", "Densty"]}, "Unknown target 'Densty'"),
        ({"target": ["Water", "water"]}, "twice"),
        ({"target": BOTH, "lab_delay": "[1h,2h,3h]"}, "lab_delay has 3 values"),
        ({"target": BOTH, "bounds": {"Wet": "0.."}}, "Unknown target in bounds"),
        ({"target": "Water", "label_fraction": [1, 0.5]}, "label_fraction has 2 values"),
    ],
)
def test_bad_lists_are_refused(wide, keys, message):
    with pytest.raises(SoftSensorError, match=message):
        softsensor.fit(*wide, model="mean", **keys)


def test_a_nameless_result_is_not_taken_for_both(wide):
    process, lab = wide
    with pytest.raises(SoftSensorError, match="Unknown target 'Density'"):
        load(process, lab[["Sampled", "Density"]].rename(columns={"Density": "Value"}), target=BOTH)


def test_the_commands_take_several_targets(wide, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, frame in zip(("process", "lab"), wide, strict=True):
        frame.to_csv(f"{name}.csv", index=False)
    files, target = ["process=process.csv", "lab=lab.csv"], "target=[Density,Water]"
    train = ["train", "dataset=continuous", "model=ridge", *files, target]
    assert not run(["inspect", *files, target])
    assert "For 'Water'" in capsys.readouterr().out
    assert not run([*train, "out=run"])
    assert [*json.loads((tmp_path / "run/metrics.json").read_text())["targets"]] == BOTH
    assert "Water · Accuracy" in (tmp_path / "run/report.html").read_text()
    assert not run(["predict", "sensor=run", "state=split", *files, "out=new.csv"])
    held_out, again = pd.read_csv("run/predictions.csv"), pd.read_csv("new.csv")
    both = held_out.merge(again, on=["time", "target"])
    assert len(both) == len(held_out)
    assert np.allclose(both["prediction_x"], both["prediction_y"], atol=1e-3)
    assert not run([*train, "-m", "label_fraction=[0.5,1],1", "workers=1", "out=sweep"])
    results = pd.read_csv("sweep/results.csv")
    assert results["target"].tolist() == BOTH * 2
    assert results["label_fraction"].tolist() == [0.5, 1, 1, 1]


def test_batches_have_several_final_results():
    random = np.random.default_rng(0)
    levels = random.normal(size=(16, 2))
    trends = {
        f"B{at}": pd.DataFrame(own + 0.05 * random.normal(size=(20, 2)), columns=["heat", "feed"])
        for at, own in enumerate(levels)
    }
    lab = pd.DataFrame({"Batch": [*trends], "Size": levels[:, 0], "Yield": 3 * levels[:, 1]})
    keys = {"model": "ridge", "batch": {"folds": 3, "early_stages": 0}}
    sensor = softsensor.fit(trends, lab, target=["Size", "Yield"], **keys)
    alone = softsensor.fit(trends, lab, target="Yield", **keys)
    assert sensor.metrics["targets"]["Yield"] == alone.metrics
    table = sensor.predict(trends)
    assert np.array_equal(table["prediction"][16:], alone.predict(trends)["prediction"])
    assert table.columns[:2].tolist() == ["batch", "target"]
