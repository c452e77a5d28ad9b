"""A layer of a small LSTM as one operator of torch, and its gradient as another."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from softsensor.training.capture.compiled import bound, lstm
from softsensor.training.capture.compiled.vectors import LANES, padded

MOST_WEIGHTS = 20_000  # of a layer; beyond this, torch's own kernel is as fast

_LIBRARY = torch.library.Library("softsensor", "FRAGMENT")
_LIBRARY.define("lstm(Tensor parameters, Tensor x, Tensor start) -> Tensor[]")
_LIBRARY.define("lstm_backward(Tensor parameters, Tensor[] saved, Tensor[] given) -> Tensor[]")
_FORWARD, _BACKWARD = torch.ops.softsensor.lstm, torch.ops.softsensor.lstm_backward


class FusedLstms(TorchFunctionMode):
    """Within it, an `nn.LSTM` that suits the compiled loops runs in them."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_plain_call = function is torch.lstm and not kwargs and isinstance(args[1], tuple | list)
        return (is_plain_call and _fused(*args)) or function(*args, **(kwargs or {}))


def _fused(
    x: Tensor,
    start: tuple[Tensor, Tensor],
    weights: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    both_ways: bool,
    batch_first: bool,
) -> tuple[Tensor, Tensor, Tensor] | None:
    """As `torch.lstm`."""
    suits = (
        all(each.is_cpu and each.dtype == torch.float32 for each in (x, *start, *weights))
        and (has_biases and len(weights) == 4 * layers)  # in one direction, with no projection
        and not (dropout and training)
        and not any(each.requires_grad for each in start)
        and weights[0].numel() + weights[1].numel() <= MOST_WEIGHTS
    )
    if not suits:
        return None
    x, hidden, cells = x.transpose(0, 1) if batch_first else x, [], []
    for layer, own in enumerate(torch.stack(start, 1)):
        from_x, from_h, bias_x, bias_h = weights[4 * layer : 4 * layer + 4]
        parameters = torch.cat([torch.cat([from_x, from_h], 1).flatten(), bias_x + bias_h])
        x, cell = _Layer.apply(parameters, x, own)
        hidden.append(x[-1])
        cells.append(cell)
    return x.transpose(0, 1) if batch_first else x, torch.stack(hidden), torch.stack(cells)


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, parameters: Tensor, x: Tensor, start: Tensor) -> Any:
        states, last_cell, *saved = _FORWARD(parameters, x, start)
        context.save_for_backward(parameters, *saved)
        return states, last_cell

    @staticmethod
    def backward(context: Any, *given: Tensor) -> Any:
        parameters, *saved = context.saved_tensors
        of_x, of_parameters = _BACKWARD(parameters, saved, given)
        return of_parameters, of_x, None


@torch.library.impl(_LIBRARY, "lstm", "CPU")
def _forward(parameters: Tensor, x: Tensor, start: Tensor) -> list[Tensor]:
    (steps, cases, inputs), units = x.shape, start.shape[2]
    columns = (steps + 1) * padded(cases) | LANES  # an odd number of vectors spreads over the cache
    saved = [x.new_empty(size, columns) for size in (inputs + units, 4 * units, units)]
    results = [x.new_empty(steps, units, cases).mT, x.new_empty(cases, units), *saved]
    _forward_kernel((parameters, x, start), results)()
    return results


@torch.library.impl(_LIBRARY, "lstm_backward", "CPU")
def _backward(parameters: Tensor, saved: list[Tensor], given: list[Tensor]) -> list[Tensor]:
    steps, cases, units = given[0].shape
    of_x = parameters.new_empty(steps, len(saved[0]) - units, cases).mT
    results = [of_x, torch.empty_like(parameters)]
    _backward_kernel((parameters, saved, given), results)()
    return results


def _forward_kernel(args: Any, results: list[Tensor]) -> Callable[[], None]:
    return bound(lstm.forward, *args, *results)


def _backward_kernel(args: Any, results: list[Tensor]) -> Callable[[], None]:
    parameters, saved, given = args
    cases, units = given[1].shape
    scratch = torch.empty_like(saved[0]), parameters.new_empty(2, units, padded(cases))
    return bound(lstm.backward, parameters, *saved, *given, *scratch, *results)


# From an operator's arguments and results, a call that fills those results again.
KERNELS = {_FORWARD.default: _forward_kernel, _BACKWARD.default: _backward_kernel}
