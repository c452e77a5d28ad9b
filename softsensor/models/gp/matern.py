"""The Matérn 5/2 kernel: (1 + d + d² / 3) exp(-d), where d is √5 times the distance."""

import math
from typing import Any

import torch
from torch import Tensor


def matern(a: Tensor, b: Tensor) -> Tensor:
    """n x m, between the rows of `a` (n x features) and of `b` (m x features)."""
    return _Matern.apply(a, b) if a.requires_grad or b.requires_grad else _parts(a, b)[0]


def _parts(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The kernel, d and exp(-d). Beyond d = 30, the result would slow down what follows."""
    lengths = 5 * (a * a).sum(dim=1, keepdim=True) + 5 * (b * b).sum(dim=1)
    distance = lengths.addmm_(-10 * a, b.T).clamp_min_(0.0).clamp_max_(900.0).sqrt_()
    decay = (distance * -math.log2(math.e)).exp2_()  # exp is slower on some processors
    return (distance / 3).add_(1).mul_(distance).add_(1).mul_(decay), distance, decay


class _Matern(torch.autograd.Function):
    """Autograd's own gradient takes five times as long, and is infinite at distance zero."""

    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor) -> Tensor:
        kernel, distance, decay = _parts(a, b)
        context.save_for_backward(a, b, distance.add_(1).mul_(decay))
        return kernel

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        a, b, slope = context.saved_tensors
        weighted = gradient * slope
        return (
            5 / 3 * (weighted @ b - weighted.sum(dim=1)[:, None] * a),
            5 / 3 * (weighted.T @ a - weighted.sum(dim=0)[:, None] * b),
        )
