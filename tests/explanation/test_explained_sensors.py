"""`explain` and `ahead` as a user calls them, on each kind of sensor."""

import pickle
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import softsensor
from scripts import bench_explaining
from softsensor.api.sensor import Sensor
from softsensor.cli.main import run
from softsensor.data.options import DataOptions
from softsensor.data.simulated.coater import coater
from softsensor.data.simulated.examples import coater_tables
from softsensor.data.simulated.fermenter import fermenter
from softsensor.data.simulated.hydrotreater import hydrotreater
from softsensor.data.simulated.reactor import THREE_GRADES, Grade, reactor
from softsensor.errors import SoftSensorError
from softsensor.models.linear.ridge import Ridge
from softsensor.sensor.explanation import continuous
from softsensor.sensor.explanation.sources import SourcePath

NOW, AHEAD = ["prediction", "lower", "upper"], ["ahead", "ahead_lower", "ahead_upper"]
STEP = pd.Timedelta("10min")


def effects(table):
    return table.filter(like="effect:").rename(columns=lambda name: name.removeprefix("effect:"))


def assert_adds_up(table):
    parts = table[["usual", "lab_correction"]].join(effects(table))
    np.testing.assert_allclose(parts.sum(axis=1, skipna=False), table["prediction"], rtol=1e-12)
    assert parts[table["prediction"].isna()].isna().all(axis=None)


def assert_nothing_is_left_to_share_out(core):
    """The effects add up to the model's mean by themselves, before any rounding is mended."""
    model, history = core.model, core.history
    windows = torch.from_numpy(history.windows(np.arange(history.count)[-1000::7]))
    usual, effects_of = continuous._prepare(model, history.window)
    np.testing.assert_allclose(
        usual + effects_of(windows).sum(dim=1), model.predictor(windows)[0], atol=2e-4
    )


def held(rows, count, time=None):
    """The rows, and then the last one's readings again at so many later times."""
    times = rows.index if time is None else pd.Index(rows[time])
    later = times[-1] + (times[-1] - times[-2]) * np.arange(1, count + 1)
    more = rows.iloc[[-1] * count]
    more = (
        more.set_axis(pd.Index(later, name=times.name))
        if time is None
        else more.assign(**{time: later})
    )
    return pd.concat([rows, more], ignore_index=time is not None)


def test_a_linear_effect_is_what_the_tags_own_departure_adds(plant, ridge):
    table, means = ridge.predict(plant.new, explain=True), plant.past.mean()
    for tag in "ABCD":
        without = ridge.predict(plant.new.assign(**{tag: means[tag]}), explain=True)
        change = (table["prediction"] - table["lab_correction"]).sub(
            without["prediction"] - without["lab_correction"]
        )
        np.testing.assert_allclose(table[f"effect:{tag}"][30:], change[30:], atol=1e-4)
    assert effects(table)["A"].std() > 10 * effects(table)["D"].std() > 0
    assert table["usual"].nunique() == 1


def test_lab_results_move_the_correction_alone(plant, blend):
    alone, corrected = (blend.predict(plant.new, lab, explain=True) for lab in (None, plant.later))
    np.testing.assert_allclose(effects(alone), effects(corrected), atol=1e-5)
    assert (alone["lab_correction"] - corrected["lab_correction"]).abs().max() > 0.02
    assert not effects(alone)["D"].any()
    assert_nothing_is_left_to_share_out(blend.core)
    pd.testing.assert_frame_equal(corrected.loc[:, :"blame"], blend.predict(plant.new, plant.later))


def test_it_adds_up_under_a_logarithm_bounds_faults_and_a_shutdown(plant):
    sensor = plant.fit(Ridge(), log=True, bounds="0..14", running="D>15")
    rows = plant.new.copy()
    rows.iloc[20:60, 0], rows.iloc[70:110], rows.iloc[120:130, 3] = np.nan, np.nan, 0
    rows.iloc[150:190, 1] -= 7
    between = rows[200:230].set_axis(rows.index[200:230] + pd.Timedelta("3min"))
    rows = pd.concat([plant.past[-50:], rows, between]).sort_index()
    table = sensor.predict(rows, plant.later, explain=True, ahead=0)
    assert {"off", "input_missing", "in_sample"} <= set(table["status"])
    assert (table["prediction"] == 14).any()
    assert_adds_up(table)
    np.testing.assert_array_equal(table[AHEAD], table[NOW])


