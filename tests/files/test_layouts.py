"""Values go by their names and series, and only true replicates are averaged."""

import bz2
import gzip
import zipfile
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from softsensor.errors import SoftSensorError
from softsensor.io.tables import text


@pytest.fixture(params=["small", "large"])
def any_size(request):
    with patch.object(text, "TOP_BYTES", 8192 if request.param == "large" else 2**20):
        yield


def melted(trends, **names):
    names = {"var_name": "Tag", "value_name": "Value"} | names
    return trends.reset_index().melt("Time", **names)


@pytest.mark.parametrize(
    ("name", "clock"),
    [
        ("Time", lambda t: t.strftime("%H.%M.%S")),
        ("Time", lambda t: t.strftime("%H.%M")),
        ("Hora", lambda t: t.strftime("%Hh%M")),
        ("Slot", lambda t: t.strftime("%H%M")),
        ("Time", lambda t: t.strftime("%H%M%S")),
        ("Time", lambda t: t.hour * 100 + t.minute),
        ("Hour", lambda t: (t.hour + t.minute / 60).round(6)),
        ("Time", lambda t: t.hour * 60 + t.minute),
    ],
)
def test_a_time_of_day_without_colons(plant, name, clock):
    index = plant.trends.index
    table = plant.trends.reset_index(drop=True)
    table.insert(0, name, clock(index))
    table.insert(0, "Date", index.strftime("%d/%m/%Y"))
    plant.check(plant.load(table.to_csv(index=False, sep=";")))


def test_a_date_with_hours_and_minutes(plant):
    index = plant.trends.index
    table = plant.trends.assign(Hour=index.hour, Minute=index.minute)
    plant.check(plant.load(table.set_axis(index.strftime("%F").rename("Date"))))
    hourly = plant.trends[::6]
    table = hourly.assign(Time=hourly.index.strftime("%I %p"))
    plant.check(plant.load(table.set_axis(hourly.index.strftime("%F").rename("Date"))), hourly)


def test_a_day_of_rows_is_never_averaged(make_plant):
    plant = make_plant(rows=600)
    index = plant.trends.index
    table = plant.trends.set_axis(index.normalize().rename("Date"))
    with pytest.raises(SoftSensorError, match="no time of day"):
        plant.load(table)
    table["Slot"] = index.hour * 100 + index.minute
    with pytest.raises(SoftSensorError, match=r"time=\[Date,Slot\]"):
        plant.load(table)
    plant.check(plant.load(table, time=["Date", "Slot"]))


def test_rows_within_one_minute_are_replicates(plant):
    twice = pd.concat([plant.trends - 1, plant.trends + 1]).sort_index(kind="stable")
    np.testing.assert_allclose(plant.load(twice).readings.values, plant.trends)
    with pytest.raises(SoftSensorError, match="same times more than once"):
        plant.load(pd.concat([plant.trends - 1, plant.trends + 1]))


@pytest.mark.parametrize("keys", [{}, {"tag_column": ["_field", "place"]}])
def test_a_series_named_in_two_columns(make_plant, keys):
    plant = make_plant(rows=800)  # the second place begins below the rows that are sampled
    both = {"top": plant.trends, "bottom": plant.trends + 50}
    long = pd.concat(
        melted(trends, var_name="_field", value_name="_value").assign(site="a", place=place)
        for place, trends in both.items()
    )
    wide = pd.concat([one.add_suffix(f"/{place}") for place, one in both.items()], axis=1)
    plant.check(plant.load(long.to_csv(index=False), **keys), wide)
    with pytest.raises(SoftSensorError, match=r"tag_column=\[_field,place\]"):
        plant.load(long.to_csv(index=False), tag_column="_field")


@pytest.mark.parametrize("units", [("R1", "R2"), (1, 2)])
def test_a_wide_table_of_two_units(plant, units):
    both = dict(zip(units, [plant.trends, plant.trends + 50], strict=True))
    table = pd.concat(one.assign(Unit=unit) for unit, one in both.items()).sort_index(kind="stable")
    with pytest.raises(SoftSensorError, match=r"tag_column=\[Unit\]"):
        plant.load(table)
    wide = {f"{unit}/{tag}": both[unit][tag] for tag in plant.trends for unit in units}
    plant.check(plant.load(table, tag_column="Unit"), pd.DataFrame(wide))


