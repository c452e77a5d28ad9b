"""Joining lab results to readings, and refusing what cannot be joined."""

import numpy as np
import pandas as pd
import pytest

from softsensor.data.cleaning.running import parse_running
from softsensor.data.cleaning.selection import apply_options
from softsensor.data.clock import HOUR, MINUTE
from softsensor.data.options import DataOptions
from softsensor.data.record import Running, Target
from softsensor.data.simulated.column import simulate
from softsensor.errors import SoftSensorError


def noted(record, words):
    return any(words in note for note in record.notes)


def test_the_delay_is_given_assumed_or_reported(plant):
    assumed = plant.load(lab_delay=None)
    assert assumed.lab_delay == HOUR and noted(assumed, "assumed")
    assert plant.load(lab_delay="3").lab_delay == 30 * MINUTE
    late = pd.to_timedelta(np.arange(len(plant.lab)), "min")
    lab = plant.lab.assign(Reported=plant.lab.index + late).reset_index().iloc[:, ::-1]
    record = plant.load(lab=lab.to_csv(index=False), lab_delay=None)
    plant.check(record)
    assert (record.lab.known - record.lab.sampled == MINUTE * np.arange(len(late))).all()


def test_a_held_column_counts_each_result_once(plant):
    held = plant.trends.join(plant.lab.shift(freq="1h")).ffill()
    held["C5"] = 2 * held["C4"]
    record = plant.load(held, False)
    plant.check(record)
    assert noted(record, "'C5'")
    plant.check(plant.load(lab=held[["C4"]]))
    with pytest.raises(SoftSensorError, match="lab_delay=2h"):
        plant.load(held, False, lab_delay=None)
    assert len(plant.load(held, False, lab_column="sparse").lab) == 288
    assert "C5" in plant.load(held, False, tags=["C5", "TI101"]).readings.tags


def test_a_value_held_from_before_the_file_is_no_result(plant):
    held = plant.trends.join(plant.lab.shift(freq="1h")).ffill().fillna(1.0)
    plant.check(plant.load(held, False))


def test_rounded_results_that_repeat_are_not_held(plant):
    plant.lab["C4"] = (plant.lab["C4"] > 6).astype(float)
    plant.check(plant.load())
    plant.check(plant.load(plant.trends.join(plant.lab), False))


