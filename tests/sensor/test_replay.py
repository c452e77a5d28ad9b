from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from scripts.live.plants import plant, wander
from softsensor import storage
from softsensor.errors import SoftSensorError
from softsensor.evaluation.protocol import Protocol
from softsensor.evaluation.replay import evaluate_record
from softsensor.models.last_lab import LastLab
from softsensor.models.linear.ridge import Ridge
from softsensor.models.mean import Mean
from softsensor.models.neural.ensemble import Ensemble
from softsensor.models.neural.ssae import Ssae
from softsensor.models.neural.ssvaer import Ssvaer
from softsensor.models.sssmm import Sssmm

LIVE, FROZEN = Protocol(), Protocol("frozen", feedback=False)
PAPER = Protocol("paper", feedback=False, paper=True)
SAID = ["prediction", "std", "lower", "upper", "status"]


def evaluate(record, method, protocol=LIVE, fraction=1.0, cache=None):
    return evaluate_record(record, method, protocol, fraction, 0, cache)


def poisoned(record, results):
    return replace(
        record, lab=replace(record.lab, values=np.where(results, 1e6, record.lab.values))
    )


def with_paper(record):
    return replace(record, paper=replace(record, memory=1))


NETWORKS = [Ensemble(partial(kind, widths=(8, 4)), epochs=2, members=2) for kind in (Ssvaer, Ssae)]


@pytest.mark.parametrize("method", ["auto", Ridge(), Sssmm(components=2), *NETWORKS])
@pytest.mark.parametrize("protocol", [LIVE, FROZEN, PAPER])
def test_hidden_labels_reach_nothing(record, quick_auto, protocol, method):
    split = np.searchsorted([750, 900], record.lab.sampled, "right")
    hidden = (np.arange(len(split)) - np.searchsorted(split, split)) % 4 > 0
    hidden |= (split == 2) & (not protocol.feedback)
    method = quick_auto if method == "auto" else method
    clean, dirty = (
        evaluate(with_paper(each), method, protocol, 0.25)
        for each in (record, poisoned(record, hidden))
    )
    assert clean.predictions[SAID].equals(dirty.predictions[SAID])
    clean.sensor.metrics = dirty.sensor.metrics
    assert storage.fingerprint(clean.sensor) == storage.fingerprint(dirty.sensor)


def test_a_training_label_informs_no_row_before_it_is_known(record):
    late = replace(record, lab=replace(record.lab, known=record.lab.sampled + 25))
    changed = replace(
        late, lab=replace(late.lab, values=late.lab.values + (late.lab.sampled == 890))
    )
    a, b = (evaluate(each, Ridge()).predictions["prediction"] for each in (late, changed))
    assert list(a[:16] == b[:16]) == [True] * 15 + [False]


def test_last_lab_repeats_the_result_before_even_with_no_delay(record):
    record = replace(record, lab=replace(record.lab, known=record.lab.sampled), lab_delay=0)
    outcome, values = evaluate(record, LastLab()), record.lab.values
    scored = outcome.predictions.dropna(subset="measured")
    assert scored["prediction"].to_numpy() == pytest.approx(values[-61:-1])
    expected = np.sqrt(np.mean(np.diff(values)[-60:] ** 2))
    assert outcome.metrics["baselines"]["last_lab"]["rmse"] == pytest.approx(expected)


@pytest.mark.parametrize(("method", "name"), [(Mean(), "mean"), (Ridge(), "ridge")])
def test_a_baseline_scores_as_its_model_does(record, method, name):
    metrics = evaluate(record, method).metrics
    assert metrics["rmse"] == pytest.approx(metrics["baselines"][name]["rmse"])


def test_the_split_sensor_reproduces_the_predictions_of_auto(record, quick_auto, new):
    outcome = evaluate(record, quick_auto)
    table = outcome.split_sensor.predict(*new).table(*new)
    assert table.equals(outcome.predictions)
    assert outcome.sensor.fitted.training_period == (0, 1499)
    assert outcome.metrics["rmse"] < 0.7 * outcome.metrics["baselines"]["ridge"]["rmse"]
    assert "dynamic_gp" in outcome.notes[0]


def test_a_shared_cache_changes_nothing(record):
    cache = {}
    evaluate(record, Ridge(), fraction=0.5, cache=cache)
    assert evaluate(record, Ridge(), cache=cache).metrics == evaluate(record, Ridge()).metrics


def test_the_paper_protocol_scores_the_models_own_spread(record):
    said = evaluate(with_paper(record), Mean(), PAPER).predictions
    spread = record.lab.values[record.lab.sampled < 900].std(ddof=1)
    assert (said["upper"] - said["prediction"]).to_numpy() == pytest.approx(1.96 * spread, 1e-3)


def test_intervals_keep_their_levels_while_the_noise_grows():
    random = np.random.default_rng(0)
    x = wander(random, 6000, 3, 5)
    record = plant(random, x, x.sum(axis=1), every=2, noise=0.1)
    growth = np.clip((record.lab.sampled - 3600) / 2400, 0, 1)
    values = record.lab.values + 0.5 * growth * random.standard_t(5, len(growth))
    record = replace(record, lab=replace(record.lab, values=values))
    coverage = evaluate(record, Ridge(), Protocol(refit=False)).details["coverage"]
    assert coverage["observed"] == pytest.approx(coverage["promised"], abs=0.035)


@pytest.mark.parametrize(
    ("protocol", "fraction", "cause"),
    [(LIVE, 0, "lies in"), (LIVE, 1.5, "lies in"), (LIVE, 0.01, "Too few"), (PAPER, 1, "fixed")],
)
def test_mistakes_are_named(record, protocol, fraction, cause):
    with pytest.raises(SoftSensorError, match=cause):
        evaluate(record, Ridge(), protocol, fraction)
