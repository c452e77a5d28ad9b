"""Plants of random rhythms and faults, through every way to a prediction."""

import numpy as np
import pandas as pd
import pytest
import torch

import softsensor
from softsensor.sensor.model import Model


def plant(seed):
    random = np.random.default_rng(seed)
    rows, seconds = 600, random.choice([10, 300, 3600])
    gaps = random.choice([np.ones(rows), random.exponential(1, rows) + 0.01])
    gaps[random.integers(rows, size=2)] *= random.choice([1, 100])
    elapsed = pd.to_timedelta((gaps * seconds).cumsum().round(1), "s")
    times = (pd.Timestamp("2024-06-13 03:17:11") + elapsed).rename("time")
    values = random.normal(size=(rows, 3)).cumsum(axis=0)
    quality = values[:, 0] + random.normal(size=rows)
    values[random.random(values.shape) < random.choice([0, 0.3])] = np.nan
    sampled = np.sort(random.choice(rows, random.choice([40, 300]), replace=False))
    keys = {
        "lab_delay": f"{seconds * random.choice([0, 7])}s",
        "step": f"{seconds * random.choice([1, 4, 7])}s",
        "model": random.choice(["ridge", "last_lab"]),
    }
    lab = pd.DataFrame({"y": quality[sampled]}, times[sampled])
    return pd.DataFrame(values, times, list("abc")), lab, keys


@pytest.mark.parametrize("seed", range(12))
def test_every_row_gets_a_finite_prediction_however_it_comes(seed):
    process, lab, keys = plant(seed)
    past, new = process[:570], process[570:]
    sensor = softsensor.fit(past, lab[: past.index[-1]], target="y", **keys)
    whole, continued = sensor.predict(process, lab), sensor.predict(new)
    for table in (sensor.held_out, whole, continued):
        assert np.isfinite(table[["lower", "prediction", "upper", "std"]]).all(axis=None)
    streamed = pd.DataFrame([sensor.add_row(time, row) for time, row in new.iterrows()])
    assert list(streamed["status"]) == list(continued["status"])
    np.testing.assert_allclose(streamed["prediction"], continued["prediction"], atol=1e-3)


def test_predicting_uses_one_thread_and_keeps_the_callers_setting(monkeypatch):
    process, lab, keys = plant(0)
    past, new = process[:570], process[570:]
    sensor = softsensor.fit(past, lab[: past.index[-1]], target="y", **keys)
    threads, expand = [], Model.expand
    monkeypatch.setattr(
        Model, "expand", lambda *given: threads.append(torch.get_num_threads()) or expand(*given)
    )
    torch.set_num_threads(2)
    try:
        sensor.predict(new)
        for time, row in new.iterrows():
            sensor.add_row(time, row)
        sensor.add_lab(new.index[0], lab["y"].median())
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert set(threads) == {1}
