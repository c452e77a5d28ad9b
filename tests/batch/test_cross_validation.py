from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from scripts.batch_plants import simulate, unrelated
from softsensor import storage
from softsensor.errors import SoftSensorError
from softsensor.evaluation.cross_validation import evaluate_batches
from softsensor.evaluation.folds import keep_results
from softsensor.evaluation.metrics import NAMES
from softsensor.models.batch.baselines import SegmentRidge
from softsensor.models.mean import Mean
from softsensor.models.neural.batch.encoders import Autoencoder
from softsensor.sensor.batch.options import BatchOptions


def evaluate(batches, method, fraction=1.0, cache=None, **options):
    options = BatchOptions(early_stages=0, **options)
    return evaluate_batches(batches, method, options, fraction, 0, cache)


def edit(batches, places, change):
    edited = [replace(b, **change(b)) if i in places else b for i, b in enumerate(batches.batches)]
    return replace(batches, batches=tuple(edited))


def test_ten_folds_and_the_baselines_match_a_calculation_by_hand(reactor):
    outcome = evaluate(reactor, Mean())
    results = np.array([batch.quality for batch in reactor.batches])
    means = np.array([results[np.arange(30) % 10 != i % 10].mean() for i in range(30)])
    assert outcome.predictions.prediction.to_numpy() == pytest.approx(means)
    assert list(outcome.predictions)[:3] == ["batch", "measured", "prediction"]
    expected = {
        "mean": np.sqrt(np.mean((results - means) ** 2)),
        "last_lab": np.sqrt(np.mean((results - np.r_[means[0], results[:-1]]) ** 2)),
        "ridge": evaluate(reactor, SegmentRidge()).metrics["rmse"],
    }
    found = {name: each["rmse"] for name, each in outcome.metrics["baselines"].items()}
    assert found == pytest.approx(expected)
    assert set(NAMES) <= set(outcome.metrics) and outcome.split_sensor is None


def test_nothing_of_a_held_out_fold_reaches_its_model(method, reactor):
    small = replace(reactor, batches=reactor.batches[:12])
    poisoned = edit(small, range(0, 12, 2), lambda batch: {"quality": -batch.quality})
    poisoned = edit(poisoned, [2], lambda b: {"values": 3 * b.values, "times": 2 * b.times})
    clean, dirty = (evaluate(each, method, folds=2) for each in (small, poisoned))
    columns = ["prediction", "std", "lower", "upper"]
    pd.testing.assert_series_equal(*(o.predictions.loc[0, columns] for o in (clean, dirty)))
    assert storage.to_bytes(clean.details)


def test_hidden_results_do_not_reach_training(reactor):
    later = edit(reactor, range(20, 30), lambda batch: {"campaign": "later"})
    poisoned = edit(later, range(1, 20, 2), lambda batch: {"quality": 1e6})
    cache = {}
    evaluate(later, SegmentRidge(), cache=cache)
    clean, dirty = (
        evaluate(later, SegmentRidge(), 0.5, cache),
        evaluate(poisoned, SegmentRidge(), 0.5),
    )
    pd.testing.assert_frame_equal(clean.predictions, dirty.predictions)
    thinned = keep_results(np.array([np.nan, 1, 2, 3, 4]), 1 / 3)
    assert thinned == pytest.approx([np.nan, 1, np.nan, np.nan, 4], nan_ok=True)


def test_later_campaigns_are_scored_apart(mixed):
    outcome = evaluate(mixed, SegmentRidge())
    table = outcome.predictions
    assert list(outcome.metrics["campaigns"]) == ["beta", "gamma"] and len(table) == 27
    gamma = np.sqrt(np.mean((table.measured - table.prediction)[16:] ** 2))
    assert outcome.metrics["campaigns"]["gamma"]["rmse"] == pytest.approx(gamma)
    later = replace(mixed, batches=mixed.batches[30:])
    pd.testing.assert_frame_equal(outcome.split_sensor.predict(later), table)
    assert set(outcome.sensor.predict(later).status) == {"in_sample"}


