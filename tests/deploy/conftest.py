import numpy as np
import pandas as pd
import pytest

import softsensor
from scripts.demo_live import column

TRAINING_ROWS = 1512  # a sample is drawn at the first new row, and reported 12 rows later


@pytest.fixture(scope="session")
def plant():
    """The simulated column in UTC: past and new readings, then past and new lab results."""
    process, lab = column(TRAINING_ROWS + 300)
    past = lab["reported"] < process.index[TRAINING_ROWS]
    return process[:TRAINING_ROWS], process[TRAINING_ROWS:], lab[past], lab[~past]


@pytest.fixture(scope="session")
def sensor_file(plant, tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "column.safetensors"
    softsensor.fit(plant[0], plant[2], target="C4", model="ridge", bounds="0..100").save(path)
    return path


@pytest.fixture
def sensor(sensor_file):
    return softsensor.load(sensor_file)


@pytest.fixture(scope="session")
def batches():
    """Trends and results of 16 small batches, whose quality follows the mean temperature."""
    random, trends, results = np.random.default_rng(0), [], []
    for number in range(16):
        steps = random.integers(28, 33)
        progress, warmth = np.linspace(0, 1, steps), random.normal()
        columns = {"heat": 50 + 20 * progress + 2 * warmth, "level": 10 * progress}
        frame = pd.DataFrame(columns) + 0.1 * random.normal(size=(steps, 2))
        trends.append(frame.assign(Batch=f"B{number}"))
        results.append({"Batch": f"B{number}", "Quality": 100 + 5 * warmth + random.normal() / 5})
    return pd.concat(trends, ignore_index=True), pd.DataFrame(results)
