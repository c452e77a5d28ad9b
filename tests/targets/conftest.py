import pandas as pd
import pytest

import softsensor
from softsensor.data.simulated.hydrotreater import hydrotreater

TARGETS = ["Cetane", "Density", "Water"]
TRAINED = 3600  # rows; 400 more are new


@pytest.fixture(scope="package")
def plant():
    return hydrotreater(TRAINED + 400)


@pytest.fixture(scope="package")
def old(plant):
    process, lab = plant
    return process[:TRAINED], lab[lab["Sampled"] < process["Time"][TRAINED]]


@pytest.fixture(scope="package")
def new(plant):
    process, lab = plant
    return process[TRAINED:], lab[lab["Sampled"] >= process["Time"][TRAINED]]


@pytest.fixture(scope="package")
def trained(old):
    return softsensor.fit(*old, target=TARGETS, model="ridge")


@pytest.fixture
def sensor(trained, tmp_path):
    """A copy that a test may move on."""
    trained.save(tmp_path / "sensor.safetensors")
    return softsensor.load(tmp_path / "sensor.safetensors")


@pytest.fixture(scope="package")
def wide(old):
    """A few weeks, and a lab table with a column for each quality."""
    process, lab = old
    table = lab.pivot(index="Sampled", columns="Analysis", values="Result").reset_index()
    return process[:1000], pd.DataFrame(table[table["Sampled"] < process["Time"][1000]])
