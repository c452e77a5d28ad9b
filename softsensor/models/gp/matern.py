"""The Matérn 5/2 kernel: (1 + d + d² / 3) exp(-d), where d is √5 times the distance."""

import math
from typing import Any

import torch
from torch import Tensor


def matern(a: Tensor, b: Tensor) -> Tensor:
    """n x m, between the rows of `a` (n x features) and of `b` (m x features)."""
    if a.requires_grad or b.requires_grad:
        return _Matern.apply(a, b)
    return MaternTo(b)(a)


class MaternTo:
    """The kernel to the rows of `b`, with what depends on those alone worked out once."""

    def __init__(self, b: Tensor) -> None:
        self.crossed, self.lengths = -10 * b.T, 5 * (b * b).sum(dim=1)
        self.rate = torch.tensor(-math.log2(math.e), dtype=b.dtype)  # exp is slower than exp2

    def __call__(self, a: Tensor) -> Tensor:
        return self.parts(a)[0]

    def parts(self, a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The kernel, d and exp(-d). Beyond d = 30, the result would slow down what follows."""
        lengths = self.lengths.add((a * a).sum(dim=1, keepdim=True), alpha=5)
        distance = lengths.addmm_(a, self.crossed).clamp_(0.0, 900.0).sqrt_()
        decay = (distance * self.rate).exp2_()
        kernel = distance.addcmul(distance, distance, value=1 / 3).mul_(decay).add_(decay)
        return kernel, distance, decay


class _Matern(torch.autograd.Function):
    """Autograd's own gradient takes five times as long, and is infinite at distance zero."""

    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor) -> Tensor:
        kernel, distance, decay = MaternTo(b).parts(a)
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
