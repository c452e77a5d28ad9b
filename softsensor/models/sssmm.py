"""A semi-supervised mixture of Student's t distributions, each with its own linear regression.

Reconstructed from the abstract of Shao, Ge, Song and Wang (doi 10.1109/TII.2019.2902560).
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softsensor.models.checks import check_from_zero, check_positive
from softsensor.models.neural.inputs import Inputs
from softsensor.models.neural.layers import gaussian_nll
from softsensor.models.neural.quality_network import default_widths
from softsensor.models.task import Fit, Task
from softsensor.preprocessing.window_inputs import WindowInputs
from softsensor.storage import Stored

MOST_ROWS = 20_000  # unlabelled ones; more are thinned
FREEDOM = torch.logspace(math.log10(2.1), 2, 1000, dtype=torch.float64)  # the candidates


@dataclass(frozen=True, eq=False)
class StudentMixture(Stored, id="student_mixture"):
    """Each tensor's first axis is the component."""

    offset: Tensor  # the log of its weight, and of its density's constant
    location: Tensor
    whitener: Tensor
    freedom: Tensor

    def distances(self, x: Tensor) -> Tensor:
        """Squared Mahalanobis distances, components x cases."""
        return ((x - self.location[:, None]) @ self.whitener).square().sum(2)

    def log_joint(self, distances: Tensor) -> Tensor:
        exponent = (self.freedom + self.location.shape[1]) / 2
        return (
            self.offset[:, None] - exponent[:, None] * (distances / self.freedom[:, None]).log1p()
        )


@dataclass(frozen=True, eq=False)
class SssmmPredictor(Stored, id="sssmm"):
    inputs: WindowInputs
    components: StudentMixture
    slopes: Tensor  # components x inputs
    intercepts: Tensor  # components x 1
    variances: Tensor  # components x 1

    def __call__(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        x = self.inputs(windows).double()
        shares = self.components.log_joint(self.components.distances(x)).softmax(0)
        means = (x @ self.slopes.T).T + self.intercepts  # older onnxruntimes fail on @ x.T
        mean = (shares * means).sum(0)
        variance = (shares * (self.variances + (means - mean).square())).sum(0)
        return mean.float(), variance.float()


@dataclass(frozen=True)
class Sssmm:
    inputs: Inputs = Inputs()
    components: int | None = None  # None: the networks' latent size
    iterations: int = 300
    tolerance: float = 1e-4  # on the mean log-likelihood
    prior: float = 3.0  # ridge penalty that draws each regression to the pooled one
    floor: float = 1e-3  # on each scale, as a share of the input's variance

    def __post_init__(self) -> None:
        check_positive(components=self.components, iterations=self.iterations)
        check_positive(prior=self.prior, floor=self.floor)
        check_from_zero(tolerance=self.tolerance)

    def fit(self, task: Task) -> Fit:
        transform, every = self.inputs.of(task)
        others = np.setdiff1d(np.arange(every.shape[1]), task.rows)
        others = others[:: len(others) // MOST_ROWS + 1]
        x = every.T[np.concatenate([task.rows, others])].double()
        y, labelled = torch.from_numpy(task.labels), slice(len(task.rows))
        count = self.components or default_widths(x.shape[1], task.paper)[-1]

        centre, scale = x.mean(0), x.std(0).clamp(min=1e-6)
        design = torch.cat([(x[labelled] - centre) / scale, torch.ones(len(y), 1)], dim=1)
        pooled, pooled_errors = _ridge(design, y - y.mean(), torch.ones(1, len(y)), self.prior)
        rest = y - y.mean() - design @ pooled[0]
        pooled_variance = pooled_errors.square().mean().clamp(min=1e-12)

        shares = _first_shares((x - centre) / scale, count, task.seed)
        tails, previous = torch.ones_like(shares), -math.inf
        freedom = torch.full((count,), 10.0, dtype=torch.float64)
        for _ in range(self.iterations):
            components = _components(x, shares, tails, freedom, self.floor * scale**2)
            own = shares[:, labelled]
            weights, errors = _ridge(design, rest, own, self.prior)
            variances = ((own * errors**2).sum(1) + pooled_variance) / (own.sum(1) + 1)
            distances = components.distances(x)
            joint = components.log_joint(distances)
            from_inputs = joint[:, labelled].softmax(0)
            joint[:, labelled] -= gaussian_nll(rest, weights @ design.T, variances.log()[:, None])
            shares, likelihood = joint.softmax(0), float(joint.logsumexp(0).mean())
            tails = (freedom[:, None] + x.shape[1]) / (freedom[:, None] + distances)
            freedom = _freedom(shares, tails, freedom, x.shape[1])
            if abs(likelihood - previous) < self.tolerance:
                break
            previous = likelihood

        slopes = (weights + pooled)[:, :-1] / scale
        intercepts = (weights + pooled)[:, -1] + y.mean() - slopes @ centre
        predictor = SssmmPredictor(
            transform, components, slopes, intercepts[:, None], variances[:, None]
        )
        # Leaving a label out changes the pooled regression as well as its component's.
        inflation = (pooled_errors[0] - rest) * from_inputs
        return Fit(predictor, (y - (from_inputs * errors + inflation).sum(0)).numpy())


def _first_shares(x: Tensor, count: int, seed: int) -> Tensor:
    """Each row belongs to the nearest of some rows drawn at random."""
    picked = torch.from_numpy(np.random.default_rng(seed).integers(len(x), size=count))
    nearest = torch.cdist(x[picked], x).argmin(0)
    return torch.nn.functional.one_hot(nearest, count).T.double()


def _components(
    x: Tensor, shares: Tensor, tails: Tensor, freedom: Tensor, floor: Tensor
) -> StudentMixture:
    """The M step for the inputs. `tails` is the weight that a t distribution gives each row."""
    size, weights, inputs = shares.sum(1) + 1e-9, shares * tails, x.shape[1]
    location = weights @ x / (weights.sum(1, keepdim=True) + 1e-9)
    centred = x - location[:, None]
    scale = (centred * weights[:, :, None]).mT @ centred / size[:, None, None] + floor.diag()
    root = torch.linalg.cholesky(scale)
    offset = (
        (size / size.sum()).log()
        + torch.lgamma((freedom + inputs) / 2)
        - torch.lgamma(freedom / 2)
        - inputs / 2 * torch.log(math.pi * freedom)
        - root.diagonal(dim1=1, dim2=2).log().sum(1)
    )
    return StudentMixture(offset, location, torch.linalg.inv(root).mT.contiguous(), freedom)


def _freedom(shares: Tensor, tails: Tensor, old: Tensor, inputs: int) -> Tensor:
    """The candidate that comes nearest to solving the M step for the degrees of freedom."""
    half = (old + inputs) / 2
    constant = (shares * (tails.log() - tails)).sum(1) / (shares.sum(1) + 1e-9)
    constant += 1 + torch.digamma(half) - half.log()
    residual = (FREEDOM / 2).log() - torch.digamma(FREEDOM / 2) + constant[:, None]
    return FREEDOM[residual.abs().argmin(1)]


def _ridge(design: Tensor, y: Tensor, shares: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """A weighted ridge regression for each row of `shares`, and its leave-one-out errors."""
    weighted = design.T * shares[:, None]
    gain = torch.linalg.solve(weighted @ design + penalty * torch.eye(design.shape[1]), weighted)
    weights = gain @ y
    return weights, (y - weights @ design.T) / (1 - (gain * design.T).sum(1))
