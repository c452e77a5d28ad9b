import json
import re
import sys
from pathlib import Path

import pytest

from softsensor import storage

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()


def test_the_documented_model_and_data_set_run(softsensor, tmp_path, monkeypatch):
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    train, export = re.findall(r"softsensor (.*outputs/tank.*)", PAGE)
    answer = softsensor(train)
    assert answer.status == 0, answer.err
    metrics = json.loads(Path("outputs/tank/metrics.json").read_text())
    assert metrics["rmse"] < 0.5 * metrics["baselines"]["mean"]["rmse"]

    del sys.modules["my_plant"]
    assert "plugins=my_plant" in softsensor(export.replace("plugins=my_plant", "")).err
    assert "my_plant" not in sys.modules
    pytest.importorskip("onnxscript")
    answer = softsensor(export)
    assert answer.status == 0, answer.err


def test_an_experiment_file_sets_several_keys(softsensor):
    Path("my conf/experiment").mkdir(parents=True)
    text = "# @package _global_\ndefaults: [override /model: pls]\n"
    text += "dataset: {rows: 800}\nexclude: [steam*]"
    Path("my conf/experiment/quick.yaml").write_text(text)
    answer = softsensor("train +experiment=quick out=run --config-dir", "my conf")
    assert "pls" in answer.out, answer.err
    assert "steam_flow" not in storage.load(Path("run/sensor.safetensors")).tags


def test_a_file_with_a_built_in_name_is_not_ignored(softsensor):
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/ridge.yaml").touch()
    assert "Rename" in softsensor("train --config-dir conf model=ridge").err
