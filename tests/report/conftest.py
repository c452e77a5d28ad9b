import shutil

import numpy as np
import pandas as pd
import pytest

from softsensor.cli.main import run

TAGS = ["<script>alert(1)</script>", "<b>%{x}</b> &amp;", "=<img src=x onerror=alert(1)>"]
TARGET = "<i>C4</i> %{y}"


def train(out, *keys):
    assert run(["train", f"out={out}", "trainer=cpu", *keys]) == 0
    return out


@pytest.fixture(scope="session")
def awkward_names():
    return [*TAGS, TARGET]


@pytest.fixture(scope="session")
def continuous_run(tmp_path_factory):
    """The quality follows the first tag by 30 minutes, and the second tag sticks near the end."""
    folder, random = tmp_path_factory.mktemp("continuous"), np.random.default_rng(0)
    readings = pd.DataFrame(random.normal(size=(2000, 3)), columns=TAGS).ewm(alpha=0.5).mean()
    quality = 10 + 2 * readings[TAGS[0]].shift(6) + readings[TAGS[1]] / 2 - readings[TAGS[2]] / 2
    readings[TARGET] = (quality + random.normal(0, 0.05, 2000))[12::6]
    readings.loc[1850:1920, TAGS[1]] = 0.25
    readings.insert(0, "Time", pd.date_range("2025-03-01", periods=2000, freq="5min"))
    readings.to_csv(folder / "plant.csv", index=False)
    keys = [f"process={folder / 'plant.csv'}", f"target={TARGET}", "lab_delay=10min"]
    return train(folder / "run", "dataset=continuous", "model=ridge", *keys)


@pytest.fixture(scope="session")
def batch_run(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("batch"), np.random.default_rng(0)
    names = ["007", "=1+1", "</script><b>", *(f"B{number}" for number in range(13))]
    levels = random.normal(size=(len(names), 3))
    trends = pd.DataFrame(levels.repeat(20, axis=0), columns=TAGS)
    trends += random.normal(0, 0.1, trends.shape)
    trends.insert(0, "Batch", np.repeat(names, 20))
    trends["Phase"] = np.tile(np.repeat(["fill", "react"], 10), len(names))
    trends.to_csv(folder / "trends.csv", index=False)
    lab = pd.DataFrame({"Batch": names, TARGET: 50 + levels @ [3, 1, 1]})
    lab.to_csv(folder / "lab.csv", index=False)
    files = [f"process={folder / 'trends.csv'}", f"lab={folder / 'lab.csv'}", "batch_id=Batch"]
    quick = ["batch.folds=3", "batch.early_stages=2"]
    return train(folder / "run", "dataset=batch", "model=pls", f"target={TARGET}", *files, *quick)


@pytest.fixture(scope="session")
def network_run(tmp_path_factory):
    keys = ["model=ssvaer", "model.epochs=4", "members=1", "dataset.rows=1200", "protocol=frozen"]
    return train(tmp_path_factory.mktemp("network") / "run", *keys)


@pytest.fixture(scope="session")
def sweep_run(tmp_path_factory):
    """Its jobs with a label fraction of 2 fail."""
    out = tmp_path_factory.mktemp("sweep") / "run"
    keys = ["model=ridge,mean", "label_fraction=0.5,1,2", "dataset.rows=2400", "workers=1"]
    assert run(["train", "-m", f"out={out}", *keys]) == 1
    return out


@pytest.fixture
def own_run(continuous_run, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(continuous_run, tmp_path / "run")
