import json

import numpy as np
import pytest
from scipy.stats import binomtest

from softsensor.report import findings, wording
from softsensor.report.run import read_run


@pytest.mark.parametrize(
    ("rmse", "last_lab", "constant", "results", "likely", "answer", "tone"),
    [
        (1, 2, 3, 50, (0.4, 0.6), "Yes: 50% less error", "good"),
        (1, 2, 3, 8, (0.4, 0.6), "Perhaps: 50% less error, on only 8 results", "doubtful"),
        (1.8, 2, 3, 50, (0.7, 1.1), "Perhaps: 10% less error, which could be chance", "doubtful"),
        (1, 2, 1, 50, (0.4, 0.6), "50% less error, but a constant does as well", "bad"),
        (1, 4, 2, 50, (0.4, 0.6), "Yes: 75% less error, and 50% less than a constant", "good"),
        (
            1,
            2,
            1.1,
            50,
            (0.8, 1.1),
            "50% less error, but not clearly better than a constant",
            "doubtful",
        ),
        (2, 2, 3, 50, (1, 1), "No: the error is about the same", "bad"),
        (3, 2, 9, 50, (1.2, 1.8), "No: 50% more error", "bad"),
        (0, 0, 0, 50, (1, 1), "No: the lab results never change", "bad"),
    ],
)
def test_the_verdict_on_accuracy(rmse, last_lab, constant, results, likely, answer, tone):
    assert findings.judge_accuracy(rmse, last_lab, constant, results, likely) == (answer, tone)


@pytest.mark.parametrize(
    ("coverage", "results", "start", "tone"),
    [
        (0.94, 100, "Yes:", "good"),
        (1.0, 500, "Yes, but it is needlessly wide", "good"),
        (0.92, 5000, "Nearly", "doubtful"),
        (0.88, 25, "Perhaps", "doubtful"),
        (1.0, 6, "Too few", "doubtful"),
        (0.5, 6, "No:", "bad"),
        (0.8, 100, "No:", "bad"),
    ],
)
def test_the_verdict_on_the_interval(coverage, results, start, tone):
    _, high = findings.chance_range(coverage, results)
    answer, found = findings.judge_interval(coverage, results, high, is_wide=coverage == 1)
    assert answer.startswith(start)
    assert found == tone


@pytest.mark.parametrize(("inside", "results"), [(0, 5), (45, 50), (50, 50)])
def test_the_range_of_a_share_is_wilsons(inside, results):
    expected = binomtest(inside, results).proportion_ci(method="wilson")
    assert findings.chance_range(inside / results, results) == pytest.approx(expected, abs=1e-4)


def test_misses_in_spells_count_as_fewer_results():
    inside = np.random.default_rng(0).random((200, 400)) < 0.9
    alone, in_tens = (
        [findings.independent_results(row.repeat(k)) for row in inside] for k in (1, 10)
    )
    assert np.median(alone) == pytest.approx(400, rel=0.1)
    assert np.median(in_tens) == pytest.approx(400, rel=0.15)
    assert findings.independent_results(np.ones(7, bool)) == 7


def test_equal_predictors_with_lasting_errors_are_seldom_called_different():
    random = np.random.default_rng(0)
    errors = random.normal(size=(100, 2, 100)).repeat(10, axis=2)
    wins = [findings.ratio_range(ours, theirs)[1] < 1 for ours, theirs in errors]
    assert np.mean(wins) <= 0.07
    assert findings.ratio_range(errors[0, 0] / 2, errors[0, 0]) == pytest.approx((0.5, 0.5))


def test_a_good_sensor_is_called_so_with_its_own_figures(continuous_run):
    run = read_run(continuous_run)
    gain = 1 - run.metrics["rmse"] / run.metrics["baselines"]["last_lab"]["rmse"]
    assert findings.accuracy(run).answer.startswith(f"Yes: {gain:.0%} less error")
    assert findings.cautions(run) == []


def test_flattering_scores_and_losses_are_said(continuous_run):
    metrics = json.loads((continuous_run / "metrics.json").read_text())
    metrics["baselines"]["ridge"]["rmse"] /= 2
    run = read_run(continuous_run, metrics | {"optimistic": True})
    run.settings["protocol"] |= {"paper": True, "feedback": False}
    *said, loss = findings.cautions(run)
    assert said == [findings.OPTIMISTIC, findings.PAPER, findings.NO_FEEDBACK]
    assert "ridge regression did better" in loss
    assert findings.accuracy(run).tone == "doubtful"


def test_few_results_and_simulated_data_are_said(network_run):
    run = read_run(network_run)
    said = findings.cautions(run)
    assert findings.SIMULATED in said
    assert any(f"only {len(run.scored)} held-out" in line for line in said)
    assert "good" not in (findings.accuracy(run).tone, findings.interval(run).tone)


def test_numbers_read_well_at_any_size():
    values = [0, 1.5e-9, -0.04, 100, 999.7, 123456.7, 2e9, None, np.nan]
    expected = ["0", "1.50e−09", "−0.0400", "100", "1,000", "123,457", "2.00e+09", "–", "–"]
    assert [wording.number(value) for value in values] == expected
    shares = [0, 1e-5, 0.004, 0.5, 0.99999, 1]
    assert [wording.percent(s) for s in shares] == ["0%", "<0.1%", "0.4%", "50%", "99.9%", "100%"]
