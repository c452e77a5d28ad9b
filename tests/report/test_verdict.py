import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from softsensor.cli.main import run as command
from softsensor.evaluation import wording
from softsensor.evaluation.metrics import rmse, score
from softsensor.evaluation.verdict import cautions
from softsensor.evaluation.verdict.answers import judge_accuracy, judge_interval, verdict
from softsensor.evaluation.verdict.cautions import Trial
from softsensor.evaluation.verdict.chance import chance_range, independent_results, ratio_range
from softsensor.evaluation.verdict.held_out import HeldOut


def judged(measured, prediction, training, trial=None, reach=1.0, repeats=1):
    """The verdict on results that follow `training`. Each is the last one for `repeats` more."""
    last = np.r_[training[-1], measured][np.arange(len(measured)) // repeats * repeats]
    rivals = {"last_lab": last, "mean": training.mean(), "ridge": prediction}
    std, bounds = np.full(len(last), reach / 2), (prediction - reach, prediction + reach)
    metrics = score(measured, prediction, std, *bounds, std)
    metrics["baselines"] = {name: {"rmse": rmse(measured, y)} for name, y in rivals.items()}
    lines = pd.DataFrame(rivals | {"measured": measured, "prediction": prediction})
    lines = lines.assign(lower=bounds[0], upper=bounds[1], status="ok", median=np.median(training))
    return verdict(metrics, HeldOut.of(lines), trial or Trial())


def sound(seed=0, results=60):
    """Results, the predictions of a good sensor, and training results."""
    random = np.random.default_rng(seed)
    measured = random.normal(10, 2, results)
    return measured, measured + random.normal(0, 0.4, results), random.normal(10, 2, 100)


@pytest.mark.parametrize(
    ("error", "last_lab", "constant", "results", "doubt", "answer"),
    [
        (1, 2, 3, 50, "", "Yes: 50% less error"),
        (1, 2, 3, 8, "", "Perhaps: 50% less error, on only 8 results"),
        (1.8, 2, 3, 50, "or not", "Perhaps: 10% less error, or not"),
        (1, 2, 1, 50, "", "No: 50% less error, but a constant does as well"),
        (1, 4, 2, 50, "", "Yes: 75% less error, and 50% less than a constant"),
        (2, 2, 3, 50, "", "No: the error is about the same"),
        (3, 2, 9, 50, "", "No: 50% more error"),
        (0, 0, 0, 50, "", "No: the lab results never change"),
    ],
)
def test_the_verdict_on_accuracy(error, last_lab, constant, results, doubt, answer):
    assert judge_accuracy(error, last_lab, constant, results, doubt) == answer


@pytest.mark.parametrize(
    ("coverage", "results", "start"),
    [
        (0.94, 100, "Yes:"),
        (1.0, 500, "Yes, but it is needlessly wide"),
        (0.92, 5000, "Nearly"),
        (0.88, 25, "Perhaps"),
        (1.0, 6, "Too few"),
        (0.5, 6, "No:"),
        (0.8, 100, "No:"),
    ],
)
def test_the_verdict_on_the_interval(coverage, results, start):
    _, high = chance_range(coverage, results)
    assert judge_interval(coverage, results, high, is_wide=coverage == 1).startswith(start)


@pytest.mark.parametrize(("inside", "results"), [(0, 5), (45, 50), (50, 50)])
def test_the_range_of_a_share_is_wilsons(inside, results):
    expected = binomtest(inside, results).proportion_ci(method="wilson")
    assert chance_range(inside / results, results) == pytest.approx(expected, abs=1e-4)


def test_misses_in_spells_count_as_fewer_results():
    inside = np.random.default_rng(0).random((200, 400)) < 0.9
    alone, in_tens = ([independent_results(row.repeat(k)) for row in inside] for k in (1, 10))
    assert np.median(alone) == pytest.approx(400, rel=0.1)
    assert np.median(in_tens) == pytest.approx(400, rel=0.15)
    assert independent_results(np.ones(7, bool)) == 7


def test_equal_predictors_with_lasting_errors_are_seldom_called_different():
    squares = np.random.default_rng(0).normal(size=(100, 2, 100)).repeat(10, axis=2) ** 2
    assert np.mean([ratio_range(ours, theirs)[1] < 1 for ours, theirs in squares]) <= 0.07
    assert ratio_range(squares[0, 0] / 4, squares[0, 0]) == pytest.approx((0.5, 0.5))


@pytest.mark.parametrize("results", [20, 60, 500])
def test_a_good_sensor_gets_a_yes(results):
    assert {judged(*sound(seed, results))["answer"] for seed in range(20)} == {"yes"}


@pytest.mark.parametrize("repeats", [1, 5])
@pytest.mark.parametrize("wild", ["in training", "last in training", "held out", "foreseen"])
def test_one_wild_result_makes_no_yes(wild, repeats):
    """The sensor knows nothing, but noise makes it beat the last result, and a typo the mean."""
    for seed in range(40):
        measured, _, training = sound(seed)
        prediction = np.random.default_rng(seed + 99).normal(10, 0.5, len(measured))
        if wild.endswith("training"):
            training[-1 if wild.startswith("last") else 5] = 1000
        else:
            measured[seed] = 100
            prediction[seed] = 100 if wild == "foreseen" else prediction[seed]
        assert judged(measured, prediction, training, repeats=repeats)["answer"] != "yes"


def test_a_typo_is_no_reason_for_a_no_but_a_wild_prediction_is():
    measured, prediction, training = sound()
    wild = 1000 * (np.arange(len(measured)) == 7)
    assert "without one wild lab" in judged(measured + wild, prediction, training)["summary"]
    assert judged(measured, prediction + wild, training)["answer"] == "no"


def test_a_wild_result_is_named_and_excuses_no_wide_interval():
    measured, prediction, training = sound()
    measured[7] = 123.4
    found = judged(measured, prediction, training, reach=8)
    assert any(warning.startswith("One lab result, 123.4,") for warning in found["warnings"])
    assert "as wide as the quality's whole variation" in found["interval"]["summary"]


@pytest.mark.parametrize(
    ("trial", "warning"),
    [
        (Trial(optimistic=True), cautions.OPTIMISTIC),
        (Trial(paper=True), cautions.PAPER),
        (Trial(feedback=False), cautions.NO_FEEDBACK),
        (Trial(simulated=True, notes=["Read.", "Warning: 'AI1' may leak."]), "'AI1' may leak."),
    ],
)
def test_a_warning_that_undoes_a_yes_comes_first(trial, warning):
    found = judged(*sound(), trial)
    assert (found["answer"], found["accepted"], found["warnings"][0]) == ("perhaps", None, warning)
    assert found["interval"]["answer"] == "perhaps"


def test_few_results_and_simulated_data_are_said():
    found = judged(*sound(results=8), Trial(simulated=True))
    assert found["warnings"][0] == cautions.SIMULATED and "only 8 held-out" in found["warnings"][1]
    assert found["answer"] == found["interval"]["answer"] == "perhaps"


def answers(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    return re.findall('<p class="(?:answer|rule)">(.*?)</p>', page)


@pytest.mark.parametrize("kind", ["continuous_run", "batch_run"])
def test_terminal_page_and_metrics_give_one_answer(kind, request, tmp_path, capsys):
    config, folder = request.getfixturevalue(kind) / "config.yaml", tmp_path / "again"
    capsys.readouterr()
    assert command(["train", f"config={config}", f"out={folder}"]) == 0
    found = json.loads((folder / "metrics.json").read_text())["verdict"]
    rule = [found["paper_rule"]["summary"]] if kind == "batch_run" else []
    expected = [found["summary"], *rule, found["interval"]["summary"]]
    assert answers(folder) == expected
    assert re.search(".*".join(map(re.escape, expected)), capsys.readouterr().out, re.DOTALL)


def test_a_run_with_no_verdict_is_judged_from_its_files(own_run):
    before, metrics = answers(own_run), json.loads((own_run / "metrics.json").read_text())
    gain = 1 - metrics["rmse"] / metrics["baselines"]["last_lab"]["rmse"]
    assert metrics.pop("verdict")["summary"].startswith(f"Yes: {gain:.0%} less error")
    (own_run / "metrics.json").write_text(json.dumps(metrics))
    assert command(["report", str(own_run)]) == 0
    assert answers(own_run) == before


def test_numbers_read_well_at_any_size():
    values = [0, 1.5e-9, -0.04, 100, 999.7, 123456.7, 2e9, None, np.nan]
    expected = ["0", "1.50e−09", "−0.0400", "100", "1,000", "123,457", "2.00e+09", "–", "–"]
    assert [wording.number(value) for value in values] == expected
    shares = [0, 1e-5, 0.004, 0.5, 0.99999, 1]
    assert [wording.percent(s) for s in shares] == ["0%", "<0.1%", "0.4%", "50%", "99.9%", "100%"]
