"""Compiled passes through a chain of narrow dense layers, on float32 members x features x rows.

A BLAS spends most of so small a product on its set-up, and separate kernels move each layer's
values through the slower caches. Here a member goes through the whole chain at once, so its result
does not depend on how many others there are.

`parameters` is a vector that holds the weights and biases, and `layers` has a `LAYER` record for
each layer. There are `LANES` rows at least. The last vector of a row overlaps the one before it.
"""

from typing import Any

import numba
import numpy as np
from numpy import ndarray

from softsensor.training.capture.vectors import (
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

ACTIVATIONS = ("linear", "tanh", "sigmoid", "relu")
_, _TANH, _SIGMOID, _RELU = range(len(ACTIVATIONS))
# `weight` and `bias` are where the first member's start in `parameters`, and the `_gradient`s the
# same in `gradients`. `unit` is the place of the layer's first output among the hidden units.
_FIELDS = "inputs outputs activation unit weight bias weight_gradient bias_gradient"
LAYER = np.dtype([(name, np.int64) for name in _FIELDS.split()])

# Rows of a block. Two outputs of the widest fill the registers, and it divides the papers' batch.
_WIDE, _MEDIUM = 200 if LANES == 16 else 40, 4 * LANES
_PLACES = np.arange(LANES, dtype=np.float32)
# The loops allocate nothing, so they can do without Numba's counting of references to views.
_compiled = numba.njit(cache=True, _nrt=False)
_inlined = numba.njit(forceinline=True, _nrt=False)


@_inlined
def _tanh(x: Any) -> Any:
    """x P(x²) / Q(x²), a minimax fit on -9..9 whose error is less than float32's rounding."""
    x = where_less(x, -9, -9, where_less(9, x, 9, x))
    s = x * x
    p = (((s * 1.34196127e-8 + 2.06611089e-5) * s + 3.49898675e-3) * s + 1.33839725e-1) * s + 1
    q = (((s * 7.80464277e-7 + 3.29102309e-4) * s + 2.58901710e-2) * s + 4.67172939e-1) * s + 1
    return x * p / q


@_inlined
def _squashed(x: Any, activation: int) -> Any:
    return _tanh(x) if activation == _TANH else _tanh(x * 0.5) * 0.5 + 0.5


@_inlined
def _squash(y: ndarray, rows: int, activation: int) -> None:
    """Applies tanh or the sigmoid in place."""
    zero, last = zeros(LANES), rows - LANES
    for o in range(len(y)):
        end = _squashed(load(y, (o, last), zero), activation)
        for r in range(0, last, LANES):
            store(y, (o, r), _squashed(load(y, (o, r), zero), activation))
        store(y, (o, last), end)


@_inlined
def _before_activation(gradient: Any, y: ndarray, index: Any, activation: int) -> Any:
    """From the gradient of the activation's outputs, which stand at `y[index]`."""
    output = load(y, index, gradient)
    if activation == _RELU:
        return where_less(0, output, gradient, 0)
    return gradient * (1 - output * output if activation == _TANH else output - output * output)


@_inlined
def _block(zero: Any, r: int, weights: ndarray, places: Any, x: ndarray, y: ndarray) -> None:
    """As `_product`, for as many rows from r on as `zero` has lanes."""
    weight, output_stride, input_stride, bias, least = places
    for o in range(0, len(y), 2):
        p, a, b = min(o + 1, len(y) - 1), zero, zero
        if bias >= 0:
            a, b = a + item(weights, (bias + o,)), b + item(weights, (bias + p,))
        for i in range(len(x)):
            first = weight + i * input_stride
            u = item(weights, (first + o * output_stride,))
            v = item(weights, (first + p * output_stride,))
            a, b = add_multiples(x, (i, r), a, u, b, v)
        store(y, (o, r), where_less(a, least, least, a))
        store(y, (p, r), where_less(b, least, least, b))


@_compiled
def _product(weights: ndarray, places: Any, x: ndarray, y: ndarray, rows: int) -> None:
    """y = max(W x + b, least). `places` has the start and the two strides of W in `weights`, the
    start of b or else -1, and `least`."""
    wide = rows - rows % _WIDE
    medium = rows - (rows - wide) % _MEDIUM
    for r in range(0, wide, _WIDE):
        _block(zeros(_WIDE), r, weights, places, x, y)
    for r in range(wide, medium, _MEDIUM):
        _block(zeros(_MEDIUM), r, weights, places, x, y)
    for r in range(medium, rows, LANES):
        _block(zeros(LANES), min(r, rows - LANES), weights, places, x, y)


@_inlined
def _through_activation(
    given: ndarray, y: ndarray, activation: int, out: ndarray, rows: int
) -> None:
    """From the gradient of the outputs y to that of the inputs. `out` may be `given`."""
    zero, last = zeros(LANES), rows - LANES
    for o in range(len(out)):
        end = _before_activation(load(given, (o, last), zero), y, (o, last), activation)
        for r in range(0, last, LANES):
            store(out, (o, r), _before_activation(load(given, (o, r), zero), y, (o, r), activation))
        store(out, (o, last), end)


@_inlined
def _added(sums: Any, y: Any, z: Any, x: ndarray, i: Any, r: int) -> Any:
    """Adds the products of y and of z with four features of x."""
    s, t = load(x, (i[0], r), y), load(x, (i[1], r), y)
    u, v = load(x, (i[2], r), y), load(x, (i[3], r), y)
    a, b, c, d, e, f, g, h = sums
    return a + y * s, b + y * t, c + y * u, d + y * v, e + z * s, f + z * t, g + z * u, h + z * v


@_inlined
def _totals(sums: Any) -> Any:
    """A vector whose first eight lanes hold the sums over these eight vectors' lanes."""
    a, b, c, d, e, f, g, h = sums
    left = pair_sums(pair_sums(a, b), pair_sums(c, d))
    totals = pair_sums(left, pair_sums(pair_sums(e, f), pair_sums(g, h)))
    return pair_sums(totals, totals) if LANES == 16 else totals


@_inlined
def _parameter_gradients(layer: Any, m: int, g: ndarray, x: ndarray, rows: int, out: Any) -> None:
    """Σᵣ g[o, r] x[i, r] for each weight, two outputs by four inputs at once, and Σᵣ g[o, r]."""
    inputs, outputs, zero = layer.inputs, layer.outputs, zeros(LANES)
    weight, bias = layer.weight_gradient + m * outputs * inputs, layer.bias_gradient + m * outputs
    last, end = rows - LANES, inputs - 1
    places, repeated = load(_PLACES, (0,), zero), -rows % LANES
    for o in range(0, outputs, 2):
        p = min(o + 1, outputs - 1)
        last_y = where_less(places, repeated, 0, load(g, (o, last), zero))
        last_z = where_less(places, repeated, 0, load(g, (p, last), zero))
        for first in range(0, inputs, 4):
            i = first, min(first + 1, end), min(first + 2, end), min(first + 3, end)
            sums = _added(
                (zero, zero, zero, zero, zero, zero, zero, zero), last_y, last_z, x, i, last
            )
            for r in range(0, last, LANES):
                sums = _added(sums, load(g, (o, r), zero), load(g, (p, r), zero), x, i, r)
            totals = _totals(sums)
            for k in range(4):
                out[np.uintp(weight + o * inputs + i[k])] = lane(totals, k)
                out[np.uintp(weight + p * inputs + i[k])] = lane(totals, k + 4)
        y, z = last_y, last_z
        for r in range(0, last, LANES):
            y, z = y + load(g, (o, r), zero), z + load(g, (p, r), zero)
        totals = _totals((y, z, zero, zero, zero, zero, zero, zero))
        out[np.uintp(bias + o)] = lane(totals, 0)
        out[np.uintp(bias + p)] = lane(totals, 1)


@_compiled
def forward(parameters: ndarray, layers: ndarray, x: ndarray, hidden: ndarray, y: ndarray) -> None:
    """Fills `y`, and `hidden` with the other layers' outputs. That may have room for one member."""
    rows = x.shape[2]
    for m in range(len(x)):
        source, units = x[m], hidden[m % len(hidden)]
        for place in range(len(layers)):
            layer = layers[place]
            is_last = place == len(layers) - 1
            target = y[m] if is_last else units[layer.unit : layer.unit + layer.outputs]
            weight = layer.weight + m * layer.outputs * layer.inputs
            least = np.float32(0 if layer.activation == _RELU else -np.inf)
            places = weight, layer.inputs, np.int64(1), layer.bias + m * layer.outputs, least
            _product(parameters, places, source, target, rows)
            if layer.activation in (_TANH, _SIGMOID):
                _squash(target, rows, layer.activation)
            source = target


@_compiled
def backward(
    parameters: ndarray,
    layers: ndarray,
    x: ndarray,
    hidden: ndarray,
    y: ndarray,
    y_gradient: ndarray,
    scratch: ndarray,
    x_gradient: ndarray,
    gradients: ndarray,
) -> None:
    """Fills the last two, unless they are empty. `scratch` has room for two layers' gradients."""
    rows = x.shape[2]
    for m in range(len(x)):
        g, outputs = y_gradient[m], y[m]
        for place in range(len(layers) - 1, -1, -1):
            layer, room = layers[place], scratch[place % 2]
            if layer.activation:
                _through_activation(g, outputs, layer.activation, room[: len(g)], rows)
                g = room[: len(g)]
            inputs = hidden[m, layer.unit - layer.inputs : layer.unit] if place else x[m]
            if len(gradients):
                _parameter_gradients(layer, m, g, inputs, rows, gradients)
            if place or len(x_gradient):
                weight = layer.weight + m * layer.outputs * layer.inputs
                places = weight, np.int64(1), layer.inputs, np.int64(-1), np.float32(-np.inf)
                below = scratch[1 - place % 2, : layer.inputs] if place else x_gradient[m]
                _product(parameters, places, g, below, rows)
                g, outputs = below, inputs
