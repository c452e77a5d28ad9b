"""A narrow layer's three matrix products and its activations, on float32 features x rows.

A BLAS spends most of so small a product on its set-up. There are `LANES` rows at least, and the
last vector of a row may overlap the one before it.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from softsensor.training.capture.compiled import cached, inlined
from softsensor.training.capture.compiled.vectors import (
    LANES,
    add_multiples,
    item,
    lane,
    load,
    pair_sums,
    store,
    where_less,
    zeros,
)

NO_FLOOR = np.float32(-np.inf)
# Rows of a block. Two outputs of the widest fill the registers, and it divides the papers' batch.
_WIDE, _MEDIUM = 200 if LANES == 16 else 40, 4 * LANES
_PLACES = np.arange(LANES, dtype=np.float32)


@inlined
def tanh(x: Any) -> Any:
    """x P(x²) / Q(x²), a minimax fit on -9..9 whose error is less than float32's rounding."""
    x = where_less(x, -9, -9, where_less(9, x, 9, x))
    s = x * x
    p = (((s * 1.34196127e-8 + 2.06611089e-5) * s + 3.49898675e-3) * s + 1.33839725e-1) * s + 1
    q = (((s * 7.80464277e-7 + 3.29102309e-4) * s + 2.58901710e-2) * s + 4.67172939e-1) * s + 1
    return x * p / q


@inlined
def sigmoid(x: Any) -> Any:
    return tanh(x * 0.5) * 0.5 + 0.5


@inlined
def outputs(weights: ndarray, at: Any, x: ndarray, y: ndarray, rows: Any, floor: float) -> None:
    """y = max(W x + b, floor) over a range of rows. `at` has where W and b start in `weights`."""
    _product(weights, (at[0], len(x), np.int64(1), at[1], floor), x, y, rows)


@inlined
def input_gradients(weights: ndarray, at: int, g: ndarray, out: ndarray, rows: Any) -> None:
    """out = Wᵀ g"""
    _product(weights, (at, np.int64(1), len(out), np.int64(-1), NO_FLOOR), g, out, rows)


@cached
def _product(weights: ndarray, places: Any, x: ndarray, y: ndarray, rows: range) -> None:
    """`places` has the start and the two strides of W, the start of b or else -1, and the floor."""
    wide = rows.stop - len(rows) % _WIDE
    medium = rows.stop - (rows.stop - wide) % _MEDIUM
    for r in range(rows.start, wide, _WIDE):
        _block(zeros(_WIDE), r, weights, places, x, y)
    for r in range(wide, medium, _MEDIUM):
        _block(zeros(_MEDIUM), r, weights, places, x, y)
    for r in range(medium, rows.stop, LANES):
        _block(zeros(LANES), min(r, rows.stop - LANES), weights, places, x, y)


@inlined
def _block(zero: Any, r: int, weights: ndarray, places: Any, x: ndarray, y: ndarray) -> None:
    """For as many rows from r on as `zero` has lanes, two outputs at once."""
    weight, output_stride, input_stride, bias, floor = places
    for o in range(0, len(y), 2):
        p, a, b = min(o + 1, len(y) - 1), zero, zero
        if bias >= 0:
            a, b = a + item(weights, (bias + o,)), b + item(weights, (bias + p,))
        for i in range(len(x)):
            first = weight + i * input_stride
            u = item(weights, (first + o * output_stride,))
            v = item(weights, (first + p * output_stride,))
            a, b = add_multiples(x, (i, r), a, u, b, v)
        store(y, (o, r), where_less(a, floor, floor, a))
        store(y, (p, r), where_less(b, floor, floor, b))


@inlined
def parameter_gradients(g: ndarray, x: ndarray, rows: int, out: ndarray, at: Any) -> None:
    """Σᵣ g[o, r] x[i, r] for each weight, two outputs by four inputs at once, and Σᵣ g[o, r] for
    each bias. `at` has where those two start in `out`."""
    (weight, bias), zero, last, end = at, zeros(LANES), rows - LANES, len(x) - 1
    none = zero, zero, zero, zero, zero, zero, zero, zero
    places, repeated = load(_PLACES, (0,), zero), -rows % LANES
    for o in range(0, len(g), 2):
        p = min(o + 1, len(g) - 1)
        y = where_less(places, repeated, 0, load(g, (o, last), zero))
        z = where_less(places, repeated, 0, load(g, (p, last), zero))
        for first in range(0, len(x), 4):
            i = first, min(first + 1, end), min(first + 2, end), min(first + 3, end)
            sums = _added(none, y, z, x, i, last)
            for r in range(0, last, LANES):
                sums = _added(sums, load(g, (o, r), zero), load(g, (p, r), zero), x, i, r)
            totals = _totals(sums)
            for k in range(4):
                out[np.uintp(weight + o * len(x) + i[k])] = lane(totals, k)
                out[np.uintp(weight + p * len(x) + i[k])] = lane(totals, k + 4)
        for r in range(0, last, LANES):
            y, z = y + load(g, (o, r), zero), z + load(g, (p, r), zero)
        totals = _totals((y, z, zero, zero, zero, zero, zero, zero))
        out[np.uintp(bias + o)], out[np.uintp(bias + p)] = lane(totals, 0), lane(totals, 1)


@inlined
def _added(sums: Any, y: Any, z: Any, x: ndarray, i: Any, r: int) -> Any:
    """Adds the products of y and of z with four features of x."""
    s, t = load(x, (i[0], r), y), load(x, (i[1], r), y)
    u, v = load(x, (i[2], r), y), load(x, (i[3], r), y)
    a, b, c, d, e, f, g, h = sums
    return a + y * s, b + y * t, c + y * u, d + y * v, e + z * s, f + z * t, g + z * u, h + z * v


@inlined
def _totals(sums: Any) -> Any:
    """A vector whose first eight lanes hold the sums over these eight vectors' lanes."""
    a, b, c, d, e, f, g, h = sums
    left = pair_sums(pair_sums(a, b), pair_sums(c, d))
    totals = pair_sums(left, pair_sums(pair_sums(e, f), pair_sums(g, h)))
    return pair_sums(totals, totals) if LANES == 16 else totals
