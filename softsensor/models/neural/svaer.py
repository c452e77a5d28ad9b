"""The supervised VAE for regression: the latent prior lies along a line, placed by the quality."""

from dataclasses import dataclass

from softsensor.models.neural.layers import Mlp, gaussian_nll, row_mean, squared_error
from softsensor.models.neural.regression_vae import Gaussian, RegressionVae
from softsensor.training.member import Tensors


@dataclass(frozen=True)
class Svaer(RegressionVae):
    supervised = True

    def parts(self) -> list[Mlp]:
        return [*super().parts(), Mlp("generator", (1, self.sizes[-1]), "linear")]

    def losses(self, weights: Tensors, batch: Tensors) -> Tensors:
        x, labelled = batch["x"], batch["labelled"]
        code = self.encoder(weights, x)
        latent = self.latent(weights, code)
        mean = self.quality_mean(weights, code)
        log_variance = self.quality_log_variance(weights, code)
        y = Gaussian(mean, log_variance).sample(batch["quality_noise"])

        direction = weights["generator.0.weight"]
        direction = direction * (direction * direction).sum(1, keepdim=True).rsqrt()
        centre = weights["generator.0.bias"].baddbmm(direction, y)
        prior = Gaussian(centre, log_variance if self.learnt_variance else None)

        decoded = self.decoder(weights, latent.sample(batch["latent_noise"]))
        return {
            "reconstruction": row_mean(squared_error(decoded, x), labelled),
            "kl": row_mean(latent.kl(prior), labelled),
            "quality": row_mean(gaussian_nll(batch["y"], mean, log_variance), labelled),
        }
