import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import softsensor
from softsensor import storage
from softsensor.cli.main import run as command
from softsensor.data.options import DataOptions
from softsensor.data.simulated.reactor import THREE_GRADES, reactor
from softsensor.errors import SoftSensorError
from softsensor.experiments import training_data
from softsensor.experiments.upkeep.successor import compare
from softsensor.io import continuous
from tests.upkeep.plants import CHANGE, TIMES, TRAINED, batches, fermentations, plant, train


def error_of(lines):
    return np.sqrt(((lines["measured"] - lines["prediction"]) ** 2).mean())


def test_both_sensors_are_scored_on_the_same_unseen_results(run, tmp_path):
    process, lab = plant("plant_change")
    found = softsensor.retrain(run, process, lab, out=tmp_path / "next")
    held = pd.read_csv(found.out / "predictions.csv", parse_dates=["time"])
    assert held["measured"].dropna().tolist() == pytest.approx(lab[-50:].tolist())
    old = softsensor.load(run).predict(process, lab)[-len(held) :]
    metrics = json.loads((found.out / "metrics.json").read_text())
    assert metrics["baselines"]["previous"]["rmse"] == pytest.approx(error_of(old))
    assert metrics["decision"] == "replace" and metrics["rmse"] == pytest.approx(error_of(held))
    assert softsensor.load(found.out, "split").latest < held["time"][0]
    assert found.sensor.latest == TIMES[-1]
    results = training_data.kept(found.out).lab.sampled
    assert np.sum(results < TIMES[CHANGE].value) < np.sum(results >= TIMES[CHANGE].value) / 4
    assert "Should it replace" in (found.out / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("change", ["tag_offset", "lab_shift"])
def test_after_a_step_the_old_data_is_corrected(run, tmp_path, change):
    found = softsensor.retrain(run, *plant(change), out=tmp_path)
    data, (process, lab) = training_data.kept(found.out), plant(rows=slice(None))
    moved = (data.readings.values - process.to_numpy())[0, 1], (data.lab.values - lab).iloc[0]
    assert moved == pytest.approx((2, 0) if change == "tag_offset" else (0, 1), abs=0.15)
    assert found.metrics["rmse"] < 0.25  # the lab's own error is 0.2


def test_a_sound_sensor_is_kept_and_a_successor_can_be_retrained(run, tmp_path):
    first = softsensor.retrain(run, *plant(rows=slice(TRAINED, 2700)), out=tmp_path / "first")
    second = softsensor.retrain(first.out, *plant(), out=tmp_path / "second")
    assert (first.decision, second.decision) == ("keep", "keep")
    data, (process, lab) = training_data.kept(second.out), plant(rows=slice(None))
    np.testing.assert_array_equal(data.readings.values, process)
    np.testing.assert_array_equal(data.lab.values, lab)


def test_a_run_without_its_data_takes_the_old_files(run, tmp_path, capsys):
    shutil.copytree(run, tmp_path / "old")  # away from its sweep's data
    for age, rows in (("old", slice(TRAINED)), ("new", slice(TRAINED, None))):
        for data, name in zip(plant(rows=rows), ("process", "lab"), strict=True):
            data.to_csv(tmp_path / f"{age}_{name}.csv")

    def retrain(ages):
        files = [f"{key}={tmp_path / ages}_{key}.csv" for key in ("process", "lab")]
        return command(["retrain", f"sensor={tmp_path / 'old'}", *files, f"out={tmp_path / 'a'}"])

    assert retrain("new") == 1 and "Give the old files" in capsys.readouterr().err
    assert retrain("*") == 0 and "Decision: keep." in capsys.readouterr().out
    expected = softsensor.retrain(run, *plant(), out=tmp_path / "b").metrics["rmse"]
    assert softsensor.load(tmp_path / "a").metrics["rmse"] == pytest.approx(expected)


def test_refusals(run, tmp_path):
    process, lab = plant()
    with pytest.raises(SoftSensorError, match="Too few new lab results"):
        softsensor.retrain(run, process, lab[:3], out=tmp_path)
    with pytest.raises(SoftSensorError, match="Choose another out"):
        softsensor.retrain(run, process, lab, out=run)
    shutil.copy(run / "sensor.safetensors", tmp_path)
    with pytest.raises(SoftSensorError, match="needs the run's folder"):
        softsensor.retrain(tmp_path / "sensor.safetensors", process, lab)


def test_a_sweep_keeps_its_data_once_and_exactly(tmp_path):
    process, lab = reactor(THREE_GRADES, 2500)
    keys = {"grade": "Product", "target": lab.columns[-1]}
    run = train(tmp_path / "runs", process[:1500], lab, seed=[0, 1], **keys)
    assert len(list(tmp_path.glob("runs/training_data/*.safetensors"))) == 1
    assert not (run / training_data.FILE).exists()
    kept, read = training_data.kept(run), continuous.load(DataOptions(**keys), process[:1500], lab)
    assert kept.readings.grades.tolist() == read.readings.grades.tolist()
    arrays = [[data.readings.times, data.readings.values, data.lab] for data in (kept, read)]
    assert storage.fingerprint(arrays[0]) == storage.fingerprint(arrays[1])
    assert softsensor.check(run, process, lab).health == "healthy"
    assert "grades" in softsensor.retrain(run, process, lab, out=tmp_path / "next").metrics


def test_batches(tmp_path):
    run = train(tmp_path / "run", *batches(30), batch_id="Batch")
    trends, lab = batches(90, shifted_from=35)
    found = softsensor.retrain(run, trends, lab, out=tmp_path / "next")
    old = softsensor.load(run).predict(trends, lab)[-20:]
    assert found.metrics["baselines"]["previous"]["rmse"] == pytest.approx(error_of(old))
    assert found.decision == "replace" and found.metrics["comparison"]["results"] == 20


def test_batches_after_a_shift_in_the_lab(tmp_path):
    run = train(tmp_path / "run", *batches(30), batch_id="Batch")
    trends, lab = batches(70)
    lab.loc[40:, "Q"] += 6
    assert softsensor.retrain(run, trends, lab, out=tmp_path / "next").metrics["rmse"] < 1


def test_trajectories(tmp_path):
    run = train(tmp_path / "run", fermentations(10), None, batch_id="Batch", target="P")
    trends = fermentations(34, shifted_from=12)
    found = softsensor.retrain(run, trends, out=tmp_path / "next")
    old = softsensor.load(run).predict(trends)[-8 * 30 :]
    assert found.metrics["baselines"]["previous"]["rmse"] == pytest.approx(error_of(old))
    assert found.decision == "replace"


def test_several_targets(tmp_path):
    def tables(rows):
        process, changed = plant("plant_change", rows)
        other = 5 + process["level"] + np.random.default_rng(1).normal(0, 0.2, len(process))
        return process, changed.to_frame().assign(S=other)

    run = train(tmp_path / "run", *tables(slice(TRAINED)), target="[C4,S]", lab_delay="2h")
    new = tables(slice(TRAINED, None))
    checked = softsensor.check(run, *new, out=tmp_path / "check")
    healths = [each["health"] for each in checked.metrics["targets"].values()]
    assert (checked.health, healths) == ("degraded", ["degraded", "healthy"])
    pd.testing.assert_frame_equal(checked.predictions, softsensor.load(run).predict(*new))
    found = softsensor.retrain(run, *new, out=tmp_path / "next")
    decisions = [each["decision"] for each in found.metrics["targets"].values()]
    assert (found.decision, decisions) == ("replace", ["replace", "keep"])


@pytest.mark.parametrize("pole", [0, 0.9])
def test_an_equal_successor_seldom_seems_better(pole):
    errors = lfilter([1], [1, -pole], np.random.default_rng(0).normal(size=(300, 2, 100)))
    outcomes = [compare(np.zeros(100), new, old)["outcome"] for new, old in errors]
    assert outcomes.count("better") <= 0.05 * len(outcomes)
    outcomes = [compare(np.zeros(100), new / 4, old)["outcome"] for new, old in errors]
    assert outcomes.count("better") >= 0.7 * len(outcomes)
