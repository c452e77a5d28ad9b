from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from softsensor.data.clock import to_pandas
from softsensor.data.options import DataOptions
from softsensor.io import continuous, for_prediction


@dataclass
class Plant:
    """Three tags every 10 minutes and C4 every hour, with helpers to save and load them."""

    folder: Path
    trends: pd.DataFrame
    lab: pd.DataFrame

    def save(self, name, content, **how):
        path = self.folder / name
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(**how)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def load(self, trends=None, lab=None, **keys):
        """Text and frames are saved as files first. `lab=False` gives none."""

        def path(name, content):
            return content if isinstance(content, Path | list) else self.save(name, content)

        keys = {"target": "C4", "lab_delay": "1h"} | keys
        if lab is not False:
            keys["lab"] = path("lab.csv", self.lab if lab is None else lab)
        process = path("trends.csv", self.trends if trends is None else trends)
        return continuous.load(DataOptions(process=process, **keys))

    def read_new(self, record, process, lab=None, **more):
        """As a sensor that was trained on the record reads new files."""
        return for_prediction.read_continuous(
            process,
            lab,
            tags=record.readings.tags,
            clock=record.readings.clock,
            target=record.target,
            lab_delay=record.lab_delay,
            file_options=record.file_options,
            **more,
        )

    def check(self, record, trends=None, lab=None):
        trends = self.trends if trends is None else trends
        lab = self.lab if lab is None else lab
        readings = record.readings
        assert readings.tags == tuple(trends.columns)
        assert to_pandas(readings.times, readings.clock).tolist() == trends.index.tolist()
        np.testing.assert_array_equal(readings.values, trends.to_numpy(float))
        assert to_pandas(record.lab.sampled, readings.clock).tolist() == lab.index.tolist()
        np.testing.assert_allclose(record.lab.values, lab["C4"])


@pytest.fixture(scope="session")
def make_plant(tmp_path_factory):
    def make(seed=0, start="2024-03-29", rows=300, scale=1.0, zone=None):
        random = np.random.default_rng(seed)
        index = pd.date_range(start, periods=rows, freq="10min", name="Time", tz=zone)
        values = (scale * random.normal([100, 20, -5], 4, (rows, 3))).round(3)
        trends = pd.DataFrame(values, index, ["TI101", "FI102", "PI103"])
        lab = pd.DataFrame({"C4": random.normal(5, 1, rows).round(4)}, index)[6:-6:6]
        return Plant(tmp_path_factory.mktemp("plant"), trends, lab)

    return make


@pytest.fixture
def plant(make_plant):
    return make_plant()
