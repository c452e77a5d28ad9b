"""Hydra's own flags, configs of earlier releases, and sweeps from Python."""

from pathlib import Path

import pandas as pd
import pytest
import yaml

import softsensor as package
from softsensor.cli.main import run
from softsensor.errors import SoftSensorError

EARLIER = Path(__file__).parents[1] / "saved" / "configs"


def shown(softsensor, *words):
    answer = softsensor("train --cfg job", *words)
    assert answer.status == 0, answer.err
    return list(yaml.safe_load_all(answer.out))


def test_cfg_job_prints_what_the_run_would_save_and_runs_nothing(softsensor):
    keys = ["dataset.rows=800", "model=ridge", "tags=[press*,feed_flow]"]
    (printed,) = shown(softsensor, *keys)
    assert not list(Path().iterdir())
    assert softsensor("train out=run", *keys).status == 0
    assert printed == yaml.safe_load(Path("run/config.yaml").read_text())
    assert "finished already" in softsensor("train config=run/config.yaml out=run").out


def test_cfg_shows_each_job_a_package_and_the_launcher(softsensor):
    assert [job["seed"] for job in shown(softsensor, "-m", "seed=3,4")] == [3, 4]
    assert shown(softsensor, "model=pls", "-p", "model")[0]["name"] == "pls"
    assert "BasicLauncher" in softsensor("train --cfg hydra -p hydra.launcher").out
    assert "'job'" in softsensor("train --cfg jobs").err


@pytest.mark.parametrize("path", sorted(EARLIER.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_config_of_an_earlier_release_means_what_its_command_means(softsensor, path):
    command = path.read_text().splitlines()[0].removeprefix("# softsensor train").split()
    command.append("batch.steps=200")  # its default then
    (today,), (opened,) = shown(softsensor, *command), shown(softsensor, f"config={path}")
    assert opened == today


def test_a_config_of_an_earlier_release_trains(softsensor):
    assert softsensor("train out=run", f"config={EARLIER / 'auto.yaml'}").status == 0


def test_a_sweep_from_python_is_the_commands(tmp_path):
    command = "train -m dataset.rows=800 model=ridge,pls seed=0,1 model.knots=2,4 workers=1"
    assert run([*command.split(), f"out={tmp_path / 'command'}"]) == 0
    results = package.sweep(
        dataset="column",
        model=["ridge", "pls"],
        seed=range(2),
        over={"dataset.rows": [800], "model.knots": [2, 4]},
        out=tmp_path / "python",
    )
    expected = pd.read_csv(tmp_path / "command/results.csv").set_index("run")["rmse"]
    assert results.set_index("run")["rmse"].to_dict() == pytest.approx(expected.to_dict())
    assert (results.attrs["out"] / "report.html").exists()


def test_a_sweep_from_python_takes_frames_and_keeps_a_jobs_error(tmp_path):
    flow = pd.Series(range(200), pd.date_range("2024-03-13", periods=200, freq="h")) % 17
    frame = pd.DataFrame({"flow": flow, "y": (2 * flow + flow.index.hour % 3)[::4]})
    over = {"target": ["y", "z"]}
    results = package.sweep(frame, model="ridge", lab_delay="1h", over=over, out=tmp_path / "s")
    assert results["status"][0] == "ok"
    assert "Unknown target 'z'" in results["status"][1]
    with pytest.raises(SoftSensorError, match=r"'model\.knots'"):
        package.sweep(frame, model="ridge", target="y", over={"model.knot": [1]})
