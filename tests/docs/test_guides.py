"""Runs the commands and the Python code of the guides, in the order in which they stand."""

import json
import re
import shlex
import shutil
import sys
from contextlib import chdir
from functools import partial
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
import yaml
from markdown_it import MarkdownIt

import softsensor
from softsensor.cli.main import run
from softsensor.deploy.live.config import read_config
from softsensor.deploy.live.settings import read_settings

DOCS = Path(__file__).parents[2] / "docs"
NOT_RUN = "<!-- not run"  # it stands above a block that needs a server, a cluster or a download
# To be quick, ridge regression stands in for the default model, and networks train briefly.
RIDGE = {"model": "ridge"}
ONE_FIT = {"protocol.refit": "false"}
BRIEFLY = ONE_FIT | {"+trainer.max_epochs": "1", "dataset.rows": "1200", "workers": "1"}


def follow(page, quick=None):
    """Returns the names that the page's Python code leaves. Training also gets the keys `quick`.

    A block whose first line is a comment with a file's name is written to that file.
    """
    names, tokens = {}, MarkdownIt().parse((DOCS / page).read_text(encoding="utf-8"))
    for before, block in pairwise(tokens):
        if block.type != "fence" or before.content.startswith(NOT_RUN):
            continue
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", block.content):
            file = Path(named[1])
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(block.content, encoding="utf-8")
        elif block.info == "python" and not block.content.startswith(" "):  # else a lone method
            exec(block.content, names)
        elif block.info == "sh":
            for line in block.content.replace("\\\n", "").splitlines():
                program, *words = shlex.split(line, comments=True)
                given = {word.partition("=")[0] for word in words}
                if words[0] in ("train", "tune") and "config" not in given:
                    words += [f"{key}={quick[key]}" for key in quick or {} if key not in given]
                assert program == "softsensor" and run(words) == 0, line
    return names


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text(encoding="utf-8"))


def beats_the_last_result(scores):
    return scores["rmse"] < scores["baselines"]["last_lab"]["rmse"]


@pytest.fixture(scope="module")
def engineers_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guide")
    with chdir(folder):
        follow("engineers-guide.md", RIDGE)
    return folder


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.fixture
def after_the_engineers_guide(engineers_folder, empty_folder):
    shutil.copytree(engineers_folder, ".", dirs_exist_ok=True)


@pytest.mark.usefixtures("after_the_engineers_guide")
class TestTheEngineersWay:
    def test_the_sensor_is_accepted_and_stays_healthy(self):
        assert metrics("outputs/c4")["verdict"]["answer"] == "yes"
        assert (pd.read_csv("predictions.csv")["status"] == "ok").mean() > 0.8
        assert metrics("outputs/check")["health"] == "healthy"
        assert metrics("outputs/c4_next")["decision"] == "keep"

    def test_the_live_configs_suit_the_sensor(self):
        follow("guides/live.md")
        sensor = softsensor.load("outputs/c4")
        for file in ("live.yaml", "plant.yaml"):
            _, (entry, *_) = read_config(yaml.load(Path(file).read_text(), yaml.BaseLoader))
            settings = read_settings(entry.keys_for("C4"), sensor.core)
            assert settings.inputs == tuple(f"ns=2;s=Plant.{tag}" for tag in sensor.tags)

    def test_upkeep(self):
        assert follow("guides/upkeep.md")["found"].health == "healthy"

    def test_explaining(self):
        follow("guides/explaining.md")
        table = pd.read_csv("explained.csv")
        parts = table.filter(regex="^(usual|effect:.*|lab_correction)$").sum(axis=1)
        assert parts.to_numpy() == pytest.approx(table["prediction"].to_numpy(), rel=1e-3)

    def test_grades(self):
        follow("guides/grades.md", RIDGE | ONE_FIT)
        lines = pd.read_csv("viscosity.csv").query("grade == 'Cap'")
        assert lines["status"].iloc[0] == "unknown_grade" and "ok" in set(lines["status"])

    def test_several_qualities(self):
        names = follow("guides/several-qualities.md", RIDGE | ONE_FIT)
        assert set(pd.read_csv("diesel.csv")["target"]) == {"Cetane", "Density"}
        assert any("Density estimate" in note for note in names["sensor"].notes)

    def test_batches(self):
        follow("guides/batches.md", RIDGE | {"batch.folds": "2", "batch.early_stages": "1"})
        assert 0 < pd.read_csv("early.csv")["progress"].item() < 1
        assert beats_the_last_result(metrics("outputs/coater"))

    def test_during_a_batch(self):
        names = follow("guides/during-a-batch.md", RIDGE | {"batch.folds": "3"})
        assert beats_the_last_result(metrics("outputs/biomass"))
        assert names["said"].lower < names["said"].prediction < names["said"].upper

    def test_knowledge(self):
        follow("guides/knowledge.md", RIDGE | ONE_FIT)
        assert beats_the_last_result(metrics("outputs/informed"))

    def test_the_formula(self):
        follow("guides/formula.md", ONE_FIT | {"model.compare": "false"})
        assert 1 <= len(json.loads(Path("c4.json").read_text(encoding="utf-8"))["inputs"]) <= 6

    def test_python(self, monkeypatch):
        pytest.importorskip("onnxscript")
        monkeypatch.setitem(vars(softsensor), "fit", partial(softsensor.fit, **RIDGE))
        names = follow("guides/python.md")
        assert beats_the_last_result(names["sensor"].metrics)
        assert names["receipt"] == "used" and 0 < names["early"]["progress"][0] < 1
        assert names["prediction"][0] == pytest.approx(names["expected"], rel=1e-4)


@pytest.mark.usefixtures("empty_folder")
class TestTheResearchersWay:
    def test_from_a_sweep_to_a_model_of_ones_own(self):
        names = follow("researchers-guide.md", BRIEFLY)
        assert len(names["results"]) == 2
        assert len(pd.read_csv("outputs/fractions/results.csv")) == 8
        assert list(pd.read_csv("outputs/mine/results.csv")["model"]) == ["ridge", "mlp"]

    def test_the_worked_lstm_learns_and_is_not_imported_unasked(self, capsys):
        pytest.importorskip("onnxscript")
        follow("extending.md", ONE_FIT | {"members": "1", "model.epochs": "8"})
        scores = metrics("outputs/tank")
        assert scores["rmse"] < 0.5 * scores["baselines"]["mean"]["rmse"]
        del sys.modules["my_plant"]
        assert run(["export", "sensor=outputs/tank"]) == 1
        assert "plugins=my_plant" in capsys.readouterr().err and "my_plant" not in sys.modules
