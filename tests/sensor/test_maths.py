from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.gaussian_process.kernels import Matern

from softsensor.models.auto import fair_shares
from softsensor.models.gp.likelihood import misfit
from softsensor.models.gp.matern import matern
from softsensor.models.gp.residual import Residual, fit_residual, residual_covariance
from softsensor.models.trees import Forest, boost
from softsensor.sensor.feedback.kalman import KalmanState


def test_the_filter_equals_exact_conditioning():
    random = np.random.default_rng(0)
    residual = Residual(0.1, 0.5, 6.0, 0.3, 50.0, 0.2, 30.0, drivers=2, wander=0.01)
    steps, basis = np.cumsum(random.integers(1, 9, 20)), random.normal(size=(20, 5))
    errors, gaps = random.normal(size=19), np.abs(steps[:, None] - steps)
    exact = 0.1 * np.eye(20) + 0.5 * Matern(6 * np.sqrt(3), nu=1.5)(steps[:, None])
    exact += (0.3 * np.exp(-gaps / 50)) + 0.2 * np.exp(-gaps / 30) * (basis[:, :2] @ basis[:, :2].T)
    exact += (1 + 0.01 * np.minimum.outer(steps, steps)) * (basis[:, 2:] @ basis[:, 2:].T)
    state = KalmanState.prior(residual, 5, step=0)
    for step, error, row in zip(steps, errors, basis, strict=False):
        state = state.predict(residual, step)
        state = state.update(*state.innovation(error, row, residual.noise), row)
    mean, variance = state.forecast(residual, state.waits(steps[-1:]), basis[-1:])
    weights = np.linalg.solve(exact[:-1, :-1], exact[:-1, -1])
    assert mean == pytest.approx([weights @ errors])
    assert variance == pytest.approx([exact[-1, -1] - weights @ exact[:-1, -1]])


def test_misfit_has_the_gradient_of_the_likelihood():
    root = torch.eye(5) + 0.2 * torch.randn(5, 5, generator=torch.Generator().manual_seed(0))
    root, values = root.double().requires_grad_(), torch.arange(5.0).double()
    exact = torch.distributions.MultivariateNormal(0 * values, root @ root.T).log_prob(values)
    ours = torch.autograd.grad(misfit(root @ root.T, values), root)[0]
    torch.testing.assert_close(ours, -torch.autograd.grad(exact, root)[0], rtol=1e-3, atol=1e-3)


def test_matern_is_scikit_learns():
    places = np.random.default_rng(0).normal(size=(6, 3))
    ours = matern(torch.tensor(places), torch.tensor(places)).numpy()
    assert ours == pytest.approx(Matern(nu=2.5)(places))


def test_materns_gradient_equals_finite_differences_at_distance_zero_too():
    a = torch.tensor(np.random.default_rng(0).normal(size=(5, 3)), requires_grad=True)
    assert torch.autograd.gradcheck(matern, (a, a.detach()[2:].clone().requires_grad_()))


def test_the_residuals_covariance_and_its_gradient():
    steps, drivers = np.array([0.0, 1, 5, 40, 900]), np.outer(np.arange(5.0), np.arange(5.0))
    gaps = np.abs(steps[:, None] - steps)
    exact = 0.1 * np.eye(5) + 0.5 * Matern(6 * np.sqrt(3), nu=1.5)(steps[:, None])
    exact += 0.3 * np.exp(-gaps / 50) + 0.2 * np.exp(-gaps / 30) * drivers
    logs = torch.tensor([0.1, 0.5, 6, 0.3, 50, 0.2, 30]).double().log()
    rest = torch.tensor(gaps), torch.tensor(drivers)
    assert residual_covariance(logs, *rest).numpy() == pytest.approx(exact, abs=2e-5)
    assert torch.autograd.gradcheck(residual_covariance, (logs.requires_grad_(), *rest))


def test_the_fitted_residual_finds_noise_and_a_time_constant():
    random, steps = np.random.default_rng(0), np.arange(0, 2400, 2)
    covariance = Matern(20 * np.sqrt(3), nu=1.5)(steps[:, None]) + 0.04 * np.eye(len(steps))
    errors = np.linalg.cholesky(covariance) @ random.normal(size=len(steps))
    found = fit_residual(steps, errors, random.normal(size=(1200, 2)), np.zeros((1200, 0)), 48)
    assert (found.noise, found.short_time) == pytest.approx((0.04, 20), rel=0.3)


def test_shares_follow_the_errors_as_their_number_grows():
    errors = np.random.default_rng(0).normal(size=(5000, 2)) * [1, 2]
    assert fair_shares(errors, 5000, [1, 1]) == pytest.approx([0.8, 0.2], abs=0.02)
    assert fair_shares(errors, 0, [1, 3]) == pytest.approx([0.25, 0.75], abs=0.02)


def test_trees_learn_thresholds_and_their_interaction():
    x = np.random.default_rng(0).normal(size=(2000, 4))
    y = (x[:, 0] > 0) * (x[:, 1] > 0.5) + 2.0 * (x[:, 2] > -0.5)
    columns, *rest = (torch.tensor(part) for part in boost(x[:1500], y[:1500], 100, seed=0))
    forest = Forest(
        torch.arange(4), torch.ones(1, 1), columns.flatten(), *(p.float() for p in rest), 0.0
    )
    errors = forest(torch.tensor(x[1500:, None]).float())[0].numpy() - y[1500:]
    assert np.sqrt(np.mean(errors**2)) < 0.25 * y.std()


def test_exact_results_at_one_step_do_not_blow_the_filter_up():
    residual = Residual(noise=3.3e-12, drift=1669334196.1930387, drift_time=1e12)
    for scale in np.geomspace(0.5, 2, 20):  # rounding leaves a negative variance at some
        state = KalmanState.prior(replace(residual, drift=scale * residual.drift), 0, step=0)
        for error in (1.0, 1.5, 0.5, 1.2, 0.8):
            innovation = state.innovation(error, np.empty(0), residual.noise)
            state = state.update(*innovation, np.empty(0))
        assert 0.4 < state.mean.sum() < 1.6
