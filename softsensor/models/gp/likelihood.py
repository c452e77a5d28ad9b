"""Fits the parameters of Gaussian covariances by their marginal likelihood."""

from collections.abc import Callable

import torch
from torch import Tensor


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
    """Has the gradient of the negative log-likelihood, summed over any leading axes.

    Its value means nothing: it skips the slow backward pass through the Cholesky factor. With
    `freedom`, the values are multivariate Student's t, so each set of them has its own scale.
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
    """Rprop, which needs no line search, for parameters that are of the order of 1.

    It is written out because the first step of any `torch.optim` class costs seconds of imports.
    """
    stride, before = torch.full_like(point, 0.15), torch.zeros_like(point)
    for _ in range(steps):
        with torch.enable_grad():
            trial = point.clone().requires_grad_()
            sign = torch.autograd.grad(loss(trial), trial)[0].nan_to_num().sign()
        agreement = sign * before
        stride = (stride * torch.where(agreement < 0, 0.5, 1 + 0.2 * agreement)).clamp(max=0.5)
        before = sign * (agreement >= 0)
        point = point - stride * before
    return point
