"""A kill during any write loses nothing: the same command then ends as an unbroken one.

The folder is copied as it stands in the middle of each write, which is what a kill would leave.
"""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy

SMALL = "dataset.rows=800 dataset.lab_every=8 trainer=cpu"
NETWORK = f"{SMALL} model=fcnn members=1 model.epochs=2 protocol.refit=false"


class Kills:
    def __init__(self):
        self.folders, self.watching = [], True

    def copy(self, *_):
        if self.watching:
            self.folders.append(Path(f"killed{len(self.folders)}"))
            shutil.copytree("out", self.folders[-1])


@pytest.fixture
def kills(monkeypatch):
    found, replace = Kills(), Path.replace

    def cut_short_then_replace(partial, path):
        whole = partial.read_bytes()
        partial.write_bytes(whole[: len(whole) // 2])
        found.copy()
        partial.write_bytes(whole)
        return replace(partial, path)

    monkeypatch.setattr(Path, "replace", cut_short_then_replace)
    return found


def files(folder):
    """Less the time in the names of TensorBoard's files."""
    names = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.name != ".lock"]
    return sorted(re.sub(r"tfevents\.\d+", "tfevents", name) for name in names)


@pytest.mark.parametrize(
    "command",
    [
        f"train {NETWORK} trainer.checkpoint_seconds=0",
        f"train -m {SMALL} model=mean seed=0 workers=1",
    ],
)
def test_train(softsensor, kills, command):
    assert softsensor(f"{command} out=out").status == 0
    kills.watching = False
    (predictions,) = Path("out").rglob("predictions.csv")
    assert len(kills.folders) >= 10
    for folder in kills.folders:
        assert softsensor(f"{command} out={folder}").status == 0
        assert files(folder) == files(Path("out"))
        assert (folder / predictions.relative_to("out")).read_text() == predictions.read_text()


def test_tune(softsensor, kills):
    command = f"tune {NETWORK} model.most_steps=6 trials=2"
    sqlalchemy.event.listen(sqlalchemy.Engine, "commit", kills.copy)
    try:
        assert softsensor(f"{command} out=out").status == 0
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "commit", kills.copy)
    kills.watching = False
    assert len(kills.folders) >= 20
    for folder in kills.folders[::-4]:
        answer = softsensor(f"{command} out={folder}")
        assert answer.status == 0, answer.err
        assert (folder / "tuned.yaml").read_text() == Path("out/tuned.yaml").read_text()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("predict sensor=out process=new.csv out=out/new.csv", "new.csv"),
        ("export sensor=out out=out/sensor.onnx", "sensor.onnx"),
        ("report out", "report.html"),
    ],
)
def test_a_file_stays_as_it_was_until_the_new_one_is_whole(softsensor, kills, command, name):
    pytest.importorskip("onnxscript")
    kills.watching = False
    softsensor(f"train {SMALL} model=mean tags=pressure out=out")
    times = pd.date_range("2025-03-13", periods=9, freq="5min", name="time")
    pd.DataFrame({"pressure": 8.0}, times).to_csv("new.csv")
    Path("out", name).write_text("earlier")
    kills.watching = True
    assert softsensor(command).status == 0
    assert [(folder / name).read_text() for folder in kills.folders] == ["earlier"]
    assert Path("out", name).read_bytes() != b"earlier"


def test_no_sensor_of_an_unfinished_run_outlives_it(softsensor):
    softsensor(f"train {SMALL} model=mean out=out")
    Path("out/metrics.json").write_text("")
    assert "damaged" in softsensor(f"train {SMALL} model=mean out=out").err
    Path("out/metrics.json").unlink()
    batches = "dataset=mixer batch.validation=kfold batch.folds=2 batch.early_stages=0"
    assert softsensor(f"train {batches} model=mean out=out").status == 0
    assert not Path("out/sensor_split.safetensors").exists()
