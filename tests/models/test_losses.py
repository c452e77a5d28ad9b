"""Each loss term, and its gradient, against the plain PyTorch networks of the speed baseline."""

import numpy as np
import pytest
import torch
from torch import distributions, nn

from scripts import plain_loop
from softsensor.models.neural.fcnn import Fcnn
from softsensor.models.neural.layers import gaussian_nll, mixture
from softsensor.models.neural.regression_vae import Gaussian
from softsensor.models.neural.ssae import AutoencoderLayer, Ssae
from softsensor.models.neural.ssvaer import Ssvaer
from softsensor.models.neural.svaer import Svaer
from softsensor.training.member import stack

ROWS, SIZES = 30, (10, 10, 7, 4)
NETWORKS = {
    "fcnn": Fcnn().sized(10, paper=True),
    "svaer": Svaer().sized(10, paper=True),
    "ssvaer": Ssvaer().sized(10, paper=True),
    "layer": AutoencoderLayer(10, 7, "tanh"),
}


def example(network, labelled):
    random = torch.Generator().manual_seed(1)
    weights = stack([network.initial_weights(random)])
    for weight in weights.values():
        weight.add_(0.2 * torch.rand(weight.shape, generator=random)).requires_grad_()
    shapes = {"x": (10, ROWS), "x_next": (10, ROWS), "y": (1, ROWS)} | network.noise_shapes(ROWS)
    batch = {name: torch.randn(1, *shape, generator=random) for name, shape in shapes.items()}
    batch["labelled"] = labelled.float().view(1, 1, -1)
    batch["paired"] = (torch.arange(ROWS) % 7 > 0).float().view(1, 1, -1)
    return weights, batch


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
    weights, batch = example(NETWORKS[name], labelled)
    ours = NETWORKS[name].losses(weights, batch)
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
    weights, batch = example(NETWORKS[name], torch.arange(ROWS) % 3 == 0)
    found = gradients(NETWORKS[name].losses(weights, batch)[term], weights.values())
    assert {key.split(".")[0] for key, g in zip(weights, found, strict=True) if g.any()} == reached


def test_the_next_step_is_a_constant():
    weights, batch = example(NETWORKS["ssvaer"], torch.arange(ROWS) % 3 == 0)
    batch["x"].zero_()  # the first layer's gradient can then come from the next row alone
    term = NETWORKS["ssvaer"].losses(weights, batch)["pseudo_variation"]
    assert not gradients(term, [weights["encoder.0.weight"]])[0].any()


def test_gaussian_terms_match_torch_distributions():
    a, b, c, d = torch.randn(4, 2, 3, 5, generator=torch.Generator().manual_seed(0))
    q, p = distributions.Normal(a, (b / 2).exp()), distributions.Normal(c, (d / 2).exp())
    expected = distributions.kl_divergence(q, p).sum(1, keepdim=True)
    torch.testing.assert_close(Gaussian(a, b).kl(Gaussian(c, d)), expected)
    torch.testing.assert_close(gaussian_nll(c, a, b), -q.log_prob(c))


@pytest.mark.parametrize("kind", [Svaer, Ssvaer])
def test_a_learnt_generator_variance_changes_the_kl(kind):
    network = kind(learnt_variance=True).sized(10, paper=True)
    weights, batch = example(network, torch.arange(ROWS) % 3 == 0)
    learnt = network.losses(weights, batch)["kl"]
    fixed = {k: w[:, :4] if k.startswith("generator.1") else w for k, w in weights.items()}
    assert not torch.isclose(learnt, kind().sized(10, paper=True).losses(fixed, batch)["kl"])


def test_the_kl_weight_rises_over_its_warm_up():
    network = Ssvaer(kl_weight=0.5, kl_warmup=10)
    assert [network.term_weights(epoch)["kl"] for epoch in (0, 5, 10, 50)] == [0, 0.25, 0.5, 0.5]


def test_the_papers_sizes():
    network = Ssvaer().sized(20, paper=True)
    assert {part.name: part.widths for part in network.parts()} == {
        "encoder": (20, 16, 12),
        "latent_mean": (12, 6, 6),
        "latent_log_variance": (12, 6, 6),
        "quality_mean": (12, 6, 1),
        "quality_log_variance": (12, 6, 1),
        "variation": (12, 6, 1),
        "generator": (2, 2, 6),
        "decoder": (6, 6, 12, 16, 20),
    }
    assert Ssae().sized(10, paper=True).encoder.widths == (10, 10, 7, 4, 4)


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
