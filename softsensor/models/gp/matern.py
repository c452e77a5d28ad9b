"""The Matérn 5/2 kernel: (1 + d + d² / 3) exp(-d), where d is √5 times the distance."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from softsensor.preprocessing.arrays import Array, dot, in_both, library, row_squares

_RATE = -math.log2(math.e)
_NUMBERS = (1 / 3, 1, 5, 900)  # as arrays, these cost half as much a call


def matern(a: Tensor, b: Tensor) -> Tensor:
    """n x m, between the rows of `a` (n x features) and of `b` (m x features)."""
    if a.requires_grad or b.requires_grad:
        return _Matern.apply(a, b)
    return MaternTo(b)(a)


class MaternTo:
    """The kernel to the rows of `b`, with what depends on those alone worked out once."""

    def __init__(self, b: Tensor) -> None:
        self._terms = in_both(-10 * b.T, 5 * (b * b).sum(dim=1)[None], *b.new_tensor(_NUMBERS))

    def __call__(self, a: Array) -> Array:
        return self.parts(a)[0]

    def parts(self, a: Array) -> tuple[Array, Array, Array]:
        """The kernel, d and exp(-d). Beyond d = 30, the result would slow down what follows."""
        xp = library(a)
        crossed, lengths, third, one, five, most = self._terms[xp]
        squares = dot(a, crossed)
        squares += lengths
        squares += five * row_squares(a)[:, None]
        squares = xp.minimum(abs(squares), most)  # rounding can take one just below zero
        distance = xp.sqrt(squares)
        decay = np.exp(-distance) if xp is np else torch.exp2(_RATE * distance)  # the faster one
        kernel = squares * third
        kernel += distance
        kernel += one
        kernel *= decay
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
