"""Compiled loops for narrow layers, on float32 arrays of members x features x rows.

A BLAS spends most of such a product on its set-up, and torch most of a small operator on its
dispatch. These loops run along the rows, which the compiler turns into vector instructions. The
products take 2 x 4 features at once, the best of the blocks that were timed.

A member's result does not depend on how many others there are.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import ndarray

ZERO, ONE = np.float32(0), np.float32(1)


def _compiled(*arguments: str) -> Callable[[Any], Any]:
    """Sums may be reordered, while NaN and infinity keep their meaning."""
    signature = f"void({', '.join(f'float32[{axes}]' for axes in arguments)})"
    return numba.njit(signature, cache=True, fastmath={"contract", "reassoc"})


@numba.njit(cache=True)
def _four_from(first: int, count: int) -> tuple[Any, ...]:
    """Four indices, which stop at the last one. Unsigned ones need no check for a wrap."""
    index, last = np.uint64, count - 1
    return (
        index(first),
        index(min(first + 1, last)),
        index(min(first + 2, last)),
        index(min(first + 3, last)),
    )


@numba.njit(cache=True)
def _four_weights(weight: ndarray, m: int, o: int, i: int) -> tuple[Any, ...]:
    """From input i on, with zeros past the last."""
    inputs = weight.shape[2]
    return (
        weight[m, o, i],
        weight[m, o, i + 1] if i + 1 < inputs else ZERO,
        weight[m, o, i + 2] if i + 2 < inputs else ZERO,
        weight[m, o, i + 3] if i + 3 < inputs else ZERO,
    )


@_compiled(":, :, ::1", ":, :, :", ":, :, ::1", ":, :, ::1")
def affine(bias: ndarray, weight: ndarray, x: ndarray, out: ndarray) -> None:
    """out[m, o, r] = bias[m, o, 0] + Σᵢ weight[m, o, i] x[m, i, r]"""
    (members, outputs, rows), inputs = out.shape, x.shape[1]
    for m in range(members):
        for o in range(0, outputs - 1, 2):
            bias_0, bias_1 = bias[m, o, 0], bias[m, o + 1, 0]
            for first in range(0, inputs, 4):
                i, j, k, n = _four_from(first, inputs)
                a, b, c, d = _four_weights(weight, m, o, first)
                e, f, g, h = _four_weights(weight, m, o + 1, first)
                for r in range(rows):
                    s, t, u, v = x[m, i, r], x[m, j, r], x[m, k, r], x[m, n, r]
                    so_far_0 = out[m, o, r] if first else bias_0
                    so_far_1 = out[m, o + 1, r] if first else bias_1
                    out[m, o, r] = so_far_0 + a * s + b * t + c * u + d * v
                    out[m, o + 1, r] = so_far_1 + e * s + f * t + g * u + h * v
        if outputs % 2:
            o = outputs - 1
            bias_0 = bias[m, o, 0]
            for first in range(0, inputs, 4):
                i, j, k, n = _four_from(first, inputs)
                a, b, c, d = _four_weights(weight, m, o, first)
                for r in range(rows):
                    part = a * x[m, i, r] + b * x[m, j, r] + c * x[m, k, r] + d * x[m, n, r]
                    out[m, o, r] = (out[m, o, r] if first else bias_0) + part


@_compiled(":, :, ::1", ":, :, ::1", ":, :, ::1")
def row_products(left: ndarray, right: ndarray, out: ndarray) -> None:
    """out[m, o, i] = Σᵣ left[m, o, r] right[m, i, r], which is the gradient of a weight."""
    (members, outputs, inputs), rows = out.shape, left.shape[2]
    for m in range(members):
        for first_output in range(0, outputs, 2):
            o, p, _, _ = _four_from(first_output, outputs)
            for first in range(0, inputs, 4):
                i, j, k, n = _four_from(first, inputs)
                a = b = c = d = e = f = g = h = ZERO
                for r in range(rows):
                    s, t, u, v = right[m, i, r], right[m, j, r], right[m, k, r], right[m, n, r]
                    y, z = left[m, o, r], left[m, p, r]
                    a, b, c, d = a + y * s, b + y * t, c + y * u, d + y * v
                    e, f, g, h = e + z * s, f + z * t, g + z * u, h + z * v
                out[m, o, i], out[m, o, j], out[m, o, k], out[m, o, n] = a, b, c, d
                out[m, p, i], out[m, p, j], out[m, p, k], out[m, p, n] = e, f, g, h


@_compiled(":, ::1", "::1")
def line_sums(x: ndarray, out: ndarray) -> None:
    for line in range(len(out)):
        total = ZERO
        for r in range(x.shape[1]):
            total += x[line, r]
        out[line] = total


@_compiled("::1")
def relu(x: ndarray) -> None:
    for i in range(len(x)):
        x[i] = ZERO if x[i] < 0 else x[i]


@_compiled("::1", "::1")
def relu_backward(gradient: ndarray, y: ndarray) -> None:
    for i in range(len(y)):
        passed = gradient[i]
        gradient[i] = ZERO if y[i] <= 0 else passed


@_compiled("::1", "::1")
def tanh_backward(gradient: ndarray, y: ndarray) -> None:
    for i in range(len(y)):
        gradient[i] *= ONE - y[i] * y[i]


@_compiled("::1", "::1", "::1")
def squared_gaps(a: ndarray, b: ndarray, out: ndarray) -> None:
    for i in range(len(out)):
        out[i] = (a[i] - b[i]) * (a[i] - b[i])
