from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cross_decomposition import PLSRegression

from softsensor.data.batches import Batch
from softsensor.data.options import DataOptions
from softsensor.data.public.batch import fmc_dryer, sbr
from softsensor.data.simulated.mixer import CRITICAL_PHASE, CRITICAL_TAGS, mixer
from softsensor.errors import SoftSensorError
from softsensor.models.batch.screening import screen, squared_vip
from softsensor.preprocessing.batch.alignment import fit_alignment
from softsensor.preprocessing.batch.trace import Trace, read_traces
from softsensor.preprocessing.batch.unfolding import Layout, even_segments, fit_scaling
from softsensor.sensor.batch.fit import prepare_training
from softsensor.sensor.batch.options import BatchOptions
from softsensor.sensor.batch.region import fit_region


def trace(times, *tags, phases=None):
    values = np.column_stack(tags).astype(float)
    return Trace(Batch("b", np.asarray(times, float), values, np.empty(0), phases=phases))


def phased(**lengths):
    """One tag that runs from k to k + 1 in the phase named by the k-th letter."""
    tag = [ord(name) - ord("a") + np.arange(n) / n for name, n in lengths.items()]
    phases = np.repeat(list(lengths), list(lengths.values()))
    return trace(np.arange(len(phases)), np.concatenate(tag), phases=phases)


def test_the_mixer_has_the_shape_of_the_papers_plant(mixed):
    campaigns = [batch.campaign for batch in mixed.batches]
    assert [campaigns.count(name) for name in ("alpha", "beta", "gamma")] == [30, 16, 11]
    assert len(mixed.tags) == 28
    assert {batch.times[1] for batch in mixed.batches} == {1, 2}
    durations = [batch.times[-1] for batch in mixed.batches]
    assert 6000 < min(durations) < 6800 < 7200 < max(durations) < 8000
    assert np.array_equal(mixer(DataOptions()).batches[-1].values, mixed.batches[-1].values)
    with pytest.raises(SoftSensorError, match="viscosity"):
        mixer(DataOptions(target="viscosty"))


@pytest.mark.public_data("sbr")
@pytest.mark.public_data("fmc_dryer")
def test_the_public_sets_load():
    dryer, reactor = fmc_dryer(DataOptions()), sbr(DataOptions(target="branching"))
    readings = np.stack([batch.values for batch in dryer.batches])
    assert readings.shape == (59, 325, 11) and np.isnan(readings).sum() == 1410
    assert np.stack([batch.values for batch in reactor.batches]).shape == (53, 200, 9)
    assert 0 < reactor.batches[0].quality < 1e-4


@given(st.integers(0, 1000), st.integers(2, 40), st.integers(1, 30))
def test_means_are_those_of_the_line_through_the_readings(seed, readings, periods):
    random = np.random.default_rng(seed)
    times, values = np.r_[0, random.uniform(0.1, 2, readings - 1).cumsum()], random.random(readings)
    edges = np.linspace(0, times[-1], periods + 1)
    fine = np.linspace(edges[:-1], edges[1:], 4001)
    expected = np.interp((fine[1:] + fine[:-1]) / 2, times, values).mean(axis=0)
    assert trace(times, values).means(edges)[:, 0] == pytest.approx(expected, abs=1e-4)


def test_a_slow_tag_is_bridged_and_a_long_gap_is_not():
    times = np.arange(101.0)
    slow = np.where(times % 10 == 0, times, np.nan)
    broken = np.where((times > 40) & (times < 80), np.inf, times)
    means = trace(times, slow, broken).means(np.linspace(0, 100, 6))
    assert means[:, 0] == pytest.approx([10, 30, 50, 70, 90])
    assert means[:, 1] == pytest.approx([10, 30, np.nan, np.nan, 90], nan_ok=True)


def test_time_alignment_ignores_length_and_sampling_but_keeps_the_duration():
    runs = [np.linspace(0, end, count) for end, count in [(50, 501), (80, 401), (100, 2001)]]
    traces = [trace(times, np.sin(3 * times / times[-1])) for times in runs]
    alignment = fit_alignment(traces, 20)
    readings, durations = zip(*map(alignment.finished, traces), strict=True)
    assert np.ptp(readings, axis=0).max() < 1e-4
    assert np.ravel(durations) == pytest.approx([50, 80, 100])


def test_phase_alignment_stretches_each_phase():
    traces = [phased(a=100, b=300, c=200), phased(a=200, b=100, c=200), phased(a=100, b=100, c=900)]
    alignment = fit_alignment(traces, 40, by_phase=True)
    assert alignment.steps.tolist() == [10, 10, 20]
    readings, durations = zip(*map(alignment.finished, traces), strict=True)
    assert np.ptp(readings, axis=0).max() < 0.01
    assert durations[0] == pytest.approx([100, 300, 199])

    skipped, durations = alignment.finished(phased(a=100, z=50, c=200))
    assert durations == pytest.approx([150, 0, 199])
    assert np.isnan(skipped[:, 0]).tolist() == [False] * 10 + [True] * 10 + [False] * 20
    with pytest.raises(SoftSensorError, match="none of the phases"):
        alignment.finished(phased(x=10))


