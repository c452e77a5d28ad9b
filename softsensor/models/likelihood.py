"""Fits the parameters of Gaussian covariances by their marginal likelihood."""

from collections.abc import Callable

import torch
from torch import Tensor


def misfit(covariance: Tensor, values: Tensor, freedom: float | None = None) -> Tensor:
    """Has the gradient of the negative log-likelihood, summed over any leading axes.

    Its value means nothing: it skips the slow backward pass through the Cholesky factor. With
    `freedom`, the values are multivariate Student's t, so each set of them has its own scale.
    """
    with torch.no_grad():
        matrix = covariance.double()
        diagonal = matrix.diagonal(dim1=-2, dim2=-1)
        matrix = matrix + torch.diag_embed(1e-5 * diagonal)  # covers the rounding of float32
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(matrix))
        column = values.double()[..., None]
        solved = inverse @ column
        if freedom is not None:
            solved *= ((freedom + values.shape[-1]) / (freedom + column.mT @ solved)).sqrt()
        gradient = ((inverse - solved * solved.mT) / 2).to(covariance.dtype)
    return (gradient * covariance).sum()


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
