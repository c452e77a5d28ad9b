"""Ridge and PLS regression on plain matrices, each tuned by cross-validation.

Both centre the columns and leave their scaling to the caller. Neither depends on the units of y.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from softsensor.preprocessing.axes import principal_axes

PENALTIES = np.logspace(3, -7, 31)  # times the mean square norm of a column, or of a row if larger


@dataclass(frozen=True, eq=False)
class LinearFit:
    weights: np.ndarray
    intercept: float
    held_out: np.ndarray  # each row's prediction by weights fitted without it
    error: float  # the mean squared error of `held_out`
    setting: float  # the chosen penalty, or number of components

    def predict(self, x: np.ndarray) -> np.ndarray:
        return x @ self.weights + self.intercept


def fit_ridge(x: np.ndarray, y: np.ndarray, folds: np.ndarray | None = None) -> LinearFit:
    """w = (XᵀX + λI)⁻¹ Xᵀy for X of rows x columns, with λ by leaving out each fold, or row."""
    x = np.asarray(x, dtype=np.float64)
    centred, target = x - x.mean(axis=0), y - y.mean()
    penalties = PENALTIES * (np.vdot(centred, centred) / min(x.shape) or 1.0)
    axes = principal_axes(centred, min(x.shape))
    scores = centred @ axes
    squares = np.sum(scores**2, axis=0)
    shrink = 1 / (squares[:, None] + penalties)
    paths = (scores.T @ target)[:, None] * shrink
    residuals = target[:, None] - scores @ paths

    def path(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        squares, axes = np.linalg.eigh(x.T @ x)
        return axes @ ((axes.T @ (x.T @ y))[:, None] / (squares[:, None] + penalties))

    if folds is None:
        leverage = scores**2 @ shrink + 1 / len(y)
        errors = residuals / np.maximum(1 - leverage, 1e-12)
    else:
        errors = y[:, None] - _cross_validate(scores, y, folds, path)
    best = int(np.argmin(np.mean(errors**2, axis=0)))
    return _result(x, y, axes @ paths[:, best], y - errors[:, best], penalties[best])


def fit_pls(
    x: np.ndarray, y: np.ndarray, folds: np.ndarray | None = None, most: int = 20
) -> LinearFit:
    """Chooses up to `most` components; with no `folds`, row i is in fold i mod 10."""
    x = np.asarray(x, dtype=np.float64)
    folds = np.arange(len(y)) % 10 if folds is None else folds
    most = max(1, min(most, x.shape[1], len(y) - 2))
    held_out = _cross_validate(x, y, folds, lambda x, y: pls_path(x, y, most))
    best = int(np.argmin(np.mean((y[:, None] - held_out) ** 2, axis=0)))
    weights = pls_path(x - x.mean(axis=0), y - y.mean(), best + 1)[:, -1]
    return _result(x, y, weights, held_out[:, best], best + 1)


def pls_path(x: np.ndarray, y: np.ndarray, components: int) -> np.ndarray:
    """The PLS weights with 1, 2, ... components (columns x components), for centred data."""
    return np.cumsum(np.multiply(*pls_components(x, y, components)), axis=1)


def pls_components(x: np.ndarray, y: np.ndarray, components: int) -> tuple[np.ndarray, np.ndarray]:
    """For centred data: the rotation that gives the scores, `x @ rotation`, and their slopes.

    Components beyond what the data holds are zero, where scikit-learn's PLS gives NaN.
    """
    rotation, loadings = np.zeros((2, x.shape[1], components))
    slopes = np.zeros(components)
    covariance = x.T @ y
    negligible = 1e-10 * np.linalg.norm(covariance)
    for component in range(components):
        size = np.linalg.norm(covariance)
        if size <= negligible:
            break
        direction = covariance / size
        direction -= rotation @ (loadings.T @ direction)
        score = x @ direction
        square = score @ score
        rotation[:, component] = direction
        loadings[:, component] = x.T @ score / square
        slopes[component] = score @ y / square
        covariance = covariance - loadings[:, component] * (score @ y)
    return rotation, slopes


Path = Callable[[np.ndarray, np.ndarray], np.ndarray]  # centred x, y -> columns x settings


def _cross_validate(x: np.ndarray, y: np.ndarray, folds: np.ndarray, path: Path) -> np.ndarray:
    """Held-out predictions: rows x settings."""
    parts = []
    for fold in np.unique(folds):
        inside = folds != fold
        known, level = x[inside], y[inside].mean()
        centre = known.mean(axis=0)
        known -= centre
        parts.append((x[~inside] - centre) @ path(known, y[inside] - level) + level)
    held_out = np.empty((len(y), parts[0].shape[1]))
    held_out[np.argsort(folds, kind="stable")] = np.vstack(parts)
    return held_out


def _result(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, held_out: np.ndarray, setting: float
) -> LinearFit:
    intercept = float(y.mean() - x.mean(axis=0) @ weights)
    error = float(np.mean((y - held_out) ** 2))
    return LinearFit(weights, intercept, held_out, error, float(setting))
