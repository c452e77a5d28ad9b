"""Lab records mean what they say, in training and in new files for a sensor."""

import numpy as np
import pandas as pd
import pytest

from softsensor.data.clock import DAY, HOUR
from softsensor.errors import SoftSensorError


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("Status", "Approved", "Not valid"),
        ("Sample State", "Out of spec", "QC_REJECTED"),
        ("Status", "A", "X"),
        ("Valid", "Yes", "No"),
        ("Is valid", 1, 0),
        ("Cancelled", False, True),
        ("Rejected?", "", "x"),
        ("Comment", "repeat of a rejected sample", "Bottle leaked, do not use"),
        ("Outcome", "Fail", "Voided"),
        ("Vermerk", "", "ungültig"),
    ],
)
def test_results_that_are_not_valid_are_left_out(plant, column, good, bad):
    wrong = plant.lab[::5].assign(C4=99, **{column: bad})
    lab = pd.concat([wrong, plant.lab.assign(**{column: good})])
    record = plant.load(lab=lab)
    plant.check(record)
    np.testing.assert_array_equal(
        plant.read_new(record, plant.trends, lab).lab.values, plant.lab["C4"]
    )


@pytest.mark.parametrize(("column", "bad"), [("C4 Status", "Rejected"), ("Valid", "No")])
def test_so_are_those_in_the_file_of_readings(plant, column, bad):
    lab = plant.lab.assign(**{column: np.where(np.arange(48) % 7, "Yes", bad)})
    process = plant.trends.join(lab).assign(**{"Pump Status": "Error"})
    record = plant.load(process, False)
    expected = plant.lab["C4"][lab[column] == "Yes"].tolist()
    assert (
        record.lab.values.tolist()
        == plant.read_new(record, process).lab.values.tolist()
        == expected
    )


def test_spellings_of_one_sample_point(plant):
    plant.check(plant.load(lab=plant.lab.assign(Point=["Dryer", "dryer.", "DRYER "] * 16)))


def test_a_status_in_unknown_words_that_sets_results_apart_is_named(plant):
    lab = pd.concat(
        [plant.lab.assign(Status="hyvä"), plant.lab[::3].assign(C4=99, Status="hylätty")]
    )
    with pytest.raises(SoftSensorError, match="'Status' tells them apart"):
        plant.load(lab=lab)


def test_another_analysis_status_and_a_specification_reject_nothing(plant):
    more = {"Density": 0.8, "Density Status": "Rejected", "Spec check": "Rejected"}
    plant.check(plant.load(lab=plant.lab.assign(**more)))


def test_a_limit_far_from_zero_is_not_halved(plant):
    lab = (plant.lab + 40).astype(object)
    lab.iloc[0] = "<43"
    record = plant.load(lab=lab)
    assert 42 < record.lab.values[0] < 43
    assert plant.read_new(record, plant.trends, lab[:1]).lab.values.tolist() == [
        record.lab.values[0]
    ]


@pytest.mark.parametrize("name", ["Sample Received", "Date logged", "Probeneingang"])
@pytest.mark.parametrize("sampled", ["Sampled", "Time"])
def test_the_sample_time_goes_before_the_received_time(plant, name, sampled):
    lab = plant.lab.rename_axis(sampled).reset_index()
    lab.insert(0, name, lab[sampled] + pd.Timedelta("25min"))
    plant.check(plant.load(lab=lab.to_csv(index=False)))


def test_a_date_alone_does_not_shorten_the_delay(make_plant):
    plant = make_plant(rows=3000, start="2024-05-13")
    daily = plant.lab[plant.lab.index.hour == 0]
    record = plant.load(lab=daily.to_csv(date_format="%F"))
    for lab in (
        record.lab,
        plant.read_new(record, plant.trends, plant.save("new.csv", daily[:1])).lab,
    ):
        assert set(lab.known - lab.sampled) == {DAY + HOUR}
    at_midnight = plant.load(lab=daily.to_csv(date_format="%F %R")).lab
    assert set(at_midnight.known - at_midnight.sampled) == {HOUR}
    dates = (plant.lab.index + pd.Timedelta("3h")).normalize()
    lab = plant.load(lab=plant.lab.assign(Reported=dates.date), lab_delay=None).lab
    assert lab.known.tolist() == [date.value + DAY for date in dates]


