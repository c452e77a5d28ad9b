import numpy as np
import pandas as pd
import pytest

from softsensor.data.files import continuous, new
from softsensor.data.options import DataOptions


def load(down, lab_pauses, **keys):
    random = np.random.default_rng(0)
    times = pd.date_range("2024-05-13", periods=2000, freq="10min", name="time")
    process = pd.DataFrame(50 + random.normal(size=(2000, 2)), times, ["feed", "temperature"])
    process.iloc[down, 0] = 0.1
    lab = pd.DataFrame({"y": random.normal(size=2000)}, times)[::12]
    if lab_pauses:
        lab = lab.drop(times[down], errors="ignore")
    return continuous.load(DataOptions(target="y", lab_delay="1h", **keys), process, lab)


def test_a_shutdown_that_the_lab_confirms_is_left_out_by_default():
    record = load(slice(500, 700), lab_pauses=True)
    assert (record.running.tag, record.running.lower) == ("feed", pytest.approx(20))
    assert "running=none" in record.notes[-1]
    assert load(slice(500, 700), lab_pauses=True, running="none").running is None


@pytest.mark.parametrize(
    ("down", "lab_pauses"), [(slice(500, 700), False), (slice(1700, 1900), True)]
)
def test_otherwise_and_in_the_held_out_period_it_is_only_suggested(down, lab_pauses):
    record = load(down, lab_pauses)
    assert record.running is None
    assert "give 'running=feed>20'" in record.notes[-1]


def test_new_results_from_a_shutdown_are_left_out_as_in_training():
    record = load(slice(500, 700), lab_pauses=True)
    times = pd.date_range("2024-06-13", periods=6, freq="10min", name="time")
    process = pd.DataFrame({"feed": [50, 50, 0, 0, 50, 50], "temperature": 50.0}, times)
    data = new.read_continuous(
        process,
        pd.DataFrame({"y": [1.0, 2.0, 3.0]}, times[[1, 2, 5]]),
        tags=record.readings.tags,
        clock=record.readings.clock,
        target=record.target,
        lab_delay=record.lab_delay,
        file_options=record.file_options,
        running=record.running,
    )
    assert data.lab.values.tolist() == [1, 3]
