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

SMALL_PRODUCT = 1_000_000  # multiplications; beyond this, MKL is as fast as OpenBLAS
# A call of NumPy's costs a third of torch's, and its tanh and exp beat MKL's by up to ten times.
_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "tanh": np.tanh,
    "tanh_": np.tanh,
    "exp": np.exp,
}
# The bindings in `torch` cost half as much a call as those in `torch.ops`.
_ARITHMETIC = {"add", "sub", "mul", "div"}
_DIRECT = _ARITHMETIC | {"neg", "bmm", "baddbmm", "cat", "stack", "sum", "pow", "where", "clamp"}


@cache
def has_small_products() -> bool:
    """With AVX-512, NumPy's OpenBLAS multiplies small matrices twice as fast as MKL or more."""
    kinds = {library.get("architecture") for library in threadpool_info()}
    return bool(kinds & {"SkylakeX", "Cooperlake", "SapphireRapids"})


def quicker_kernel(operator: OpOverload, args: Any, kwargs: Any, out: Tensor) -> Kernel | None:
    """Another way to the same result, but for rounding, where one is faster than the operator."""
    tensors = [*tensors_in(args), out]
    if kwargs or not all(each.is_cpu and each.dtype == torch.float32 for each in tensors):
        return None
    if operator in (aten.bmm.default, aten.baddbmm.default):
        return _product(args, out)
    if operator is aten._foreach_add_.Scalar and len(args[0]) == 1:  # Adam's count of steps
        return partial(np.add, out.numpy(), np.float32(args[1]), out.numpy())
    if operator is aten.rsub.Scalar:
        return partial(np.subtract, np.float32(args[1]), args[0].numpy(), out.numpy())
    if operator is aten.mse_loss.default and args[2:] == (0,):  # with no reduction
        a, b, gap = (each.numpy() for each in tensors)
        return lambda: np.square(np.subtract(a, b, gap), gap)
    ufunc = _UFUNCS.get(operator.overloadpacket.__name__)
    if ufunc is None or len(args) != ufunc.nin:
        return None
    if ufunc.nin == 2 and out.dim() > 1 and any(each.stride() != out.stride() for each in tensors):
        return None  # torch broadcasts faster
    arrays = [a.numpy() if isinstance(a, Tensor) else np.array(a, np.float32) for a in args]
    return partial(ufunc, *arrays, out.numpy())


def _product(args: Any, out: Tensor) -> Kernel | None:
    *bias, left, right = args
    inner = left.shape[2]
    if inner == 1:
        return partial(torch.addcmul if bias else torch.mul, *args, out=out)
    if inner * out[0].numel() > SMALL_PRODUCT or not has_small_products():
        return None
    multiply = partial(np.matmul, left.numpy(), right.numpy(), out.numpy())
    return (lambda: (multiply(), out.add_(*bias))) if bias else multiply


def torch_kernel(operator: OpOverload, args: Any, kwargs: Any, results: list[Tensor]) -> Kernel:
    """`results` is empty for an operator that works in place."""
    name = operator.overloadpacket.__name__
    if not results:
        return args[0].relu_ if name == "relu_" else partial(operator, *args, **kwargs)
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
