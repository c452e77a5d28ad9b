import numpy as np
import pytest
import torch
from scipy.optimize import approx_fprime, minimize
from scipy.stats import multivariate_normal, norm
from sklearn.cross_decomposition import PLSRegression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from softsensor.errors import SoftSensorError
from softsensor.models.batch import _shrinkage as shrinkage
from softsensor.models.batch import similarity
from softsensor.models.batch.baselines import MultiwayPls
from softsensor.models.batch.latent import EncodingTask, Examples, RegressionTask
from softsensor.models.gp import exact as gp
from softsensor.models.neural.batch.bnn import Bnn, BnnNetwork
from softsensor.models.neural.batch.encoders import Autoencoder
from softsensor.models.neural.batch.hnn import HnnNetwork
from softsensor.models.task import BatchTask
from softsensor.preprocessing.batch.unfolding import Layout
from softsensor.training.stacks import PausedFit


def seeded():
    return torch.Generator().manual_seed(0)


def examples(cases=25, noise=0.3):
    x = torch.randn(cases, 3, generator=seeded(), dtype=torch.float64)
    errors = torch.from_numpy(np.random.default_rng(1).normal(size=cases))
    return Examples(x, torch.sin(x[:, 0]) + noise * errors)


def task(unlabelled=0):
    random = np.random.default_rng(0)
    rows = random.normal(size=(24, 2)) @ random.normal(size=(2, 30)) + random.normal(size=(24, 30))
    labels = (rows[:, 0] - rows[:, 0].mean()) / rows[:, 0].std()
    labels[:unlabelled] = np.nan
    return BatchTask(rows - rows.mean(axis=0), labels, Layout(10, 3, 0))


def losses_of(network, data):
    with torch.no_grad():
        return network.losses({name: values[None] for name, values in data.items()})


def forward(network, name, x, *activations):
    for index, activation in enumerate(activations):
        weight, bias = (
            w.data[0].numpy() for w in network.get_submodule(f"{name}.{index}").parameters()
        )
        x = activation(weight @ x + bias)
    return x


def elu(x):
    return np.where(x > 0, x, np.expm1(x))


def test_the_autoencoders_loss_is_the_error_over_all_columns():
    rows = task().rows[1:]  # of full rank
    member, axes = Autoencoder((5,), 2, 0.01, 1, corruption=0.3).member(rows, 0)
    network, x = member.untrained(), member.train["x"]
    noise = torch.randn(x.shape, generator=seeded())
    latent = forward(network, "encoder", (x + 0.3 * noise).numpy(), elu, elu)
    rebuilt = forward(network, "decoder", latent, elu, np.asarray).T @ np.linalg.pinv(axes.numpy())
    loss = losses_of(network, {"x": x, "corruption": noise})
    expected = np.mean((rebuilt - rows) ** 2) / np.mean(rows**2)
    assert float(loss["reconstruction"]) == pytest.approx(expected, rel=1e-4)


def test_the_hnns_loss_is_the_gaussian_likelihood():
    network, data = HnnNetwork((3, 4, 2)), examples().data()
    sigmoid = lambda x: 1 / (1 + np.exp(-x))  # noqa: E731
    mean, log_variance = forward(network, "layers", data["x"].numpy(), sigmoid, np.asarray)
    expected = -norm.logpdf(data["y"][0], mean, np.exp(log_variance / 2)).mean()
    assert float(losses_of(network, data)["nll"]) == pytest.approx(expected)


def test_the_bnns_losses_are_the_terms_of_the_elbo():
    network, data = BnnNetwork((3, 4, 1), 25, 1.0), examples().data()
    mean, log_std, draw = torch.randn(3, 21, generator=seeded())
    network.mean.data[0], network.log_std.data[0], network.log_noise.data[0] = mean, log_std, 2
    losses = losses_of(network, data | {"draw": draw})

    w1, b1, w2, b2 = (mean + log_std.exp() * draw).split([12, 4, 4, 1])
    predicted = torch.relu(data["x"].T @ w1.view(4, 3).T + b1) @ w2 + b2
    assert float(losses["nll"]) == pytest.approx(-norm.logpdf(data["y"], predicted, np.e).mean())
    prior = torch.distributions.Normal(
        0, torch.tensor([3.0] * 12 + [1] * 4 + [4] * 4 + [1]) ** -0.5
    )
    kl = torch.distributions.kl_divergence(torch.distributions.Normal(mean, log_std.exp()), prior)
    assert float(losses["kl"]) == pytest.approx(float(kl.sum()) / 25, rel=1e-5)


def test_the_bnns_spread_includes_the_measurement_noise():
    train = examples(300, noise=0.5)
    _, variance = Bnn(0.02, 0.1).fit_many([RegressionTask(train, None, 0)])[0](train.latent)
    assert 0.42 < variance.mean().sqrt() < 0.62


def test_the_gp_reaches_the_most_probable_hyperparameters_and_predicts_as_scikit_learn():
    train = examples()
    kernel = 1.0 * Matern([1.0] * 3, nu=2.5) + WhiteKernel()
    peer = GaussianProcessRegressor(kernel, optimizer=None).fit(train.latent, train.labels)
    usual, spread = np.log([1, *[2 * 3**0.5] * 3, 0.2]), np.array([1.5, 1, 1, 1, 2])

    def loss(logs):
        return -peer.log_marginal_likelihood(logs) - norm.logpdf(logs, usual, spread).sum()

    (fitted,) = gp.Gp(0.3, 80).fit_many([RegressionTask(train, None, 0)])
    found = np.log([fitted.signal, *fitted.length.tolist(), fitted.noise])
    assert found == pytest.approx(minimize(loss, usual).x, abs=0.08)

    peer.set_params(kernel=kernel.clone_with_theta(found)).fit(train.latent, train.labels)
    mean, variance = fitted(2 * train.latent)
    expected = peer.predict(2 * train.latent.numpy(), return_std=True)
    assert np.stack([mean, variance.sqrt()]) == pytest.approx(np.stack(expected))


