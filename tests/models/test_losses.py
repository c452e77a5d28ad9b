"""Each loss term, and its gradient, against the plain PyTorch networks of the speed baseline."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import distributions, nn

from scripts import plain_loop
from softsensor.models.neural.fcnn import Fcnn
from softsensor.models.neural.layers import gaussian_nll, mixture
from softsensor.models.neural.quality_network import default_widths
from softsensor.models.neural.regression_vae import Gaussian
from softsensor.models.neural.ssae import AutoencoderLayer, Ssae
from softsensor.models.neural.ssvaer import Ssvaer
from softsensor.models.neural.svaer import Svaer

ROWS, SIZES = 30, (10, 10, 7, 4)
NETWORKS = {
    "fcnn": partial(Fcnn, 10, SIZES[1:]),
    "svaer": partial(Svaer, 10, SIZES[1:]),
    "ssvaer": partial(Ssvaer, 10, SIZES[1:]),
    "layer": partial(AutoencoderLayer, 10, 7, "tanh"),
}


def example(name, labelled, **settings):
    random = torch.manual_seed(1)
    network = NETWORKS[name](**settings)
    weights = dict(network.named_parameters())
    for weight in weights.values():
        weight.data += 0.2 * torch.rand(weight.shape)
    shapes = {"x": (10, ROWS), "x_next": (10, ROWS), "y": (1, ROWS)} | network.noise_shapes(ROWS)
    batch = {name: torch.randn(1, *shape, generator=random) for name, shape in shapes.items()}
    batch["labelled"] = labelled.float().view(1, 1, -1)
    batch["paired"] = (torch.arange(ROWS) % 7 > 0).float().view(1, 1, -1)
    return network, weights, batch


def plain_twin(name, weights, batch, labelled):
    rows = labelled if name == "svaer" else slice(None)
    order = ("quality_noise", "latent_noise", "generated_noise")
    draws = iter([batch[key][0].T[rows] for key in order if key in batch])
    model = {
        "fcnn": lambda: plain_loop.Fcnn(SIZES),
        "svaer": lambda: plain_loop.Svaer(SIZES, lambda _: next(draws)),
        "ssvaer": lambda: plain_loop.Ssvaer(SIZES, lambda _: next(draws)),
        "layer": lambda: plain_loop.AutoencoderLayer(10, 7, nn.Identity()),
    }[name]()
    parameters = {}
    for key, parameter in model.named_parameters():
        part, index, kind = key.split(".")
        ours = f"{part}.{int(index) // 2}.{kind}"
        ours = ours if ours in weights else f"{part}.{kind}"  # SVAER's generator is one layer
        parameter.data = weights[ours].detach().reshape(parameter.shape).clone()
        parameters[ours] = parameter
    assert parameters.keys() == weights.keys()
    x, y, x_next = (batch[key][0].T for key in ("x", "y", "x_next"))
    terms = model(x, y, labelled, x_next, batch["paired"][0, 0].bool())
    return terms, [parameters[key] for key in weights]


def gradients(term, weights):
    return torch.autograd.grad(term, list(weights), retain_graph=True, materialize_grads=True)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("labels", [0, 9, ROWS])
def test_terms_and_gradients_match_plain_pytorch(name, labels):
    labelled = torch.arange(ROWS) < labels
    network, weights, batch = example(name, labelled)
    ours = network.losses(batch)
    theirs, parameters = plain_twin(name, weights, batch, labelled)
    assert ours.keys() == theirs.keys()
    for term in ours:
        torch.testing.assert_close(ours[term][0], theirs[term], rtol=1e-4, atol=1e-6)
        expected = gradients(theirs[term], parameters)
        for a, b in zip(gradients(ours[term], weights.values()), expected, strict=True):
            torch.testing.assert_close(a.reshape(b.shape), b, rtol=1e-3, atol=1e-4)


QUALITY = {"encoder", "quality_mean", "quality_log_variance"}
LATENT = {"encoder", "latent_mean", "latent_log_variance"}


@pytest.mark.parametrize(
    ("name", "term", "reached"),
    [
        ("ssvaer", "reconstruction", LATENT | {"decoder"}),
        ("ssvaer", "generated_reconstruction", QUALITY | {"variation", "generator"}),
        ("ssvaer", "kl", QUALITY | LATENT | {"variation", "generator"}),
        ("ssvaer", "pseudo_variation", {"encoder", "variation", "generator"}),
        ("ssvaer", "quality", QUALITY),
        ("ssvaer", "entropy", {"encoder", "quality_log_variance"}),
        ("svaer", "reconstruction", LATENT | {"decoder"}),
        ("svaer", "kl", QUALITY | LATENT | {"generator"}),
        ("svaer", "quality", QUALITY),
        ("fcnn", "quality", {"encoder", "quality_mean"}),
        ("layer", "unlabelled_reconstruction", {"encoder", "decoder"}),
        ("layer", "labelled_reconstruction", {"encoder", "decoder"}),
        ("layer", "quality", {"encoder", "head"}),
    ],
)
def test_which_weights_each_term_trains(name, term, reached):
    network, weights, batch = example(name, torch.arange(ROWS) % 3 == 0)
    found = gradients(network.losses(batch)[term], weights.values())
    assert {key.split(".")[0] for key, g in zip(weights, found, strict=True) if g.any()} == reached


def test_the_next_step_is_a_constant():
    network, weights, batch = example("ssvaer", torch.arange(ROWS) % 3 == 0)
    batch["x"].zero_()  # the first layer's gradient can then come from the next row alone
    term = network.losses(batch)["pseudo_variation"]
    assert not gradients(term, [weights["encoder.0.weight"]])[0].any()


def test_gaussian_terms_match_torch_distributions():
    a, b, c, d = torch.randn(4, 2, 3, 5, generator=torch.Generator().manual_seed(0))
    q, p = distributions.Normal(a, (b / 2).exp()), distributions.Normal(c, (d / 2).exp())
    expected = distributions.kl_divergence(q, p).sum(1, keepdim=True)
    torch.testing.assert_close(Gaussian(a, b).kl(Gaussian(c, d)), expected)
    torch.testing.assert_close(gaussian_nll(c, a, b), -q.log_prob(c))


@pytest.mark.parametrize("name", ["svaer", "ssvaer"])
def test_a_learnt_generator_variance_changes_the_kl(name):
    network, weights, batch = example(name, torch.arange(ROWS) % 3 == 0, learnt_variance=True)
    learnt, network.learnt_variance = network.losses(batch)["kl"], False
    for key in weights.keys() & {"generator.1.weight", "generator.1.bias"}:
        weights[key].data = weights[key].data[:, :4]
    assert not torch.isclose(learnt, network.losses(batch)["kl"])


def test_the_kl_weight_rises_over_its_warm_up():
    network = NETWORKS["ssvaer"](kl_weight=0.5, kl_warmup=10)
    assert [network.term_weights(epoch)["kl"] for epoch in (0, 5, 10, 50)] == [0, 0.25, 0.5, 0.5]


def test_the_generated_term_has_a_share_of_the_reconstruction_weight():
    weights = NETWORKS["ssvaer"](reconstruction_weight=8, generated_share=0.25).term_weights(0)
    assert (weights["reconstruction"], weights["generated_reconstruction"]) == (8, 2)


def test_the_papers_sizes():
    network = Ssvaer(20, default_widths(20, paper=True))
    assert {name: part.widths for name, part in network.named_children()} == {
        "encoder": (20, 16, 12),
        "latent_mean": (12, 6, 6),
        "latent_log_variance": (12, 6, 6),
        "quality_mean": (12, 6, 1),
        "quality_log_variance": (12, 6, 1),
        "variation": (12, 6, 1),
        "generator": (2, 2, 6),
        "decoder": (6, 6, 12, 16, 20),
    }
    assert Ssae(10, default_widths(10, paper=True)).encoder.widths == (10, 10, 7, 4, 4)


@pytest.mark.parametrize(
    ("weighting", "shares"), [("equal", [0.5, 0.5]), ("precision", [0.8, 0.2])]
)
def test_mixture_moments_match_sampling(weighting, shares):
    means, variances = np.array([0.0, 3.0]), np.array([1.0, 4.0])
    random = np.random.default_rng(0)
    picks = random.choice(2, 200_000, p=shares)
    samples = random.normal(means[picks], np.sqrt(variances[picks]))
    mean, variance = mixture(torch.tensor(means), torch.tensor(variances), weighting)
    assert (float(mean), float(variance)) == pytest.approx((samples.mean(), samples.var()), 0.02)
