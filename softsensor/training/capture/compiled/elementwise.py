"""Loops for those of torch's operators that are slow on small float32 arrays."""

import math
from typing import Any

import numba
import numpy as np
from numpy import ndarray

from softsensor.training.capture.compiled import cached, inlined
from softsensor.training.capture.compiled.vectors import (
    LANES,
    load,
    power_of_two,
    store,
    where_less,
    zeros,
)

EXP, GELU, GELU_BACKWARD = range(3)

_PEAK = 1 / math.sqrt(2 * math.pi)
_ROUNDER = 1.5 * 2**23  # float32 has no digits after the point at this size
_LOG_TWO, _LOG_TWO_START = math.log(2), 355 / 512  # whole multiples of the second are exact


@numba.njit(cache=True, fastmath={"reassoc"})  # NaN and infinity keep their meaning
def line_sums(x: ndarray, out: ndarray) -> None:
    for line in range(len(out)):
        total = np.float32(0)
        for r in range(x.shape[1]):
            total += x[line, r]
        out[line] = total


@cached
def feature_sums(x: ndarray, out: ndarray) -> None:
    """Over the middle axis of members x features x rows, with `LANES` rows at least."""
    members, features, rows = x.shape
    for m in range(members):
        for r in range(0, rows, LANES):
            r, total = min(r, rows - LANES), zeros(LANES)
            for i in range(features):
                total = total + load(x, (m, i, r), total)
            store(out, (m, 0, r), total)


@cached
def squared_gaps(a: ndarray, b: ndarray, out: ndarray) -> None:
    for i in range(len(out)):
        out[i] = (a[i] - b[i]) * (a[i] - b[i])


@cached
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


@inlined
def _exp(x: Any) -> Any:
    """2ⁿ exp(r) with |r| ≤ log(2) / 2, where seven terms of Taylor's series are enough."""
    x = where_less(x, -87.9, -87.9, where_less(88.9, x, 88.9, x))  # 2ⁿ is 0 or infinite there
    n = (x * (1 / _LOG_TWO) + _ROUNDER) - _ROUNDER
    r = x - n * _LOG_TWO_START - n * (_LOG_TWO - _LOG_TWO_START)
    rest = (((r * (1 / 5040) + 1 / 720) * r + 1 / 120) * r + 1 / 24) * r + 1 / 6
    return (((rest * r + 1 / 2) * r + 1) * r + 1) * power_of_two(n)


@inlined
def _normal(x: Any) -> Any:
    """The standard normal Φ(x) and φ(x), by Abramowitz and Stegun's 26.2.17, to within 1e-7."""
    density, t = _exp(x * x * -0.5) * _PEAK, 1 / (where_less(x, 0, 0 - x, x) * 0.2316419 + 1)
    series = (((t * 1.330274429 - 1.821255978) * t + 1.781477937) * t - 0.356563782) * t
    tail = density * (series + 0.319381530) * t
    return where_less(x, 0, tail, 1 - tail), density


@inlined
def _value(function: int, x: ndarray, factor: ndarray, i: int) -> Any:
    values = load(x, (i,), zeros(LANES))
    if function == EXP:
        return _exp(values)
    share, density = _normal(values)
    if function == GELU:
        return values * share
    return load(factor, (i,), values) * (share + values * density)


@cached
def apply(function: int, x: ndarray, factor: ndarray, out: ndarray) -> None:
    """EXP, GELU, or GELU_BACKWARD of the gradient `factor`, for `LANES` values at least.

    `out` may be one of the others.
    """
    last = len(x) - LANES
    end = _value(function, x, factor, last)
    for i in range(0, last, LANES):
        store(out, (i,), _value(function, x, factor, i))
    store(out, (last,), end)
