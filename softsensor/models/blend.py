"""A mixture of fitted models."""

from dataclasses import dataclass

import torch
from torch import Tensor

from softsensor.models.task import Predictor, expand
from softsensor.storage import Stored


@dataclass(frozen=True, eq=False)
class Blend(Stored, id="blend"):
    """mean = Σ sᵢ mᵢ and variance = Σ sᵢ (vᵢ + (mᵢ - mean)²), for the members' shares s."""

    members: tuple[Predictor, ...]
    shares: Tensor

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.expand(inputs)[:2]

    def expand(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean and variance of the members' mixture, and their bases."""
        means, variances, bases = zip(*(expand(m, inputs) for m in self.members), strict=True)
        each = torch.stack(means, dim=1)
        mean = each @ self.shares
        variance = (torch.stack(variances, dim=1) + (each - mean[:, None]) ** 2) @ self.shares
        scales = self.shares.sqrt()
        basis = [basis * scales[index] for index, basis in enumerate(bases) if basis.shape[1]]
        basis += self.own_basis(each, mean[:, None])
        return mean, variance, torch.cat(basis, dim=1) if basis else bases[0]

    def own_basis(self, each: Tensor, mean: Tensor) -> list[Tensor]:
        return []