@pytest.mark.parametrize(("apart", "offset"), [("0min", 0.3), ("0min", 9), ("10min", 9)])
@pytest.mark.parametrize("labels", [("Top", "Bottom"), (1, 2)])
def test_sample_points_under_any_heading_are_refused(plant, apart, offset, labels):
    other = (plant.lab + offset).shift(freq=apart).assign(Where=labels[1])
    lab = pd.concat([plant.lab.assign(Where=labels[0]), other]).sort_index()
    with pytest.raises(SoftSensorError, match="'Where' tells them apart"):
        plant.load(lab=lab)
    plant.check(plant.load(lab=lab, lab_where=f"Where={labels[0]}"))
    assert plant.load(lab=lab, lab_where="Where=*").lab.values.max() > plant.lab["C4"].max()


def test_sheets_are_sample_points_only_if_they_overlap(plant):
    def workbook(**sheets):
        with pd.ExcelWriter(plant.folder / "lab.xlsx") as book:
            for name, rows in sheets.items():
                rows.to_excel(book, sheet_name=name)
        return plant.folder / "lab.xlsx"

    plant.check(plant.load(lab=workbook(Friday=plant.lab[:24], Saturday=plant.lab[24:])))
    points = workbook(Top=plant.lab, Bottom=plant.lab * 3)
    with pytest.raises(SoftSensorError, match=r"sheet Bottom.*lab_sheet"):
        plant.load(lab=points)
    plant.check(plant.load(lab=points, lab_sheet="Top"))


def test_a_time_of_day_that_is_not_read_is_named(plant):
    hours = [f"{hour} o'clock" for hour in plant.lab.index.hour]
    lab = pd.concat([plant.lab, plant.lab.shift(freq="2D")]).rename_axis("Date")
    with pytest.raises(SoftSensorError, match="'Time' tells them apart"):
        plant.load(lab=lab.assign(Time=hours * 2).to_csv(date_format="%F"))


@pytest.mark.parametrize("seed", range(5))
def test_replicates_grades_flags_and_chance_labels_are_one_stream(make_plant, seed):
    plant, random = make_plant(seed), np.random.default_rng(seed + 100)
    error = random.normal(0, 0.1, (48, 1))
    pairs = [(plant.lab + error).assign(Cup="a"), (plant.lab - error).assign(Cup="b")]
    plant.check(plant.load(lab=pd.concat(pairs)))
    labels = {
        "Check": np.where(plant.lab["C4"] > 5, "High", "Low"),
        "Taken in": random.choice(["glass", "steel", "bag"], 48),
        "Colour": (plant.lab["C4"] + random.normal(0, 0.3, 48)).round().astype(int),
    }
    plant.check(plant.load(lab=plant.lab.assign(**labels)))
    grade = np.arange(48) // 6 % 2
    plant.lab["C4"] += 20 * grade
    plant.check(plant.load(lab=plant.lab.assign(Product=np.array(["PP1", "PP2"])[grade])))


@pytest.mark.parametrize("ids", [[f"Tab {n}" for n in range(48)], range(7001, 7049)])
@pytest.mark.parametrize("dated", [False, True])
def test_results_find_their_rows_by_a_sample_id(plant, ids, dated):
    process = plant.trends[:48].assign(**{"Sample ID": ids}).to_csv(index=dated)
    lab = plant.lab.assign(**{"Sample ID": ids})[3:].sample(frac=1, random_state=0)
    record = plant.load(process, lab.to_csv(index=False), lab_delay=None)
    again = plant.read_new(record, plant.folder / "trends.csv", plant.folder / "lab.csv").lab
    for found in (record.lab, again):
        assert found.sampled.tolist() == record.readings.times[3:].tolist()
        assert found.values.tolist() == plant.lab["C4"][3:].tolist()
    with pytest.raises(SoftSensorError, match="share no 'Sample ID'"):
        plant.load(process, lab.assign(**{"Sample ID": range(900, 945)}).to_csv(index=False))


def test_a_long_table_with_no_header_or_any_name_for_its_values(plant):
    def rows(analysis, values):
        cells = {"Code": 40, "Test": analysis, "Unit": "g/L", "Conc": values, "Error": values / 20}
        return pd.DataFrame(cells)

    lab = pd.concat([rows("Ash", plant.lab["C4"] * 0 + 1.5), rows("C4", plant.lab["C4"])])
    plant.check(plant.load(lab=lab.sort_index().to_csv(header=False, sep="\t")))
    plant.check(plant.load(lab=lab))
    plant.check(plant.load(lab=plant.lab.to_csv(header=False)))
