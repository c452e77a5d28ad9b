"""A Gaussian process that learns each tag's relevance, dead time and response."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from softsensor.models.checks import check_from_zero, check_positive
from softsensor.models.gp.dynamic_kernel import KNOTS, fit_kernel
from softsensor.models.gp.matern import MaternTo, matern
from softsensor.models.gp.residual import gaps_between, unforeseen
from softsensor.models.screening import screen, spread_out
from softsensor.models.task import Fit, Task
from softsensor.preprocessing.arrays import (
    Array,
    columns,
    dot,
    in_both,
    library,
    row_squares,
    through_numpy,
)
from softsensor.preprocessing.lags import averaged, flattened, lag_averages
from softsensor.storage import Stored

_BLOCK = 400  # labels whose residuals are taken to depend on each other; the cost is its square
_MOST_LABELS, _LEAST_KERNEL_LABELS = 20_000, 4
# The share of the short residual that also counts as noise; cross-validation picks one. With 1, the
# weights rest less on the small differences between neighbouring labels.
_NUGGETS = (0.0, 1.0)
_NYSTROM_TOLERANCE = 3e-4  # a further inducing point would add rounding errors alone
_SHORT_WINDOW = 64  # rows; up to here, averaging them first costs more time than it saves


@dataclass(frozen=True, eq=False)
class GpPredictor(Stored, id="dynamic_gp"):
    """The posterior: [mean, basis] = x A + n B + offsets, with n = Matérn(x Z, U) W.

    Its variance is noise + amplitude (1 - |n|²) + |basis|².
    """

    tags: Tensor
    averages: Tensor  # window x knots, which give x
    to_embedding: Tensor  # Z, (tags x knots) x dimensions
    inducing_points: Tensor  # U, points x dimensions
    whitening: Tensor  # W, with W Wᵀ = Matérn(U, U)⁻¹
    from_readings: Tensor  # A, (tags x knots) x outputs
    from_nystrom: Tensor  # B, points x outputs
    offsets: Tensor
    amplitude: float  # the variance of the nonlinear part
    noise: float
    _prepared: dict = field(init=False, repr=False)
    _kernel: MaternTo = field(init=False, repr=False)

    takes_arrays = True

    def __post_init__(self) -> None:
        """Joins the matrices that x meets: a streamed row's time goes by the number of products."""
        weights = torch.cat([self.to_embedding, self.from_readings], dim=1)
        weights = weights.view(len(self.tags), self.averages.shape[1], -1).transpose(0, 1)
        if len(self.averages) <= _SHORT_WINDOW:
            weights = torch.tensordot(self.averages.double(), weights.double(), 1).float()
        products = self.averages.T.contiguous(), weights.flatten(0, 1), self.whitening
        terms = self.from_nystrom, self.offsets[None], *torch.tensor([self.noise, self.amplitude])
        object.__setattr__(self, "_prepared", in_both(self.tags, *products, *terms))
        object.__setattr__(self, "_kernel", MaternTo(self.inducing_points))

    def __call__(self, windows: Array) -> tuple[Array, Array]:
        return through_numpy(self.expand, windows)[:2]

    def expand(self, windows: Array) -> tuple[Array, Array, Array]:
        xp = library(windows)
        tags, averages, weights, whitening, from_nystrom, offsets, *variances = self._prepared[xp]
        if len(tags) < windows.shape[2]:
            windows = columns(windows, tags)
        if windows.shape[1] > _SHORT_WINDOW:
            windows = averaged(windows, averages)
        both, size = dot(flattened(windows), weights), offsets.shape[1]
        nystrom = dot(self._kernel(both[:, :-size]), whitening)
        outputs = dot(nystrom, from_nystrom)
        outputs += both[:, -size:]
        outputs += offsets
        basis, (noise, amplitude) = outputs[:, 1:], variances
        unexplained = amplitude - xp.minimum(amplitude * row_squares(nystrom), amplitude)
        return outputs[:, 0], noise + unexplained + row_squares(basis), basis


