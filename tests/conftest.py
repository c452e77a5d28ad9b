import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_configure(config):
    config.addinivalue_line("markers", "public_data(name): needs that public data set")


def pytest_runtest_setup(item):
    folder = os.environ.get("SOFTSENSOR_DATA")
    for marker in item.iter_markers("public_data"):
        if not folder or not (Path(folder) / marker.args[0]).exists():
            pytest.skip(f"the public data set {marker.args[0]} is not under SOFTSENSOR_DATA")
