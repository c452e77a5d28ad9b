import numpy as np
import pandas as pd
import pytest

from scripts.live.plants import lag, wander
from softsensor.api.sensor import Sensor
from softsensor.data.options import DataOptions
from softsensor.io import continuous
from softsensor.models.auto import Auto
from softsensor.models.gp.dynamic import DynamicGp
from softsensor.models.trees import Trees
from softsensor.sensor.fit import fit_sensor

SPLIT = 900


class Plant:
    """A row every 10 minutes. The quality follows FI1/FI2 at once, and TI3 five rows later.

    `echo` goes with FI1, so either could stand in for the other. PI4 does nothing.
    """

    def __init__(self) -> None:
        random = np.random.default_rng(0)
        x = wander(random, 1300, 4, 6, common=0)
        times = pd.date_range("2024-01-01", periods=len(x), freq="10min", name="time")
        tags = dict(zip(["FI1", "FI2", "TI3", "PI4"], (x * [3, 2, 1, 1] + 20).T, strict=True))
        rows = pd.DataFrame(tags, times)
        rows["echo"] = 10 + x[:, 0] + 0.3 * random.normal(size=len(x))
        quality = 8 * rows["FI1"] / rows["FI2"] + lag(x[:, 2], 1, 5) + 0.3 * x[:, 2] * x[:, 0]
        lab = (quality + 0.05 * random.normal(size=len(x)))[4::6].rename("quality")
        self.past, self.new = rows[:SPLIT], rows[SPLIT:]
        self.known, self.later = lab[: times[SPLIT - 1]], lab[times[SPLIT] :]

    def fit(self, method, past=None, known=None, **keys) -> Sensor:
        """As `softsensor.fit`, with a model that is built already."""
        options = DataOptions(lab_delay="20min", memory="2h", **keys)
        past, known = (self.past if past is None else past), self.known if known is None else known
        record = continuous.load(options, past, known)
        core = fit_sensor(method, record.whole())
        return Sensor(core, record.notes + core.notes)


@pytest.fixture(scope="session")
def plant():
    return Plant()


@pytest.fixture(scope="session")
def quick_auto():
    return Auto(DynamicGp(iterations=5, landmarks=32), Trees(count=10))
