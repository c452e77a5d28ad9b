"""A prediction uses every reading up to its time, and no later one."""

from dataclasses import replace

import numpy as np
import pytest

from softsensor.data.clock import DAY, HOUR, MINUTE
from softsensor.data.record import Clock, Lab, Readings, Record, Target
from softsensor.models.linear.ridge import Ridge
from softsensor.preprocessing.resampling import Grid, Resampler
from softsensor.sensor.feedback.model import MODEL
from softsensor.sensor.fit import fit_sensor
from softsensor.sensor.predictions import Predictions
from tests.sensor.test_stream import assert_same

NOISE = 0.05
GAPS = {
    "days": lambda random: random.choice([1, 2, 2, 3, 3, 9], 400) * DAY,
    "three days a week": lambda random: np.resize([2, 2, 3], 400) * DAY,
    "any time": lambda random: (random.exponential(3, 400) * HOUR).astype(int) + 1,
    "minutes": lambda random: random.integers(1, 40, 1500) * MINUTE,
    "jitter": lambda random: np.diff(np.arange(401) * HOUR + random.integers(-9, 9, 401) * MINUTE),
    "coarse grid": lambda random: np.full(4000, MINUTE),
}


def plant(kind, every=1):
    """The quality follows its own row's readings, which tell nothing of the other rows'."""
    random = np.random.default_rng(0)
    times = 19_000 * DAY + GAPS[kind](random).cumsum()
    values = random.normal(size=(len(times), 3))
    quality = values[:, 0] - values[:, 1] + NOISE * random.normal(size=len(times))
    readings = Readings(times, values, ("a", "b", "c"), Clock(dated=True))
    lab, split = Lab(times, times, quality)[::every], len(times) * 3 // 4
    past = lab.sampled < times[split]
    record = Record(readings[:split], lab[past], Target("y"), 0, times[split // 2], times[split])
    return record, readings[split:], lab[~past], quality[split:]


@pytest.mark.parametrize("every", [1, 7])
@pytest.mark.parametrize("kind", GAPS)
def test_each_row_is_predicted_from_its_own_readings(kind, every):
    record, new, lab, quality = plant(kind, every)
    error = fit_sensor(Ridge(), record).predict(new, lab).prediction - quality
    assert np.sqrt(np.mean(error**2)) < 1.5 * NOISE


@pytest.mark.parametrize("last_row", ["mean", "newest"])
def test_what_has_been_read_since_the_last_point(last_row):
    random = np.random.default_rng(0)
    times, values = random.integers(1, 6, 60).cumsum(), random.normal(size=(60, 2))
    values[random.random(values.shape) < 0.3] = np.nan
    expected = np.full(values.shape, np.nan)
    for row, tag in np.ndindex(values.shape):
        read = values[(times <= times[row]) & (times > (times[row] - 1) // 10 * 10), tag]
        if len(read := read[np.isfinite(read)]):
            expected[row, tag] = read.mean() if last_row == "mean" else read[-1]
    for size in (1, 7, 60):
        resampler = Resampler.start(Grid(10, 0, 4, np.array([30, 30]), last_row))
        for rows in (slice(start, start + size) for start in range(0, 60, size)):
            np.testing.assert_allclose(resampler.so_far(times[rows], values[rows]), expected[rows])
            resampler.push(times[rows], values[rows])


@pytest.fixture(scope="module", params=["mean", "newest"])
def coarse(request):
    """A sensor with a step of 10 rows, and results that are sampled and known between points."""
    record, new, lab, _ = plant("coarse grid", every=23)
    if request.param == "mean":  # noise that the quality does not follow
        values = np.random.default_rng(1).normal(size=record.readings.values.shape)
        slow = np.sin(record.readings.times / HOUR)
        values[:, 0] = slow + 0.3 * values[:, 0]
        record = replace(
            record,
            readings=replace(record.readings, values=values),
            lab=replace(record.lab, values=np.sin(record.lab.sampled / HOUR)),
        )
    sensor = fit_sensor(Ridge(), replace(record, step=10 * MINUTE, memory=HOUR))
    assert sensor.grid.last_row == request.param
    return sensor, record, new[:200], replace(lab, known=lab.sampled + 34 * MINUTE)


def test_any_chunks_give_the_same_predictions(coarse):
    sensor, _, new, lab = coarse
    for size in (1, 7):
        moving = sensor.copy()
        parts = [
            moving.advance(new.times[row:][:size], new.values[row:][:size], None if row else lab)
            for row in range(0, len(new), size)
        ]
        assert_same(Predictions.join(parts, 1), sensor.predict(new, lab))


def test_a_reading_or_result_acts_from_its_own_row_and_no_sooner(coarse):
    sensor, _, new, lab = coarse
    before = sensor.predict(new, lab).prediction
    for row in range(40, 52):
        values = new.values + (np.arange(len(new)) == row)[:, None] * [1.0, 0, 0]
        after = sensor.predict(replace(new, values=values), lab).prediction
        assert np.flatnonzero(np.abs(after - before) > 1e-6)[0] == row
    raised = replace(lab, values=lab.values + 0.1 * (np.arange(len(lab)) == 2))
    after = sensor.predict(new, raised).prediction
    assert new.times[np.flatnonzero(after != before)[0]] == lab.known[2]


def test_training_and_feedback_pair_a_result_with_the_same_window(coarse):
    sensor, record, *_ = coarse
    replayed = sensor.restarted(record.readings.times[0])
    replayed.advance(record.readings.times, record.readings.values, record.lab)
    trained, fed_back = (each.corrector.feedback for each in (sensor, replayed))
    _, ours, theirs = np.intersect1d(trained.times[:, 0], fed_back.times[:, 0], return_indices=True)
    assert len(ours) > 100
    np.testing.assert_allclose(
        trained.journal[ours, MODEL], fed_back.journal[theirs, MODEL], atol=1e-5
    )
