"""The quickest way to run one of torch's CPU operators into a given output."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_info
from torch import Tensor
from torch._ops import OpOverload

from softsensor.training.capture.compiled import bound, elementwise
from softsensor.training.capture.compiled.vectors import LANES

Kernel = Callable[[], Any]
aten = torch.ops.aten

SMALL_PRODUCT = 1_000_000  # multiplications; beyond this, MKL is as fast as OpenBLAS
SMALL_BROADCAST = 4096  # elements; beyond this, torch broadcasts faster than NumPy
# A call of NumPy's costs a third of torch's, and its tanh and exp beat MKL's by up to ten times.
_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "add_": np.add,
    "tanh": np.tanh,
    "tanh_": np.tanh,
    "exp": np.exp,
}
_FUNCTIONS = {
    aten.exp.default: elementwise.EXP,
    aten.gelu.default: elementwise.GELU,
    aten.gelu_backward.default: elementwise.GELU_BACKWARD,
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
    if operator is aten.cat.out:
        operator, out, kwargs = aten.cat.default, kwargs["out"], {}
    tensors = [*tensors_in(args), out]
    if not all(each.is_cpu and each.dtype == torch.float32 for each in tensors):
        return None
    if copy := _copy(operator, args, out):
        return copy
    if kwargs:
        return None
    if operator in (aten.bmm.default, aten.baddbmm.default):
        return _product(args, out)
    if operator in (aten.mm.default, aten.addmm.default):
        return _product([each[None] for each in args], out[None])
    if out.is_contiguous() and out.numel() and (loop := _loop(operator, args, out)):
        return loop
    if operator is aten._foreach_add_.Scalar and len(args[0]) == 1:  # Adam's count of steps
        return partial(np.add, out.numpy(), np.float32(args[1]), out.numpy())
    if operator is aten.rsub.Scalar:
        return partial(np.subtract, np.float32(args[1]), args[0].numpy(), out.numpy())
    if operator is aten.clamp.default and len(args) == 2:  # from below
        return partial(np.maximum, args[0].numpy(), np.array(args[1], np.float32), out=out.numpy())
    ufunc = _UFUNCS.get(operator.overloadpacket.__name__)
    if ufunc is None or len(args) != ufunc.nin:
        return None
    is_broadcast = out.dim() > 1 and any(each.stride() != out.stride() for each in tensors)
    if is_broadcast and out.numel() > SMALL_BROADCAST:
        return None
    arrays = [a.numpy() if isinstance(a, Tensor) else np.array(a, np.float32) for a in args]
    return partial(ufunc, *arrays, out.numpy())


def _copy(operator: OpOverload, args: Any, out: Tensor) -> Kernel | None:
    """For an operator that only moves values."""
    if operator is aten.zeros.default:
        return partial(out.numpy().fill, 0)
    if operator is aten.clone.default:
        return partial(np.copyto, out.numpy(), args[0].numpy())
    if operator is aten.select_backward.default:
        clear = partial(out.numpy().fill, 0)
        place = partial(np.copyto, out.select(*args[2:]).numpy(), args[0].numpy())
        return lambda: (clear(), place())
    if operator in (aten.cat.default, aten.stack.default):
        axis = (args[1] if args[1:] else 0) % out.dim()
        is_stack = operator is aten.stack.default
        parts = [each.unsqueeze(axis) if is_stack else each for each in args[0]]
        if all(each.dim() == out.dim() for each in parts):
            return partial(np.concatenate, [each.numpy() for each in parts], axis, out.numpy())
    return None


def _loop(operator: OpOverload, args: Any, out: Tensor) -> Kernel | None:
    """A compiled loop into `out`, which is contiguous and not empty."""
    inputs = tensors_in(args)
    has_rows = out.dim() == 3 and out.shape[2] >= LANES
    if operator is aten.mse_loss_backward.default and has_rows and args[3] == 0:  # no reduction
        gradient = inputs.pop(0)  # that of a sum over the features, or over the rows too
        gradient = gradient[:, :, : None if gradient.stride(2) else 1]
        is_shared = not gradient.stride(1) and gradient[:, 0].is_contiguous()
        is_apart = all(each.data_ptr() != out.data_ptr() for each in inputs)
        if is_shared and is_apart and _alike(inputs, out):
            return bound(elementwise.squared_gaps_backward, gradient[:, 0], *inputs, out)
    if operator is aten.sum.default and args[0].is_contiguous():
        return bound(elementwise.line_sums, _flat(args[0])[None], _flat(out))
    if operator is aten.sum.dim_IntList and args[1] and args[0].is_contiguous():
        count = args[0].dim()
        axes = sorted(axis % count for axis in args[1]) if count else []
        if axes and axes[0] == count - len(axes):  # the last ones
            return bound(elementwise.line_sums, args[0].view(out.numel(), -1), _flat(out))
        if axes == [1] and count == 3 and has_rows:
            return bound(elementwise.feature_sums, args[0], out)
    if operator is aten.mse_loss.default and args[2:] == (0,) and _alike(inputs, out):
        return bound(elementwise.squared_gaps, *map(_flat, inputs), _flat(out))
    if operator in _FUNCTIONS and out.numel() >= LANES and _alike(inputs, out):
        arrays = [_flat(each) for each in (inputs[-1], inputs[0], out)]
        return bound(elementwise.apply, _FUNCTIONS[operator], *arrays)
    return None


def _alike(tensors: list[Tensor], out: Tensor) -> bool:
    return all(each.shape == out.shape and each.is_contiguous() for each in tensors)


def _flat(tensor: Tensor) -> np.ndarray:
    return tensor.view(-1).numpy()


def _product(args: Any, out: Tensor) -> Kernel | None:
    *bias, left, right = args
    inner = left.shape[2]
    if inner == 1:
        return partial(torch.addcmul if bias else torch.mul, *args, out=out)
    if inner * out[0].numel() > SMALL_PRODUCT or not has_small_products():
        return None
    multiply = partial(np.matmul, left.numpy(), right.numpy(), out.numpy())
    return (lambda: (multiply(), out.add_(*bias))) if bias else multiply


def torch_kernel(
    operator: OpOverload, args: Any, kwargs: Any, results: list[Tensor], with_grad: bool
) -> Kernel:
    """`results` is empty for an operator that works in place."""
    name = operator.overloadpacket.__name__
    if not results:
        return partial(operator, *args, **kwargs)
    if name in _DIRECT and operator is not aten.sum.default:
        if name in _ARITHMETIC and not isinstance(args[1], Tensor):
            args = (args[0], torch.tensor(args[1], dtype=results[0].dtype), *args[2:])
        return partial(getattr(torch, name), *args, **kwargs, out=results[0])
    may_write = len(results) == 1 and not name.endswith("_loss")  # a loss would resize its output
    if may_write and (writing := _writing_overload(operator)):
        return partial(writing, *args, **kwargs, **{writing._schema.arguments[-1].name: results[0]})

    def run_and_copy() -> None:
        with torch.set_grad_enabled(with_grad):  # an LSTM then also returns its workspace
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
