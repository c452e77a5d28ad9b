"""The passes through one layer of torch's LSTM, in float32.

    (i, f, g, o) = (σ, σ, tanh, σ)(W [x; h] + b),    c' = f c + i g,    h' = o tanh(c')

`parameters` holds W and then b. Sequences are steps x cases x features, with any strides. The
working arrays are features x columns, where each step has `width` columns: its cases, and zeros up
to a whole vector. `joined` holds [x; h] and `cells` c, each before the step.
"""

from numpy import ndarray

from softsensor.training.capture.compiled import cached, inlined, products
from softsensor.training.capture.compiled.products import NO_FLOOR, sigmoid, tanh
from softsensor.training.capture.compiled.vectors import LANES, load, padded, store, zeros


@cached
def forward(
    parameters: ndarray,
    x: ndarray,
    start: ndarray,
    states: ndarray,
    last_cell: ndarray,
    joined: ndarray,
    gates: ndarray,
    cells: ndarray,
) -> None:
    """`start` holds the first h and c. Fills all the arrays after it."""
    (steps, cases, inputs), units, zero = x.shape, len(cells), zeros(LANES)
    width, h, at = padded(cases), joined[inputs:], (0, len(gates) * len(joined))
    _to_columns(start[0], h, 0, width)
    _to_columns(start[1], cells, 0, width)
    for t in range(steps):
        first, after = t * width, (t + 1) * width
        _to_columns(x[t], joined[:inputs], first, width)
        products.outputs(parameters, at, joined, gates, range(first, after), NO_FLOOR)
        for u in range(len(gates)):
            for r in range(first, after, LANES):
                total = load(gates, (u, r), zero)
                store(gates, (u, r), tanh(total) if u // units == 2 else sigmoid(total))
        for u in range(units):
            for r in range(first, after, LANES):
                i, f, g, o = _gates(gates, u, r)
                c = f * load(cells, (u, r), zero) + i * g
                store(cells, (u, r + width), c)
                store(h, (u, r + width), o * tanh(c))
        _from_columns(h, after, states[t])
    _from_columns(cells, steps * width, last_cell)


@cached
def backward(
    parameters: ndarray,
    joined: ndarray,
    gates: ndarray,
    cells: ndarray,
    of_states: ndarray,
    of_last_cell: ndarray,
    of_joined: ndarray,
    carried: ndarray,
    of_x: ndarray,
    of_parameters: ndarray,
) -> None:
    """From the gradients of the states and the last cell, fills the last two.

    The gates make room for their own gradients. `carried` is scratch, with `width` columns for the
    gradients of c and of the step's state.
    """
    (steps, cases, inputs), units, zero = of_x.shape, len(cells), zeros(LANES)
    width, of_h = padded(cases), of_joined[inputs:]
    _to_columns(of_last_cell, carried[0], 0, width)
    for t in range(steps - 1, -1, -1):
        first, after = t * width, (t + 1) * width
        _to_columns(of_states[t], carried[1], 0, width)
        for u in range(units):
            for r in range(first, after, LANES):
                (i, f, g, o), own = _gates(gates, u, r), r - first
                squashed = tanh(load(cells, (u, r + width), zero))
                h = load(carried, (1, u, own), zero)
                if t < steps - 1:
                    h = h + load(of_h, (u, r + width), zero)
                c = load(carried, (0, u, own), zero) + h * o * (1 - squashed * squashed)
                store(carried, (0, u, own), c * f)
                store(gates, (u, r), c * g * (i - i * i))
                store(gates, (units + u, r), c * load(cells, (u, r), zero) * (f - f * f))
                store(gates, (2 * units + u, r), c * i * (1 - g * g))
                store(gates, (3 * units + u, r), h * squashed * (o - o * o))
        products.input_gradients(parameters, 0, gates, of_joined, range(first, after))
        _from_columns(of_joined[:inputs], first, of_x[t])
    at = 0, len(gates) * len(joined)
    products.parameter_gradients(gates, joined, steps * width, of_parameters, at)


@inlined
def _gates(gates: ndarray, u: int, r: int) -> tuple:
    zero, units = zeros(LANES), len(gates) // 4
    i, f = load(gates, (u, r), zero), load(gates, (units + u, r), zero)
    return i, f, load(gates, (2 * units + u, r), zero), load(gates, (3 * units + u, r), zero)


@inlined
def _to_columns(values: ndarray, out: ndarray, first: int, width: int) -> None:
    """From cases x features."""
    for feature in range(len(out)):
        line = out[feature, first : first + width]
        store(line, (width - LANES,), zeros(LANES))
        for case in range(len(values)):
            line[case] = values[case, feature]


@inlined
def _from_columns(values: ndarray, first: int, out: ndarray) -> None:
    for feature in range(len(values)):
        line = values[feature, first:]
        for case in range(len(out)):
            out[case, feature] = line[case]
