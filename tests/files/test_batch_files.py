import numpy as np
import pandas as pd
import pytest

from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError
from softsensor.io import batch
from softsensor.io import for_prediction as new


@pytest.fixture
def trends():
    random = np.random.default_rng(0)
    frames = [
        pd.DataFrame(
            {
                "Time": pd.date_range(f"2024-05-{13 + at}", periods=20 + at, freq="min"),
                "Batch": 101 + at,
                "Phase": ["mix"] * 8 + ["heat"] * (12 + at),
                "Temp": random.normal(60, 3, 20 + at).round(2),
                "Speed": random.normal(900, 9, 20 + at).round(2),
            }
        )
        for at in range(7)
    ]
    return pd.concat(frames, ignore_index=True)


@pytest.fixture
def quality():
    return pd.DataFrame(
        {"Batch": range(101, 108), "Viscosity": np.arange(7) + 0.5, "pH": np.arange(7) / 8}
    )


@pytest.fixture
def load(plant):
    def load(trends, quality=None, **keys):
        process = trends if isinstance(trends, list) else plant.save("t.csv", trends, index=False)
        lab = None if quality is None else plant.save("q.csv", quality, index=False)
        return batch.load(DataOptions(process=process, lab=lab, target="Viscosity", **keys))

    return load


def check(batches, trends, step=60):
    assert batches.tags == ("Temp", "Speed")
    assert [one.quality for one in batches.batches] == (np.arange(7) + 0.5).tolist()
    for one, (_, rows) in zip(batches.batches, trends.groupby("Batch"), strict=True):
        np.testing.assert_array_equal(one.values, rows[["Temp", "Speed"]])
        assert one.times.tolist() == list(range(0, step * len(rows), step))
        assert one.phases.tolist() == rows["Phase"].tolist()


def test_one_file_with_a_numeric_batch_column(load, trends, quality):
    batches = load(trends, quality, batch_id="Batch")
    check(batches, trends)
    assert batches.conditions == () and batches.batches[0].name == "101"
    check(load(trends.sample(frac=1, random_state=0), quality[::-1]), trends)


def test_elapsed_times_no_times_and_long_form(load, trends, quality):
    minutes = trends.groupby("Batch").cumcount()
    check(load(trends.drop(columns="Time").assign(**{"Time (min)": minutes}), quality), trends)
    check(load(trends.assign(Time=[f"0:{m:02}:00" for m in minutes]), quality), trends)
    check(load(trends.drop(columns="Time"), quality), trends, step=1)
    long = trends.melt(["Time", "Batch", "Phase"], var_name="Tag", value_name="Value")
    check(load(long, quality), trends)


@pytest.mark.parametrize("name", ["{}.csv", "batch_{:05}.csv"])
def test_one_file_a_batch(plant, load, trends, quality, name):
    paths = [
        plant.save(name.format(number), rows.drop(columns="Batch"), index=False)
        for number, rows in trends.groupby("Batch")
    ]
    check(load(paths, quality), trends)
    check(load(paths, quality.rename(columns={"Batch": "Order"}), batch_id="Order"), trends)


def test_conditions_are_inputs_only_when_named(load, trends, quality):
    for files in ([trends, quality], [trends.merge(quality)]):
        check(load(*files), trends)
        batches = load(*files, conditions="pH")
        check(batches, trends)
        assert [one.conditions.tolist() for one in batches.batches] == [[at / 8] for at in range(7)]
        with pytest.raises(SoftSensorError, match="Unknown condition"):
            load(*files, conditions="Viscosity")


def test_pending_repeated_and_unmatched_results(load, trends, quality):
    extra = pd.DataFrame({"Batch": [102, 999], "Viscosity": [2.5, 1.0]})
    results = pd.concat([quality, extra]).astype({"Viscosity": object})
    results.iloc[0, 1] = "pending"
    batches = load(trends, results)
    np.testing.assert_array_equal([one.quality for one in batches.batches[:2]], [np.nan, 2.0])
    assert any("'999'" in note for note in batches.notes)


def test_campaigns(load, trends, quality):
    seasons = ["spring"] * 5 + ["summer"] * 2
    batches = load(trends, quality.assign(Season=seasons), campaign="Season")
    assert [one.campaign for one in batches.batches] == seasons
    with pytest.raises(SoftSensorError, match="Unknown campaign"):
        load(trends, quality, campaign="Season")


