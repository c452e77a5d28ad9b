"""A table written in any supported form reads back the same."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError
from softsensor.io import continuous
from softsensor.io.tables import text
from softsensor.io.values import numbers

DATES = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.%f",
    "%Y/%m/%d %H:%M",
    "%d.%m.%Y %H:%M",
    "%d.%m.%y %H:%M:%S",
    "%d/%m/%Y %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%-m/%-d/%y %-I:%M %p",
    "%d-%b-%y %H:%M:%S",
    "%d%b%Y:%H:%M:%S",
    "%B %d, %Y %H:%M",
    "%a, %d %b %Y %H:%M:%S",
    "%a %b %d %H:%M:%S %Y",
    "%H:%M %d/%m/%Y",
    "%d.%m.%Y %H.%M.%S",
    "%d/%m/%Y %Hh%M",
    "%Y%m%dT%H%M%S",
    "%Y%m%d%H%M%S",
    "%Y%m%d %H:%M",
]
MARKS = [(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), ("|", "."), (",", ",")]


@settings(max_examples=120)
@given(
    seed=st.integers(0, 99),
    scale=st.sampled_from([1, 1000]),
    date=st.sampled_from(DATES),
    marks=st.sampled_from(MARKS),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    flaws=st.sets(
        st.sampled_from(
            ["title", "units", "footer", "long", "reversed", "repeats", "index", "words", "large"]
        )
    ),
)
def test_any_text_form_reads_back_the_same(
    make_plant, seed, scale, date, marks, encoding, line_end, flaws
):
    plant = make_plant(seed, scale=scale)
    separator, decimal = marks
    if "words" in flaws:
        plant.trends.iloc[3::17, 1] = np.nan
    table = plant.trends.reset_index()
    table["Time"] = table["Time"].dt.strftime(date)
    if "repeats" in flaws:
        table = pd.concat([table, table[40:50]])
    if "reversed" in flaws:
        table = table[::-1]
    if "long" in flaws:
        table = table.melt("Time", var_name="Tag", value_name="Value")
    header, *lines = table.to_csv(
        sep=separator, decimal=decimal, index="index" in flaws, na_rep="I/O Timeout"
    ).splitlines()
    if "units" in flaws and "long" not in flaws:
        lines.insert(0, separator.join([""] * (1 + ("index" in flaws)) + ["°C", "m³/h", "bar"]))
    top = ["Kolonne Süd", f"Exported{separator}2024-05-01", ""] if "title" in flaws else []
    bottom = ["", f"Total{separator}12"] if "footer" in flaws else []
    content = line_end.join([*top, header, *lines, *bottom]).encode(encoding)
    with (
        patch.object(text, "TOP_BYTES", 4096 if "large" in flaws else 2**20),
        patch.object(numbers, "_BLOCK", 1),
    ):
        record = plant.load(content)
    plant.check(record)
    if "units" in flaws and "long" not in flaws:
        assert record.units == {"TI101": "°C", "FI102": "m³/h", "PI103": "bar"}


def test_a_late_status_word_in_a_large_file(make_plant):
    plant = make_plant(rows=60_000)
    plant.trends.iloc[-500, 0] = np.nan
    with patch.object(numbers, "_BLOCK", 1):
        record = plant.load(plant.trends.to_csv(na_rep="Bad"))
    np.testing.assert_array_equal(record.readings.values, plant.trends)
    assert "Status words, read as missing: 1 (such as 'Bad')." in record.notes


def test_a_workbook_with_several_sheets(plant):
    path = plant.folder / "book.xlsx"
    table = plant.trends.reset_index(drop=True).astype(object)
    table.insert(0, "Date", plant.trends.index.date)
    table.insert(1, "Time", plant.trends.index.time)
    table.iloc[5, 2], plant.trends.iloc[5, 0] = "Bad", np.nan
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["exported by hand"]}).to_excel(book, sheet_name="About")
        table[:200].to_excel(book, sheet_name="March", index=False, startrow=2, startcol=1)
        table[200:].to_excel(book, sheet_name="April", index=False, startrow=2, startcol=1)
        plant.lab.to_excel(book, sheet_name="Lab")
    plant.check(plant.load(path, path))
    with pytest.raises(SoftSensorError, match="Unknown sheet 'May'"):
        plant.load(path, path, sheet="May")


def test_parquet_and_frames(plant):
    plant.trends.to_parquet(plant.folder / "trends.parquet")
    plant.check(plant.load(plant.folder / "trends.parquet"))
    options = DataOptions(target="C4", lab_delay=pd.Timedelta(hours=1))
    plant.check(continuous.load(options, plant.trends, plant.lab["C4"]))
    plant.check(continuous.load(options, plant.trends.reset_index(), plant.lab.reset_index()))
    plant.check(continuous.load(options, plant.trends.join(plant.lab).astype(object)))


def test_many_files_by_period_or_by_tag(plant):
    plant.save("part2.csv", plant.trends[:160])
    plant.save("part10.csv", plant.trends.iloc[150:, ::-1].rename(columns=str.lower))
    plant.check(plant.load(plant.folder / "part*.csv"))
    paths = [plant.save(f"{tag}.csv", plant.trends[tag].to_frame("Value")) for tag in plant.trends]
    plant.check(plant.load(paths))


def test_daily_files_share_one_date_order(make_plant):
    plant = make_plant(start="2024-04-01")
    days = plant.trends.groupby(plant.trends.index.day)
    paths = [plant.save(f"{day}.csv", rows, date_format="%d/%m/%Y %H:%M") for day, rows in days]
    plant.check(plant.load(paths, plant.lab.to_csv(date_format="%m/%d/%Y %H:%M")))


def test_a_time_column_for_each_tag(plant):
    pairs = [plant.trends[[tag]].reset_index() for tag in plant.trends]
    plant.check(plant.load(pd.concat(pairs, axis=1).to_csv(index=False)))


@pytest.mark.parametrize(
    "columns",
    [
        lambda t: {"Date": t.strftime("%d.%m.%Y"), "Time": t.strftime("%H:%M")},
        lambda t: {"Time": t.strftime("%I:%M %p"), "Date": t.strftime("%Y-%m-%d 00:00:00")},
        lambda t: {"Date": t.strftime("%Y%m%d"), "Time": t.strftime("%H:%M:%S")},
        lambda t: {"Time": ((t - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)).round(7)},
        lambda t: {
            "Year": t.year,
            "Month": t.month,
            "Day": t.day,
            "Hour": t.hour,
            "Minute": t.minute,
        },
    ],
)
def test_times_in_other_columns(plant, columns):
    table = pd.concat(
        [pd.DataFrame(columns(plant.trends.index), plant.trends.index), plant.trends], axis=1
    )
    plant.check(plant.load(table.to_csv(index=False)))


def test_columns_aligned_with_spaces(plant):
    rows = [f"{time}   {a:9} {b:9} {c:9}" for time, a, b, c in plant.trends.itertuples()]
    plant.check(plant.load("\n".join(["Time  TI101 FI102 PI103", *rows])))
    plant.check(plant.load("\n".join(["Date Time TI101 FI102 PI103", *rows])))


def test_rows_of_names_descriptions_and_units(plant):
    top = "Tag,TI101,FI102,PI103\nDescription,Top tray,Feed flow,Top pressure\nUnit,C,t/h,bar\n"
    record = plant.load(top + "Minimum,0,0,0\n" + plant.trends.to_csv(header=False))
    plant.check(record)
    assert (record.units["TI101"], record.descriptions["FI102"]) == ("C", "Feed flow")


@pytest.mark.parametrize(
    "name", ["101.10", "% Silica (lab)", "^C.*$", "Viscosité", "a,b", "Quality"]
)
def test_any_name_can_be_the_target(plant, name):
    lab = plant.lab.rename(columns={"C4": name})
    plant.check(plant.load(lab=lab, target=name))
    plant.check(plant.load(plant.trends.join(lab), False, target=name))


def test_no_time_column(plant):
    table = plant.trends.join(plant.lab).reset_index(drop=True)
    for content in (table.to_csv(), table.to_csv(index=False) + "\nTotal,1,2,3\n"):
        record = plant.load(content, False, lab_delay=3)
        assert record.readings.times.tolist() == list(range(300))
        assert record.readings.tags == tuple(plant.trends) and not record.readings.clock.dated
        assert record.lab.known.tolist() == list(range(9, 297, 6))
    halves = [plant.save(f"{at}.csv", table[at : at + 150], index=False) for at in (0, 150)]
    np.testing.assert_array_equal(
        plant.load(halves, False, lab_delay=0).readings.values, plant.trends
    )
    by_row = plant.load(table.drop(columns="C4"), table[["C4"]].dropna(), lab_delay=0)
    assert by_row.lab.sampled.tolist() == list(range(6, 294, 6))


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("1,234.5", 1234.5),
        ("1 234.5", 1234.5),
        ("1'234.5", 1234.5),
        ("1,234", 1234),
        ("12,5", 12.5),
        ("−3.5", -3.5),
        ("(3.5)", -3.5),
        ("3.5-", -3.5),
        ("１２.５", 12.5),
        ("<0.05", 0.05),
        ("7.3 H", 7.3),
        ("7.3*", 7.3),
        ("7.3 (L)", 7.3),
        ("3.4E+38", np.nan),
        ("-inf", np.nan),
        ("-9999", np.nan),
        ("3 Bad", np.nan),
        ("1.2.3", np.nan),
    ],
)
def test_the_spellings_of_a_number(plant, cell, value):
    table = plant.trends.astype(object)
    table.iloc[7, 0], plant.trends.iloc[7, 0] = cell, value
    plant.check(plant.load(table))


def test_units_in_cells_states_and_text(plant):
    table = plant.trends.assign(Pump=["On", "Off"] * 150, Grade="A1", Comment=[3] + [""] * 299)
    table["TI101"] = table["TI101"].astype(str) + " °C"
    plant.check(plant.load(table), plant.trends.assign(Pump=[1, 0] * 150))


def test_named_sentinels(plant):
    table = plant.trends.copy()
    table.iloc[9, 1], plant.trends.iloc[9, 1] = 0, np.nan
    plant.check(plant.load(table, sentinels=0))


@pytest.mark.parametrize(
    ("good", "bad"), [("Good", "Bad"), ("Good", "Comm Loss"), (192, 0), (0, 2**31), (1, 2)]
)
def test_bad_quality_is_missing(plant, good, bad):
    long = plant.trends.reset_index().melt("Time", var_name="TagName", value_name="Value")
    long["Quality"] = [bad if row == 310 else good for row in range(900)]
    plant.trends.iloc[10, 1] = np.nan
    plant.check(plant.load(long.to_csv(index=False)))


def test_a_quality_column_beside_each_tag(plant):
    table = plant.trends.copy()
    table.insert(1, "TI101 Quality", [192] * 299 + [0])
    table.insert(3, "FI102.Status", ["Bad"] + ["Good"] * 299)
    plant.trends.iloc[-1, 0] = plant.trends.iloc[0, 1] = np.nan
    plant.check(plant.load(table))


def test_a_mistyped_year_is_left_out(plant):
    record = plant.load(plant.trends.to_csv().replace("2024-03-29 05:10", "2042-03-29 05:10"))
    plant.check(record, plant.trends.drop(pd.Timestamp("2024-03-29 05:10")))
    assert any("2042-03-29" in note for note in record.notes)


def test_a_name_alone_does_not_decide_what_a_column_is(plant):
    plant.trends.columns = ["NO", "Charge", "Time (h)"]
    plant.check(plant.load(plant.trends.assign(Counter=range(300))))
    undated = plant.load(plant.trends.join(plant.lab).to_csv(index=False), False, lab_delay=0)
    np.testing.assert_array_equal(undated.readings.values, plant.trends)
    graded = plant.trends[["NO"]].assign(Grade=["A"] * 150 + ["B"] * 150)
    plant.check(plant.load(graded), plant.trends[["NO"]])


def test_two_units_with_the_same_tags_are_not_averaged(plant):
    paths = [plant.save("a.csv", plant.trends), plant.save("b.csv", plant.trends + 1)]
    with pytest.raises(SoftSensorError, match="unlike values for the same tags"):
        plant.load(paths)
