"""The semi-supervised VAE for regression (Zhuang et al., arXiv 2211.05979)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from softsensor.models.checks import check_from_zero
from softsensor.models.neural.layers import LOG_TWO_PI, Mlp, gaussian_nll, row_mean, squared_error
from softsensor.models.neural.regression_vae import Gaussian, RegressionVae
from softsensor.training.member import Tensors


@dataclass(frozen=True)
class Ssvaer(RegressionVae):
    variation_weight: float = 1.0
    entropy_weight: float = 1.0
    linear_skip: bool = False

    pairs = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_from_zero(variation_weight=self.variation_weight)

    def starts_from_ridge(self) -> bool:
        return self.linear_skip

    @property
    def variation(self) -> Mlp:
        return self.head("variation", 1, "tanh", "tanh")

    @property
    def generator(self) -> Mlp:
        return Mlp("generator", (2, 2, self.sizes[-1] * (1 + self.learnt_variance)), "relu")

    def parts(self) -> list[Mlp]:
        return [*super().parts(), self.variation, self.generator]

    def initial_weights(self, random: torch.Generator) -> Tensors:
        weights = super().initial_weights(random)
        if self.linear_skip:
            weights["quality_mean.1.weight"].zero_()
        return weights

    def noise_shapes(self, rows: int) -> dict[str, tuple[int, ...]]:
        return super().noise_shapes(rows) | {"generated_noise": (self.sizes[-1], rows)}

    def term_weights(self, epoch: int) -> dict[str, float]:
        return super().term_weights(epoch) | {
            "generated_reconstruction": self.reconstruction_weight,
            "pseudo_variation": self.variation_weight * self.kl_ramp(epoch),
            "entropy": self.entropy_weight,
        }

    def generated(self, weights: Tensors, y: Tensor, change: Tensor) -> Gaussian:
        output = self.generator(weights, torch.cat([y, change], dim=1))
        return Gaussian(*output.chunk(2, dim=1)) if self.learnt_variance else Gaussian(output)

    def losses(self, weights: Tensors, batch: Tensors) -> Tensors:
        x, labelled = batch["x"], batch["labelled"]
        constants = {name: weight.detach() for name, weight in weights.items()}

        code = self.encoder(weights, x)
        latent = self.latent(weights, code)
        mean = self.quality_mean(weights, code)
        if self.linear_skip:
            mean = mean + batch["ridge"]
        log_variance = self.quality_log_variance(weights, code)
        y = Gaussian(mean, log_variance).sample(batch["quality_noise"])
        change = self.variation(weights, code)
        prior = self.generated(weights, y, change)

        next_code = self.encoder(constants, batch["x_next"])
        next_change = self.variation(constants, next_code)
        next_prior = self.generated(weights, y.detach() + change, next_change)
        next_kl = self.latent(constants, next_code).kl(next_prior)

        decoded = self.decoder(weights, latent.sample(batch["latent_noise"]))
        regenerated = self.decoder(constants, prior.sample(batch["generated_noise"]))
        # The entropy term drives unlabelled rows' variance to zero, where this would overflow.
        nll = gaussian_nll(batch["y"], mean, log_variance * labelled)
        return {
            "reconstruction": row_mean(squared_error(decoded, x)),
            "generated_reconstruction": row_mean(squared_error(regenerated, x)),
            "kl": row_mean(latent.kl(prior)),
            "pseudo_variation": row_mean(next_kl, batch["paired"]),
            "quality": row_mean(nll, labelled),
            "entropy": row_mean(0.5 * (log_variance + (LOG_TWO_PI + 1)), 1 - labelled),
        }
