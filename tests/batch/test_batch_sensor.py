from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from scripts.batch_plants import (
    crystalliser,
    dryer,
    fermenter,
    reactor_side_product,
    simulate,
    unrelated,
)
from softsensor import storage
from softsensor.data.record import Target
from softsensor.errors import SoftSensorError
from softsensor.models.batch.auto import BatchAuto
from softsensor.models.batch.baselines import SegmentRidge
from softsensor.sensor.batch.fit import fit_batch_sensor
from softsensor.sensor.batch.options import BatchOptions

NUMBERS = ["prediction", "std", "lower", "upper"]


def fit(method, batches, **options):
    return fit_batch_sensor(method, batches, BatchOptions(**{"early_stages": 0} | options))


def changed(batches, change):
    return replace(batches, batches=tuple(replace(b, **change(b)) for b in batches.batches))


def with_results(batches, results):
    results = iter(results)
    return changed(batches, lambda batch: {"quality": next(results)})


def results_of(batches):
    return np.array([batch.quality for batch in batches.batches])


def with_tag(batches, tag, value):
    chosen = np.arange(len(batches.tags)) == tag
    return changed(batches, lambda batch: {"values": np.where(chosen, value, batch.values)})


def keep_rows(batches, rows_of):
    def change(batch):
        rows = rows_of(len(batch.times))
        phases = None if batch.phases is None else batch.phases[rows]
        return {"times": batch.times[rows], "values": batch.values[rows], "phases": phases}

    return changed(batches, change)


def first_part(batches, share):
    return keep_rows(batches, lambda count: slice(max(1, int(share * count))))


@pytest.fixture(scope="module")
def new():
    return simulate(reactor_side_product, 40, seed=1)


@pytest.fixture(scope="module")
def later(mixed):
    return replace(mixed, batches=mixed.batches[30:])


@pytest.fixture(scope="module")
def sensor(method, reactor):
    return fit(method, reactor)


def test_a_saved_sensor_predicts_the_same_alone_or_among_others(sensor, new, tmp_path):
    storage.save(sensor, tmp_path / "sensor")
    loaded, expected = storage.load(tmp_path / "sensor"), sensor.predict(new)
    pd.testing.assert_frame_equal(loaded.predict(new), expected)
    alone = loaded.predict(replace(new, batches=new.batches[:1]))
    pd.testing.assert_frame_equal(alone, expected[:1], rtol=1e-5)


def test_the_snapshot_gives_what_predict_gives(sensor, new):
    exported = np.column_stack(sensor.snapshot()(*map(torch.tensor, sensor.aligned(new).values())))
    table = sensor.predict(new)
    assert exported[:, 0] == pytest.approx(table.prediction)
    assert exported[:, 1] == pytest.approx(table["std"], rel=0.06)  # a harmless fault adds a little


def test_the_same_seed_gives_the_same_sensor(sensor, method, reactor):
    assert storage.fingerprint(fit(method, reactor)) == storage.fingerprint(sensor)


def test_intervals_cover_new_batches(sensor, new):
    table = sensor.predict(new)
    assert table.measured.between(table.lower, table.upper).mean() >= 0.87


@pytest.mark.parametrize("value", [-9999, 3, 1e25])
def test_a_strange_batch_is_flagged_and_never_wild_with_a_narrow_interval(
    sensor, reactor, new, value
):
    strange = changed(
        new, lambda batch: {"values": value * (1 + batch.times[:, None]) + batch.values}
    )
    table, results = sensor.predict(strange), results_of(reactor)
    assert (table.status == "outside_training").all()
    assert table.suspects.str.contains("tag").all()
    assert (table.lower < results.mean()).all() and (table.upper > results.mean()).all()
    assert (table["std"] > results.std()).all()
    assert (table.prediction - results.mean()).abs().max() < 5 * np.ptp(results)


def degenerate(batches):
    """Constant, duplicate, empty, tiny and huge tags, infinities, and an empty condition."""

    def change(batch):
        tag = batch.values[:, 1]
        spiked = np.where(tag == tag.max(), np.inf, tag)
        columns = [0 * tag, 0 * tag + 7, tag, tag, np.nan * tag, 1e-9 * tag, 1e9 + tag, spiked]
        return {"values": np.column_stack(columns), "conditions": np.array([np.nan, np.inf, 0])}

    return replace(changed(batches, change), conditions=("a", "b", "c"))


