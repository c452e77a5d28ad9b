import numpy as np
import pandas as pd
import pytest

import softsensor
from softsensor.data.cleaning.running import is_off
from softsensor.data.options import DataOptions
from softsensor.data.simulated.examples import write_examples
from softsensor.io import continuous
from softsensor.io import for_prediction as new


def frames(down, lab_pauses, falling=1):
    """`falling` of the six tags fall in the spell: the feed to nothing, and the others by half."""
    random = np.random.default_rng(0)
    times = pd.date_range("2024-05-13", periods=2000, freq="10min", name="time")
    process = pd.DataFrame(50 + random.normal(size=(2000, 6)), times, ["feed", *"abcde"])
    process.iloc[down, 0] = 0.1
    process.iloc[down, 1:falling] /= 2
    lab = pd.DataFrame({"y": random.normal(size=2000)}, times)[::12]
    if lab_pauses:
        lab = lab.drop(times[down], errors="ignore")
    return process, lab


def load(down, lab_pauses, falling=1, **keys):
    options = DataOptions(target="y", lab_delay="1h", **keys)
    return continuous.load(options, *frames(down, lab_pauses, falling))


def test_a_shutdown_that_the_lab_confirms_is_left_out_by_default():
    record = load(slice(500, 700), lab_pauses=True)
    assert (record.running.tag, record.running.lower) == ("feed", pytest.approx(20))
    assert "running=none" in record.notes[-1]
    assert load(slice(500, 700), lab_pauses=True, running="none").running is None


def test_so_is_one_that_most_tags_show_with_the_results_that_were_taken_in_it():
    record = load(slice(480, 720), lab_pauses=False, falling=5)
    assert record.running.tag == "feed" and "most tags" in record.notes[-1]
    rows = record.readings.times.searchsorted(record.lab.sampled)
    assert rows.tolist() == [*range(0, 480, 12), *range(720, 2000, 12)]


@pytest.mark.parametrize(("rows", "falling"), [(200, 1), (200, 3), (700, 6)])
def test_an_idle_part_or_a_second_way_to_run_is_only_suggested(rows, falling):
    record = load(slice(500, 500 + rows), False, falling)
    assert record.whole().running is None
    assert "give 'running=feed>20'" in record.notes[-1]


@pytest.mark.parametrize(("lab_pauses", "falling"), [(True, 1), (False, 6)])
def test_a_shutdown_in_the_held_out_period_informs_only_the_final_sensor(lab_pauses, falling):
    down = slice(1700, 1900)
    assert load(down, lab_pauses, falling).running is None
    assert load(down, lab_pauses, falling, running="none").whole().running is None
    process, lab = frames(down, lab_pauses, falling)
    for score in (False, True):
        sensor = softsensor.fit(process, lab, model="ridge", lab_delay="1h", score=score)
        off = sensor.predict(process)["status"] == "off"
        assert np.flatnonzero(off).tolist() == [*range(1700, 1900)]
    assert "off" not in set(sensor.held_out["status"])


def test_the_examples_shutdown_is_off_in_training_and_in_prediction(tmp_path):
    write_examples(tmp_path)
    process = tmp_path / "historian.csv"
    sensor = softsensor.fit(process, tmp_path / "lab.csv", model="ridge", score=False)
    off = sensor.predict(process)["status"] == "off"
    assert np.flatnonzero(off).tolist() == [*range(2000, 2150)]


def working_hours(seed, rests):
    """Four weeks of a plant, and the rows in which its lab and a pump both rest."""
    random = np.random.default_rng(seed)
    times = pd.date_range("2024-05-13", periods=1344, freq="30min", name="time")
    process = pd.DataFrame(50 + random.normal(size=(1344, 6)), times, ["feed", *"abcde"])
    resting = {
        "nights": (times.hour < 7) | (times.hour > 17),
        "small hours": times.hour < 5,
        "weekends": times.day_of_week >= 5,
    }[rests]
    for tag in ("pump_flow", "pump_speed", "pump_power"):
        process[tag] = (20 + random.normal(size=1344)) * ~resting
    lab = (process[["feed"]] + random.normal(0, 0.3, (1344, 1))).set_axis(["y"], axis=1)
    return process, lab[~resting][::4], resting


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rests", ["nights", "small hours", "weekends"])
def test_a_pump_that_keeps_the_labs_hours_is_no_shutdown_but_a_feed_that_does_is(seed, rests):
    process, lab, resting = working_hours(seed, rests)
    options = DataOptions(target="y", lab_delay="1h")
    assert continuous.load(options, process, lab).whole().running is None
    process.loc[resting, "feed"] = 0
    assert continuous.load(options, process, lab).running.tag == "feed"


def test_a_real_shutdown_is_found_beside_such_a_pump():
    process, lab, _ = working_hours(0, "nights")
    process.iloc[400:470, :6] = 0
    record = continuous.load(DataOptions(target="y", lab_delay="1h"), process, lab)
    assert np.flatnonzero(is_off(record.readings, record.running)).tolist() == [*range(400, 470)]


def test_one_train_of_two_that_stops_is_no_shutdown():
    process, lab = frames(slice(0, 0), lab_pauses=False)
    process.columns = ["feed A", "reflux A", "feed B", "reflux B", "TI1", "TI2"]
    process.iloc[500:600, :2] = 0
    options = DataOptions(target="y", lab_delay="1h")
    assert continuous.load(options, process, lab).whole().running is None
    process.iloc[500:600, :4] = 0
    assert continuous.load(options, process, lab).running.tag == "feed A"


def test_new_results_from_a_shutdown_are_left_out_as_in_training():
    record = load(slice(500, 700), lab_pauses=True)
    times = pd.date_range("2024-06-13", periods=6, freq="10min", name="time")
    process = pd.DataFrame({"feed": [50, 50, 0, 0, 50, 50], **dict.fromkeys("abcde", 50)}, times)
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
