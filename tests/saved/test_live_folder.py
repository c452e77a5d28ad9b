"""A live folder that release 0.2.0 left goes on as it would have under that release."""

import shutil

import pandas as pd

import softsensor
from softsensor import storage
from softsensor.deploy.live.engine import Engine, Sample
from softsensor.deploy.live.folder import claim
from softsensor.deploy.live.settings import read_settings
from tests.saved.live_run import FOLDER, KEYS, STOPPED, poll


def test_a_released_live_folder_goes_on(tmp_path):
    file = FOLDER / "continuous-auto.safetensors"
    trained, identity = softsensor.load(file).core, storage.saved_fingerprint(file, "sensor")
    settings = read_settings(KEYS, trained)
    shutil.copy(FOLDER / "live" / "sensor.safetensors", tmp_path)
    tables = []
    for polls in (slice(STOPPED, STOPPED + 3), slice(STOPPED + 3, STOPPED + 9)):  # saved anew
        with claim(tmp_path, trained, identity, settings.unit) as folder:
            tables.append(poll(Engine(folder.state, settings), Sample, polls))
            folder.save(urgent=True)
    expected = pd.read_csv(FOLDER / "live" / "next.csv")[:9]
    pd.testing.assert_frame_equal(pd.concat(tables, ignore_index=True), expected, rtol=1e-5)
