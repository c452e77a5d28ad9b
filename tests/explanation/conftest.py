import numpy as np
import pandas as pd
import pytest
import torch

from scripts.live.plants import lag, wander
from softsensor.api.sensor import Sensor
from softsensor.data.options import DataOptions
from softsensor.io import continuous
from softsensor.models.auto import LearningBlend
from softsensor.models.gp.dynamic import DynamicGp
from softsensor.models.linear.ridge import Ridge
from softsensor.models.narrowing import fit_narrowed
from softsensor.models.task import Fit
from softsensor.models.trees import Trees
from softsensor.sensor.fit import fit_sensor

SPLIT = 900


class Plant:
    """A row every 10 minutes. A, B and C act after an hour, and D never does."""

    def __init__(self) -> None:
        random = np.random.default_rng(0)
        x = wander(random, 1200, 4, 8, common=0)
        a, b, c, _ = lag(x, 1, 6).T
        times = pd.date_range("2024-01-01", periods=len(x), freq="10min", name="time")
        rows = pd.DataFrame(20 + x, times, list("ABCD"))
        self.quality = pd.Series(10 + a - 0.7 * b + 0.4 * a * c, times, name="quality")
        lab = (self.quality + 0.05 * random.normal(size=len(x)))[3::4]
        self.past, self.new = rows[:SPLIT], rows[SPLIT:]
        self.known, self.later = lab[: times[SPLIT - 1]], lab[times[SPLIT] :]

    def fit(self, method, **keys) -> Sensor:
        options = DataOptions(**{"lab_delay": "20min", "memory": "3h"} | keys)
        return Sensor(fit_sensor(method, continuous.load(options, self.past, self.known).whole()))


@pytest.fixture(scope="package")
def plant():
    return Plant()


class EveryMember:
    """A blend of all the kinds that `auto` may use. None of them sees D."""

    def fit(self, task):
        methods = Ridge(), DynamicGp(iterations=6, landmarks=48), Trees(count=15)
        fits = [fit_narrowed(each, task, torch.arange(3), task.window - 2) for each in methods]
        blend = LearningBlend(tuple(fit.predictor for fit in fits), torch.tensor([0.2, 0.5, 0.3]))
        return Fit(blend, np.column_stack([fit.held_out for fit in fits]) @ blend.shares.numpy())


@pytest.fixture(scope="package")
def blend(plant):
    return plant.fit(EveryMember())


@pytest.fixture(scope="package")
def ridge(plant):
    return plant.fit(Ridge(), log=False)
