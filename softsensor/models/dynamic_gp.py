"""A Gaussian process that learns each tag's relevance, dead time and response."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softsensor.features.lags import lag_averages
from softsensor.models.dynamic_kernel import KNOTS, Kernel, closeness, fit_kernel
from softsensor.models.lagged import time_folds
from softsensor.models.residual import gaps_between, residual_covariance
from softsensor.models.screening import screen, spread_out
from softsensor.models.task import Fit, Task
from softsensor.storage import Stored

_BLOCK = 400  # labels whose residuals are taken to depend on each other
_MOST_LABELS = 20_000


@dataclass(frozen=True, eq=False)
class GpPredictor(Stored):
    """The posterior, on a finite basis. Its outputs are the mean, then the basis for feedback."""

    tags: Tensor
    averages: Tensor  # window x knots
    to_places: Tensor  # (tags x knots) x places
    landmarks: Tensor
    whitening: Tensor  # of the closeness to the landmarks
    from_readings: Tensor  # (tags x knots) x outputs
    from_landmarks: Tensor
    offsets: Tensor
    amplitude: float  # the variance of the nonlinear part
    noise: float

    def __call__(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        return self.expand(windows)[:2]

    def expand(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self.inputs(windows)
        near = closeness(x @ self.to_places, self.landmarks) @ self.whitening
        outputs = x @ self.from_readings + near @ self.from_landmarks + self.offsets
        basis, unreached = outputs[:, 1:], (1 - (near * near).sum(dim=1)).clamp(min=0)
        variance = self.noise + self.amplitude * unreached + (basis * basis).sum(dim=1)
        return outputs[:, 0], variance, basis

    def inputs(self, windows: Tensor) -> Tensor:
        return (windows.index_select(2, self.tags).mT @ self.averages).flatten(1)


@dataclass(frozen=True)
class DynamicGp:
    most_tags: int = 16
    kernel_labels: int = 500
    iterations: int = 40
    landmarks: int = 256
    basis: int = 48

    def fit(self, task: Task) -> Fit:
        folds, held_out = time_folds(len(task.labels)), np.empty(len(task.labels))
        for fold in np.unique(folds):
            predictor = self.fit_to(task, np.flatnonzero(folds != fold), rough=True)
            held_out[folds == fold] = task.apply(
                lambda w: predictor(w)[0], task.rows[folds == fold]
            )
        return Fit(self.fit_to(task, np.arange(len(folds))), held_out)

    def fit_to(self, task: Task, labels: np.ndarray, rough: bool = False) -> GpPredictor:
        """Learns from the labels with these numbers."""
        labels = spread_out(labels, _MOST_LABELS // (8 if rough else 1))
        tags = torch.from_numpy(screen(task, labels, self.most_tags))
        averages = lag_averages(task.window, KNOTS)[0].T.contiguous()
        x = torch.from_numpy(task.apply(lambda w: w[:, :, tags].mT @ averages, task.rows[labels]))
        y, steps = torch.from_numpy(task.labels[labels]), task.steps[task.rows[labels]]
        # Tasks under the paper's protocol are not standardised.
        centre, level, unit = (
            x.mean(dim=0),
            y.mean(),
            y.std().clamp(min=1e-3 * (not task.paper) + 1e-9),
        )
        spread = task.readings[:, tags].std(dim=0).clamp(min=1e-9)[:, None] if task.paper else 1.0
        x, y = ((x - centre) / spread).float(), ((y - level) / unit).float()
        few = spread_out(np.arange(len(y)), self.kernel_labels // (2 if rough else 1))
        kernel = fit_kernel(x[few], y[few], steps[few], task.window, self.iterations)

        unit_inputs = torch.eye(x[0].numel()).view(-1, *x.shape[1:])
        to_linear, to_places = kernel.linear(unit_inputs), kernel.places(unit_inputs)
        places = x.flatten(1) @ to_places
        landmarks, whitening = _landmarks(
            places[spread_out(np.arange(len(y)), 1500)], self.landmarks
        )
        near = closeness(places, landmarks) @ whitening
        features = torch.cat(
            [x.flatten(1) @ to_linear, kernel.amplitude * near, torch.ones(len(y), 1)], 1
        )
        unreached = kernel.amplitude**2 * (1 - (near * near).sum(dim=1)).clamp(min=0)
        outputs = (
            _posterior(features, y, steps, kernel, unreached, 0 if rough else self.basis)
            * unit.float()
        )
        from_linear, from_landmarks, offsets = outputs.split(
            [to_linear.shape[1], len(landmarks), 1]
        )

        per_reading = (torch.ones(x.shape[1:]) / spread).flatten()[:, None]
        from_readings, to_places = per_reading * (to_linear @ from_linear), per_reading * to_places
        origin = centre.flatten().float()
        offsets = offsets[0] - origin @ from_readings
        offsets[0] += level
        noise = residual_covariance(kernel.parameters["residual"], torch.zeros(1, 1))
        return GpPredictor(
            tags=tags,
            averages=averages,
            to_places=to_places,
            landmarks=landmarks + origin @ to_places,
            whitening=whitening,
            from_readings=from_readings,
            from_landmarks=kernel.amplitude * from_landmarks,
            offsets=offsets,
            amplitude=float((kernel.amplitude * unit) ** 2),
            noise=float(noise * unit**2),
        )


def _landmarks(places: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Nyström's points, by pivoted Cholesky: each is the one that those before explain least."""
    kernel = closeness(places.double(), places.double()).numpy()
    factor, left, chosen = np.zeros((most, len(places))), np.ones(len(places)), []
    while len(chosen) < most and left.max() > 3e-4:
        best, done = int(left.argmax()), len(chosen)
        factor[done] = (kernel[best] - factor[:done, best] @ factor[:done]) / np.sqrt(left[best])
        left -= factor[done] ** 2
        chosen.append(best)
    return places[chosen], torch.from_numpy(factor[: len(chosen), chosen]).triu().inverse().float()


def _posterior(
    features: Tensor, y: Tensor, steps: np.ndarray, kernel: Kernel, extra: Tensor, size: int
) -> Tensor:
    """The weights' mean, then the `size` directions in which their doubt matters most."""
    precision, pull = torch.eye(features.shape[1]).double(), torch.zeros(features.shape[1]).double()
    for block in torch.arange(len(y)).tensor_split(-(-len(y) // _BLOCK)):
        gaps = gaps_between(steps[block.numpy()])
        covariance = residual_covariance(kernel.parameters["residual"].double(), gaps.double())
        root = torch.linalg.cholesky(covariance + extra[block].diag())
        both = torch.column_stack([features[block], y[block]]).double()
        white = torch.linalg.solve_triangular(root, both, upper=False)
        precision += white[:, :-1].T @ white[:, :-1]
        pull += white[:, :-1].T @ white[:, -1]
    root = torch.linalg.cholesky(precision)
    mean = torch.cholesky_solve(pull[:, None], root)
    if not size:
        return mean.float()
    doubt = torch.linalg.solve_triangular(root.T, torch.eye(len(root)).double(), upper=True)
    seen = features[:: -(-len(y) // 2000)].double() @ doubt
    directions = torch.linalg.eigh(seen.T @ seen)[1][:, -size:]
    return torch.cat([mean, doubt @ directions], dim=1).float()