def test_streamed_rows_get_what_a_file_gets(plant, blend):
    rows, keys = plant.new[:40], {"explain": True, "ahead": "35min"}
    lab = plant.later[: rows.index[20]]
    table, sensor = blend.predict(rows, lab, **keys), Sensor(blend.core.copy())
    first = sensor.add_rows(rows[:30], lab, **keys)
    assert list(sensor.add_rows(rows[:30], **keys)) == list(table)
    said = [sensor.add_row(time, row, **keys) for time, row in rows[30:].iterrows()]
    streamed = pd.concat([first.loc[:, "usual":], pd.DataFrame([one.columns for one in said])])
    np.testing.assert_allclose(streamed, table.loc[:, "usual":], atol=1e-4)
    last = pickle.loads(pickle.dumps(said[-1]))
    assert last.usual + sum(last.effects.values()) + last.lab_correction == pytest.approx(last[1])
    assert last.ahead_lower < last.ahead < last.ahead_upper


@pytest.mark.parametrize("count", [1, 5, 40])
def test_ahead_is_what_the_sensor_would_say_if_the_readings_stayed(plant, blend, count):
    for end in (14, 31):
        rows, lab = plant.new[:end], plant.later[: plant.new.index[end - 3]]
        then = blend.predict(held(rows, count), lab).iloc[-1]
        now = blend.predict(plant.new[:60], plant.later, ahead=count * STEP).iloc[end - 1]
        assert now["ahead"] == pytest.approx(then["prediction"], abs=1e-4)
        if count < 8:  # within the dead time, later moves add little
            assert list(now[AHEAD]) == pytest.approx(list(then[NOW]), abs=0.02)


def test_ahead_foretells_the_quality_across_a_dead_time(plant, blend):
    table = blend.predict(plant.new, plant.later, ahead="1h")[:-6]
    then = plant.quality[plant.new.index][6:].to_numpy()
    errors = table[["ahead", "prediction"]].sub(then, axis=0).pow(2).mean() ** 0.5
    assert errors["ahead"] < 0.5 * errors["prediction"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ahead": "-5min"}, "lies in the past"),
        ({"ahead": 30}, "needs a unit"),
        ({"ahead": "soon"}, "is not a duration"),
        ({"explain": "false"}, "must be True or False"),
    ],
)
def test_bad_arguments_are_refused_before_the_sensor_moves(plant, ridge, keys, message):
    before = ridge.latest
    with pytest.raises(SoftSensorError, match=message):
        ridge.add_row(plant.new.index[0], plant.new.iloc[0], **keys)
    assert ridge.latest == before


def test_a_sensor_of_an_older_format_is_explained():
    folder = Path(__file__).parents[1] / "saved" / "version2"
    files = folder / "continuous-readings.csv", folder / "continuous-lab.csv"
    table = softsensor.load(folder / "continuous-auto.safetensors").predict(
        *files, explain=True, ahead=0
    )
    assert_adds_up(table)
    np.testing.assert_allclose(table[AHEAD], table[NOW], rtol=1e-6)


def test_a_model_of_any_kind_is_explained_by_its_predictions_alone(plant, ridge):
    def steps(windows):
        mean = (windows[:, -1, 0] > 0.5) * windows[:, -3, 1].round()
        return mean, torch.ones_like(mean)

    fitted = replace(ridge.core.fitted, model=replace(ridge.core.model, predictor=steps))
    core = replace(ridge.core, fitted=fitted, state=replace(ridge.core.state, corrector=None))
    table = Sensor(core).predict(plant.new, explain=True, ahead=0)
    half = (table["prediction"] - table["usual"]) / 2
    assert half.abs().max() > 0.5
    np.testing.assert_allclose(effects(table), np.outer(half, [1, 1, 0, 0]), atol=1e-6)
    assert not table["lab_correction"].any()
    np.testing.assert_array_equal(table[AHEAD], table[NOW])


def test_beyond_the_dead_time_the_interval_allows_for_later_moves():
    rows, quality, _ = bench_explaining.plant(tags=4, seed=1)  # the dead time is 30 minutes
    keys = {"lab_delay": "1h", "model": "ridge", "score": False}
    sensor = softsensor.fit(rows[:4000], quality[:4000:12], **keys)
    for count in (12, 48):
        table = sensor.predict(rows[4000:9000], quality[4000:9000:12], ahead=f"{5 * count}min")
        then = quality.to_numpy()[4000 + count : 9000 + count]
        inside = (table["ahead_lower"] <= then) & (then <= table["ahead_upper"])
        assert inside.mean() == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("model", ["formula", "ridge"])