@pytest.mark.parametrize("seed", range(5))
def test_a_rounded_analyser_is_not_held_but_its_hourly_samples_are(plant, seed):
    random, rows = np.random.default_rng(seed), np.arange(len(plant.trends))
    analyser = (6 + 0.3 * np.sin(rows / 20) + random.normal(0, 0.02, len(rows))).round(1)
    assert np.mean(np.diff(analyser) == 0) > 0.6
    lab = plant.load(plant.trends.assign(C4=analyser), False).lab
    assert lab.values.tolist() == analyser.tolist() and (lab.known - lab.sampled == HOUR).all()
    assert noted(plant.load(plant.trends.assign(C4=analyser[rows // 6 * 6]), False), "held value")


def test_ids_and_other_lab_columns_are_no_inputs(plant):
    lab = plant.lab.assign(C5=np.arange(48.0), Comment="ok", **{"Sample ID": np.arange(48)})
    plant.check(plant.load(plant.trends.join(lab).assign(Batch=7), False))
    plant.check(plant.load(plant.trends.join(lab), lab))


def test_replicates_words_and_limits(plant):
    lab = pd.concat([plant.lab, plant.lab[:1] + 1]).astype(object)
    lab.iloc[1:6, 0] = ["pending", "<0.05", "> 9", "BDL", "4,5"]
    record = plant.load(lab=lab)
    expected = [plant.lab["C4"].iloc[0] + 0.5, 0.025, 9, 0.025, 4.5]
    np.testing.assert_allclose(record.lab.values[:5], expected)
    assert noted(record, "left out: 1 (such as 'pending')") and noted(record, "half of it: 1")


def test_a_long_lab_file_with_two_sample_points(plant):
    rows = plant.lab.rename(columns={"C4": "Result"}).assign(Analysis="C4", Unit="%", Status="OK")
    others = [
        rows.assign(Analysis="Density", Unit="kg/l"),
        rows.assign(Status="Rejected", Result=1),
    ]
    lab = pd.concat([rows, *others]).assign(**{"Sample point": "Bottom"})
    record = plant.load(lab=lab)
    plant.check(record)
    assert record.target == Target("C4", "%")
    with pytest.raises(SoftSensorError, match="Nearest first: 'Density'"):
        plant.load(lab=lab, target="Densty")
    both = pd.concat([lab, rows.assign(Result=90, **{"Sample point": "Top"})])
    with pytest.raises(SoftSensorError, match="lab_where=Sample point=Bottom"):
        plant.load(lab=both)
    plant.check(plant.load(lab=both, lab_where="Sample point=Bottom"))


@pytest.mark.parametrize(("results", "parts"), [(12, [7, 2, 3]), (40, [24, 6, 10])])
def test_each_part_of_the_split_has_results(plant, results, parts):
    record = plant.load(lab=plant.lab[:results])
    edges = [0, record.validation_start, record.test_start, 2**62]
    assert np.diff(np.searchsorted(record.lab.sampled, edges)).tolist() == parts


def test_results_in_shutdowns_and_gaps_are_left_out(plant):
    plant.trends.iloc[60:90, 1] = 0
    record = plant.load(plant.trends.drop(plant.trends.index[200:240]), running="FI102 > 0")
    assert noted(record, "unit was off, left out: 5") and noted(record, "gap of the readings")
    assert len(record.lab) == 48 - 5 - 5 and len(record.readings) == 260


def test_running_conditions():
    tags = ["a", "b c"]
    assert parse_running("b c>=5", tags) == Running("b c", 5)
    assert parse_running("1<=a<=2", tags) == parse_running("a=1..2", tags) == Running("a", 1, 2)
    assert parse_running("a=1", tags) == Running("a", 1, 1)
    assert parse_running("a<0", tags).upper < 0


def test_tags_periods_and_bounds(plant):
    record = plant.load(
        tags="?I10[12]",
        exclude="fi102",
        end="2024-03-30",
        exclude_periods="2024-03-29 06:00..2024-03-29 11:59",
        bounds=(0, None),
        log=True,
        step="20min",
    )
    assert record.readings.tags == ("TI101",) and len(record.readings) == 288 - 36
    assert (record.target, record.step) == (Target("C4", "", 0, None, True), 20 * MINUTE)


def test_options_on_a_built_in_data_set():
    record = simulate(rows=600)
    narrowed = apply_options(record, DataOptions(exclude="*_temperature", memory="2h"))
    assert (len(narrowed.readings.tags), narrowed.memory) == (4, 2 * HOUR)
    assert narrowed.test_start == record.test_start
    with pytest.raises(SoftSensorError, match="dataset=continuous"):
        apply_options(record, DataOptions(process="historian.csv"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"Time,TI101\n", "no rows"),
        (b"%PDF-1.7\n1 0 obj", "not a table"),
        (bytes(range(256)) * 9, "not a table"),
        (b"PK\x03\x04 an archive", "not a workbook"),
        (b"Dear colleague,\nthe data follows.\n", "no rows"),
        (b'Time,A\n2024-01-01 00:00,"1\n2024-01-01 00:10,2\n', "line 2"),
        (b"Time,A\n2024-01-01 00:00,1,5\n2024-01-01 00:10,2,5\n", "more cells"),
        (b"Time\tA\n2024-01-01 00:00\t1,234\n2024-01-01 00:10\t987\n", "decimal=comma"),
        (b"Time;A\n2024-01-01 00:00;1.234\n2024-01-01 00:10;987\n", "decimal=comma"),
        (b"Time,A\nweek one,1\nweek two,2\n", "time=none"),
        (b"Time,A\n13/01/2024 00:00,1\n01/14/2024 00:00,2\n", "mix two orders"),
    ],
)
def test_a_bad_file_gets_its_cause(plant, content, cause):
    with pytest.raises(SoftSensorError, match=cause):
        plant.load(content)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"target": "c5"}, "Nearest first: 'C4'"),
        ({"tags": "TI1O1"}, "Nearest first: 'TI101'"),
        ({"timezone": "Mars/Olympus"}, "Unknown timezone"),
        ({"start": "2030-01-01"}, "leave no readings"),
        ({"end": "2024-03-29 08:00"}, "Too few lab results: 8"),
        ({"bounds": "0..1"}, "lie outside"),
        ({"batch_id": "Batch"}, "dataset=batch"),
        ({"time": "When"}, "Unknown time column"),
    ],
)
def test_a_bad_key_gets_its_cause(plant, keys, cause):
    with pytest.raises(SoftSensorError, match=cause):
        plant.load(**keys)


def test_no_common_period(plant):
    with pytest.raises(SoftSensorError, match="no common period"):
        plant.load(lab=plant.lab.shift(freq="400D"))


def test_too_many_tags_are_refused(plant):
    with pytest.raises(SoftSensorError, match="5,000 tags"):
        plant.load(pd.DataFrame(1.5, plant.trends.index[:3], [f"t{at}" for at in range(5001)]))


def test_an_interpolated_column_gives_only_its_corners(plant):
    lines = plant.trends.join(plant.lab).interpolate().round(4)
    plant.check(plant.load(lines, False))
    smooth = plant.trends.assign(C4=np.sin(np.arange(300) / 30).round(3))
    assert len(plant.load(smooth, False).lab) == 300


def test_a_set_point_that_moves_on_the_hour_stays_a_tag(plant):
    plant.trends["SP"] = np.arange(300) // 48 + 0.5
    plant.check(plant.load(plant.trends.join(plant.lab), False))
