"""Fits the hyperparameters of exact Gaussian processes with GPyTorch."""

import math

import gpytorch
import torch
from gpytorch.constraints import GreaterThan, Positive
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import MaternKernel, ScaleKernel
from gpytorch.priors import NormalPrior
from torch import Tensor

# The usual value of each hyperparameter, and the standard deviation of its logarithm. They suit
# inputs and labels with a mean square of 1, and keep a fit to a dozen batches from degenerating.
LENGTH = (2.0, 1.0)  # times the root of the number of inputs
SIGNAL = (1.0, 1.5)
NOISE = (0.2, 2.0)
LEAST_NOISE = 1e-4  # keeps the covariance factorisable


class MaternGp(gpytorch.models.ExactGP):
    """y ~ N(0, signal Matérn(x / length) + noise I), for a stack of independent data sets.

    `x` is sets x cases x inputs, and `y` is sets x cases. The raw parameters are logarithms.
    """

    def __init__(self, x: Tensor, y: Tensor) -> None:
        stack, inputs = x.shape[:1], x.shape[2]
        logs = {"transform": torch.exp, "inv_transform": torch.log}
        likelihood = gpytorch.likelihoods.GaussianLikelihood(
            noise_constraint=GreaterThan(LEAST_NOISE, **logs), batch_shape=stack
        )
        super().__init__(x, y, likelihood)
        matern = MaternKernel(
            2.5, ard_num_dims=inputs, batch_shape=stack, lengthscale_constraint=Positive(**logs)
        )
        self.kernel = ScaleKernel(
            matern, batch_shape=stack, outputscale_constraint=Positive(**logs)
        )
        self.to(x)
        for module, name, (usual, spread) in (
            (matern, "raw_lengthscale", (LENGTH[0] * math.sqrt(inputs), LENGTH[1])),
            (self.kernel, "raw_outputscale", SIGNAL),
            (likelihood.noise_covar, "raw_noise", NOISE),
        ):
            torch.nn.init.constant_(getattr(module, name), math.log(usual))
            module.register_prior(f"{name}_prior", NormalPrior(math.log(usual), spread), name)

    def forward(self, x: Tensor) -> MultivariateNormal:
        return MultivariateNormal(torch.zeros_like(x[..., 0]), self.kernel(x))


def fit_hyperparameters(
    x: Tensor, y: Tensor, rate: float, epochs: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The most probable lengths (sets x inputs), signals and noises (each of sets).

    Adam treats each parameter apart, so a set's result does not depend on the others.
    """
    gp = MaternGp(x, y)
    log_posterior = gpytorch.mlls.ExactMarginalLogLikelihood(gp.likelihood, gp)
    optimiser = torch.optim.Adam(gp.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs, rate / 10)
    for _ in range(epochs):
        optimiser.zero_grad()
        (-log_posterior(gp(x), y).sum()).backward()
        optimiser.step()
        schedule.step()
    gp.requires_grad_(False)
    return gp.kernel.base_kernel.lengthscale[:, 0], gp.kernel.outputscale, gp.likelihood.noise[:, 0]