def test_bad_batches_get_their_cause(load, trends, quality):
    again = trends.replace({"Batch": {107: 101}})
    elapsed = again.assign(Time=trends.groupby("Batch").cumcount())
    for repeated in (again, elapsed, again.drop(columns="Time")):
        with pytest.raises(SoftSensorError, match="'101' is repeated"):
            load(repeated, quality)
    with pytest.raises(SoftSensorError, match="single batch"):
        load(trends[:20], quality)
    with pytest.raises(SoftSensorError, match="batch_id"):
        load(trends.drop(columns="Batch"), quality)
    with pytest.raises(SoftSensorError, match="share no batch"):
        load(trends, quality.assign(Batch=range(7)))
    with pytest.raises(SoftSensorError, match="Too few"):
        load(trends, quality[:3])


def test_a_running_batch_for_a_saved_sensor(load, trends, quality):
    trained = load(
        trends.rename(columns={"Batch": "Job"}), quality, batch_id="Job", conditions="pH"
    )
    sensor = {
        key: getattr(trained, key) for key in ("tags", "conditions", "target", "file_options")
    }
    running = trends[:5].rename(columns={"Batch": "Job"}).iloc[:, ::-1].assign(Extra=1)
    (one,) = new.read_batches(running, quality[["Batch", "pH"]], **sensor).batches
    assert (one.name, one.conditions.tolist(), np.isnan(one.quality)) == ("101", [0], True)
    np.testing.assert_array_equal(one.values, trends[["Temp", "Speed"]][:5])
    with pytest.raises(SoftSensorError, match="'pH', which is missing"):
        new.read_batches(running, **sensor)
    with pytest.raises(SoftSensorError, match="'Temp', which is missing"):
        new.read_batches(running.drop(columns="Temp"), quality, **sensor)


def test_spellings_of_one_name_and_a_mistyped_year(load, trends, quality):
    written = pd.concat([trends, trends[:1].assign(Time=pd.Timestamp("2042-05-13"))])
    written = written.astype({"Batch": object})
    written.iloc[3, 1:3] = "101.0", "MIX."
    check(load(written, quality.assign(Batch=[f"{n:.2E}" for n in quality["Batch"]])), trends)


def test_rejected_results_and_sample_points(load, trends, quality):
    wrong = quality.assign(Viscosity=quality["Viscosity"] * 9)
    check(load(trends, pd.concat([wrong.assign(Valid="N"), quality.assign(Valid="Y")])), trends)
    check(load(trends, pd.concat([quality, wrong.assign(Note="Result cancelled")])), trends)
    both = pd.concat([quality.assign(From="Tank"), wrong.assign(From="Drum")])
    with pytest.raises(SoftSensorError, match="'From' tells them apart"):
        load(trends, both)
    check(load(trends, both, lab_where="From=Tank"), trends)


def test_of_samples_that_follow_a_batch_the_last_counts(load, trends, quality):
    ends = trends.groupby("Batch")["Time"].max().to_numpy()
    early = quality.assign(Viscosity=0.1, Time=ends - np.timedelta64(10, "m"))
    check(load(trends, pd.concat([quality.assign(Time=ends), early])), trends)


def test_lab_values_among_the_trends_are_no_inputs(load, trends, quality):
    number = trends["Batch"] - 101
    last = number != number.shift(-1)
    density = pd.Series(np.random.default_rng(0).normal(size=8))
    lab_values = {
        "copy": number + 0.5,
        "once": number.map(density).where(last),
        "held": (number + last).map(density),
    }
    check(load(trends.assign(**lab_values), quality), trends)
    recipe = trends.assign(Setting=number % 2, Dose=number.map(density))
    assert load(recipe, quality).tags == ("Temp", "Speed", "Setting")
    assert load(recipe, quality, conditions="Dose").conditions == ("Dose",)


def test_a_batch_that_pauses_is_read_without_the_pause(load, trends, quality):
    paused = trends.copy()
    paused.loc[10:19, "Time"] += pd.Timedelta("3h")
    trained = load(paused, quality)
    check(trained, trends)
    keys = ("tags", "conditions", "target", "file_options")
    (one,) = new.read_batches(paused[:20], **{key: getattr(trained, key) for key in keys}).batches
    assert one.times.tolist() == trained.batches[0].times.tolist()


@pytest.mark.parametrize(("cell", "value"), [("n/a", np.nan), ("failed", np.nan), ("0.5*", 0.5)])
def test_an_odd_first_result_is_no_unit(load, trends, quality, cell, value):
    trends, quality = (
        each.assign(Batch="R" + each["Batch"].astype(str)) for each in (trends, quality)
    )
    batches = load(trends, quality[["Batch"]].assign(Viscosity=[cell, *quality["Viscosity"][1:]]))
    assert batches.target.unit == ""
    np.testing.assert_array_equal([one.quality for one in batches.batches[:2]], [value, 1.5])
