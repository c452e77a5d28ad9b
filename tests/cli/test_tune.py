from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from softsensor.data.options import DataOptions
from softsensor.data.simulated.column import simulate
from softsensor.data.simulated.mixer import mixer
from softsensor.experiments.search import open_study, run_trials, searched_batches, searched_record
from softsensor.sensor.batch.options import BatchOptions

TUNE = (
    "tune dataset.rows=800 dataset.lab_every=8 model=fcnn members=1 model.most_steps=30 trainer=cpu"
)


def trials(answer):
    return [line for line in answer.out.splitlines() if line.split()[1].endswith(":")]


def test_a_study_resumes_and_train_takes_its_config(softsensor):
    first = softsensor(f"{TUNE} trials=2 out=a?b")
    second = softsensor(f"{TUNE} trials=3 out=a?b")
    assert trials(first) + trials(second) == trials(softsensor(f"{TUNE} trials=3 out=whole"))
    assert len(trials(second)) == 1
    assert "other settings" in softsensor(f"{TUNE} trials=4 seed=1 out=a?b").err

    assert softsensor("train config=a?b/tuned.yaml out=run").status == 0
    tuned, used = (
        yaml.safe_load(Path(p).read_bytes()) for p in ("a?b/tuned.yaml", "run/config.yaml")
    )
    assert tuned == used


def test_a_search_starts_from_a_config_and_spares_other_files(softsensor):
    Path("start.yaml").write_text("seed: 7")
    assert softsensor(f"{TUNE} trials=1 config=start.yaml out=search").status == 0
    assert yaml.safe_load(Path("search/tuned.yaml").read_bytes())["seed"] == 7
    for name in ("tuned.yaml", "study.db"):
        Path(name).write_text("precious" * 100)
        assert name in softsensor(f"{TUNE} trials=1 out=.").err
        assert Path(name).read_text() == "precious" * 100


def test_a_closed_form_model_has_nothing_to_tune(softsensor):
    assert "nothing to tune" in softsensor("tune dataset.rows=800 model=ridge").err


def test_the_search_finds_a_known_optimum(tmp_path):
    def score(model):
        return abs(np.log10(model["rate"]) + 3) + abs(len(model["part"]["hidden"]) - 2)

    model = {"rate": 1.0, "part": {"hidden": [1]}}
    space = {
        "rate": {"low": 1e-6, "high": 1.0},
        "part": {
            "hidden": {"layers": [1, 3], "low": 1, "high": 9},
            "absent": {"low": 1, "high": 2},
        },
    }
    with open_study(tmp_path / "study.db", "one") as study:
        assert len(list(run_trials(study, model, space, score, 25, 0))) == 25
        assert study.best_value < 0.3


def test_the_search_sees_no_held_out_row_and_no_hidden_label():
    record = simulate(800, lab_every=4)
    searched = searched_record(record, 0.5)
    assert searched.readings.times.max() < record.test_start
    np.testing.assert_array_equal(searched.lab.values, record.lab.values[:150:2])
    assert searched.validation_start < searched.test_start == record.validation_start


def test_the_search_sees_no_held_out_batch():
    batches = mixer(DataOptions())
    searched, scheme = searched_batches(batches, BatchOptions(), 1.0)
    names = [batch.name for batch in batches.batches]
    assert (scheme, [batch.name for batch in searched.batches]) == ("campaigns", names[:30])

    searched, scheme = searched_batches(
        replace(batches, batches=batches.batches[:28]), BatchOptions(), 1.0
    )
    assert (scheme, [batch.name for batch in searched.batches]) == ("holdout", names[:21])
