import math
import os
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.stats import norm

from softsensor.training.capture import dense, lstm
from softsensor.training.capture.compiled import elementwise
from softsensor.training.capture.compiled.dense import ACTIVATIONS
from softsensor.training.capture.compiled.vectors import LANES
from softsensor.training.dense import dense_layers

MEMBERS = 3


def parameters_of(widths, random):
    shapes = [(MEMBERS, b, n) for a, b in pairwise(widths) for n in (a, 1)]
    sizes = [math.prod(shape) for shape in shapes]
    flat = torch.from_numpy(random.normal(0, 0.4, sum(sizes))).float()
    return [part.view(shape) for part, shape in zip(flat.split(sizes), shapes, strict=True)]


def passes(chain, x, parameters, activations, gradient):
    inputs = [each.detach().requires_grad_() for each in (x, *parameters)]
    y = chain(inputs[0], inputs[1:], activations)
    return [y.detach(), *torch.autograd.grad(y, inputs, gradient)]


@pytest.mark.parametrize("seed", range(40))
def test_a_fused_chain_agrees_with_torch_in_float64_and_with_a_member_alone(seed):
    random = np.random.default_rng(seed)
    widths = random.integers(1, 14, random.integers(2, 6)).tolist()
    activations = random.choice(ACTIVATIONS, len(widths) - 1).tolist()
    rows = [LANES, 200, 201, 464, int(random.integers(LANES, 500))][seed % 5]
    parameters = parameters_of(widths, random)
    x, gradient = (
        torch.from_numpy(random.normal(size=(MEMBERS, width, rows))).float()
        for width in (widths[0], widths[-1])
    )
    found = passes(dense.fused, x, parameters, activations, gradient)
    doubles = [each.double() for each in parameters]
    expected = passes(dense_layers, x.double(), doubles, activations, gradient.double())
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours.double(), theirs, rtol=1e-4, atol=2e-4)
    own = [each[1:2] for each in parameters]
    alone = passes(dense.fused, x[1:2], own, activations, gradient[1:2])
    assert all(each.equal(whole[1:2]) for each, whole in zip(alone, found, strict=True))
    with torch.no_grad():
        assert dense.fused(x, parameters, activations).equal(found[0])


@pytest.mark.parametrize("seed", range(12))
def test_a_fused_lstm_agrees_with_torch_in_float64(seed):
    random = np.random.default_rng(seed)
    inputs, units, steps, cases = (int(random.integers(1, most)) for most in (7, 20, 9, 230))
    torch.manual_seed(seed)
    network = torch.nn.LSTM(inputs, units, 1 + seed % 3, batch_first=bool(seed % 2))
    x = torch.randn((cases, steps, inputs) if network.batch_first else (steps, cases, inputs))
    start = torch.randn(2, network.num_layers, cases, units)

    def results(x, start):
        states, last = network(x.requires_grad_(), tuple(start))
        loss = sum(each.sin().sum() for each in (states, *last))
        return [states, *last, *torch.autograd.grad(loss, [x, *network.parameters()])]

    with lstm.FusedLstms():
        found = results(x, start)
    assert "_Layer" in str([found[0].grad_fn, found[0].grad_fn.next_functions])
    network.double()
    for ours, theirs in zip(found, results(x.detach().double(), start.double()), strict=True):
        torch.testing.assert_close(ours.double(), theirs, rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize(
    "keys", [{"bidirectional": True}, {"proj_size": 2}, {"bias": False, "bidirectional": True}]
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_any_other_lstm_is_left_to_torch(keys):
    network, x = torch.nn.LSTM(3, 4, **keys), torch.randn(5, 20, 3)
    with lstm.FusedLstms():
        found = network(x)[0]
    assert found.equal(network(x)[0])


def test_the_loops_also_agree_on_a_processor_with_narrow_registers(tmp_path):
    env = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        "float64",
    ]
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "52 passed" in run.stdout, run.stdout


def test_a_chain_that_the_loops_cannot_take_is_left_to_torch():
    parameters, x = parameters_of([3, 4], np.random.default_rng(0)), torch.ones(MEMBERS, 3, 50)
    assert dense.fused(x, parameters, ["tanh"]) is not None
    assert dense.fused(x, parameters, ["elu"]) is None
    assert dense.fused(x[:, :, : LANES - 1], parameters, ["tanh"]) is None
    assert dense.fused(x[:, :2], parameters, ["tanh"]) is None
    assert dense.fused(x, [parameters[0], parameters[1][:1]], ["tanh"]) is None
    assert dense.fused(x, [each.clone() for each in parameters], ["tanh"]) is None


def activated(name, values):
    x, flat = torch.tensor(values).float().view(1, 1, -1), torch.tensor([1.0, 0.0])
    return dense.fused(x, list(flat.view(2, 1, 1, 1)), [name]).flatten().numpy()


def test_tanh_and_exp_are_right_to_a_few_roundings():
    small = np.geomspace(1e-30, 1, 500)
    x = np.concatenate([np.linspace(-87, 88, 20_001), small, -small]).astype(np.float32)
    np.testing.assert_allclose(activated("tanh", x), np.tanh(x.astype(float)), rtol=5e-7)
    expected = np.exp(x.astype(float))
    elementwise.apply(elementwise.EXP, x, x, x)
    np.testing.assert_allclose(x, expected, rtol=5e-7)


def test_gelu_and_its_gradient_follow_the_normal_distribution():
    x = np.linspace(-12, 12, 5001, dtype=np.float32)
    value, gradient = np.empty_like(x), np.full_like(x, 2)
    elementwise.apply(elementwise.GELU, x, x, value)
    elementwise.apply(elementwise.GELU_BACKWARD, x, gradient, gradient)
    np.testing.assert_allclose(value, x * norm.cdf(x), atol=2e-6)
    np.testing.assert_allclose(gradient, 2 * (norm.cdf(x) + x * norm.pdf(x)), atol=2e-6)


def test_a_diverged_value_stays_visible():
    values = np.tile(np.float32([np.nan, -np.inf, np.inf, -200, 200]), 40)
    sums, out = np.zeros(1, np.float32), np.zeros_like(values)
    elementwise.line_sums(values[None], sums)
    elementwise.apply(elementwise.EXP, values, values, out)
    assert np.isnan(sums[0])
    np.testing.assert_array_equal(out, np.tile([np.nan, 0, np.inf, 0, np.inf], 40))
    relu = np.tile([np.nan, 0, np.inf, 0, 200], 40)
    np.testing.assert_array_equal(activated("relu", values), relu)
    np.testing.assert_allclose(activated("tanh", values), np.tanh(values), rtol=3e-7)
