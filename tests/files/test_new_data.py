"""New files for a sensor that is already trained."""

import numpy as np
import pandas as pd
import pytest

from softsensor import storage
from softsensor.data.clock import HOUR, MINUTE, format_times
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError


def test_columns_are_matched_by_name(plant):
    record = plant.load()
    shuffled = plant.trends.iloc[:, ::-1].rename(columns=str.lower).assign(Extra="1,234")
    data = plant.read_new(record, plant.save("new.csv", shuffled), plant.lab)
    np.testing.assert_array_equal(data.readings.values, record.readings.values)
    assert storage.fingerprint(data.lab) == storage.fingerprint(record.lab)
    with pytest.raises(SoftSensorError, match="'FI102', which is missing"):
        plant.read_new(record, plant.trends.drop(columns="FI102"))


def test_one_row_with_a_failed_tag_and_no_results(plant):
    row = plant.save("new.csv", "Time,TI101,FI102,PI103\n2024-05-01 00:00,Bad,,Bad\n")
    for lab in (None, plant.save("none.csv", "Time,C4\n"), plant.lab[:0]):
        data = plant.read_new(plant.load(), row, lab)
        assert np.isnan(data.readings.values).tolist() == [[True] * 3] and not len(data.lab)


def test_training_settles_what_a_short_file_leaves_open(plant):
    german = {"sep": "\t", "decimal": ",", "date_format": "%d/%m/%Y %H:%M"}
    record = plant.load(plant.trends.to_csv(**german))
    path = plant.save("new.csv", "Time\tTI101\tFI102\tPI103\n01/04/2024 00:00\t1,234\t2\t3\n")
    readings = plant.read_new(record, path).readings
    assert format_times(readings.times, readings.clock).to_list() == ["2024-04-01T00:00:00"]
    assert readings.values.tolist() == [[1.234, 2, 3]]


def test_a_held_column_stays_held_in_a_short_file(plant):
    held = plant.trends.join(plant.lab.shift(freq="1h")).ffill()
    record = plant.load(held, False)
    assert not len(plant.read_new(record, held[19:23]).lab) and not len(
        plant.read_new(record, held[19:20]).lab
    )
    lab = plant.read_new(record, held[23:25]).lab
    assert (lab.sampled.tolist(), lab.known[0] - lab.sampled[0]) == ([held.index[18].value], HOUR)


def test_zones_must_agree(plant):
    record = plant.load()
    zoned = plant.trends[:100].tz_localize("Europe/Berlin").tz_convert("UTC")
    with pytest.raises(SoftSensorError, match="timezone="):
        plant.read_new(record, zoned)
    readings = plant.read_new(record, zoned, options=DataOptions(timezone="Europe/Berlin")).readings
    assert (readings.times == record.readings.times[:100]).all()


def test_a_later_autumn_hour_extends_the_clock(plant, make_plant):
    autumn = make_plant(start="2024-10-26", zone="Europe/Berlin").trends.tz_localize(None)
    readings = plant.read_new(plant.load(), autumn).readings
    assert set(np.diff(readings.times)) == {10 * MINUTE}
    assert pd.to_datetime(format_times(readings.times, readings.clock).to_list()).equals(
        autumn.index
    )


def test_rows_with_no_times_keep_the_numbers_of_their_index(plant):
    table = plant.trends.join(plant.lab).reset_index(drop=True)
    record = plant.load(table.to_csv(index=False), False, lab_delay=2)
    data = plant.read_new(record, table[:10])
    assert (data.readings.times[0], data.lab.sampled.tolist()) == (0, [6])
    assert plant.read_new(record, table[20:30]).readings.times[0] == 20