def test_derived_tags_dead_times_and_signs(plant, model):
    keys = {"derived": {"AC": "[A]*[C]"}, "dead_time": {"A": "50min"}, "negative": "B"}
    sensor = softsensor.fit(plant.past, plant.known, model=model, score=False, **keys)
    table = sensor.predict(plant.new, plant.later, explain=True, ahead=3 * STEP)
    assert list(effects(table)) == [*"ABCD", "AC"]
    assert np.corrcoef(table["effect:B"][7:], plant.new["B"][:-7])[0, 1] < -0.8
    assert_adds_up(table)
    assert_nothing_is_left_to_share_out(sensor.core)


@pytest.mark.parametrize("signed", [False, True])
def test_the_grade_has_an_effect_of_its_own(signed):
    new = Grade("Cap", 110.0, 1.2, (-12, 2, 0, 9, 0), share=2, first_row=1900)
    rows, lab = reactor((*THREE_GRADES, new), 2600, campaign=150, every=8)
    keys = {"positive": rows.select_dtypes("number").columns[0]} if signed else {}
    known = lab[lab["Sampled"] < rows["Time"][1800]]
    sensor = softsensor.fit(rows[:1800], known, grade="Product", model="ridge", score=False, **keys)
    later = held(rows[1800:1850], 4, "Time")
    then, now = sensor.predict(later), sensor.predict(later[:50], ahead=np.ptp(later["Time"][-5:]))
    assert now["ahead"].iloc[-1] == pytest.approx(then["prediction"].iloc[-1], rel=1e-5)
    table = sensor.add_rows(rows[1800:], lab[len(known) :], explain=True)
    assert "Cap" in set(table["grade"])
    assert table.groupby("grade")["effect:Product"].median().nunique() > 2
    assert_adds_up(table)
    assert_nothing_is_left_to_share_out(sensor.core)


def test_several_qualities_of_which_one_informs_another():
    rows, lab = hydrotreater(3700)
    known = lab[lab["Sampled"] < rows["Time"][3600]]
    keys = {"target": ["Cetane", "Density"], "model": "ridge", "score": False}
    sensor = softsensor.fit(rows[:3600], known, **keys)
    later = held(rows[3600:3640], 5, "Time")
    lab = lab[lab["Sampled"].between(*later["Time"][[0, 32]])]
    table = sensor.predict(later[:41], lab, explain=True, ahead=np.ptp(later["Time"][-5:]))
    assert_adds_up(table)
    sizes = table.groupby("target")["effect:Density estimate"].std()
    assert sizes["Cetane"] > 0 == sizes["Density"]
    then = sensor.predict(later, lab).groupby("target")["prediction"].last()
    # The grid would average the moving inputs over each step, and ahead takes them at its end.
    np.testing.assert_allclose(table.groupby("target")["ahead"].last(), then, atol=3e-3)


def test_another_qualitys_estimate_goes_on_moving_as_an_input(plant, ridge):
    core, rows = ridge.core, plant.new[:30]
    times, path = rows.index.as_unit("ns").asi8, SourcePath.until(3 * STEP.value, core.grid)
    paths = core.copy().advance(times, rows.to_numpy(), extras=path).extras["path"]
    course = path.course_of(times, paths, first=1)
    changes = course(times[-1:], np.zeros((1, 4)), STEP.value * np.array([[0, 1, 1.5, 3]]))[0]
    later = ridge.predict(held(rows, 3), explain=True)[-4:]
    parts = np.column_stack([effects(later).sum(axis=1), later["lab_correction"]])
    moves = (parts - parts[0]) / core.model.scale.scale
    assert abs(moves[3, 0]) > 0.05
    np.testing.assert_allclose(
        changes[:, 1:3], [*moves[:2], moves[1:3].mean(0), moves[3]], atol=1e-5
    )
    assert not changes[:, [0, 3]].any()


