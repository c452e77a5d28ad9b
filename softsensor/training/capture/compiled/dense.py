"""The passes through a chain of narrow dense layers, on float32 members x features x rows.

Separate kernels would move each layer's values through the slower caches. Here a member goes
through the whole chain at once, so its result does not depend on how many others there are.

`parameters` is a vector that holds the weights and biases, and `layers` has a `LAYER` record for
each layer. There are `LANES` rows at least.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from softsensor.training.capture.compiled import cached, inlined, products
from softsensor.training.capture.compiled.products import NO_FLOOR, sigmoid, tanh
from softsensor.training.capture.compiled.vectors import LANES, load, store, where_less, zeros

ACTIVATIONS = ("linear", "tanh", "sigmoid", "relu")
_, _TANH, _SIGMOID, _RELU = range(len(ACTIVATIONS))
# `weight` and `bias` are where the first member's start in `parameters`, and the `_gradient`s the
# same in `gradients`. `unit` is the place of the layer's first output among the hidden units.
_FIELDS = "inputs outputs activation unit weight bias weight_gradient bias_gradient"
LAYER = np.dtype([(name, np.int64) for name in _FIELDS.split()])


@cached
def forward(parameters: ndarray, layers: ndarray, x: ndarray, hidden: ndarray, y: ndarray) -> None:
    """Fills `y`, and `hidden` with the other layers' outputs. That may have room for one member."""
    rows = x.shape[2]
    for m in range(len(x)):
        source, units = x[m], hidden[m % len(hidden)]
        for place in range(len(layers)):
            layer = layers[place]
            is_last = place == len(layers) - 1
            target = y[m] if is_last else units[layer.unit : layer.unit + layer.outputs]
            at = _own(layer, m, layer.weight, layer.bias)
            floor = np.float32(0) if layer.activation == _RELU else NO_FLOOR
            products.outputs(parameters, at, source, target, range(rows), floor)
            if layer.activation in (_TANH, _SIGMOID):
                _squash(target, rows, layer.activation)
            source = target


@cached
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
            layer, room = layers[place], scratch[place % 2, : len(g)]
            if layer.activation:
                _through_activation(g, outputs, layer.activation, room, rows)
                g = room
            inputs = hidden[m, layer.unit - layer.inputs : layer.unit] if place else x[m]
            if len(gradients):
                at = _own(layer, m, layer.weight_gradient, layer.bias_gradient)
                products.parameter_gradients(g, inputs, rows, gradients, at)
            if place or len(x_gradient):
                below = scratch[1 - place % 2, : layer.inputs] if place else x_gradient[m]
                weight = _own(layer, m, layer.weight, layer.bias)[0]
                products.input_gradients(parameters, weight, g, below, range(rows))
                g, outputs = below, inputs


@inlined
def _own(layer: Any, m: int, weight: int, bias: int) -> tuple[int, int]:
    """From the first member's places to this one's."""
    return weight + m * layer.outputs * layer.inputs, bias + m * layer.outputs


@inlined
def _squash(y: ndarray, rows: int, activation: int) -> None:
    """Applies tanh or the sigmoid in place."""
    zero, last = zeros(LANES), rows - LANES
    for o in range(len(y)):
        end = _squashed(load(y, (o, last), zero), activation)
        for r in range(0, last, LANES):
            store(y, (o, r), _squashed(load(y, (o, r), zero), activation))
        store(y, (o, last), end)


@inlined
def _squashed(x: Any, activation: int) -> Any:
    return tanh(x) if activation == _TANH else sigmoid(x)


@inlined
def _through_activation(g: ndarray, y: ndarray, activation: int, out: ndarray, rows: int) -> None:
    """From the gradient of the outputs y to that of the inputs. `out` may be `g`."""
    last = rows - LANES
    for o in range(len(out)):
        end = _times_slope(g, y, (o, last), activation)
        for r in range(0, last, LANES):
            store(out, (o, r), _times_slope(g, y, (o, r), activation))
        store(out, (o, last), end)


@inlined
def _times_slope(g: ndarray, y: ndarray, index: Any, activation: int) -> Any:
    gradient, output = load(g, index, zeros(LANES)), load(y, index, zeros(LANES))
    if activation == _RELU:
        return where_less(0, output, gradient, 0)
    return gradient * (1 - output * output if activation == _TANH else output - output * output)
