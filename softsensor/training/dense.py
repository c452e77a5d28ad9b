"""A chain of dense layers on stacked tensors (members x features x rows)."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar

import torch
from torch import Tensor
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "elu": functional.elu_,
    "sigmoid": torch.sigmoid_,
}

Chain = Callable[[Tensor, Sequence[Tensor], Sequence[str]], Tensor | None]
# While a step is captured, this computes the chains that suit it as one kernel.
FUSED: ContextVar[Chain | None] = ContextVar("fused", default=None)


def dense_layers(x: Tensor, parameters: Sequence[Tensor], activations: Sequence[str]) -> Tensor:
    """x ← activation(W x + b) for each layer. `parameters` holds each W and then its b."""
    if (fused := FUSED.get()) and (y := fused(x, parameters, activations)) is not None:
        return y
    for weight, bias, name in zip(parameters[::2], parameters[1::2], activations, strict=True):
        x = ACTIVATIONS[name](torch.baddbmm(bias, weight, x))
    return x
