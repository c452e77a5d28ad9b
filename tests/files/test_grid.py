from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from softsensor import storage
from softsensor.data.record import Clock, Lab, Readings, Record, Target
from softsensor.errors import SoftSensorError
from softsensor.preprocessing.grid_choice import fit_grid
from softsensor.preprocessing.resampling import Grid, Resampler

SECOND = 10**9
MINUTE, HOUR = 60 * SECOND, 3600 * SECOND


def by_definition(grid, times, values):
    points = {}
    for step in range(grid.ceil(int(times[0])), grid.floor(int(times[-1])) + 1):
        now = grid.times(step)
        past = np.isfinite(values) & (times <= now)[:, None]
        inside = past & (times > now - grid.step)[:, None]
        if not inside.any() and not (past.any(axis=1) & (now - times <= grid.gap)).any():
            continue
        row = np.full(values.shape[1], np.nan)
        for tag in range(len(row)):
            if inside[:, tag].any():
                row[tag] = values[inside[:, tag], tag].mean()
            elif past[:, tag].any() and now - times[past[:, tag]][-1] <= grid.hold[tag]:
                row[tag] = values[past[:, tag], tag][-1]
        points[step] = row
    return points


def in_chunks(grid, times, values, size):
    resampler, parts = Resampler.start(grid), []
    for start in range(0, len(times), size):
        parts.append(resampler.push(times[start : start + size], values[start : start + size]))
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(1, 7), st.sampled_from([0, 0.2, 0.8]), st.booleans())
def test_rows_follow_the_definition_in_any_chunks(seed, step, missing, regular):
    rng = np.random.default_rng(seed)
    gaps = np.full(40, step) if regular else rng.choice([1, 1, 2, 3, 7, 60], 40)
    times = np.cumsum(gaps) - 5 * step
    values = rng.normal(size=(40, 3))
    values[rng.random(values.shape) < missing] = rng.choice([np.nan, np.inf])
    grid = Grid(step, int(rng.integers(2)), 4, rng.integers(0, 25, 3))
    whole = in_chunks(grid, times, values, 40)
    expected = by_definition(grid, times, values)
    assert whole[0].tolist() == list(expected)
    np.testing.assert_allclose(whole[1], np.reshape(list(expected.values()), (-1, 3)))
    for size in (1, 2, 7):
        for part, right in zip(in_chunks(grid, times, values, size), whole, strict=True):
            np.testing.assert_array_equal(part, right)


def test_a_saved_gridder_goes_on(tmp_path):
    resampler = Resampler.start(Grid(10, 0, 4, np.array([30])))
    resampler.push(np.array([3, 5]), np.array([[1.0], [2.0]]))
    storage.save(resampler, tmp_path / "resampler")
    steps, rows = storage.load(tmp_path / "resampler").push(np.array([10]), np.array([[6.0]]))
    assert (steps.tolist(), rows.tolist()) == ([1], [[3.0]])


def record(times, values=None, lab_gap=4 * HOUR, dated=True):
    values = np.ones((len(times), 2)) if values is None else values
    sampled = times[0] + lab_gap * np.arange(20)
    readings = Readings(times, values, ("a", "b"), Clock(dated))
    return Record(readings, Lab(sampled, sampled, np.ones(20)), Target("y"), 0, 0, 0)


def test_fast_readings_get_a_memory_of_hours():
    grid = fit_grid(record(np.arange(100_000) * 10 * SECOND))
    assert (grid.step, grid.window) == (10 * MINUTE, 96)


def test_slow_and_undated_readings_keep_their_step():
    grid = fit_grid(record(np.arange(2000) * HOUR + 7 * MINUTE))
    assert (grid.step, grid.origin, grid.window) == (HOUR, 7 * MINUTE, 48)
    undated = record(np.arange(2000), lab_gap=10, dated=False)
    assert (fit_grid(undated).step, fit_grid(undated).window) == (1, 48)
    assert fit_grid(replace(undated, memory=1)).window == 1


def test_jitter_gives_a_round_step():
    jitter = np.random.default_rng(0).integers(0, 3 * SECOND, 2000)
    assert fit_grid(record(np.arange(2000) * 10 * MINUTE + jitter)).step == 10 * MINUTE


def test_a_tag_stored_on_change_is_held_but_an_outage_is_not():
    values = np.full((3000, 2), np.nan)
    values[:1000, 0] = values[1200:, 0] = 1
    values[[0, 1, 2, 500, 900, 1700, 2900], 1] = 2
    times = np.arange(3000) * HOUR
    _, rows = Resampler.start(fit_grid(record(times, values))).push(times, values)
    assert np.isnan(rows).sum(axis=0).tolist() == [0, 0] and len(rows) == 3000 - 194


def test_a_mistyped_year_allocates_nothing():
    times = np.append(np.arange(1000) * MINUTE, 100 * 365 * 24 * HOUR)
    steps, _ = Resampler.start(fit_grid(record(times))).push(times, np.ones((1001, 2)))
    assert len(steps) == 1007


def test_a_huge_grid_is_refused():
    with pytest.raises(SoftSensorError, match="longer step"):
        fit_grid(replace(record(np.arange(2000) * HOUR), step=10**6))
