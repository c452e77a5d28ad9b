"""The parts that SVAER and SSVAER share."""

from dataclasses import dataclass

import torch
from torch import Tensor

from softsensor.models.checks import check_from_zero
from softsensor.models.neural.layers import Mlp
from softsensor.models.neural.quality_network import QualityNetwork
from softsensor.training.member import Tensors

ACTIVE_VARIANCE = 0.01  # a latent axis is active if its mean varies more than this over the rows


@dataclass(frozen=True)
class Gaussian:
    """Independent normal axes. With no log-variance, the variance is 1."""

    mean: Tensor
    log_variance: Tensor | None = None

    def sample(self, noise: Tensor) -> Tensor:
        if self.log_variance is None:
            return self.mean + noise
        return self.mean + torch.exp(0.5 * self.log_variance) * noise

    def kl(self, prior: "Gaussian") -> Tensor:
        """KL(self || prior), summed over the axes."""
        assert self.log_variance is not None
        gap = self.mean - prior.mean
        log_ratio, distance = self.log_variance, gap * gap
        if prior.log_variance is not None:
            log_ratio = log_ratio - prior.log_variance
            distance = distance * torch.exp(-prior.log_variance)
        total = (torch.exp(log_ratio) - log_ratio + distance).sum(1, keepdim=True)
        return 0.5 * (total - gap.shape[1])


@dataclass(frozen=True)
class RegressionVae(QualityNetwork):
    learnt_variance: bool = False  # of the generator; otherwise it is 1
    reconstruction_weight: float = 1.0
    kl_weight: float = 1.0
    kl_warmup: int = 0  # epochs over which the KL terms rise from zero to their weight

    def __post_init__(self) -> None:
        check_from_zero(reconstruction_weight=self.reconstruction_weight)
        check_from_zero(kl_weight=self.kl_weight, kl_warmup=self.kl_warmup)

    @property
    def quality_log_variance(self) -> Mlp:
        return self.head("quality_log_variance", 1, "relu")

    @property
    def latent_mean(self) -> Mlp:
        return self.head("latent_mean", self.sizes[-1], "relu")

    @property
    def latent_log_variance(self) -> Mlp:
        return self.head("latent_log_variance", self.sizes[-1], "relu")

    @property
    def decoder(self) -> Mlp:
        return Mlp("decoder", (self.sizes[-1], *reversed(self.sizes)), "relu")

    def parts(self) -> list[Mlp]:
        return [*super().parts(), self.latent_mean, self.latent_log_variance, self.decoder]

    def latent(self, weights: Tensors, code: Tensor) -> Gaussian:
        return Gaussian(self.latent_mean(weights, code), self.latent_log_variance(weights, code))

    def latent_vectors(self, weights: Tensors, x: Tensor) -> Tensor:
        return self.latent_mean(weights, self.encoder(weights, x))

    def noise_shapes(self, rows: int) -> dict[str, tuple[int, ...]]:
        return {"latent_noise": (self.sizes[-1], rows), "quality_noise": (1, rows)}

    def kl_ramp(self, epoch: int) -> float:
        return min(1.0, epoch / self.kl_warmup) if self.kl_warmup else 1.0

    def term_weights(self, epoch: int) -> dict[str, float]:
        kl = self.kl_weight * self.kl_ramp(epoch)
        return {"reconstruction": self.reconstruction_weight, "kl": kl}

    def diagnostics(self, weights: Tensors, batch: Tensors) -> Tensors:
        stride = max(1, batch["x"].shape[2] // 200)
        mean = self.latent_vectors(weights, batch["x"][:, :, ::stride].contiguous())
        centred = mean - mean.mean(2, keepdim=True)
        return {"active_axes": ((centred * centred).mean(2) > ACTIVE_VARIANCE).sum(1).float()}
