from dataclasses import replace

import numpy as np
import pytest

from scripts.live.plants import lag, plant, wander
from softsensor.models.auto import Auto
from softsensor.models.gp.dynamic import DynamicGp
from softsensor.models.linear.ridge import Ridge
from softsensor.models.trees import Trees
from softsensor.sensor.fit import fit_sensor


@pytest.fixture(scope="session")
def record():
    """1,500 rows, held out from row 900. Tag 0 acts 12 rows later, tag 1 at once, 2 and 3 never."""
    random = np.random.default_rng(0)
    x = wander(random, 1500, 4, 6, common=0)
    quality = lag(x[:, 0], 1, 12) - 0.7 * x[:, 1] + 0.3 * x[:, 1] ** 2
    return plant(random, x, quality, every=10, noise=0.1)


@pytest.fixture(scope="session")
def quick_auto():
    return Auto(DynamicGp(iterations=20), Trees(count=20))


@pytest.fixture(scope="session")
def training(record):
    return replace(record, readings=record.readings[:900], lab=record.lab[record.lab.known < 900])


@pytest.fixture(scope="session")
def fitted(training, quick_auto):
    return fit_sensor(quick_auto, training)


@pytest.fixture
def sensor(fitted):
    return fitted.copy()


@pytest.fixture(scope="session")
def ridge_sensor(training):
    return fit_sensor(Ridge(), training)


@pytest.fixture(scope="session")
def new(record):
    """The held-out readings and lab results."""
    return record.readings[900:], record.lab[record.lab.sampled >= 900]
