from dataclasses import replace

import pytest

from softsensor.data.options import DataOptions
from softsensor.data.simulated.fermenter import fermenter
from softsensor.models.auto import Auto
from softsensor.sensor.trajectory.fit import fit_trajectory_sensor

TRAINED = 8


@pytest.fixture(scope="session")
def plant():
    return fermenter(DataOptions(target="Titre"), batches=20, seed=5)


@pytest.fixture(scope="session")
def trained(plant):
    return fit_trajectory_sensor(Auto(), replace(plant, batches=plant.batches[:TRAINED]))


@pytest.fixture
def core(trained):
    return trained.copy()


@pytest.fixture
def new(plant):
    """The first of them has no fault."""
    return plant.batches[TRAINED:]