def test_a_gp_fitted_among_others_matches_itself_alone():
    tasks = [RegressionTask(examples(*each), None, 0) for each in [(25, 0.3), (20, 0.3), (25, 1)]]
    together, (alone,) = gp.Gp(0.3, 10).fit_many(tasks), gp.Gp(0.3, 10).fit_many(tasks[2:])
    assert together[2].weights.numpy() == pytest.approx(alone.weights.numpy())
    assert together[2].noise > together[0].noise


def test_multiway_pls_matches_scikit_learn():
    given = task()
    predicted, _ = MultiwayPls(1).fit(given).predictor(torch.from_numpy(given.rows + 1))
    peer = PLSRegression(1, scale=False).fit(given.rows, given.labels)
    assert predicted.numpy() == pytest.approx(peer.predict(given.rows + 1))


def test_the_shrinkage_posterior_and_its_gradient():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(9, 6)), random.normal(size=9)
    prior = shrinkage.grouped_prior(np.ones(6), [(2.0, np.arange(6) // 3), (1.0, np.arange(6))])
    point, energy = random.normal(size=9), shrinkage.posterior_energy(x, y, prior)
    variances = np.exp(2 * np.repeat(point[:2], 3) + point[2:8])
    covariance = x * variances @ x.T + 1 + (0.25 * np.exp(2 * point[8]) + 1e-5) * np.eye(9)
    expected = -multivariate_normal.logpdf(y, cov=covariance) - norm.logpdf(point).sum()
    assert energy(point)[0] + 9 * np.log(2 * np.pi) == pytest.approx(expected)
    slopes = approx_fprime(point, lambda point: energy(point)[0])
    assert energy(point)[1] == pytest.approx(slopes, abs=1e-4)


def test_the_sampler_draws_from_a_known_normal():
    spread = np.array([0.3, 1.0])

    def energy(point):
        return (((point - 2) / spread) ** 2).sum() / 2, (point - 2) / spread**2

    draws = np.array(shrinkage.sample(energy, 2, 2000, np.random.default_rng(0)))
    assert draws.mean(axis=0) == pytest.approx([2, 2], abs=0.1)
    assert draws.std(axis=0) == pytest.approx(spread, rel=0.15)


@pytest.mark.parametrize("features", [3, 20])
def test_conditioning_leaves_each_case_out(features):
    random = np.random.default_rng(0)
    x, y, variances = (
        random.normal(size=(9, features)),
        random.normal(size=9),
        random.random(features),
    )
    _, left_out = shrinkage.condition(x, y, variances, 0.3)
    weights, _ = shrinkage.condition(x[1:], y[1:], variances, 0.3)
    covariance = x * variances @ x.T + 1
    expected = covariance[0, 1:] @ np.linalg.solve(covariance[1:, 1:] + 0.3 * np.eye(8), y[1:])
    assert [left_out[0], np.r_[x[0], 1] @ weights] == pytest.approx([expected, expected])


def test_batches_past_the_gps_limit_still_get_held_out_predictions(monkeypatch):
    monkeypatch.setattr(similarity, "MOST_KEPT", 16)
    given = task()
    fit = similarity.Similarity().fit(given)
    assert fit.held_out[:8] == pytest.approx(fit.predictor(torch.from_numpy(given.rows[:8]))[0])
    assert np.mean((fit.held_out - given.labels) ** 2) < 0.9


def test_the_autoencoder_learns_from_batches_with_no_result(method_for):
    members = PausedFit(method_for("model=ae_hnn").fit).switch(task(unlabelled=14))
    assert [member.train["x"].shape[1] for member in members] == [22] * 5


@pytest.mark.parametrize(
    ("preset", "widths"), [("paper16", (1404, 94, 50, 16)), ("paper4", (977, 231, 48, 4))]
)
def test_the_papers_encoders_compose_with_any_regressor(method_for, preset, widths):
    method = method_for("model=mpls_gp", f"model/encoder={preset}", "model/regressor=bnn")
    assert isinstance(method.regressor, Bnn)
    assert PausedFit(method.fit).switch(task())[0].architecture.settings["widths"][1:] == widths


def test_a_wide_autoencoder_keeps_its_latent_variables_alive():
    rows = task().rows
    (code,) = Autoencoder((400, 100, 48), 4, 0.0028, 80).fit_many(
        [EncodingTask(rows, np.zeros(24), 0)]
    )
    spreads = code(torch.from_numpy(rows)).std(dim=0)
    assert spreads.min() > 0.2 * spreads.max()


def test_a_single_member_is_one_chain_on_every_batch(method_for):
    fit = method_for("model=mpls_gp", "members=1", "model.regressor.epochs=5").fit(task())
    (chain,) = fit.predictor.chains
    assert len(chain.regression.points) == len(fit.held_out) == 24


@pytest.mark.parametrize("key", ["encoder.latent=0", "regressor.hidden=[0]", "members=0"])
def test_a_senseless_setting_is_refused(method_for, key):
    with pytest.raises(SoftSensorError, match="must be above zero"):
        method_for("model=ae_hnn", f"model.{key}")
