"""The effects on a model's scale, against calculations by the definitions."""

from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from softsensor.data.record import Target
from softsensor.preprocessing.target import fit_target_scale
from softsensor.sensor.explanation.columns import explanation_columns
from softsensor.sensor.explanation.predictors import explainer
from softsensor.sensor.explanation.shapley import shapley_values


def by_every_order(function, windows, baseline):
    tags = windows.shape[2]
    orders, total = list(permutations(range(tags))), torch.zeros(len(windows), tags)
    for order in orders:
        mixed = baseline.repeat(len(windows), 1, 1)
        for tag in order:
            before = function(mixed)
            mixed[..., tag] = windows[..., tag]
            total[:, tag] += function(mixed) - before
    return total / len(orders)


@pytest.fixture(scope="module")
def windows(blend):
    history = blend.core.history
    return torch.from_numpy(history.windows(np.arange(history.count - 200, history.count, 20)))


def member(blend, place):
    return blend.core.model.predictor.members[place]


@pytest.mark.parametrize("place", [0, 2], ids=["ridge", "trees"])
def test_lines_and_trees_get_their_exact_shapley_values(blend, windows, place):
    predictor, baseline = member(blend, place), torch.full_like(windows[:1], 0.1)
    expected = by_every_order(lambda mixed: predictor(mixed)[0], windows, baseline)
    assert expected.abs().max() > 0.5
    np.testing.assert_allclose(explainer(predictor, baseline)(windows), expected, atol=1e-5)


@pytest.mark.parametrize("size", [1, 15], ids=["usual", "far outside"])
def test_a_gaussian_process_gets_its_integrated_gradients(blend, windows, size):
    predictor, windows, total = member(blend, 1), size * windows, 0
    shares = (torch.arange(1000) + 0.5) / 1000
    for part in shares.split(250):
        path = (part[:, None, None, None] * windows).requires_grad_()
        total += torch.autograd.grad(predictor(path.flatten(0, 1))[0].sum(), path)[0].sum(dim=0)
    expected = (total / len(shares) * windows).sum(dim=1)
    found = explainer(predictor, torch.zeros_like(windows[:1]))(windows)
    np.testing.assert_allclose(found, expected, atol=2e-3 * size)


def test_a_function_without_a_gradient_gets_its_exact_shapley_values():
    def function(x):
        return (x[:, 0, 0] > x[:, 1, 1]) * x[:, 1, 2].round() + x[..., :4].flatten(1).amax(dim=1)

    windows = torch.randn(6, 2, 5, generator=torch.Generator().manual_seed(0))
    baseline = torch.zeros(1, 2, 5)
    found = shapley_values(function, windows, baseline, torch.eye(5))
    np.testing.assert_allclose(found, by_every_order(function, windows, baseline), atol=1e-5)
    assert found[:, 4].abs().max() < 1e-12


@given(st.integers(8, 80), st.integers(0, 1000))
def test_sampled_orders_are_exact_for_interactions_of_two(count, seed):
    random = np.random.default_rng(seed)
    x, pairs = (torch.from_numpy(random.normal(size=(rows, count))) for rows in (3, count))
    found = shapley_values(
        lambda x: (x @ pairs * x).sum(dim=1) + x.sin().sum(dim=1), x, 0 * x[:1], torch.eye(count)
    )
    np.testing.assert_allclose(found, x @ (pairs + pairs.T) * x / 2 + x.sin(), atol=1e-9)


@given(st.booleans(), st.booleans(), st.integers(0, 1000))
def test_effects_keep_their_proportions_and_add_up_in_the_targets_units(log, bounded, seed):
    random = np.random.default_rng(seed)
    target = Target("y", log=log, lower=0.8 if bounded else None, upper=3.0 if bounded else None)
    scale = fit_target_scale(target, random.lognormal(0.4, 0.5, 50))
    effects = random.normal(size=(20, 3)) * [1, 2, 0]
    effects[0], effects[1] = 0, [1, -1, 0]
    usual, model = np.full(20, 0.1), 0.1 + effects.sum(axis=1)
    corrected = model + random.normal(size=20)
    columns = explanation_columns(scale, "abc", usual, effects, model, corrected)
    np.testing.assert_allclose(sum(columns.values()), scale.back(corrected), atol=1e-12)
    np.testing.assert_allclose(columns["lab_correction"], scale.back(corrected) - scale.back(model))
    slopes = columns["effect:a"][1:] / effects[1:, 0]
    np.testing.assert_allclose(columns["effect:b"][1:], slopes * effects[1:, 1], rtol=1e-5)
    assert (slopes > 0).all()
    assert not columns["effect:c"].any()
