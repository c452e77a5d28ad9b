import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from softsensor import storage
from softsensor.cli.main import HELP

SMALL = "train dataset.rows=800 dataset.lab_every=8 trainer=cpu"
NETWORK = f"{SMALL} model=ssvaer model.epochs=3 members=2"
COLUMNS = ["time", "measured", "prediction", "std", "lower", "upper", "status"]


def read(path):
    return json.loads(Path(path, "metrics.json").read_text())


def test_a_run_leaves_its_files_and_a_table(softsensor):
    answer = softsensor(NETWORK)
    assert answer.status == 0, answer.err
    (run,) = Path("outputs").iterdir()
    assert all(name in answer.out for name in ("ssvaer", "last_lab", "ridge", "simulated"))
    table, metrics = pd.read_csv(run / "predictions.csv"), read(run)
    assert list(table)[:7] == COLUMNS
    assert len(table) == 200
    errors = (table["measured"] - table["prediction"]).dropna()
    assert metrics["rmse"] == pytest.approx(np.sqrt((errors**2).mean()))
    assert metrics["rmse"] < metrics["baselines"]["mean"]["rmse"]
    assert metrics["fit_seconds"] > 0
    assert (run / "report.html").exists()
    assert all(storage.load(path).best.tensors for path in (run / "checkpoints").iterdir())


def test_tensorboard_reads_each_job_of_a_stack(softsensor):
    assert softsensor(f"{NETWORK} -m seed=0,1 workers=1 out=sweep").status == 0
    for run in pd.read_csv("sweep/results.csv")["run"]:
        events = EventAccumulator(f"sweep/{run}/tensorboard").Reload()
        terms = ["reconstruction", "generated_reconstruction", "kl", "pseudo_variation"]
        terms += ["quality", "entropy", "total"]
        expected = {f"{split}/{term}" for split in ("train", "validation") for term in terms}
        assert expected | {"rate", "active_axes"} <= set(events.Tags()["scalars"])
        assert [event.step for event in events.Scalars("train/kl")] == [0, 1, 2]
        assert events.Scalars("test/rmse")[0].value == pytest.approx(read(f"sweep/{run}")["rmse"])
        assert events.Images("test/predictions")[0].encoded_image_string.startswith(b"\x89PNG")
        assert b"model.epochs" in b"".join(events.PluginTagToContent("hparams").values())


def test_a_job_is_the_same_alone_in_a_sweep_and_from_its_config(softsensor):
    softsensor(f"{NETWORK} -m seed=0,1 label_fraction=0.5,1 workers=1 out=sweep")
    softsensor(f"{NETWORK} seed=1 label_fraction=0.5 out=alone")
    softsensor("train config=alone/config.yaml out=again")
    softsensor("train config=alone/config.yaml seed=0 out=changed")
    results = pd.read_csv("sweep/results.csv").set_index(["label_fraction", "seed"])
    assert results["rmse"].nunique() == 4
    assert read("alone")["rmse"] == pytest.approx(results["rmse"][0.5, 1], rel=1e-4)
    assert read("changed")["rmse"] == pytest.approx(results["rmse"][0.5, 0], rel=1e-4)
    assert Path("again/predictions.csv").read_text() == Path("alone/predictions.csv").read_text()


def test_a_failed_job_spares_its_stack(softsensor):
    answer = softsensor(
        f"{NETWORK} -m label_fraction=0.001,7,1 model.rate=0.01,1e30 workers=1 out=s"
    )
    status = pd.read_csv("s/results.csv").set_index(["model.rate", "label_fraction"])["status"]
    assert answer.status == 1
    assert status[0.01, 1] == "ok"
    assert "Too few" in status[0.01, 0.001]
    assert "(0, 1]" in status[0.01, 7]
    assert "diverged" in status[1e30, 1]
    assert answer.err.count("Failed:") == 5


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ("model=ssvear", "'ssvaer'"),
        ("dataset=colum", "'column'"),
        ("label_fracton=0.5", "'label_fraction'"),
        ("model=fcnn model.epoch=2", "'model.epochs'"),
        ("model=fcnn model.epochs=many", "model.epochs must be"),
        ("model=fcnn model.epochs=0", "above zero"),
        ("model=fcnn model.weighting=best", "'equal'"),
        ("model=ridge members=3", "ensemble"),
        ("label_fraction=0", "(0, 1]"),
        ("label_fraction=half", "(0, 1]"),
        ("label_fraction=0.001", "Too few"),
        ("lab_delay=2d", "lab_delay"),
        ("seed=-1", "seed"),
        ("seed=0,1", "-m"),
        ("model=ae_hnn", "batches"),
        ("protocol=paper", "debutanizer"),
        ("process=plant.csv target=Moisture", "dataset=continuous"),
        ("target=C5", "'C4'"),
        ("sru", "key=value"),
        ("model.epochs=(", "Cannot read"),
        ("config=nowhere.yaml", "nowhere.yaml"),
        ("model=fcnn model.epochs=2 model.rate=1e30", "diverged"),
        *([] if torch.cuda.is_available() else [("trainer=gpu", "trainer=cpu")]),
    ],
)
def test_a_mistake_gets_a_short_message(softsensor, keys, says):
    answer = softsensor(f"train dataset.rows=800 {keys}")
    assert answer.status == 1
    assert says in answer.err
    assert len(answer.err.splitlines()) == 1
    assert not list(Path().glob("outputs/*/metrics.json"))
    assert says == "diverged" or not list(Path().glob("outputs/*"))


