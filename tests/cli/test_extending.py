from pathlib import Path

from softsensor import storage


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
