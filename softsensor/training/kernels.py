"""The quickest way to run one of torch's CPU operators into a given output."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_info
from torch import Tensor
from torch._ops import OpOverload

Kernel = Callable[[], Any]
aten = torch.ops.aten

SMALL_PRODUCT = 1_000_000  # multiplications
# NumPy's are up to ten times as fast as the ones that torch takes from MKL.
_UFUNCS = {aten.tanh.default: np.tanh, aten.tanh_.default: np.tanh, aten.exp.default: np.exp}
# The bindings in `torch` cost half as much a call as those in `torch.ops`.
_ARITHMETIC = {"add", "sub", "mul", "div"}
_DIRECT = _ARITHMETIC | {"neg", "bmm", "baddbmm", "cat", "sum", "pow", "where"}


@cache
def has_small_products() -> bool:
    """With AVX-512, NumPy's OpenBLAS multiplies small matrices twice as fast as MKL or more."""
    kinds = {library.get("architecture") for library in threadpool_info()}
    return bool(kinds & {"SkylakeX", "Cooperlake", "SapphireRapids"})


def numpy_kernel(operator: OpOverload, args: Any, kwargs: Any, out: Tensor) -> Kernel | None:
    """NumPy's way to the same result, but for rounding, where that is faster."""
    if not out.is_cpu or out.dtype != torch.float32:
        return None
    if operator in _UFUNCS:
        return partial(_UFUNCS[operator], args[0].numpy(), out=out.numpy())
    if operator not in (aten.bmm.default, aten.baddbmm.default) or kwargs:
        return None
    *bias, left, right = args
    inner = left.shape[2]
    if inner == 1 or inner * out[0].numel() > SMALL_PRODUCT or not has_small_products():
        return None
    multiply = partial(np.matmul, left.numpy(), right.numpy(), out=out.numpy())
    return (lambda: (multiply(), out.add_(*bias))) if bias else multiply


def torch_kernel(operator: OpOverload, args: Any, kwargs: Any, results: list[Tensor]) -> Kernel:
    """`results` is empty for an operator that works in place."""
    name = operator.overloadpacket.__name__
    if not results:
        return partial(operator, *args, **kwargs)
    if name in _DIRECT and operator is not aten.sum.default:
        if name in _ARITHMETIC and not isinstance(args[1], Tensor):
            args = (args[0], torch.tensor(args[1], dtype=results[0].dtype), *args[2:])
        return partial(getattr(torch, name), *args, **kwargs, out=results[0])
    if len(results) == 1 and (writing := _writing_overload(operator)):
        return partial(writing, *args, **kwargs, **{writing._schema.arguments[-1].name: results[0]})

    def run_and_copy() -> None:
        values = operator(*args, **kwargs)
        for result, value in zip(results, tensors_in(values), strict=True):
            result.copy_(value)

    return run_and_copy


def tensors_in(tree: Any) -> list[Tensor]:
    if isinstance(tree, list | tuple):
        return [tensor for branch in tree for tensor in tensors_in(branch)]
    return [tree] if isinstance(tree, Tensor) else []


@cache
def _writing_overload(operator: OpOverload) -> OpOverload | None:
    """The form of an operator that takes its output as an argument."""
    signature = [(each.name, str(each.type)) for each in operator._schema.arguments]
    for name in operator.overloadpacket.overloads():
        overload = getattr(operator.overloadpacket, name)
        arguments = overload._schema.arguments
        same = [(each.name, str(each.type)) for each in arguments[:-1]] == signature
        if same and arguments[-1].is_out:
            return overload
    return None
