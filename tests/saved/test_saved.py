"""Sensors that released versions saved still open, and predict what they did."""

import json
from pathlib import Path

import pandas as pd
import pytest
import safetensors

import softsensor
from softsensor import storage
from tests.models.test_contract import CASES

FOLDER = Path(__file__).parent


@pytest.mark.parametrize(
    "path",
    sorted(FOLDER.glob("*/*.safetensors")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_a_released_sensor_predicts_as_it_did(path):
    kind, expected = path.stem.split("-")[0], pd.read_csv(path.with_suffix(".csv"))
    files = (path.with_name(f"{kind}-{name}.csv") for name in ("readings", "lab"))
    table = softsensor.load(path).predict(*files)[expected.columns]
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, rtol=1e-4)


def test_no_class_has_gained_a_field():
    """That would change a sensor's fingerprint, by which a live folder knows it."""
    for path in FOLDER.glob("*/*.safetensors"):
        with safetensors.safe_open(path, "np") as file:
            assert json.dumps(storage._encode(storage.load(path), {})) == file.metadata()["tree"]


def test_every_model_and_the_present_format_have_one():
    saved = {path.stem for path in FOLDER.glob("*/*.safetensors")}
    assert saved >= {f"{kind}-{model}" for model, kind in CASES}
    assert list(FOLDER.glob(f"version{storage.FORMAT_VERSION}/*.safetensors"))
