"""Fits the parameters of Gaussian covariances by their marginal likelihood."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.rprop import rprop  # the class `Rprop` costs seconds of imports

# Parameters are of the order of 1, and must get there in some twenty steps.
_FIRST_STEP = 0.15
_RPROP = {"step_size_min": 0.0, "step_size_max": 0.5, "etaminus": 0.5, "etaplus": 1.2}


def inverse(covariance: Tensor) -> Tensor:
    """In float64, with a diagonal that is raised enough to cover the rounding of float32."""
    for jitter in (1e-5, 1e-3, 1.0):
        matrix = covariance.to(torch.float64, copy=True)
        matrix.diagonal(dim1=-2, dim2=-1).mul_(1 + jitter)
        root, failed = torch.linalg.cholesky_ex(matrix)
        if not failed.any():
            break
    return torch.cholesky_inverse(root)


def misfit(covariance: Tensor, values: Tensor, freedom: float | None = None) -> Tensor:
    """A scalar with the gradient of -log N(y; 0, K), which is (K⁻¹ - K⁻¹y yᵀK⁻¹) / 2 in K.

    K is ... x n x n and y is ... x n. The value means nothing: it skips the slow backward pass
    through the Cholesky factor. With `freedom`, y is multivariate Student's t.
    """
    with torch.no_grad():
        precision, column = inverse(covariance), values.double()[..., None]
        solved = precision @ column
        if freedom is not None:
            solved *= ((freedom + values.shape[-1]) / (freedom + column.mT @ solved)).sqrt()
        # The precision is symmetric, and its transpose is laid out as the covariance is.
        gradient = precision.mT.addcmul_(solved, solved.mT, value=-1).to(covariance.dtype)
    return gradient.flatten() @ covariance.flatten() / 2


def minimise(loss: Callable[[Tensor], Tensor], point: Tensor, steps: int) -> Tensor:
    """By Rprop, which needs no value of the loss."""
    point = point.clone()
    state = [torch.zeros_like(point)], [torch.full_like(point, _FIRST_STEP)], [torch.zeros(())]
    for _ in range(steps):
        with torch.enable_grad():
            trial = point.clone().requires_grad_()
            signs = torch.autograd.grad(loss(trial), trial)[0].nan_to_num().sign()
        rprop([point], [signs], *state, foreach=False, **_RPROP)  # type: ignore[arg-type]
    return point