def test_holdout_scores_the_last_quarter(reactor):
    outcome = evaluate(reactor, SegmentRidge(), validation="holdout")
    assert outcome.predictions.batch.tolist() == [f"0-{number}" for number in range(22, 30)]
    assert len(outcome.split_sensor.in_sample) == 22


def test_leave_two_out_scores_every_pair(reactor):
    small = replace(reactor, batches=reactor.batches[:7])
    outcome = evaluate(small, Mean(), validation="leave_two_out")
    y = np.array([batch.quality for batch in small.batches])
    errors = [y[i] - np.delete(y, [i, j]).mean() for i in range(7) for j in range(7) if i != j]
    assert outcome.metrics["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    assert len(outcome.predictions) == len(outcome.details["last_lab"]) == 7
    assert "all 21 ways" in outcome.notes[0]


@pytest.mark.parametrize(("shared", "encoders"), [(False, [3 * 5 + 5]), (True, [5, 1])])
def test_a_shared_encoder_is_fitted_once_and_called_optimistic(
    reactor, method_for, shared, encoders, monkeypatch
):
    method = method_for("model=ae_hnn", "model.encoder.epochs=2", "model.regressor.epochs=2")
    options = BatchOptions(folds=3, share_encoder=shared, early_stages=0)
    calls, fit_many = [], Autoencoder.fit_many
    monkeypatch.setattr(
        Autoencoder,
        "fit_many",
        lambda self, tasks: calls.append(len(tasks)) or fit_many(self, tasks),
    )
    outcome = evaluate_batches(reactor, method, options)
    warnings = " ".join(outcome.metrics["verdict"]["warnings"])
    assert outcome.metrics["optimistic"] == ("optimistic" in warnings) == shared
    assert calls == encoders


def test_a_constant_meets_the_papers_rule_and_still_gets_a_no(reactor):
    flat, good = (
        each.metrics["verdict"]
        for each in (evaluate(reactor, Mean()), evaluate(reactor, SegmentRidge()))
    )
    assert flat["paper_rule"]["met"] and "meets it too" in flat["paper_rule"]["summary"]
    assert (flat["answer"], flat["accepted"]) == ("no", False)
    assert "barely vary" in flat["warnings"][0] and not good["barely_varies"]
    assert (good["answer"], good["accepted"]) == ("yes", True)
    wide = edit(simulate(unrelated, 20), range(20), lambda batch: {"quality": batch.quality - 7})
    assert evaluate(wide, Mean()).metrics["verdict"]["paper_rule"]["met"] is False


def test_a_result_of_zero_leaves_a_verdict_without_the_papers_rule(reactor):
    metrics = evaluate(edit(reactor, [0], lambda batch: {"quality": 0.0}), Mean()).metrics
    assert metrics["mape"] is None and metrics["verdict"]["paper_rule"]["met"] is None
    assert metrics["verdict"]["answer"] == "no"


def test_a_batch_with_no_result_is_predicted_and_a_running_one_is_left_out(reactor):
    batches = edit(reactor, [3, 29], lambda batch: {"quality": np.nan})
    batches = edit(batches, [29], lambda b: {"times": b.times[:70], "values": b.values[:70]})
    outcome = evaluate(batches, SegmentRidge())
    assert len(outcome.predictions) == 29 and np.isfinite(outcome.predictions.prediction).all()
    assert "Left out as unfinished, with no lab result: 0-29." in outcome.notes


def test_impossible_requests_get_a_clear_error(reactor):
    for arguments, options, message in [
        ((Mean(), 0), {}, r"\(0, 1\]"),
        ((Mean(), 0.01), {}, "raise label_fraction"),
        ((Mean(),), {"validation": "campaigns"}, "later campaign"),
    ]:
        with pytest.raises(SoftSensorError, match=message):
            evaluate(reactor, *arguments, **options)