DEGENERATE = {
    "odd tags": degenerate,
    "a constant target": lambda batches: with_results(batches, [3.0] * 40),
    "equal batches": lambda b: changed(b, lambda _: {"values": b.batches[0].values}),
    "one reading each": lambda batches: first_part(batches, 0),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_data_gives_finite_predictions(method, reactor, case):
    batches = DEGENERATE[case](replace(reactor, batches=reactor.batches[:6]))
    table = fit(method, replace(batches, batches=batches.batches[:5])).predict(batches)
    assert np.isfinite(table[NUMBERS]).all(axis=None)
    assert (table["std"] > 0).all()
    assert table.prediction.to_numpy() == pytest.approx(table.measured, rel=0.2)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(reactor, new, unit):
    def scaled(batches):
        return changed(batches, lambda b: {"values": unit * b.values, "quality": unit * b.quality})

    expected = fit(SegmentRidge(), reactor).predict(new)[NUMBERS].to_numpy()
    table = fit(SegmentRidge(), scaled(reactor)).predict(scaled(new))
    assert table[NUMBERS].to_numpy() / unit == pytest.approx(expected)


def test_auto_beats_ridge_where_there_is_something_to_learn():
    for plant, share in ((fermenter, 0.7), (crystalliser, 0.85), (unrelated, 1.05)):
        train, test = simulate(plant, 45), simulate(plant, 60, seed=1)
        tables = (
            fit(m, train).predict(test, finished=True) for m in (BatchAuto(6), SegmentRidge())
        )
        auto, ridge = (np.sqrt(np.mean((t.prediction - t.measured) ** 2)) for t in tables)
        assert auto < share * ridge


@pytest.mark.parametrize("level", [0.5, 0.8, 0.95])
def test_intervals_keep_any_level(level):
    test = simulate(crystalliser, 100, seed=99)
    tables = [
        fit(SegmentRidge(), simulate(crystalliser, 40, s)).predict(test, level, True)
        for s in range(5)
    ]
    table = pd.concat(tables)
    assert table.measured.between(table.lower, table.upper).mean() == pytest.approx(level, abs=0.07)


def test_few_labels_and_seen_batches_have_their_status(reactor, new):
    sensor = fit(SegmentRidge(), replace(reactor, batches=reactor.batches[:10]))
    statuses = sensor.predict(reactor).status
    assert set(statuses[:10]) == {"in_sample"} and statuses[10:].mode()[0] == "few_labels"
    assert sensor.predict(reactor, level=0.8).status[10:].mode()[0] == "ok"
    renamed = changed(new, lambda batch: {"name": batch.name.replace("1-", "0-")})
    assert "in_sample" not in set(sensor.predict(renamed).status)


@pytest.mark.parametrize(("value", "status"), [(np.nan, "input_missing"), (2, "input_stuck")])
def test_a_failed_tag_is_named_if_it_matters_and_widens_the_interval(value, status):
    sensor, new = fit(SegmentRidge(), simulate(crystalliser, 100)), simulate(crystalliser, 20, 1)
    sound, idle = sensor.predict(new, finished=True), with_tag(new, 9, value)
    assert (sensor.predict(idle, finished=True).status == sound.status).all()
    failed = sensor.predict(with_tag(idle, 0, value), finished=True)
    assert set(failed.status) == {status} and set(failed.suspects) == {"tag0"}
    assert failed["std"].mean() > 1.3 * sound["std"].mean()


def test_tags_are_matched_by_name(mixer_sensor, later):
    shuffled = changed(later, lambda b: {"values": np.column_stack([b.values[:, ::-1], b.times])})
    shuffled = replace(shuffled, tags=(*later.tags[::-1], "other"))
    pd.testing.assert_frame_equal(mixer_sensor.predict(shuffled), mixer_sensor.predict(later))
    with pytest.raises(SoftSensorError, match="needs the tag 'vessel_temperature'"):
        mixer_sensor.predict(replace(later, tags=("other", *later.tags[1:])))


def test_another_sampling_rate_gives_the_same_prediction(mixer_sensor, later):
    fine = mixer_sensor.predict(later)
    coarse = mixer_sensor.predict(keep_rows(later, lambda count: slice(None, None, 3)))
    assert (coarse.progress == 1).all() and set(coarse.status) == {"ok"}
    assert ((coarse.prediction - fine.prediction).abs() < 0.3 * fine["std"]).all()


def test_a_running_batch_is_predicted_once_its_quality_is_settled(mixer_sensor, later):
    tables = [mixer_sensor.predict(first_part(later, share)) for share in (0, 0.2, 0.55, 0.85, 1)]
    assert all(set(table.status) == {"too_early"} for table in tables[:2])
    assert all((table.status == "ok").mean() > 0.85 for table in tables[2:])
    assert tables[2].progress.between(0.45, 0.65).all() and (tables[4].progress == 1).all()
    widths = [(table.upper - table.lower).mean() for table in tables]
    assert widths[0] == widths[1] > 1.2 * widths[2] and widths[2] >= 0.98 * widths[4]
    errors = [np.sqrt(np.mean((table.prediction - table.measured) ** 2)) for table in tables]
    assert errors[2] < 0.85 * errors[0]
    assert all(t.measured.between(t.lower, t.upper).mean() > 0.85 for t in tables)


def test_a_running_batch_outside_the_region_is_withheld(mixer_sensor, later):
    strange = changed(first_part(later, 0.6), lambda batch: {"values": 2 * batch.values})
    table, blank = mixer_sensor.predict(strange), mixer_sensor.predict(first_part(later, 0))
    assert set(table.status) == {"outside_training"}
    assert table.prediction.equals(blank.prediction) and (table["std"] > blank["std"]).all()


def test_no_skill_means_no_early_prediction():
    sensor = fit(SegmentRidge(), simulate(unrelated, 30), early_stages=3)
    assert set(sensor.predict(first_part(simulate(unrelated, 5, 1), 0.8)).status) == {"too_early"}


def test_uneven_batches_with_no_phases_are_told_from_running_ones():
    sensor, test = fit(SegmentRidge(), simulate(fermenter, 25)), simulate(fermenter, 40, seed=1)
    assert (sensor.predict(test).progress == 1).mean() >= 0.95
    running = with_results(first_part(test, 0.5), [np.nan] * 40)
    assert (sensor.predict(running).progress < 1).mean() >= 0.95
    assert (sensor.predict(test, finished=False).progress < 1).all()


def test_a_valve_that_is_still_shut_is_not_stuck(reactor, new):
    def valve(batches):
        return with_tag(batches, 7, 0.37 * (np.arange(150)[:, None] > 130))

    sensor = fit(SegmentRidge(), valve(reactor), early_stages=1, least_skill=0)
    assert sensor.predict(first_part(valve(new), 0.6)).status.mode()[0] == "ok"


@pytest.mark.parametrize("factor", [10, 0.1])
def test_a_mistyped_result_is_flagged_and_barely_moves_the_sensor(reactor, new, factor):
    results = results_of(reactor)
    results[3] *= factor
    sensor = fit(BatchAuto(6), with_results(reactor, results))
    assert sensor.typos == ("0-3",)
    moved = sensor.predict(new).prediction - fit(BatchAuto(6), reactor).predict(new).prediction
    assert moved.abs().median() < 0.1 * results_of(reactor).std()


def test_a_slip_inside_the_range_of_the_results_is_found_from_the_readings():
    batches = simulate(reactor_side_product, 50)
    results = results_of(batches) - np.quantile(results_of(batches), 0.05)
    slipped = int(np.abs(results - 0.15 * results.max()).argmin())
    results[slipped] *= 10
    assert fit(SegmentRidge(), with_results(batches, results)).typos == (f"0-{slipped}",)


def test_an_upset_that_the_readings_show_is_not_mistyped():
    for plant in (reactor_side_product, dryer):
        assert fit(SegmentRidge(), simulate(plant, 100)).typos == ()


def test_a_sentinel_among_the_training_readings_does_not_blind_the_sensor(reactor, new):
    values = reactor.batches[4].values.copy()
    values[100, :4] = -9999
    spiked = changed(reactor, lambda batch: {"values": values} if batch.name == "0-4" else {})
    sensor, clean = fit(SegmentRidge(), spiked), fit(SegmentRidge(), reactor)
    assert "in batch: 0-4." in sensor.notes[0] and not clean.notes
    moved = sensor.predict(new).prediction - clean.predict(new).prediction
    assert moved.abs().max() < 0.05 * results_of(reactor).std()


def test_a_log_target_keeps_its_interval_positive(reactor, new):
    results = results_of(reactor)
    skewed = with_results(reactor, np.exp((results - results.mean()) / results.std()))
    table = fit(SegmentRidge(), replace(skewed, target=Target("impurity", log=True))).predict(new)
    assert (table.lower > 0).all()
    assert (table.upper / table.prediction).to_numpy() == pytest.approx(
        table.prediction / table.lower
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda all: (), "no batches"),
        (lambda all: all[:1], "at least 4 batches"),
        (lambda all: (*all, all[2]), "2 batches are named '0-2'"),
        (lambda all: (replace(all[0], values=np.nan * all[0].values), *all[1:]), "no readings"),
        (lambda all: (replace(all[0], times=-all[0].times), *all[1:]), "out of order"),
        (lambda all: all * 200, "the limit is 5,000"),
    ],
)
def test_bad_batches_get_a_clear_error(reactor, change, message):
    with pytest.raises(SoftSensorError, match=message):
        fit(SegmentRidge(), replace(reactor, batches=change(reactor.batches)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alignment": "phase"}, "phase column"),
        ({"alignment": "indicator"}, "indicator=TAG"),
        ({"alignment": "phases"}, "Nearest first: 'phase'"),
        ({"folds": 1}, "batch.folds"),
        ({"least_skill": 2}, "batch.least_skill"),
    ],
)
def test_bad_options_get_a_clear_error(reactor, options, message):
    with pytest.raises(SoftSensorError, match=message):
        fit(SegmentRidge(), reactor, **options)
