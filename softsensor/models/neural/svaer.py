"""The supervised VAE for regression: the latent prior lies along a line, placed by the quality."""

from softsensor.models.neural.layers import StackedLinear, gaussian_nll, row_mean, squared_error
from softsensor.models.neural.regression_vae import Gaussian, RegressionVae
from softsensor.training.network import Tensors


class Svaer(RegressionVae, id="svaer"):
    """Its prior is p(z|y) = N(w y + b, I), with ‖w‖ = 1. Only labelled rows count."""

    supervised = True

    def __init__(
        self,
        inputs: int,
        widths: tuple[int, ...] | None,
        learnt_variance: bool = False,
        reconstruction_weight: float = 1.0,
        kl_weight: float = 1.0,
        kl_warmup: int = 0,
    ) -> None:
        super().__init__(inputs, widths, reconstruction_weight, kl_weight, kl_warmup)
        self.learnt_variance = learnt_variance
        self.generator = StackedLinear(1, self.latent_size)

    def losses(self, batch: Tensors) -> Tensors:
        x, labelled = batch["x"], batch["labelled"]
        _, latent, quality = self.posteriors(x)
        y = quality.sample(batch["quality_noise"])

        weight = self.generator.weight
        direction = weight * (weight * weight).sum(1, keepdim=True).rsqrt()
        centre = self.generator.bias.baddbmm(direction, y)
        prior = Gaussian(centre, quality.log_variance if self.learnt_variance else None)

        decoded = self.decoder(latent.sample(batch["latent_noise"]))
        return {
            "reconstruction": row_mean(squared_error(decoded, x), labelled),
            "kl": row_mean(latent.kl(prior), labelled),
            "quality": row_mean(gaussian_nll(batch["y"], *quality), labelled),
        }
