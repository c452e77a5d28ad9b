"""A chain of narrow dense layers as one operator of torch, and its gradient as another."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from softsensor.training.capture.compiled import bound, dense
from softsensor.training.capture.compiled.dense import ACTIVATIONS, LAYER
from softsensor.training.capture.compiled.vectors import LANES, padded

NARROW_WEIGHTS = 2048  # of a layer; beyond this, a BLAS is as fast

_LIBRARY = torch.library.Library("softsensor", "FRAGMENT")
_LIBRARY.define("dense(Tensor x, Tensor[] parameters, int[] activations, bool keep) -> Tensor[]")
_LIBRARY.define(
    "dense_backward(Tensor x, Tensor[] parameters, int[] activations, Tensor[] outputs,"
    " Tensor gradient, bool for_x, bool for_parameters) -> Tensor[]"
)
_FORWARD, _BACKWARD = torch.ops.softsensor.dense, torch.ops.softsensor.dense_backward


def fused(x: Tensor, parameters: Sequence[Tensor], activations: Sequence[str]) -> Tensor | None:
    """None unless the chain suits the compiled loops, which find its parameters in one vector."""
    weights, memory = parameters[::2], parameters[0].untyped_storage().data_ptr()
    suits = (
        all(each.is_cpu and each.dtype == torch.float32 for each in (x, *parameters))
        and all(p.is_contiguous() and p.untyped_storage().data_ptr() == memory for p in parameters)
        and all(weight.shape[1:].numel() <= NARROW_WEIGHTS for weight in weights)
        and all(len(each) == len(x) for each in parameters)
        and x.shape[:-1] == (len(weights[0]), weights[0].shape[2])
        and x.shape[2] >= LANES
        and set(activations) <= set(ACTIVATIONS)
    )
    if not suits:
        return None
    numbers = [ACTIVATIONS.index(name) for name in activations]
    if not torch.is_grad_enabled():
        return _FORWARD(x.contiguous(), parameters, numbers, False)[1]
    return _Dense.apply(x.contiguous(), numbers, *parameters)


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, activations: list[int], *parameters: Tensor) -> Tensor:
        hidden, y = _FORWARD(x, parameters, activations, True)
        context.activations = activations
        context.save_for_backward(x, hidden, y, *parameters)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        x, hidden, y, *parameters = context.saved_tensors
        for_x, _, *wanted = context.needs_input_grad
        given = x, parameters, context.activations, [hidden, y], gradient.contiguous()
        of_x, flat = _BACKWARD(*given, for_x, any(wanted))
        parts = flat.split([each.numel() for each in parameters]) if any(wanted) else parameters
        pairs = zip(parts, parameters, wanted, strict=True)
        own = [part.view_as(each) if is_wanted else None for part, each, is_wanted in pairs]
        return of_x if for_x else None, None, *own


def _aligned(x: Tensor, *shape: int) -> Tensor:
    """Room for features of x's rows, each of which starts on a whole vector."""
    return x.new_empty(*shape, padded(x.shape[2]))


@torch.library.impl(_LIBRARY, "dense", "CPU")
def _forward(x: Tensor, parameters: list[Tensor], activations: list[int], keep: bool) -> Any:
    """The hidden units, which without `keep` are those of the last member, and the outputs."""
    *units, outputs = (weight.shape[1] for weight in parameters[::2])
    hidden = _aligned(x, len(x) if keep else 1, sum(units))
    results = [hidden, x.new_empty(len(x), outputs, x.shape[2])]
    _forward_kernel((x, parameters, activations), results)()
    return results


@torch.library.impl(_LIBRARY, "dense_backward", "CPU")
def _backward(*args: Any) -> list[Tensor]:
    """The gradients of x and of the parameters, which are empty unless asked for."""
    x, parameters, *_, for_x, for_parameters = args
    size = sum(each.numel() for each in parameters) if for_parameters else 0
    results = [x.new_empty(len(x) * for_x, *x.shape[1:]), x.new_empty(size)]
    _backward_kernel(args, results)()
    return results


def _chain(parameters: list[Tensor], activations: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The first two arguments of the loops."""
    layers, weights = np.empty(len(activations), LAYER), parameters[::2]
    layers["outputs"], layers["inputs"] = zip(*(each.shape[1:] for each in weights), strict=True)
    layers["activation"], layers["unit"] = activations, layers["outputs"].cumsum()
    layers["unit"] -= layers["outputs"]
    starts = [each.storage_offset() for each in parameters]
    layers["weight"], layers["bias"] = starts[::2], starts[1::2]
    starts = [0, *accumulate(each.numel() for each in parameters[:-1])]
    layers["weight_gradient"], layers["bias_gradient"] = starts[::2], starts[1::2]
    whole = weights[0].new_empty(0).set_(weights[0].untyped_storage())
    return whole.numpy(), layers


def _forward_kernel(args: Any, results: list[Tensor]) -> Callable[[], None]:
    x, parameters, activations = args[:3]
    return bound(dense.forward, *_chain(parameters, activations), x, *results)


def _backward_kernel(args: Any, results: list[Tensor]) -> Callable[[], None]:
    x, parameters, activations, outputs, gradient = args[:5]
    scratch = _aligned(x, 2, max(weight.shape[1] for weight in parameters[::2]))
    tensors = x, *outputs, gradient, scratch, *results
    return bound(dense.backward, *_chain(parameters, activations), *tensors)


# From an operator's arguments and results, a call that fills those results again.
KERNELS = {_FORWARD.default: _forward_kernel, _BACKWARD.default: _backward_kernel}
