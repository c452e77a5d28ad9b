"""The forms in which a plant's files say what is being made."""

import numpy as np
import pandas as pd
import pytest

from softsensor.data.grades import grade_key, grade_name
from softsensor.data.options import DataOptions
from softsensor.data.simulated.reactor import TAGS, reactor
from softsensor.errors import SoftSensorError
from softsensor.io.continuous import load
from softsensor.report.inspection import inspect_files

READINGS, LAB = reactor(rows=900, campaign=100, every=12)
MADE = READINGS["Product"]
CHANGES = MADE.shift() != MADE
CODES = {"Film": 10, "Pipe": 20, "Fibre": 35}


def options(folder, lab=LAB, grade="Product", **tables):
    for name, table in (tables | {"lab": lab}).items():
        table.to_csv(folder / f"{name}.csv", index=False)
    process = [folder / f"{name}.csv" for name in tables]
    return DataOptions(process=process, lab=folder / "lab.csv", lab_delay="1h", grade=grade)


def long(table):
    return table.melt("Time", var_name="Tag", value_name="Value").dropna().sort_values("Time")


def with_own_times():
    pairs = [READINGS[["Time", tag]] for tag in TAGS]
    return pd.concat(
        [*pairs, READINGS[CHANGES][["Time", "Product"]].reset_index(drop=True)], axis=1
    )


SPELLED = MADE.mask(MADE.index % 7 == 3, " " + MADE.str.upper()).mask(
    (MADE.index % 11 == 5) & ~CHANGES, "I/O Timeout"
)
ON_CHANGE = READINGS.assign(Product=MADE.where(CHANGES))
SCHEDULE = READINGS[CHANGES][["Time", "Product"]]
LAYOUTS = {
    "every row": {"process": READINGS},
    "on change": {"process": ON_CHANGE},
    "spellings and status words": {"process": READINGS.assign(Product=SPELLED)},
    "a series of a long file": {"process": long(ON_CHANGE)},
    "a dense series of a long file": {"process": long(READINGS)},
    "a column of a long file": {
        "process": READINGS.melt(["Time", "Product"], var_name="Tag", value_name="Value")
    },
    "a schedule": {
        "process": READINGS.drop(columns="Product"),
        "schedule": SCHEDULE.assign(Time=SCHEDULE["Time"] - pd.Timedelta("3min")),
    },
    "a file for the tag": {
        "process": READINGS.drop(columns="Product"),
        "Product": SCHEDULE.rename(columns={"Product": "Value"}),
    },
    "a time for each tag": {"process": with_own_times()},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_each_row_its_grade(tmp_path, layout):
    readings = load(options(tmp_path, **LAYOUTS[layout])).readings
    assert readings.grades.tolist() == MADE.tolist()
    assert sorted(readings.tags) == sorted(TAGS)
    assert np.array_equal(readings.values, READINGS[list(readings.tags)].to_numpy())


@pytest.mark.parametrize("shape", [lambda table: table, long])
def test_numbers_name_grades_and_interpolation_makes_none(tmp_path, shape):
    codes = MADE.map(CODES).astype(float)
    blurred = codes.copy()
    blurred[np.flatnonzero(CHANGES)[1:] - 1] = 12.37 + np.arange(CHANGES.sum() - 1)
    readings = load(options(tmp_path, process=shape(READINGS.assign(Product=blurred)))).readings
    assert readings.grades.tolist() == [f"{code:.0f}" for code in codes]
    assert "Product" not in readings.tags


def test_the_labs_grade_holds_from_the_row_of_its_sample(tmp_path):
    rows = READINGS["Time"].searchsorted(LAB["Sampled"])
    lab = LAB.assign(Product=MADE.map(CODES)[rows].to_numpy())
    lab["Sampled"] += pd.Timedelta("4min")
    record = load(options(tmp_path, lab, process=READINGS.drop(columns="Product")))
    expected = MADE.map(CODES).astype(str).where(MADE.index.isin(rows)).ffill().fillna("")
    assert record.readings.grades.tolist() == expected.tolist()
    assert (record.target.name, len(record.lab)) == ("Viscosity", len(LAB))


def test_results_from_before_any_grade_are_left_out(tmp_path):
    late = READINGS.assign(Product=MADE.mask(MADE.index < 100))
    assert len(load(options(tmp_path, process=late)).lab) == len(LAB) - 8


@pytest.mark.parametrize(
    ("grade", "said"), [("Prodct", "no column of process or lab"), ("level", "too many for grades")]
)
def test_a_wrong_column_is_refused(tmp_path, grade, said):
    with pytest.raises(SoftSensorError, match=said):
        load(options(tmp_path, grade=grade, process=READINGS))


@pytest.mark.parametrize(
    ("tables", "name"),
    [
        ({"process": READINGS.rename(columns={"Product": "Making"})}, "Making"),
        ({"process": READINGS.assign(Product=MADE.map(CODES))}, "Product"),
        ({"process": long(ON_CHANGE)}, "Product"),
        ({"process": READINGS[["Time", *TAGS]], "lab": LAB.assign(Type=[*MADE[12::12]])}, "Type"),
    ],
)
def test_inspect_suggests_the_grade_alone(tmp_path, capsys, tables, name):
    process = tables["process"]
    if "Tag" not in process:
        turns = np.arange(len(process)) // 48
        process = process.assign(Pump=np.where(turns % 2, "On", "Off"), Shift=[*"ABC" * 300])
    inspect_files(options(tmp_path, grade=None, **tables | {"process": process}))
    assert f"to name with grade=: {name!r}.\n" in capsys.readouterr().out


def test_spellings_of_one_name():
    for alike in (["PP-100", "pp 100", "Pp_100", "PP100"], [7, "07", 7.0, "7,0"], ["a", "A "]):
        assert len({grade_key(grade_name(each)) for each in alike}) == 1
    assert grade_name(float(np.float32(2.3))) == "2.3"
    unlike = ["1-10", "11-0", "110", "11", "1.1", "A", "A-", "A+", "100", "0"]
    assert len({*map(grade_key, unlike)}) == len(unlike)
    assert {grade_name(each) for each in (None, np.nan, pd.NA, "Bad", " ", "#N/A")} == {""}
