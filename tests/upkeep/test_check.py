import json

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import softsensor
from softsensor.cli.main import run as command
from softsensor.errors import SoftSensorError
from softsensor.experiments.upkeep.signs import correlation_length, find_rise
from tests.upkeep.plants import CHANGE, TIMES, TRAINED, batches, fermentations, plant, train


def test_a_sound_sensor_is_healthy_and_its_scores_are_those_of_predict(run):
    process, lab = plant()
    found = softsensor.check(run, process, lab)
    metrics, lines = found.metrics, softsensor.load(run).predict(process, lab)
    assert (found.health, metrics["cause"], metrics["warnings"]) == ("healthy", None, [])
    pd.testing.assert_frame_equal(found.predictions, lines)
    errors = (lines["prediction"] - lines["measured"]).set_axis(process.index).dropna()
    assert metrics["rmse"] == pytest.approx(np.sqrt((errors**2).mean()))
    last_lab = np.sqrt((lab.diff() ** 2).mean())
    assert metrics["baselines"]["last_lab"]["rmse"] == pytest.approx(last_lab)
    biases = errors.groupby(errors.index.strftime("%Y-%m")).mean().to_dict()
    assert {each["month"]: each["bias"] for each in metrics["months"]} == pytest.approx(biases)
    assert sum(metrics["statuses"].values()) == pytest.approx(1)
    held = pd.read_csv(run / "predictions.csv")
    assert metrics["training"]["bias"] == pytest.approx((held.prediction - held.measured).mean())


@pytest.mark.parametrize(
    ("change", "tags", "size"),
    [
        ("tag_drift", ["heat"], -3),
        ("tag_offset", ["heat"], 2),
        ("tag_failure", ["heat"], None),
        ("operating_region", ["feed"], None),
        ("lab_shift", [], 1),
        ("plant_change", [], None),
    ],
)
def test_it_names_the_cause_and_its_start(run, change, tags, size):
    metrics = softsensor.check(run, *plant(change)).metrics
    cause = metrics["cause"]
    assert (metrics["health"], cause["kind"], cause["tags"]) == ("degraded", change, tags)
    assert cause["size"] == (size and pytest.approx(size, rel=0.2))
    days = abs(pd.Timestamp(metrics["since"]) - TIMES[CHANGE]) / pd.Timedelta(days=1)
    assert days < (8 if change == "tag_drift" else 2)


def test_typos_and_a_fault_that_has_passed_raise_no_alarm(run):
    process, lab = plant()
    process.iloc[200:600, 1] += 3
    lab.iloc[[-2, -9]] *= 10
    assert softsensor.check(run, process, lab).health == "healthy"


def test_without_enough_recent_results_it_is_unknown(run, tmp_path):
    process, lab = plant()
    for results in (None, lab[:11], lab[:40]):
        found = softsensor.check(run, process, results, out=tmp_path)
        assert (
            found.health
            == "unknown"
            == json.loads((tmp_path / "metrics.json").read_text())["health"]
        )


def test_training_rows_are_not_judged(run):
    whole, since = (softsensor.check(run, *plant(rows=slice(at, None))) for at in (0, TRAINED))
    assert whole.metrics == since.metrics
    with pytest.raises(SoftSensorError, match="Give the readings since"):
        softsensor.check(run, *plant(rows=slice(TRAINED)))


def test_the_command_can_be_repeated_and_spares_other_work(run, tmp_path, capsys):
    words = ["check", f"sensor={run}", *(f"{key}={tmp_path / key}" for key in ("process", "lab"))]
    for change, status in (("lab_shift", 3), ("", 0)):
        for data, name in zip(plant(change), ("process", "lab"), strict=True):
            data.to_csv(tmp_path / name)
        assert command([*words, f"out={tmp_path / 'check'}"]) == status
        assert capsys.readouterr().out.splitlines()[-1].startswith("What to do: ")
        health = json.loads((tmp_path / "check/metrics.json").read_text())["health"]
        assert health == ("degraded" if status else "healthy")
        assert health.capitalize() in (tmp_path / "check/report.html").read_text(encoding="utf-8")
    before = (run / "metrics.json").read_bytes()
    assert command([*words, f"out={run}"]) == 1 and (run / "metrics.json").read_bytes() == before


def test_data_without_times_and_a_sensor_without_scores(tmp_path):
    old, new = (
        pd.concat(plant("tag_offset", rows), axis=1).reset_index(drop=True)
        for rows in (slice(TRAINED), slice(TRAINED, None))
    )
    sensor = softsensor.fit(old, target="C4", model="ridge", score=False)
    metrics = softsensor.check(sensor, new, out=tmp_path).metrics
    assert metrics["cause"]["tags"] == ["heat"] and len(metrics["months"]) == 4
    assert abs(int(metrics["since"].split()[-1]) - (CHANGE - TRAINED)) < 24


def test_batches(tmp_path):
    run = train(tmp_path / "run", *batches(30), batch_id="Batch")
    assert softsensor.check(run, *batches(70), out=tmp_path / "check").health == "healthy"
    metrics = softsensor.check(run, *batches(70, 45, offset=6)).metrics
    assert (metrics["cause"]["tags"], metrics["since"]) == (["heat"], "batch =B45")
    assert metrics["results"] == 40
    alone = softsensor.check(softsensor.load(run), *batches(70, 45, offset=6))
    assert alone.metrics["cause"]["tags"] == ["heat"]


def test_trajectories(tmp_path):
    run = train(tmp_path / "run", fermentations(10), None, batch_id="Batch", target="P")
    assert softsensor.check(run, fermentations(24), out=tmp_path / "check").health == "healthy"
    metrics = softsensor.check(run, fermentations(24, 16)).metrics
    assert metrics["cause"]["kind"] == "plant_change" and metrics["since"] == "batch F16"


def test_the_correlation_length_is_that_of_theory():
    noise = np.random.default_rng(0).normal(size=50_000)
    for pole in (0, 0.5, 0.9):
        length = correlation_length(lfilter([1], [1, -pole], noise))
        assert length == pytest.approx((1 + pole) / (1 - pole), rel=0.15)


def test_a_rise_is_seldom_found_in_noise_and_found_where_it_is():
    sizes = np.abs(np.random.default_rng(0).normal(size=(200, 100))) / 0.8
    assert sum(bool(find_rise(each, 1.3, 1.0, 1)) for each in sizes) <= 2
    rises = [find_rise(each * np.repeat([1, 3], [60, 40]), 1.3, 1.0, 1) for each in sizes]
    assert np.mean([bool(rise) and abs(rise.start - 60) < 10 for rise in rises]) > 0.85