def test_a_long_table_under_any_headings(make_plant):
    plant = make_plant(rows=2100)
    plant.check(
        plant.load(melted(plant.trends, var_name="Kanal", value_name="X").set_index("Time"))
    )


@pytest.mark.parametrize("columns", [("intvalue", "floatvalue"), ("Digital", "Analog")])
def test_a_value_in_either_of_two_columns(plant, columns):
    plant.trends["FI102"] = plant.trends["FI102"].round()
    long = melted(plant.trends).sort_values("Time", kind="stable")
    value, whole = long.pop("Value"), long["Tag"] == "FI102"
    long[columns[0]], long[columns[1]] = value.where(whole), value.where(~whole)
    plant.check(plant.load(long.to_csv(index=False)))


def test_sheets_or_files_that_share_one_tag_are_not_averaged(plant):
    other = (plant.trends + 1).set_axis(["TI101", "A", "B"], axis=1)
    paths = [plant.save("a.csv", plant.trends), plant.save("b.csv", melted(other), index=False)]
    with pytest.raises(SoftSensorError, match=r"TI101.*process or sheet"):
        plant.load(paths)


def test_a_second_header_names_its_own_columns(plant, any_size):
    first, second = plant.trends[:200], plant.trends[200:].iloc[:, ::-1].assign(AI104=1.5)
    events = "\nTime,Event\n2024-03-29 00:00,Started\n\nStatistic,TI101\nMean,100\n"
    content = first[:90].to_csv() + first[90:].to_csv() + "\nExport 2\n" + second.to_csv() + events
    plant.check(plant.load(content), pd.concat([first, second]))


def test_a_second_header_in_a_sheet(plant):
    path = plant.folder / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        plant.trends[:100].to_excel(book)
        plant.trends[100:].iloc[:, ::-1].to_excel(book, startrow=102)
    plant.check(plant.load(path))


@pytest.mark.parametrize(
    ("top", "other"),
    [
        ("Time,TIC,TIC,PI103\n,PV,SP,PV\n,°C,°C,bar", "Time,PI103,TIC,TIC\n,PV,SP,PV\n,bar,°C,°C"),
        ("Time,TIC,,PI103\n,PV,SP,PV\n,°C,°C,bar", "Time,PI103,TIC,\n,PV,SP,PV\n,bar,°C,°C"),
        ("Time,TIC,TIC,PI103\n,PV,SP,PV", "Time,PI103,TIC,TIC\n,PV,SP,PV"),
    ],
)
def test_names_that_repeat_differ_in_a_second_row(plant, top, other):
    paths = [
        plant.save("a.csv", f"{top}\n" + plant.trends[:150].to_csv(header=False)),
        plant.save("b.csv", f"{other}\n" + plant.trends[150:].iloc[:, ::-1].to_csv(header=False)),
    ]
    plant.check(plant.load(paths), plant.trends.set_axis(["TIC PV", "TIC SP", "PI103"], axis=1))


def test_names_that_repeat_differ_in_a_row_above(plant):
    content = ",North,,South\nTime,Temp,Flow,Temp\n" + plant.trends.to_csv(header=False)
    plant.check(
        plant.load(content),
        plant.trends.set_axis(["North Temp", "North Flow", "South Temp"], axis=1),
    )


@pytest.mark.parametrize(
    "under", ["", "Time,Value,Time,Value,Time,Value\n", "n:,300,n:,300,n:,300\n"]
)
def test_a_name_above_its_time_column(plant, under):
    pairs = pd.concat([plant.trends[[tag]].reset_index() for tag in plant.trends], axis=1)
    rows = pairs.to_csv(index=False, header=False)
    plant.check(plant.load("TI101,,FI102,,PI103,\n" + under + rows))


@pytest.mark.parametrize("line", ["Setting {0}: on", "{0},Channel {0},V", "Gain {0},{0}.5"])
@pytest.mark.parametrize("gap", ["", "\n[Data]\n"])
def test_a_header_far_down(plant, line, gap):
    details = "".join(line.format(at) + "\n" for at in range(450)) + gap
    plant.check(plant.load(details + plant.trends.to_csv()))
    plant.check(plant.load(details + plant.trends.to_csv(), header_row=details.count("\n") + 1))