@pytest.mark.parametrize("sign", [1, -1])
def test_indicator_alignment_undoes_a_warp(sign):
    times = np.linspace(0, 1, 500)
    progress = [times**power for power in (0.8, 1, 1.4)]
    traces = [trace(times, sign * each, np.sin(6 * each)) for each in progress]
    by_indicator, by_time = (
        np.ptp([alignment.finished(each)[0][:, 1] for each in traces], axis=0).max()
        for alignment in (fit_alignment(traces, 48, indicator=0), fit_alignment(traces, 48))
    )
    assert by_indicator < 0.1 < 0.8 < by_time
    with pytest.raises(SoftSensorError, match="does not rise or fall"):
        fit_alignment([trace(times, 0 * times)] * 3, 48, indicator=0)


@given(st.integers(2, 599), st.sampled_from(["time", "phase", "indicator"]))
def test_a_running_batch_aligns_as_its_first_part_did_in_training(cut, by):
    traces = [phased(a=100, b=300, c=200), phased(a=200, b=100, c=200), phased(a=90, b=150, c=300)]
    alignment = fit_alignment(traces, 40, by == "phase", 0 if by == "indicator" else None)
    whole = traces[0].batch
    part = trace(whole.times[:cut], whole.values[:cut, 0], phases=whole.phases[:cut])
    for steps in range(1, alignment.progress(part) + 1):
        pairs = zip(
            alignment.running(part, steps), alignment.running(traces[0], steps), strict=True
        )
        for early, late in pairs:
            assert early == pytest.approx(late, nan_ok=True)


def test_a_nearly_constant_column_does_not_blow_up():
    rows = torch.randn(20, 10, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    rows[:, 0] *= 1e-9
    new = torch.zeros(1, 10, dtype=torch.float64)
    new[0, 0] = 1
    assert 1 < fit_scaling(rows, Layout(10, 1, 0))(new)[0, 0] < 3


def test_a_gap_keeps_the_last_departure_from_the_mean_batch():
    ramp = torch.arange(4.0, dtype=torch.float64)
    scaling = fit_scaling(torch.stack([ramp - 1, ramp + 1]), Layout(3, 1, 1))
    rows = torch.tensor([[torch.nan, 3, torch.nan, torch.nan]], dtype=torch.float64)
    assert scaling.fill(rows)[0].tolist() == pytest.approx([0, 3, 4, 3])


def test_segment_weights_spread_onto_the_columns():
    random = np.random.default_rng(0)
    rows = random.normal(size=(9, 7 * 3 + 2))
    segments = even_segments(Layout(7, 3, 2), 1, 3).standardised(rows)
    weights = random.normal(size=4 * 3 + 2)
    assert rows @ segments.spread(weights) == pytest.approx(segments.of(rows) @ weights)


def test_vip_matches_scikit_learn():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(20, 8)), random.normal(size=20)
    pls = PLSRegression(2, scale=False).fit(x, y)
    explained = (pls.x_scores_**2).sum(axis=0) * pls.y_loadings_[0] ** 2
    assert squared_vip(x, y, 2) == pytest.approx(
        8 * pls.x_weights_**2 @ explained / explained.sum()
    )


def test_screening_finds_what_matters_in_the_mixer(mixed):
    first = replace(mixed, batches=mixed.batches[:30])
    training = prepare_training(first, BatchOptions(), read_traces(first))
    found = screen(
        training.with_results(np.array([batch.quality for batch in first.batches]), 0).task
    )
    kept = set(np.array(mixed.tags)[found.tags])
    assert kept <= set(CRITICAL_TAGS) and len(kept) >= 6
    phase = training.alignment.phases.index(CRITICAL_PHASE)
    start, end = training.alignment.firsts[phase : phase + 2]
    assert (found.edges[1:][found.regions] > start).all()
    assert (found.edges[:-1][found.regions] < end).all()


def test_distances_from_the_region_leave_each_batch_out():
    rows = np.random.default_rng(0).normal(size=(12, 20))
    rows -= rows.mean(axis=0)
    region, distances = fit_region(rows, Layout(10, 2, 0))
    ridge = np.median((rows**2).sum(axis=1))
    for case, row in enumerate(rows):
        others = np.delete(rows, case, axis=0)
        offset, scatter = row - others.mean(axis=0), 10 * np.cov(others.T)
        expected = offset @ np.linalg.solve(scatter / ridge + np.eye(20), offset)
        assert distances[case] * region.limit == pytest.approx(expected)
