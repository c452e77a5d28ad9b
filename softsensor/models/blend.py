"""A mixture of fitted models."""

from dataclasses import dataclass, field

from torch import Tensor

from softsensor.models.task import Predictor, expand
from softsensor.preprocessing.arrays import Array, dot, in_both, library, stacked
from softsensor.storage import Stored


@dataclass(frozen=True, eq=False)
class Blend(Stored, id="blend"):
    """mean = Σ sᵢ mᵢ and variance = Σ sᵢ (vᵢ + (mᵢ - mean)²), for the members' shares s."""

    members: tuple[Predictor, ...]
    shares: Tensor
    _shares: dict = field(init=False, repr=False)  # those, and the scale of each member's basis

    takes_arrays = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "_shares", in_both(self.shares, *self.shares.sqrt()))

    def __call__(self, inputs: Array) -> tuple[Array, Array]:
        return self.expand(inputs)[:2]

    def expand(self, inputs: Array) -> tuple[Array, Array, Array]:
        """The mean and variance of the members' mixture, and their bases."""
        xp = library(inputs)
        shares, *scales = self._shares[xp]
        means, variances, bases = zip(*[expand(m, inputs) for m in self.members], strict=True)
        each = stacked(means)
        mean = dot(shares, each)
        apart = each - mean
        variance = dot(shares, stacked(variances) + apart * apart)
        basis = [own * scale for own, scale in zip(bases, scales, strict=True) if own.shape[1]]
        basis += self.own_basis(mean[:, None], apart.T)
        return mean, variance, xp.concatenate(basis, 1) if basis else bases[0]

    def own_basis(self, mean: Array, apart: Array) -> list[Array]:
        """From the mean (cases x 1), and each member's less that (cases x members)."""
        return []