@pytest.mark.parametrize("first", [True, False])
def test_wavenumbers_are_names(plant, first):
    spectra = pd.DataFrame(np.random.default_rng(0).random((60, 12)).round(4))
    spectra.columns = [str(9000 - 7.5 * at) for at in range(12)]
    table = spectra.assign(C4=spectra.sum(axis=1) + np.arange(60) % 7)
    record = plant.load(table.to_csv(index=first), False, lab_delay=0)
    assert record.readings.tags == tuple(spectra)
    np.testing.assert_array_equal(record.readings.values, spectra)


@pytest.mark.parametrize("change", [("\n", ",\n"), ("\n", ",,\n"), ("\n2", "\n,2")])
def test_an_extra_empty_cell_in_each_row(plant, any_size, change):
    header, rows = plant.trends.to_csv().split("\n", 1)
    plant.check(plant.load(header + "\n" + f"\n{rows}".replace(*change).partition("\n")[2]))


def test_inch_marks_are_text(plant, any_size):
    notes = [""] * 300
    notes[250], notes[280], notes[290] = '6" pipe', '"a, b\nand ""c"""', 'valve 2"'
    rows = plant.trends.to_csv(header=False).splitlines()
    lines = [f"{row},{note}\n" for row, note in zip(rows, notes, strict=True)]
    record = plant.load('Time,TI101,Flow 3",PI103,Comment\n' + "".join(lines))
    plant.check(record, plant.trends.rename(columns={"FI102": 'Flow 3"'}))


def test_an_undecodable_byte_names_the_key(plant):
    content = plant.trends.assign(Comment=[""] * 299 + ["größer"]).to_csv().encode("cp1252")
    with patch.object(text, "TOP_BYTES", 4096):
        with pytest.raises(SoftSensorError, match="encoding=cp1252"):
            plant.load(content)
        plant.check(plant.load(content, encoding="cp1252"))


def test_a_given_separator_is_obeyed(plant):
    plant.check(plant.load(plant.trends.to_csv(sep="~") + "End of export\n" * 9, separator="~"))
    with pytest.raises(SoftSensorError, match="separator"):
        plant.load(separator="semicolon")


def test_archives(plant):
    content = plant.trends.to_csv().encode()
    plant.check(plant.load(gzip.compress(content)))
    plant.check(plant.load(bz2.compress(content)))
    with zipfile.ZipFile(path := plant.folder / "tags.zip", "w") as archive:
        for tag in plant.trends:
            archive.writestr(f"export/{tag}.csv", plant.trends[tag].to_frame("Value").to_csv())
    plant.check(plant.load(path), plant.trends.sort_index(axis=1))
    with pytest.raises(SoftSensorError, match="archive"):
        plant.load(gzip.compress(content)[:-99])


def test_parquet_with_an_offset_for_a_zone(make_plant):
    plant = make_plant(zone="+05:30")
    plant.trends.to_parquet(path := plant.folder / "trends.parquet")
    record = plant.load(path)
    plant.check(record)
    assert record.readings.clock.zone == "+05:30"


def test_an_unreadable_old_workbook(plant):
    for content in (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), b"<html><table></table>"):
        with pytest.raises(SoftSensorError, match="save it as xlsx"):
            plant.load(content)


def test_hours_past_24_in_a_workbook(plant):
    table = plant.trends.join(plant.lab).set_axis(pd.Index(np.arange(300) / 144, name="Run"))
    with pd.ExcelWriter(path := plant.folder / "book.xlsx", engine="openpyxl") as book:
        table.to_excel(book)
        for cell in book.sheets["Sheet1"]["A"]:
            cell.number_format = "h:mm"
    readings = plant.load(path, False).readings
    assert readings.times.tolist() == [at * 600 * 10**9 for at in range(300)]


def test_a_column_that_only_counts_time_is_no_tag(plant):
    plant.check(plant.load(plant.trends.assign(Duration=(np.arange(300) / 144).round(8))))
