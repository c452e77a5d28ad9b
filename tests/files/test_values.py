"""Units agree, markers are no values, and a stream reads a value as a file does."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from softsensor.errors import SoftSensorError
from softsensor.io.values.spelling import parse
from softsensor.io.values.streamed import as_readings
from softsensor.io.values.units import conversion


@pytest.mark.parametrize(
    ("unit", "into", "expected"),
    [
        ("kW", "W", (1000, 0)),
        ("MW", "mW", (1e9, 0)),
        ("°F", "°C", (5 / 9, -160 / 9)),
        ("degC", "K", (1, 273.15)),
        ("℃", "C", (1, 0)),
        ("m³/h", "lpm", (1000 / 60, 0)),
        ("KG/H", "kg/h", (1, 0)),
        ("t/h", "kg/s", (1 / 3.6, 0)),
        ("psig", "bar(g)", (0.0689476, 0)),
        ("ppmw", "wt%", (1e-4, 0)),
        ("% w/w", "wt %", (1, 0)),
        ("%", "mol%", (1, 0)),
        ("rpm", "Hz", (1 / 60, 0)),
        ("NTU", "ntu", (1, 0)),
        ("ppm", "wt%", None),
        ("vol%", "wt%", None),
        ("barg", "bara", None),
        ("Nm3/h", "m3/h", None),
        ("kg/h", "m3/h", None),
        ("9**9**9", "m", None),
        ("NTU", "FNU", None),
    ],
)
def test_conversions(unit, into, expected):
    assert conversion(unit, into) == (expected and pytest.approx(expected, rel=1e-6))


def in_fahrenheit(trends):
    return trends.assign(TI101=trends["TI101"] * 1.8 + 32).rename(columns={"TI101": "TI101 [°F]"})


def test_units_between_files(plant):
    first = plant.save("a.csv", plant.trends[:150].rename(columns={"TI101": "TI101 [°C]"}))
    record = plant.load([first, plant.save("b.csv", in_fahrenheit(plant.trends[150:]))])
    np.testing.assert_allclose(record.readings.values, plant.trends)
    assert record.units == {"TI101 [°C]": "°C"}
    other = plant.save("b.csv", plant.trends[150:].rename(columns={"TI101": "TI101 [bar]"}))
    with pytest.raises(SoftSensorError, match=r"b\.csv.*'bar'.*'°C'"):
        plant.load([first, other])


def test_brackets_that_hold_no_unit_name_separate_tags(plant):
    plant.trends.columns = ["Level (top)", "Level (bottom)", "PI103"]
    record = plant.load(plant.trends.to_csv().replace("\n", "\n,mm,mm,bar\n", 1))
    assert record.units["Level (top)"] == "mm"
    np.testing.assert_array_equal(
        plant.read_new(record, plant.trends).readings.values, plant.trends
    )
    plant.check(
        plant.load([plant.save(f"{at}.csv", plant.trends.iloc[:, [at]]) for at in range(3)])
    )


@pytest.mark.parametrize("form", ["cells", "long cells", "long column"])
def test_units_within_a_column(plant, form):
    long = plant.trends.reset_index().melt("Time", var_name="Tag", value_name="Value")
    large = long["Value"] > 102
    long["Value"] = long["Value"].where(~large, long["Value"] / 1000).round(6)

    def load(other):
        table = long.assign(Unit=np.where(large, other, "W"))
        if "cells" in form:
            table["Value"] = table["Value"].astype(str) + " " + table.pop("Unit")
        if "long" not in form:
            table = table.pivot(index="Time", columns="Tag", values="Value")[plant.trends.columns]
        return plant.load(table.to_csv(index="long" not in form))

    record = load("kW")
    np.testing.assert_allclose(record.readings.values, plant.trends)
    assert record.units["TI101"] == "W"
    with pytest.raises(SoftSensorError, match="'bar'"):
        load("bar")


def test_a_column_of_units_beside_a_tag(plant):
    table, large = plant.trends.copy(), plant.trends["TI101"] > 102
    table.loc[large, "TI101"] /= 1000
    table.insert(1, "TI101 unit", np.where(large, "kW", "W"))
    record = plant.load(table.assign(Grade=["1A", "2B", "3C"] * 100, Shift=["1st", "2nd"] * 150))
    np.testing.assert_allclose(record.readings.values[:, :3], plant.trends)


def test_a_typographic_minus_in_a_long_table(plant):
    long = plant.trends.melt(var_name="Tag", value_name="Value", ignore_index=False)
    plant.check(plant.load(long.to_csv().replace(",-", ",−")))


def test_units_of_lab_results(plant):
    first = plant.save("1.csv", plant.lab[:20].add_suffix(" [wt%]"))
    second = plant.save("2.csv", (plant.lab[20:] * 1e4).add_suffix(" [ppmw]"))
    record = plant.load(lab=[first, second])
    plant.check(record)
    assert record.target.unit == "wt%"
    long = plant.lab.reset_index().melt("Time", var_name="Test", value_name="Result")
    long["Unit"] = ["g/L", "mg/L"] * 24
    long.loc[1::2, "Result"] *= 1000
    plant.check(plant.load(lab=long.to_csv(index=False)))


def test_units_with_a_trained_sensor(plant):
    top = "Time,TI101,FI102,PI103\n,°C,t/h,bar\n"
    record = plant.load(top + plant.trends.to_csv(header=False), plant.lab.add_suffix(" [wt%]"))
    new = plant.read_new(
        record, in_fahrenheit(plant.trends), (plant.lab * 1e4).add_suffix(" [ppmw]")
    )
    np.testing.assert_allclose(new.readings.values, plant.trends)
    np.testing.assert_allclose(new.lab.values, plant.lab["C4"])
    ppm = plant.lab.add_suffix(" [ppm]")
    for process, lab in [(plant.trends, ppm), (plant.trends.join(ppm), None)]:
        with pytest.raises(SoftSensorError, match=r"'ppm'.*'wt%'"):
            plant.read_new(record, process, lab)


@pytest.mark.parametrize("marker", [-200, -99.9, 9999, 32767])
@pytest.mark.parametrize("form", ["wide", "long", "files"])
def test_a_marker_that_many_tags_share(plant, marker, form):
    for at in range(3):
        plant.trends.iloc[20 + at : 30 : at + 1, at] = np.nan
    marked = plant.trends.fillna(marker)
    forms = {
        "wide": lambda: marked,
        "long": lambda: marked.melt(var_name="Tag", value_name="Value", ignore_index=False),
        "files": lambda: [plant.save(f"{tag}.csv", marked[[tag]]) for tag in marked],
    }
    record = plant.load(forms[form]())
    plant.check(record)
    new = plant.read_new(record, marked[18:23])
    np.testing.assert_array_equal(new.readings.values, plant.trends[18:23])
    assert np.isnan(as_readings([marker], record.file_options, ["TI101"])).all()
    plant.check(plant.load(marked, sentinels="none"), marked)


def test_real_values_are_no_markers(plant):
    random = np.random.default_rng(1)
    plant.trends["Draught"] = random.normal(-200, 3, 300).round()
    plant.trends[["Valve A", "Valve B", "Valve C"]] = np.where(
        random.random((300, 3)) < 0.1, 100, random.normal(10, 1, (300, 3)).round(2)
    )
    plant.trends[["Direction A", "Direction B", "Direction C"]] = random.choice([-1, 1], (300, 3))
    plant.trends.iloc[40:45, :3] = np.nan
    record = plant.load(plant.trends.fillna(-200))
    plant.check(record)
    assert as_readings([-200], record.file_options, ["Draught"]) == -200


@pytest.mark.parametrize("decimal", [".", ","])
def test_a_stream_reads_a_value_as_a_file_does(plant, decimal):
    trends = plant.trends.rename(columns={"TI101": "P [W]"}).assign(Pump=[0, 1] * 150)
    record = plant.load(trends.to_csv(sep=";", decimal=decimal))
    cells = {
        "12,5": 12.5,
        "1 234.5": 1234.5,
        "1,234": 1234 if decimal == "." else 1.234,
        "(3.5)": -3.5,
        "7.3 H": 7.3,
        "<40": 40,
        "1.02 kW": 1020,
        "3 Bad": np.nan,
        "Off": np.nan,
        "": np.nan,
    }
    table = trends.astype(object)
    table.iloc[: len(cells), 0], table.iloc[:2, 3] = list(cells), ["On", "closed"]
    table = table.map(
        lambda cell: cell if isinstance(cell, str) else str(cell).replace(".", decimal)
    )
    from_file = plant.read_new(record, plant.save("new.csv", table, sep=";")).readings.values
    rows = [as_readings(row, record.file_options, tuple(trends)) for row in table.to_numpy()]
    np.testing.assert_allclose(rows, from_file)
    np.testing.assert_allclose(from_file[: len(cells), 0], list(cells.values()))
    assert from_file[:2, 3].tolist() == [1, 0]


def test_a_streamed_result_below_a_limit_is_read_as_in_a_file(plant):
    lab = plant.lab.astype(object)
    lab.iloc[:2, 0] = ["<0.5", "<4"]
    record = plant.load(lab=lab, typos="keep")
    streamed = as_readings(["<0.5", "<4"], record.file_options)
    np.testing.assert_array_equal(streamed, record.lab.values[:2])
    assert streamed[0] == 0.25 and 3 < streamed[1] < 4


@settings(max_examples=200)
@given(
    st.floats(allow_nan=False, allow_infinity=False), st.text("0123456789.,-e( )<*Hk/", max_size=8)
)
def test_any_number_reads_back_and_no_text_raises(number, junk):
    assert parse(repr(number), ".").number == number
    assert parse(repr(number).replace(".", ","), ",").number == number
    assert isinstance(parse(junk, ".").number, float)


@pytest.mark.parametrize(
    ("zone", "start"), [("America/Santiago", "2024-04-06"), ("Europe/Berlin", "1995-09-23")]
)
def test_summer_time_ends_anywhere(make_plant, zone, start):
    plant = make_plant(start=start, zone=zone)
    trends, lab = plant.trends.tz_localize(None), plant.lab.tz_localize(None)
    plant.check(plant.load(trends, lab), trends, lab)
    plant.check(plant.load(trends, lab, timezone=zone))
    assert trends.index.has_duplicates