@dataclass(frozen=True)
class DynamicGp:
    most_tags: int = 16
    kernel_labels: int = 500
    iterations: int = 40
    landmarks: int = 256  # inducing points
    basis: int = 48

    def __post_init__(self) -> None:
        check_positive(most_tags=self.most_tags, kernel_labels=self.kernel_labels)
        check_from_zero(iterations=self.iterations, landmarks=self.landmarks, basis=self.basis)

    def tags(self, task: Task, labels: np.ndarray) -> np.ndarray:
        return screen(task, labels, self.most_tags)

    def fit(self, task: Task) -> Fit:
        """Every fold has its own tags and kernel, so that the held-out errors are honest."""
        folds = task.folds
        held_out = np.empty((len(folds), len(_NUGGETS)))
        for fold in np.unique(folds):
            held = folds == fold
            labels = spread_out(np.flatnonzero(~held), _MOST_LABELS // 8)
            training = _Training(task, labels, self, self.kernel_labels // 2)
            held_out[held] = np.array([task.means(training.predictor(n), held) for n in _NUGGETS]).T
        errors = unforeseen(task.labels[:, None] - held_out, task.steps[task.rows], task.delay)
        best = int(np.argmin(np.mean(errors**2, axis=0)))
        labels = spread_out(np.arange(len(folds)), _MOST_LABELS)
        training = _Training(task, labels, self, self.kernel_labels)
        return Fit(training.predictor(_NUGGETS[best], self.basis), held_out[:, best])


class _Training:
    """The kernel and the features for the labels with these numbers."""

    def __init__(self, task: Task, labels: np.ndarray, gp: DynamicGp, kernel_labels: int) -> None:
        self.tags = tags = torch.from_numpy(gp.tags(task, labels))
        self.averages = averages = lag_averages(task.window, KNOTS)[0].T.contiguous()
        rows, y = task.rows[labels], torch.from_numpy(task.labels[labels])
        x = torch.from_numpy(task.apply(lambda w: averaged(w, averages.T, tags).mT, rows)).float()
        # With no feedback to follow the residual, it is best taken for noise.
        self.steps = task.steps[rows] * (1000 if task.delay is None else 1)
        self.centre, self.spread = x.mean(dim=0), torch.ones(x.shape[1:])
        if task.paper:  # not standardised
            self.spread *= task.readings[:, tags].std(dim=0).clamp(min=1e-6)[:, None]
        self.level, self.unit = float(y.mean()), max(float(y.std()), 1e-6)
        self.x, self.y = (x - self.centre) / self.spread, ((y - self.level) / self.unit).float()
        few = spread_out(np.arange(len(y)), max(kernel_labels, _LEAST_KERNEL_LABELS))
        self.kernel = kernel = fit_kernel(
            self.x[few], self.y[few], self.steps[few], task.window, gp.iterations
        )
        # The linear features and the embedding are linear in x, so each is one matrix.
        identity, flat = torch.eye(x[0].numel()).view(-1, *x.shape[1:]), self.x.flatten(1)
        self.to_linear, self.to_embedding = kernel.linear(identity), kernel.embedding(identity)
        z = flat @ self.to_embedding
        self.inducing_points, self.whitening = _inducing_points(z, gp.landmarks)
        nystrom = matern(z, self.inducing_points) @ self.whitening
        parts = [flat @ self.to_linear, kernel.amplitude * nystrom, torch.ones(len(y), 1)]
        self.features = torch.cat(parts, dim=1)
        self.noise = kernel.amplitude**2 * (1 - (nystrom * nystrom).sum(dim=1)).clamp(min=0)
        errors = self.y - self.features @ self._posterior(self.noise, 0)[:, 0]
        squares = (errors - errors.median()) ** 2
        self.noise += (squares - 3 * squares.mean()).clamp(min=0) / 2  # outliers count for less

    def predictor(self, nugget: float, size: int = 0) -> GpPredictor:
        _, short, short_time = self.kernel.parameters["residual"][:3].exp().tolist()
        per_time = max(1, 2 * short_time / float(np.median(np.diff(self.steps))))
        outputs = self._posterior(self.noise + nugget * short * per_time, size) * self.unit
        sizes = [self.to_linear.shape[1], len(self.inducing_points), 1]
        from_linear, from_nystrom, offsets = outputs.split(sizes)
        spread, centre = self.spread.view(-1, 1), self.centre.flatten()
        from_readings = self.to_linear @ from_linear / spread
        offsets = offsets[0] - centre @ from_readings
        offsets[0] += self.level
        noise = self.kernel.residual(torch.ones_like(self.x[:1]), torch.zeros(1, 1))
        return GpPredictor(
            tags=self.tags,
            averages=self.averages,
            to_embedding=self.to_embedding / spread,
            inducing_points=self.inducing_points + centre @ (self.to_embedding / spread),
            whitening=self.whitening,
            from_readings=from_readings,
            from_nystrom=self.kernel.amplitude * from_nystrom,
            offsets=offsets,
            amplitude=float(self.kernel.amplitude * self.unit) ** 2,
            noise=float(noise) * self.unit**2,
        )

    def _posterior(self, noise: Tensor, size: int) -> Tensor:
        """Features x (1 + size): the weights' mean S Φᵀ R⁻¹ y, with S = (I + Φᵀ R⁻¹ Φ)⁻¹ for the
        residual's covariance R, then the directions of S that move the predictions most."""
        count, width = self.features.shape
        products = torch.eye(width + 1, dtype=torch.float64)
        for block in np.array_split(np.arange(count), -(-count // _BLOCK)):
            residual = self.kernel.residual(self.x[block], gaps_between(self.steps[block]).double())
            root = torch.linalg.cholesky(residual + noise[block].diag())
            both = torch.column_stack([self.features[block], self.y[block]]).double()
            white = torch.linalg.solve_triangular(root, both, upper=False)
            products += white.T @ white
        root = torch.linalg.cholesky(products[:-1, :-1])
        mean = torch.cholesky_solve(products[:-1, -1:], root)
        if not size:
            return mean.float()
        factor = torch.linalg.solve_triangular(root.T, torch.eye(width).double(), upper=True)
        seen = self.features[spread_out(np.arange(count), 2000)].double() @ factor
        directions = torch.linalg.eigh(seen.T @ seen + 1e-3 * factor.T @ factor)[1][:, -size:]
        return torch.cat([mean, factor @ directions], dim=1).float()


def _inducing_points(z: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """U and W, by pivoted Cholesky: each point is the one that those before explain least."""
    z = z[spread_out(np.arange(len(z)), 5 * most)]
    kernel = matern(z.double(), z.double()).numpy()
    factor, left = np.zeros((most, len(z))), np.ones(len(z))
    chosen: list[int] = []
    while len(chosen) < most and left.max() > _NYSTROM_TOLERANCE:
        best, done = int(left.argmax()), len(chosen)
        factor[done] = (kernel[best] - factor[:done, best] @ factor[:done]) / np.sqrt(left[best])
        left -= factor[done] ** 2
        chosen.append(best)
    return z[chosen], torch.from_numpy(factor[: len(chosen), chosen]).triu().inverse().float()
