"""A live folder that release 0.2.0 left goes on as it would have under that release."""

import shutil

import pandas as pd

from softsensor.deploy.live.config import Entry
from softsensor.deploy.live.engines.base import Sample
from softsensor.deploy.live.live_sensor import LiveSensor
from tests.saved.live_run import FOLDER, KEYS, STOPPED, poll


def test_a_released_live_folder_goes_on(tmp_path):
    keys = KEYS | {"sensor": str(FOLDER / "continuous-auto.safetensors"), "out": str(tmp_path)}
    shutil.copy(FOLDER / "live" / "sensor.safetensors", tmp_path)
    (tmp_path / "lab.csv").write_text("sampled,value,receipt\n")
    tables = []
    for polls in (slice(STOPPED, STOPPED + 3), slice(STOPPED + 3, None)):  # saved anew
        live = LiveSensor(Entry("", {}, keys))
        live.open()
        tables.append(poll(live.engines["publishing"], Sample, polls))
        live.close(has_published=False)
    expected = pd.read_csv(FOLDER / "live" / "next.csv")
    pd.testing.assert_frame_equal(pd.concat(tables, ignore_index=True), expected, rtol=1e-5)
    lab = pd.read_csv(tmp_path / "lab.csv")
    assert list(lab) == ["sampled", "value", "receipt"] and set(lab["receipt"]) == {"used"}
