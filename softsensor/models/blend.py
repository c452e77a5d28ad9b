"""A mixture of fitted models."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from softsensor.models.task import Predictor, expand
from softsensor.storage import Stored


@dataclass(frozen=True, eq=False)
class Blend(Stored, id="blend"):
    """mean = Σ sᵢ mᵢ and variance = Σ sᵢ (vᵢ + (mᵢ - mean)²), for the members' shares s."""

    members: tuple[Predictor, ...]
    shares: Tensor
    _scales: tuple[Tensor, ...] = field(init=False, repr=False)  # of the members' bases

    def __post_init__(self) -> None:
        object.__setattr__(self, "_scales", tuple(share.sqrt() for share in self.shares))

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.expand(inputs)[:2]

    def expand(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean and variance of the members' mixture, and their bases."""
        means, variances, bases = zip(*(expand(m, inputs) for m in self.members), strict=True)
        each = torch.stack(means, dim=1)
        mean = each.mv(self.shares)
        column = mean.unsqueeze(1)
        apart = each - column
        variance = torch.stack(variances, dim=1).addcmul_(apart, apart).mv(self.shares)
        pairs = zip(bases, self._scales, strict=True)
        basis = [basis * scale for basis, scale in pairs if basis.shape[1]]
        basis += self.own_basis(column, apart)
        return mean, variance, torch.cat(basis, dim=1) if basis else bases[0]

    def own_basis(self, mean: Tensor, apart: Tensor) -> list[Tensor]:
        """From the mean (cases x 1), and each member's less that (cases x members)."""
        return []
