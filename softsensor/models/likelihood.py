"""Fits the parameters of Gaussian covariances by their marginal likelihood."""

from collections.abc import Callable

import torch
from torch import Tensor

from softsensor.models.network import Tensors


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


def minimise(loss: Callable[[Tensors], Tensor], start: Tensors, steps: int) -> Tensors:
    """Rprop, which needs no line search and does not mind how each parameter is scaled.

    It is written out because the first step of any `torch.optim` class costs seconds of imports.
    """
    point = torch.cat([value.flatten() for value in start.values()])
    stride, before = torch.full_like(point, 0.2), torch.zeros_like(point)

    def named(point: Tensor) -> Tensors:
        parts = point.split([value.numel() for value in start.values()])
        return {name: part.view(start[name].shape) for name, part in zip(start, parts, strict=True)}

    for _ in range(steps):
        with torch.enable_grad():
            trial = point.clone().requires_grad_()
            sign = torch.autograd.grad(loss(named(trial)), trial)[0].nan_to_num().sign()
        agreement = sign * before
        stride = (stride * torch.where(agreement < 0, 0.5, 1 + 0.2 * agreement)).clamp(max=0.6)
        before = sign * (agreement >= 0)
        point = point - stride * before
    return named(point)
