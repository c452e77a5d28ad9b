from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from softsensor.data.clock import (
    HOUR,
    MINUTE,
    format_duration,
    format_times,
    parse_duration,
    parse_time,
)
from softsensor.data.record import Clock
from softsensor.errors import SoftSensorError

LOCAL = Clock(dated=True)


@pytest.mark.parametrize("text", ["90min", "1h30min", "1.5 hours", "1:30", "0 days 01:30:00", 9])
def test_durations(text):
    assert parse_duration(text, LOCAL, row=10 * MINUTE) == 90 * MINUTE
    assert format_duration(90 * MINUTE, LOCAL) == "1h 30min"


@pytest.mark.parametrize("text", ["-1h", "2 parsecs", "", "nan", "1.5", "9" * 400 + "h"])
def test_bad_durations(text):
    with pytest.raises(SoftSensorError, match="lab_delay"):
        parse_duration(text, LOCAL, row=MINUTE)


def test_one_time_in_any_type():
    right = pd.Timestamp("2024-03-29 14:30")
    for value in (right, "2024-03-29T14:30", datetime(2024, 3, 29, 14, 30), right.to_datetime64()):
        assert parse_time(value, LOCAL) == right.value
        assert parse_time(value, Clock(True, "Europe/Berlin")) == right.value - HOUR
    assert parse_time(right.tz_localize("Asia/Tokyo"), Clock(True, "UTC")) == right.value - 9 * HOUR
    for value, clock in [
        (pd.NaT, LOCAL),
        (3, LOCAL),
        (right, Clock()),
        (right, Clock(True, "UTC")),
    ]:
        with pytest.raises(SoftSensorError):
            parse_time(value, clock)


def test_offsets_are_written_only_with_a_zone():
    times = np.array(["2024-03-31T00:30", "2024-03-31T01:30"], "datetime64[ns]").view(np.int64)
    assert format_times(times, LOCAL).to_list() == ["2024-03-31T00:30:00", "2024-03-31T01:30:00"]
    assert format_times(times, Clock(True, "Europe/Berlin")).to_list() == [
        "2024-03-31T01:30:00+01:00",
        "2024-03-31T03:30:00+02:00",
    ]


def test_offsets_through_summer_time(make_plant):
    plant = make_plant(start="2024-03-30", zone="Europe/Berlin")
    plant.check(plant.load(lab=plant.lab.tz_convert("America/St_Johns")))


@pytest.mark.parametrize("start", ["2024-03-30", "2024-10-26"])
def test_a_zone_in_one_file_only_needs_the_key(make_plant, start):
    plant = make_plant(start=start, zone="Europe/Berlin")
    for files in ([plant.trends.tz_localize(None), None], [None, plant.lab.tz_localize(None)]):
        with pytest.raises(SoftSensorError, match="timezone="):
            plant.load(*files)
        plant.check(plant.load(*files, timezone="Europe/Berlin"))


@pytest.mark.parametrize("order", ["logged", "newest first", "sorted", "long"])
@pytest.mark.parametrize(
    ("start", "zone"), [("2024-10-26", "Europe/Berlin"), ("2024-11-02", "US/Central")]
)
def test_the_autumn_hour_is_told_apart_by_row_order(make_plant, order, start, zone):
    plant = make_plant(start=start, zone=zone)
    trends, lab = plant.trends.tz_localize(None), plant.lab.tz_localize(None)
    written = {
        "logged": trends,
        "newest first": trends[::-1],
        "sorted": trends.sort_index(kind="stable"),
        "long": trends.melt(var_name="Tag", value_name="Value", ignore_index=False),
    }
    record = plant.load(written[order], lab)
    plant.check(record, trends, lab)
    assert set(np.diff(record.readings.times)) == {10 * MINUTE}
    assert any("comes twice" in note for note in record.notes)


def test_an_overlap_on_that_night_is_no_repeated_hour(make_plant):
    plant = make_plant(start="2024-10-26")
    plant.check(plant.load(pd.concat([plant.trends[:162], plant.trends[156:]])))
    plant.check(plant.load(plant.trends.sample(frac=1, random_state=0)))


def test_an_ambiguous_date_needs_the_key(make_plant):
    plant = make_plant(start="2024-04-01", rows=144)
    files = [one.to_csv(date_format="%d/%m/%Y %H:%M") for one in (plant.trends, plant.lab)]
    with pytest.raises(SoftSensorError, match=r"1 April 2024 or 4 January 2024.*date_order"):
        plant.load(*files)
    plant.check(plant.load(*files, date_order="dmy"))


def test_a_wrong_date_order_is_refused(plant):
    with pytest.raises(SoftSensorError, match="does not fit date_order=mdy"):
        plant.load(plant.trends.to_csv(date_format="%d/%m/%Y %H:%M"), date_order="mdy")
