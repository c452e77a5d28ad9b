"""The semi-supervised VAE for regression (Zhuang et al., arXiv 2211.05979)."""

import torch
from torch import Tensor

from softsensor.models.checks import check_from_zero
from softsensor.models.neural.layers import (
    LOG_TWO_PI,
    Mlp,
    gaussian_nll,
    mean_squared_error,
    row_mean,
)
from softsensor.models.neural.regression_vae import Gaussian, RegressionVae
from softsensor.training.network import Tensors


class Ssvaer(RegressionVae, id="ssvaer"):
    """Its prior is p(z|y, Δy), from a generator. Δy is a learnt change of y to the next row.

    With y ~ q(y|x), and a prime for the next row, the terms are:

        reconstruction            ‖x - decoder(z)‖² / inputs, with z ~ q(z|x)
        generated_reconstruction  the same with z ~ p(z|y, Δy); it leaves the decoder alone
        kl                        KL(q(z|x) ‖ p(z|y, Δy))
        pseudo_variation          KL(q(z'|x') ‖ p(z'|y + Δy, Δy')); y, q(z'|x'), Δy' are constants
        quality                   -log q(label|x), on labelled rows
        entropy                   H[q(y|x)], on unlabelled rows
    """

    pairs = True

    def __init__(
        self,
        inputs: int,
        widths: tuple[int, ...] | None,
        learnt_variance: bool = False,  # of the generator; otherwise it is 1
        reconstruction_weight: float = 1.0,
        kl_weight: float = 1.0,
        kl_warmup: int = 0,
        variation_weight: float = 1.0,
        entropy_weight: float = 1.0,
        linear_skip: bool = False,
        generated_share: float = 1.0,  # of reconstruction_weight, for the generated z's term
    ) -> None:
        check_from_zero(variation_weight=variation_weight, generated_share=generated_share)
        super().__init__(inputs, widths, reconstruction_weight, kl_weight, kl_warmup, linear_skip)
        self.variation = Mlp(self.quality_mean.widths, "tanh", "tanh")
        self.generator = Mlp((2, 2, self.latent_size * (1 + learnt_variance)), "relu")
        self.learnt_variance, self.generated_share = learnt_variance, generated_share
        self.variation_weight, self.entropy_weight = variation_weight, entropy_weight
        if linear_skip:  # it then starts as the linear regression
            torch.nn.init.zeros_(self.quality_mean.get_parameter("1.weight"))

    def noise_shapes(self, rows: int) -> dict[str, tuple[int, ...]]:
        return super().noise_shapes(rows) | {"generated_noise": (self.latent_size, rows)}

    def term_weights(self, epoch: int) -> dict[str, float]:
        return super().term_weights(epoch) | {
            "generated_reconstruction": self.generated_share * self.reconstruction_weight,
            "pseudo_variation": self.variation_weight * self.kl_ramp(epoch),
            "entropy": self.entropy_weight,
        }

    def generated(self, y: Tensor, change: Tensor) -> Gaussian:
        output = self.generator(torch.cat([y, change], dim=1))
        return Gaussian(*output.chunk(2, dim=1)) if self.learnt_variance else Gaussian(output)

    def losses(self, batch: Tensors) -> Tensors:
        x, labelled = batch["x"], batch["labelled"]
        code, latent, quality = self.posteriors(x)
        (mean, log_variance), y = quality, quality.sample(batch["quality_noise"])
        change = self.variation(code)
        prior = self.generated(y, change)

        with torch.no_grad():
            next_code = self.encoder(batch["x_next"])
            next_latent, next_change = self.latent(next_code), self.variation(next_code)
        next_kl = next_latent.kl(self.generated(y.detach() + change, next_change))

        decoded = self.decoder(latent.sample(batch["latent_noise"]))
        regenerated = self.decoder(prior.sample(batch["generated_noise"]), frozen=True)
        # The entropy term drives unlabelled rows' variance to zero, where this would overflow.
        nll = gaussian_nll(batch["y"], mean, log_variance * labelled)
        return {
            "reconstruction": mean_squared_error(decoded, x),
            "generated_reconstruction": mean_squared_error(regenerated, x),
            "kl": row_mean(latent.kl(prior)),
            "pseudo_variation": row_mean(next_kl, batch["paired"]),
            "quality": row_mean(nll, labelled),
            "entropy": row_mean(0.5 * (log_variance + (LOG_TWO_PI + 1)), 1 - labelled),
        }
