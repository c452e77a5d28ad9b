"""Compiled loops for those of torch's operators that are slow on small float32 arrays."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numpy import ndarray

from softsensor.training.capture.vectors import LANES, load, power_of_two, store, where_less, zeros

# Sums may be reordered, while NaN and infinity keep their meaning.
_compiled = numba.njit(cache=True, fastmath={"contract", "reassoc"})
_ROUNDER = 1.5 * 2**23  # float32 has no digits after the point at this size
_LOG_TWO, _LOG_TWO_START = math.log(2), 355 / 512  # whole multiples of the second are exact


def bound(loop: Any, *arrays: ndarray) -> Callable[[], None]:
    """A call of the loop on these arrays, which skips Numba's look at their types."""
    return partial(loop.compile(tuple(map(numba.typeof, arrays))), *arrays)


@_compiled
def line_sums(x: ndarray, out: ndarray) -> None:
    for line in range(len(out)):
        total = np.float32(0)
        for r in range(x.shape[1]):
            total += x[line, r]
        out[line] = total


@_compiled
def feature_sums(x: ndarray, out: ndarray) -> None:
    """Over the middle axis of members x features x rows, with `LANES` rows at least."""
    members, features, rows = x.shape
    for m in range(members):
        for r in range(0, rows, LANES):
            r, total = min(r, rows - LANES), zeros(LANES)
            for i in range(features):
                total = total + load(x, (m, i, r), total)
            store(out, (m, 0, r), total)


@_compiled
def squared_gaps(a: ndarray, b: ndarray, out: ndarray) -> None:
    for i in range(len(out)):
        out[i] = (a[i] - b[i]) * (a[i] - b[i])


@_compiled
def squared_gaps_backward(gradient: ndarray, a: ndarray, b: ndarray, out: ndarray) -> None:
    """For members x features x rows. The gradient is members x rows, or else members x 1."""
    members, features, rows = out.shape
    zero, by_row = zeros(LANES), gradient.shape[1] > 1
    for m in range(members):
        for i in range(features):
            for r in range(0, rows, LANES):
                at = m, i, min(r, rows - LANES)
                factor = load(gradient, (m, at[2]), zero) if by_row else zero + gradient[m, 0]
                store(out, at, (factor + factor) * (load(a, at, zero) - load(b, at, zero)))


@numba.njit(forceinline=True)
def _exp(x: Any) -> Any:
    """2ⁿ exp(r) with |r| ≤ log(2) / 2, where seven terms of Taylor's series are enough."""
    x = where_less(x, -87.9, -87.9, where_less(88.9, x, 88.9, x))  # 2ⁿ is 0 or infinite there
    n = (x * (1 / _LOG_TWO) + _ROUNDER) - _ROUNDER
    r = x - n * _LOG_TWO_START - n * (_LOG_TWO - _LOG_TWO_START)
    rest = (((r * (1 / 5040) + 1 / 720) * r + 1 / 120) * r + 1 / 24) * r + 1 / 6
    return (((rest * r + 1 / 2) * r + 1) * r + 1) * power_of_two(n)


@numba.njit(cache=True)
def exp(x: ndarray, out: ndarray) -> None:
    """Of `LANES` values at least. `out` may be `x`."""
    zero, last = zeros(LANES), len(x) - LANES
    end = _exp(load(x, (last,), zero))
    for i in range(0, last, LANES):
        store(out, (i,), _exp(load(x, (i,), zero)))
    store(out, (last,), end)
