"""Sensors that released versions saved still open, and predict what they did."""

from pathlib import Path

import pandas as pd
import pytest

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


def test_a_released_sensor_keeps_the_fingerprint_that_its_live_folder_knows():
    path = FOLDER / "version2" / "continuous-auto.safetensors"
    assert storage.saved_fingerprint(path, "sensor") == "af4c2c09634fa4db55e43e69"


def test_every_model_of_a_released_format_has_one():
    assert list(FOLDER.glob(f"version{storage.FORMAT_VERSION}/*.safetensors"))
    saved = {path.stem for path in FOLDER.glob("version1/*.safetensors")}
    assert len(saved) == 19
    assert saved <= {f"{kind}-{model}" for model, kind in CASES}