def test_a_continuous_model_is_refused_on_batches(softsensor):
    assert "is for continuous data" in softsensor("train dataset=mixer model=fcnn").err


def test_earlier_work_is_never_overwritten(softsensor):
    assert softsensor(f"{SMALL} model=ridge out=a=b").status == 0
    before = Path("a=b/metrics.json").read_text()
    assert "finished already" in softsensor(f"{SMALL} model=ridge out=a=b").out
    for changed in ("model=pls", "model=ridge dataset.seed=1", "-m model=ridge"):
        assert "Choose another out" in softsensor(f"{SMALL} {changed} out=a=b").err
    assert Path("a=b/metrics.json").read_text() == before

    Path("mine").mkdir()
    Path("mine/predictions.csv").write_text("precious")
    assert softsensor(f"{SMALL} model=ridge out=mine").status == 1
    assert Path("mine/predictions.csv").read_text() == "precious"


def test_a_sweep_can_grow_but_not_lose_jobs(softsensor):
    sweep = f"{SMALL} -m model=ridge workers=1 out=s"
    softsensor(f"{sweep} seed=0,1")
    assert "2 of 3 jobs" in softsensor(f"{sweep} seed=0,1,2").out
    assert softsensor(f"{sweep} seed=5").status == 1
    assert list(pd.read_csv("s/results.csv")["seed"]) == [0, 1, 2]


def test_two_runs_never_share_a_folder(softsensor):
    with FileLock("busy/.lock"):
        assert "Another run" in softsensor(f"{SMALL} model=ridge out=busy").err


def test_a_checkpoint_that_cannot_be_written_is_an_error(softsensor):
    Path("run").mkdir()
    Path("run/checkpoints").touch()
    answer = softsensor(f"{NETWORK} out=run")
    assert answer.status == 1
    assert "checkpoints" in answer.err
    assert not Path("run/metrics.json").exists()


@pytest.mark.parametrize("target", ["Viscosité", "% Silica (lab)", "101.10", "${x}", "a,b #1=~"])
def test_names_stay_as_typed_and_changed_files_are_noticed(softsensor, target):
    random = np.random.default_rng(0)
    flow = random.normal(size=300)
    frame = pd.DataFrame({"Time": pd.date_range("2024-03-13", periods=300, freq="h"), "F": flow})
    frame[target] = np.where(np.arange(300) % 4, np.nan, flow + 0.1 * random.normal(size=300))
    frame.to_csv("plant, (1).csv", index=False)
    keys = ["process=plant, (1).csv", f"target={target}", "lab_delay=1h", "model=ridge"]
    answer = softsensor("train dataset=continuous out=run", *keys)
    assert answer.status == 0, answer.err
    assert yaml.safe_load(Path("run/config.yaml").read_bytes())["target"] == target
    assert softsensor("train config=run/config.yaml out=again").status == 0
    assert read("again")["rmse"] == read("run")["rmse"] < 0.3

    frame.assign(F=flow + 1).to_csv("plant, (1).csv", index=False)
    assert "other settings or data" in softsensor("train dataset=continuous out=run", *keys).err


def test_help_imports_nothing_heavy():
    commands = [path.stem for path in HELP.glob("*.txt")]
    program = (
        "import sys; from softsensor.cli.main import run\n"
        f"assert not any(run([command, '--help']) for command in {commands})\n"
        "assert not {'torch', 'pandas', 'hydra'} & set(sys.modules)"
    )
    shown = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert all(f"softsensor {command} " in shown.stdout for command in commands)
