from dataclasses import replace

import pytest

from scripts.batch_plants import reactor_side_product, simulate
from softsensor import config
from softsensor.data.options import DataOptions
from softsensor.data.simulated.mixer import mixer
from softsensor.models.batch.auto import BatchAuto
from softsensor.sensor.batch.fit import fit_batch_sensor

QUICK = {
    "auto": ["model.batch.draws=3"],
    "ae_hnn": ["model.encoder.epochs=30", "model.regressor.epochs=60"],
    "ae_bnn": ["model.encoder.epochs=30", "model.regressor.epochs=80"],
    "ae_gp": ["model.encoder.epochs=30", "model.regressor.epochs=10"],
    "mpls_gp": ["model.regressor.epochs=10"],
    "pls": [],
    "ridge": [],
    "mean": [],
}


@pytest.fixture(scope="session")
def reactor():
    return simulate(reactor_side_product, 30)


@pytest.fixture(scope="session")
def method_for(reactor):
    def build(*overrides):
        return config.build_method(config.resolve(config.compose(overrides)), reactor)

    return build


@pytest.fixture(scope="session", params=QUICK)
def method(request, method_for):
    """Each batch model from its YAML, with short training."""
    return method_for(f"model={request.param}", *QUICK[request.param])


@pytest.fixture(scope="session")
def mixed():
    return mixer(DataOptions())


@pytest.fixture(scope="session")
def mixer_sensor(mixed):
    return fit_batch_sensor(BatchAuto(6), replace(mixed, batches=mixed.batches[:30]))
