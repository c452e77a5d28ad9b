import pytest

from tests.upkeep.plants import TRAINED, plant, train


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A ridge sensor, whose training data was never in a file."""
    return train(tmp_path_factory.mktemp("runs"), *plant(rows=slice(TRAINED)), lab_delay="2h")
