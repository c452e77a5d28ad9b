"""A Gaussian process with a Matérn 5/2 kernel. GPyTorch gives the marginal likelihood."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from softsensor.models.batch.latent import Examples
from softsensor.models.checks import check_positive
from softsensor.models.gp.matern import matern
from softsensor.storage import Stored
from softsensor.training.member import Member, Network, Schedule, Tensors
from softsensor.training.together import train_members

LEAST_NOISE = 1e-4
MOST_TUNING = 128  # the latest batches, on which the hyperparameters are fitted
MOST_KEPT = 1000  # the latest batches, on which the process is conditioned
PRIOR_STD = {"log_length": 1.0, "log_signal": 1.5, "log_noise": 2.0}


@dataclass(frozen=True)
class MarginalLikelihood(Network):
    """The hyperparameters are its weights, so that the GPs of all folds are fitted as one stack.

    Each is a departure from its usual value, with a normal prior around zero.
    """

    latent: int

    def initial_weights(self, random: torch.Generator) -> Tensors:
        return {name: torch.zeros(self.latent if "length" in name else 1, 1) for name in PRIOR_STD}

    def hyperparameters(self, weights: Tensors) -> tuple[Tensor, Tensor, Tensor]:
        """The length of each axis, and the variances of the signal and of the noise."""
        length, signal, noise = (weights[name].double().exp() for name in PRIOR_STD)
        return 2 * math.sqrt(self.latent) * length, signal, 0.2 * noise + LEAST_NOISE

    def losses(self, weights: Tensors, batch: Tensors) -> Tensors:
        from gpytorch.distributions import MultivariateNormal
        from gpytorch.kernels import MaternKernel

        length, signal, noise = self.hyperparameters(weights)
        x, y = (batch["x"] / length).mT, batch["y"][:, 0].double()
        kernel = MaternKernel(nu=2.5).to(x).requires_grad_(False)
        kernel.lengthscale = x.new_ones(1)
        identity = torch.eye(y.shape[1], dtype=y.dtype, device=y.device)
        covariance = signal * kernel.forward(x, x) + noise * identity
        marginal = MultivariateNormal(torch.zeros_like(y), covariance, validate_args=False)
        prior = sum((weights[name] / std).square().sum((1, 2)) for name, std in PRIOR_STD.items())
        return {"nll": -marginal.log_prob(y).float() / y.shape[1], "prior": prior / 2 / y.shape[1]}


@dataclass(frozen=True, eq=False)
class GpPredictor(Stored, id="exact_gp"):
    length: Tensor
    signal: float
    noise: float
    points: Tensor  # the training inputs over their lengths
    weights: Tensor
    whitening: Tensor  # the inverse of the covariance's Cholesky factor

    def __call__(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        covariance = self.signal * matern(latent / self.length, self.points)
        explained = (covariance @ self.whitening.T).square().sum(dim=1)
        return covariance @ self.weights, (self.signal - explained).clamp(min=0) + self.noise


def condition(x: Tensor, y: Tensor, length: Tensor, signal: float, noise: float) -> GpPredictor:
    points, identity = x / length, torch.eye(len(x), dtype=x.dtype)
    factor = torch.linalg.cholesky(signal * matern(points, points) + noise * identity)
    whitening = torch.linalg.solve_triangular(factor, identity, upper=False)
    return GpPredictor(length, signal, noise, points, whitening.T @ (whitening @ y), whitening)


@dataclass(frozen=True)
class Gp:
    rate: float
    epochs: int

    def __post_init__(self) -> None:
        check_positive(rate=self.rate, epochs=self.epochs)

    def fit(self, train: Examples, validation: Examples | None, seed: int) -> GpPredictor:
        network = MarginalLikelihood(train.latent.shape[1])
        data = {name: values[:, -MOST_TUNING:] for name, values in train.data().items()}
        schedule = Schedule(self.epochs, self.rate, least_rate=self.rate / 10)
        (trained,) = train_members([Member(network, schedule, seed, data, name="gp")])
        length, signal, noise = network.hyperparameters(trained.weights)
        x, y = train.latent[-MOST_KEPT:], train.labels[-MOST_KEPT:]
        return condition(x, y, length[:, 0], float(signal), float(noise))
