"""Ensembles of networks, and SSSMM, on tasks made by hand."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats

from softsensor.models import sssmm
from softsensor.models.neural.ensemble import Ensemble
from softsensor.models.neural.ssae import Ssae
from softsensor.models.neural.ssvaer import Ssvaer
from softsensor.models.task import Task
from softsensor.preprocessing.window_inputs import WindowInputs
from softsensor.training.stacks import PausedFit
from softsensor.training.together import train_members

ROWS = 600


def make_task(paper=False, every=5, steps=None):
    """Two modes, in which the first tag acts in opposite ways."""
    random = np.random.default_rng(0)
    mode = random.choice([-1.0, 1.0], ROWS)
    x = 0.3 * random.normal(size=(ROWS, 10))
    x[:, 1:4] += mode[:, None]
    truth, rows = 3 * mode * x[:, 0], np.arange(0, ROWS, every)
    steps = np.arange(ROWS) if steps is None else steps
    readings = torch.tensor(x, dtype=torch.float32)
    return Task(readings, steps, 1, rows, truth[rows], 450, 0, paper), truth


def error(fit, task, truth):
    return np.sqrt(np.mean((fit.predictor(task.windows(np.arange(ROWS)))[0].numpy() - truth) ** 2))


def test_no_pair_crosses_a_split_or_a_gap():
    task, _ = make_task(paper=True, steps=np.arange(ROWS) + 50 * (np.arange(ROWS) >= 100))
    (member,) = PausedFit(Ensemble(partial(Ssvaer)).fit).switch(task)
    assert np.flatnonzero(member.train["paired"][0] == 0).tolist() == [99, 449]
    assert np.flatnonzero(member.validation["paired"][0] == 0).tolist() == [149]
    assert member.train["x_next"][:, 10].equal(task.readings[11])
    assert not (member.train["x_next"] == task.readings[450, :, None]).all(0).any()


def test_members_validate_on_labels_that_they_do_not_train_on():
    task, _ = make_task()
    members = PausedFit(Ensemble(partial(Ssvaer, linear_skip=True), members=5).fit).switch(task)
    validated = []
    for member in members:
        trained, held = (
            d["y"][d["labelled"] == 1].tolist() for d in (member.train, member.validation)
        )
        assert not set(trained) & set(held)
        assert len(trained) + len(set(held)) == len(task.labels)
        validated += set(held)
    assert sorted(validated) == sorted(task.labels.astype(np.float32).tolist())
    assert len({member.seed for member in members}) == 5


@pytest.mark.parametrize(
    "network", [partial(Ssvaer, entropy_weight=0, kl_weight=0.05), partial(Ssae)]
)
def test_an_ensemble_learns_what_no_line_can(network):
    task, truth = make_task(every=2)
    fit = Ensemble(network, members=5, epochs=150).fit(task)
    assert error(fit, task, truth) < 0.5 * truth.std()  # a line errs by the whole spread
    assert np.isfinite(fit.held_out).all()
    windows = task.windows(task.rows)
    means, variances = fit.predictor.each(windows)
    torch.testing.assert_close(fit.predictor(windows)[0], means.mean(0))
    by_precision = replace(fit.predictor, weighting="precision")(windows)[0]
    torch.testing.assert_close(by_precision, (means / variances).sum(0) / (1 / variances).sum(0))


def test_ssae_tunes_the_layers_that_it_pretrained():
    task, _ = make_task(paper=True)
    fit = PausedFit(Ensemble(partial(Ssae), epochs=2).fit)
    request, layers = fit.switch(task), []
    while request[0].name != "network":
        layers += train_members(request)
        request = fit.switch(layers[-1:])
    assert len(layers) == 4
    for index, layer in enumerate(layers):
        assert request[0].start[f"encoder.{index}.weight"].equal(layer.tensors["encoder.0.weight"])
    assert request[0].start["quality_mean.0.weight"].equal(layers[-1].tensors["head.0.weight"])


def test_sssmm_finds_each_modes_regression():
    task, truth = make_task()
    assert error(sssmm.Sssmm().fit(task), task, truth) < 0.35 * truth.std()


def test_sssmm_survives_fewer_labels_than_inputs():
    task, truth = make_task(every=100)
    assert error(sssmm.Sssmm().fit(task), task, truth) < 2 * truth.std()


def test_the_student_components_match_scipy():
    law = stats.multivariate_t([1, -2], [[2, 0.5], [0.5, 1]], df=5, seed=0)
    x, freedom = torch.tensor(law.rvs(20_000)), torch.tensor([20.0]).double()
    shares = tails = torch.ones(1, len(x)).double()
    for _ in range(60):
        fitted = sssmm._components(x, shares, tails, freedom, torch.zeros(2))
        tails = (freedom + 2) / (freedom + fitted.distances(x))
        freedom = sssmm._freedom(shares, tails, freedom, 2)
    assert float(freedom) == pytest.approx(5, rel=0.1)
    scale = torch.linalg.inv(fitted.whitener[0] @ fitted.whitener[0].T)
    same = stats.multivariate_t(fitted.location[0], scale, df=float(fitted.freedom))
    np.testing.assert_allclose(fitted.log_joint(fitted.distances(x))[0], same.logpdf(x), 1e-6)
    np.testing.assert_allclose(scale, law.shape, rtol=0.12)


def test_window_inputs_are_uncorrelated_and_of_order_one():
    windows = torch.randn(500, 48, 3, generator=torch.Generator().manual_seed(0)).cumsum(1)
    transform = WindowInputs.fit(windows, spans=6, most=10, whitening=0.25)
    torch.testing.assert_close(transform.spans.sum(1), torch.ones(6))
    assert ((transform.spans > 0).sum(0) == 1).all()
    values = transform(windows).numpy()
    np.testing.assert_allclose(np.corrcoef(values.T), np.eye(10), atol=1e-4)
    assert values.var() == pytest.approx(1, rel=1e-3)