def test_during_a_batch_the_age_and_the_totals_go_on():
    plant = fermenter(DataOptions(), 6)
    frames, labs = [], []
    for one in plant.batches:
        rows = pd.DataFrame(one.values, columns=plant.tags)
        frames.append(rows.assign(Time=pd.to_datetime(one.times), Run=one.name))
        sampled = pd.to_datetime(one.lab.sampled)
        labs.append(pd.DataFrame({"Time": sampled, "Run": one.name, "y": one.lab.values}))
    keys = {"batch_id": "Run", "target": "y", "model": "ridge", "score": False}
    sensor = softsensor.fit(pd.concat(frames[:5]), pd.concat(labs[:5]), **keys)
    later, lab = held(frames[5][:80], 4, "Time"), labs[5][:3]
    table = sensor.predict(later[:80], lab, explain=True, ahead="1h")
    assert_adds_up(table)
    assert "batch age" in effects(table)
    then = sensor.predict(later, lab).iloc[-1]
    now = table.iloc[-1]
    assert now["ahead"] == pytest.approx(then["prediction"], rel=1e-4)
    assert now["ahead_lower"] < then["lower"] and then["upper"] < now["ahead_upper"]
    row = later.iloc[0]
    said = sensor.add_row(row["Time"], row, batch="next", explain=True, ahead="1h")
    assert said.columns == pytest.approx(dict(table.loc[0, "usual":]), abs=1e-3)


@pytest.fixture(scope="module")
def coated():
    trends, lab = coater_tables(coater(70))
    lab["Age"] = lab.index * 7 % 5
    keys = {"batch_id": "Run", "grade": "Product", "model": "ridge", "score": False}
    keys |= {"target": lab.columns[1], "conditions": "Age", "batch": {"early_stages": 3}}
    new = trends["Run"].isin(lab["Run"][60:])
    return softsensor.fit(trends[~new], lab[:60], **keys), trends[new], lab[60:]


def test_a_batchs_linear_effect_follows_its_own_tag_alone(coated):
    sensor, trends, lab = coated
    table = sensor.predict(trends, lab, explain=True)
    assert_adds_up(table)
    assert {"Age", "Product"} < set(effects(table))
    assert any(name.startswith("duration") for name in effects(table))
    assert table["lab_correction"].abs().max() > 0.1
    tag = effects(table)[list(sensor.tags)].std().idxmax()
    before = sensor.predict(trends, lab[["Run", "Age"]], explain=True)
    after = sensor.predict(
        trends.assign(**{tag: trends[tag] * 1.003}), lab[["Run", "Age"]], explain=True
    )
    moves, change = effects(after) - effects(before), after["prediction"] - before["prediction"]
    assert change.abs().min() > 0.01
    np.testing.assert_allclose(moves.pop(tag), change, atol=1e-6)
    np.testing.assert_allclose(moves, 0, atol=1e-6)


def test_running_batches_are_explained_and_have_no_ahead(coated):
    sensor, trends, lab = coated
    runs = [rows for _, rows in trends.groupby("Run")]
    cut = pd.concat(rows[: 2 + place * len(rows) // 10] for place, rows in enumerate(runs))
    table = sensor.predict(cut, lab, finished=False, explain=True)
    assert_adds_up(table)
    moved = effects(table).drop(columns="Product").any(axis=1)
    assert moved.any()
    assert not moved[table["status"] == "too_early"].any()
    with pytest.raises(SoftSensorError, match="Leave ahead out"):
        sensor.predict(cut, ahead="5min")


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx"])
def test_the_command_writes_tag_names_as_text(plant, ridge, tmp_path, ending):
    tags = ("=1+1", 'a,"b"', "<r>é</r>", "@D")
    Sensor(replace(ridge.core, fitted=replace(ridge.core.fitted, tags=tags))).save(tmp_path / "s")
    plant.new[:20].set_axis(tags, axis=1).to_parquet(tmp_path / "new.parquet")
    out = tmp_path / f"out.{ending}"
    files = [f"sensor={tmp_path / 's'}", f"process={tmp_path / 'new.parquet'}", f"out={out}"]
    assert run(["predict", *files, "explain=true", "ahead=30min"]) == 0
    table = {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "xlsx": partial(pd.read_excel, engine="openpyxl"),
    }[ending](out)
    assert list(table.loc[:, "usual":]) == [
        "usual", *(f"effect:{tag}" for tag in tags), "lab_correction", *AHEAD
    ]  # fmt: skip
    assert_adds_up(table)
