"""The parts that SVAER and SSVAER share."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from softsensor.models.checks import check_from_zero
from softsensor.models.neural.layers import Mlp
from softsensor.models.neural.quality_network import QualityNetwork, layer_sizes
from softsensor.training.network import Tensors

ACTIVE_VARIANCE = 0.01  # a latent axis is active if its mean varies more than this over the rows


class Gaussian(NamedTuple):
    """Independent normal axes. With no log-variance, the variance is 1."""

    mean: Tensor
    log_variance: Any = None  # a tensor, or None

    def sample(self, noise: Tensor) -> Tensor:
        if self.log_variance is None:
            return self.mean + noise
        return self.mean + torch.exp(0.5 * self.log_variance) * noise

    def kl(self, prior: "Gaussian") -> Tensor:
        """KL(self ‖ prior) = Σ (r - log r - 1 + (μ - μₚ)² / σₚ²) / 2 over axes; r = σ² / σₚ²."""
        log_ratio = self.log_variance
        distance = functional.mse_loss(self.mean, prior.mean, reduction="none")
        if prior.log_variance is not None:
            log_ratio = log_ratio - prior.log_variance
            distance = distance * torch.exp(-prior.log_variance)
        total = (torch.exp(log_ratio) - log_ratio + distance).sum(1, keepdim=True)
        return 0.5 * (total - distance.shape[1])


class RegressionVae(QualityNetwork):
    """Adds q(z|x) and a decoder. The KL terms rise from zero over `kl_warmup` epochs."""

    quality_log_variance: Mlp

    def __init__(
        self,
        inputs: int,
        widths: tuple[int, ...] | None,
        reconstruction_weight: float,
        kl_weight: float,
        kl_warmup: int,
        linear_skip: bool = False,
    ) -> None:
        check_from_zero(reconstruction_weight=reconstruction_weight)
        check_from_zero(kl_weight=kl_weight, kl_warmup=kl_warmup)
        sizes = layer_sizes(inputs, widths)
        head, self.latent_size = (*sizes[-2:], 1), sizes[-1]
        heads = (head, "tanh", "linear"), (head, "relu", "linear")
        super().__init__((sizes[:-1], "tanh", "tanh"), *heads, linear_skip)
        self.latent_mean = Mlp((*sizes[-2:], sizes[-1]), "relu")
        self.latent_log_variance = Mlp((*sizes[-2:], sizes[-1]), "relu")
        self.decoder = Mlp((sizes[-1], *reversed(sizes)), "relu")
        self.reconstruction_weight = reconstruction_weight
        self.kl_weight, self.kl_warmup = kl_weight, kl_warmup

    def latent(self, code: Tensor) -> Gaussian:
        return Gaussian(self.latent_mean(code), self.latent_log_variance(code))

    def posteriors(self, x: Tensor) -> tuple[Tensor, Gaussian, Gaussian]:
        """The shared code, q(z|x) and q(y|x)."""
        code = self.encoder(x)
        latent = self.latent(code)
        return code, latent, Gaussian(self.mean(x, code), self.quality_log_variance(code))

    def latent_vectors(self, x: Tensor) -> Tensor:
        return self.latent_mean(self.encoder(x))

    def noise_shapes(self, rows: int) -> dict[str, tuple[int, ...]]:
        return {"latent_noise": (self.latent_size, rows), "quality_noise": (1, rows)}

    def kl_ramp(self, epoch: int) -> float:
        return min(1.0, epoch / self.kl_warmup) if self.kl_warmup else 1.0

    def term_weights(self, epoch: int) -> dict[str, float]:
        kl = self.kl_weight * self.kl_ramp(epoch)
        return {"reconstruction": self.reconstruction_weight, "kl": kl}

    def diagnostics(self, batch: Tensors) -> Tensors:
        stride = max(1, batch["x"].shape[2] // 200)
        mean = self.latent_vectors(batch["x"][:, :, ::stride].contiguous())
        rows = mean.shape[2]
        centred = mean - mean.sum(2, keepdim=True) / rows
        is_active = (centred * centred).sum(2) > ACTIVE_VARIANCE * rows
        return {"active_axes": is_active.float().sum(1)}
