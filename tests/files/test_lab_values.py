"""No lab value is an input before the lab reports it."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import softsensor
from softsensor.data.cleaning.leaks import batch_lab_values
from softsensor.data.options import DataOptions
from softsensor.io import continuous
from softsensor.io.lab.lines import corners, in_stretches

ROWS = 1201


def wander(random, keep=0.95, order=1):
    values = random.normal(size=ROWS + 500)
    for _ in range(order):
        values = lfilter([1], [1, -keep], values)
    return values[500:] / values[500:].std()


def plant(seed, every=12, jitter=0):
    """Three tags, the true quality, and the rows that are sampled."""
    random = np.random.default_rng(seed)
    times = pd.date_range("2024-05-13", periods=ROWS, freq="10min", name="time")
    process = pd.DataFrame({tag: wander(random) for tag in "abc"}, times)
    rows = np.arange(0, ROWS, every)
    rows[1:-1] += random.integers(-jitter, jitter + 1, len(rows) - 2)
    return random, process, (5 + process["a"] + 0.3 * wander(random)).round(3), rows


def tags(process, results, **keys):
    options = DataOptions(target="y", lab_delay="1h", **keys)
    return continuous.load(options, process, results.to_frame("y")).readings.tags


@pytest.mark.parametrize("seed", range(4))
def test_tags_that_move_only_with_the_lab_are_left_out(seed):
    random, process, quality, rows = plant(seed, jitter=seed)
    results = quality.iloc[rows]
    other = results * 0 + random.normal(size=len(rows))
    kinds = {"copy": results, "rounded": results.round(), "ppm": 1e4 * results, "other": other}
    for name, values in kinds.items():
        sparse = values.reindex(process.index)
        process[f"{name} sparse"], process[f"{name} held"] = sparse, sparse.ffill()
        process[f"{name} reported"] = sparse.ffill().shift(6)
        process[f"{name} lines"] = sparse.interpolate().round(3)
    process["once a day"] = other[::12].reindex(process.index).ffill()
    process["copy, soon after"] = process["copy held"].shift(3)
    process["copy, filled backward"] = process["copy sparse"].bfill()
    assert tags(process, results.drop(results.index[1::12])) == ("a", "b", "c")
    assert tags(process, results, tags=["a", "other held"]) == ("a", "other held")


@pytest.mark.parametrize("seed", range(4))
def test_tags_that_move_on_their_own_stay(seed):
    random, process, quality, rows = plant(seed)
    at = np.arange(ROWS)
    noisy = quality.to_numpy() + random.normal(0, 0.01, ROWS)
    process = process.assign(
        analyser=noisy,
        cycling=noisy[at // 4 * 4],
        slow=noisy[np.maximum((at - 3) // 12 * 12 + 3, 0)],
        coarse=noisy.round(),
        smooth=wander(random, 0.98, order=3),
        ramp=at / 7,
        pump=at // 24 % 2,
        set_point=random.normal(size=20)[(at + 5) // 96],
    )
    assert tags(process, quality.iloc[rows]) == tuple(process.columns)


@pytest.mark.parametrize("decimals", [1, 3])
def test_with_a_result_on_every_row_only_copies_are_left_out(decimals):
    random, process, quality, _ = plant(0)
    results = quality.round(decimals)
    process["analyser"] = quality + random.normal(0, 0.05, ROWS)
    copies = process.assign(log=np.log(results), rounded=results.round(), inverse=1 / results)
    assert tags(copies, results) == tuple(process.columns)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("every", "decimals"), [(6, 2), (24, 2), (24, 1), (12, 6)])
def test_an_interpolated_target_is_recognised_after_rounding(seed, every, decimals):
    _, process, quality, rows = plant(seed, every)
    results = quality.iloc[rows].round(decimals)
    process["y"] = results.reindex(process.index).interpolate().round(decimals)
    lab = continuous.load(DataOptions(target="y", lab_delay="1h"), process).lab
    assert lab.sampled.tolist() == [time.value for time in results.index]
    assert lab.values.tolist() == results.tolist()


@pytest.mark.parametrize("seed", range(4))
def test_so_are_lines_between_samples_at_uneven_times(seed):
    _, _, quality, rows = plant(seed, 24, jitter=8)
    at = np.arange(ROWS)
    found = corners(at, np.interp(at, rows, quality.iloc[rows]).round(2))
    assert 0.8 * len(rows) < len(found) < 1.1 * len(rows)
    assert np.mean(np.abs(found[:, None] - rows).min(axis=1) <= 1) > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_measured_and_held_series_are_not_taken_for_lines(seed):
    random, at = np.random.default_rng(seed), np.arange(ROWS)
    for keep, order in [(0.9, 1), (0.999, 1), (0.9, 2), (0.98, 2), (0.9, 3), (0.98, 3)]:
        values = wander(random, keep, order)
        for decimals in range(5):
            assert corners(at, values.round(decimals)) is None, (keep, order, decimals)
            assert corners(at, values[at // 12 * 12].round(decimals)) is None
            assert not in_stretches(at, values.round(decimals)).any()


def test_a_line_that_bridges_missing_results_is_left_out():
    _, process, quality, _ = plant(0)
    quality.iloc[100:112] = np.nan
    process["y"] = quality.interpolate().round(3)
    lab = continuous.load(DataOptions(target="y", lab_delay="1h"), process).lab
    assert lab.sampled.tolist() == [time.value for time in quality.dropna().index]


@pytest.mark.parametrize("seed", range(5))
def test_in_batches_recipes_and_counters_stay_and_a_rounded_copy_does_not(seed):
    random = np.random.default_rng(seed)
    recipe = random.integers(3, size=60)
    quality = 8 * recipe + random.normal(size=60)
    wear = np.cumsum(random.random(60)) % 20
    trends = [np.tile(row, (9, 1)) for row in np.column_stack([recipe, wear])]
    assert not batch_lab_values(trends, quality).any()
    quality = random.normal(size=60)
    assert batch_lab_values([np.full((9, 1), round(0.7 * one)) for one in quality], quality).all()


def test_results_that_stand_at_zero_make_no_tag_a_copy():
    """No product forms until the inducer is fed, late in the run."""
    random, process, quality, rows = plant(0)
    late = np.arange(ROWS) > 1020
    results = (quality * late).iloc[rows]
    process["inducer"] = late * random.uniform(1, 2, ROWS)
    process["settling"] = np.minimum(np.arange(ROWS) // 85, 11)
    process["switch"] = np.select([np.arange(ROWS) < 5, np.arange(ROWS) < 17], [0, 0.6], 2.5)
    process["copy"] = results.reindex(process.index).ffill().shift(3)
    record = continuous.load(
        DataOptions(target="y", lab_delay="1h"), process, results.to_frame("y")
    )
    assert record.readings.tags == tuple(process.columns.drop("copy"))
    assert not any("copy of the target" in note for note in record.notes)
    kept = DataOptions(target="y", lab_delay="1h", include=("copy",))
    notes = continuous.load(kept, process, results.to_frame("y")).notes
    assert [note[:6] for note in notes if "copy of the target" in note] == ["'copy'"]


@pytest.mark.parametrize(
    ("every", "keys", "is_told"),
    [(1, {}, True), (1, {"exclude": "other"}, False), (1, {"tags": "a"}, False), (12, {}, False)],
)
def test_the_verdict_says_if_other_lab_columns_cannot_be_told(every, keys, is_told):
    random, process, quality, rows = plant(0, every)
    process["y"] = quality.iloc[rows]
    process["other"] = process["y"] + random.normal(0, 0.2, ROWS)
    verdict = softsensor.fit(process, target="y", model="ridge", **keys).verdict
    assert ("other lab columns cannot be told" in verdict) == is_told
