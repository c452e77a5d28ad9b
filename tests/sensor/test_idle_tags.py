from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import softsensor
from scripts.live.plants import lag, plant, wander
from softsensor.models.auto import Auto
from softsensor.models.gp.compact import needed_window
from softsensor.models.gp.dynamic import DynamicGp
from softsensor.models.linear.pls import Pls
from softsensor.models.linear.ridge import Ridge
from softsensor.models.screening import significant
from softsensor.models.sssmm import Sssmm
from softsensor.models.task import Task
from softsensor.models.trees import Trees
from softsensor.sensor.fit import fit_sensor


def with_constants(readings, later=None):
    """Two more tags, first and last, which stand at 7 and 0 unless they are given `later`."""
    first, last = np.full((2, len(readings), 1), [[[later or 7.0]], [[later or 0.0]]])
    values = np.hstack([first, readings.values, last])
    return replace(readings, values=values, tags=("seven", *readings.tags, "zero"))


@pytest.mark.parametrize(
    "method",
    [Ridge(), Pls(), Sssmm(), Auto(DynamicGp(iterations=4), Trees(count=5))],
    ids=lambda method: type(method).__name__,
)
def test_a_constant_tag_changes_nothing(method, training, new):
    readings, lab = new
    plain = fit_sensor(method, training).predict(readings, lab)
    sensor = fit_sensor(method, replace(training, readings=with_constants(training.readings)))
    said = sensor.predict(with_constants(readings), lab)
    assert said.prediction == pytest.approx(plain.prediction, rel=1e-6)
    assert said.std == pytest.approx(plain.std, rel=1e-3)
    moved = sensor.predict(with_constants(readings, later=50.0), lab)
    assert moved.prediction == pytest.approx(plain.prediction, rel=1e-6)


def wide(seed, dead_time):
    """Tags 3 and 20 of 40 matter. Half of the others drift slowly, as the quality does."""
    random = np.random.default_rng(seed)
    x = np.hstack([wander(random, 3000, 21, 6, common=0), wander(random, 3000, 19, 400)])
    return random, x, lag(x[:, 3], 1, dead_time) - 0.7 * x[:, 20]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("dead_time", "windows"), [(0, range(2, 9)), (20, range(23, 49))])
def test_the_significant_tags_and_their_window_are_found(seed, dead_time, windows):
    random, x, quality = wide(seed, dead_time)
    rows = np.arange(50, 3000, 12)
    labels = quality[rows] + 0.2 * random.normal(size=len(rows))
    task = Task(torch.from_numpy(x).float(), np.arange(3000), 48, rows, labels, 2000, 0)
    picks = significant(task, np.arange(len(rows)))
    assert {3, 20} <= set(picks.tags) and len(set(picks.tags)) <= 4
    assert needed_window(picks, 48) in windows


def test_auto_leans_on_the_compact_gp_among_many_idle_tags(quick_auto):
    random, x, quality = wide(0, 2)
    record = plant(random, x, quality, every=40, noise=0.2)
    assert fit_sensor(quick_auto, record).shares["compact GP"] > 0.3


def test_a_constant_tag_changes_nothing_in_batches():
    random, progress = np.random.default_rng(0), np.linspace(0, 1, 20)
    slopes = random.normal(size=(24, 2))
    process = {
        f"b{number}": pd.DataFrame(
            np.outer(progress, slope) + 0.1 * random.normal(size=(20, 2)), columns=["a", "b"]
        )
        for number, slope in enumerate(slopes)
    }
    lab = pd.DataFrame({"batch": list(process), "y": slopes[:, 0] + 0.1 * random.normal(size=24)})
    plain, padded = (
        softsensor.fit(batches, lab, target="y", model="ridge").metrics["rmse"]
        for batches in (process, {name: one.assign(c=7.0) for name, one in process.items()})
    )
    assert padded == plain
