"""Runs a step once, and repeats its kernels from then on without Python or autograd.

With a few thousand weights, a step spends its time in autograd, views and allocation. On a GPU a
CUDA graph removes these. This is the same on a CPU, where `torch.compile` would need a C++
compiler and a minute.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

# NumPy's kernels are up to ten times as fast as the ones that torch takes from MKL.
_NUMPY = {aten.tanh.default: np.tanh, aten.tanh_.default: np.tanh, aten.exp.default: np.exp}
# The bindings in `torch` cost half as much a call as those in `torch.ops`.
_DIRECT = {"add", "sub", "mul", "div", "neg", "bmm", "baddbmm", "cat", "sum", "pow", "where"}


class Repeated:
    """A step that reads and writes the same tensors each time, and returns nothing."""

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self._step = step
        self._kernels: list[Callable[[], Any]] | None = None
        self._record = self._record_cuda if device.type == "cuda" else self._record_cpu

    def __call__(self) -> None:
        if self._kernels is None:
            self._kernels = self._record()
            return
        for kernel in self._kernels:
            kernel()

    def _record_cpu(self) -> list[Callable[[], Any]]:
        with _Recorder() as recorder:
            self._step()
        if recorder.reads_values:
            return [self._step]
        _share_buffers(recorder.calls)
        return [_kernel(call) for call in recorder.calls]

    def _record_cuda(self) -> list[Callable[[], Any]]:
        warm_up = torch.cuda.Stream()
        warm_up.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(warm_up), _Recorder() as recorder:
            self._step()
        torch.cuda.current_stream().wait_stream(warm_up)
        if recorder.reads_values:
            return [self._step]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self._step()
        return [graph.replay]


@dataclass
class _Call:
    operator: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Tensor]  # the tensors that it made; none if it works in place

    @cached_property
    def tensors(self) -> list[Tensor]:
        return _tensors((self.args, *self.kwargs.values(), self.results))


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.reads_values = False  # then another run may take another path

    def __torch_dispatch__(
        self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if operator is aten.lift_fresh.default:  # a literal, which the step may write to
            operator = aten.clone.default
        if operator.is_view:  # a view stays valid, and needs no repeating
            return operator(*args, **kwargs)
        if operator in _NUMPY and args[0].is_cpu:  # so that every run rounds alike
            result = args[0] if operator._schema.is_mutable else torch.empty_like(args[0])
            _NUMPY[operator](_alias(args[0]).numpy(), out=_alias(result).numpy())
        else:
            result = operator(*args, **kwargs)
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags):
            self.reads_values = True
        inputs = {_memory(tensor) for tensor in _tensors((args, *kwargs.values()))}
        made = [tensor for tensor in _tensors(result) if _memory(tensor) not in inputs]
        writes = operator._schema.is_mutable and torch.Tag.inplace_view not in operator.tags
        if made or writes:
            named = {name: _alias(value) for name, value in kwargs.items()}
            self.calls.append(_Call(operator, _alias(args), named, _alias(made)))
        return result


def _tensors(tree: Any) -> list[Tensor]:
    if isinstance(tree, list | tuple):
        return [tensor for branch in tree for tensor in _tensors(branch)]
    return [tree] if isinstance(tree, Tensor) else []


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _alias(tree: Any) -> Any:
    """The same memory, in tensors that have no tie to autograd."""
    if isinstance(tree, list | tuple):
        return type(tree)([_alias(branch) for branch in tree])
    if not isinstance(tree, Tensor):
        return tree
    alias = torch.empty(0, dtype=tree.dtype, device=tree.device)
    return _point(alias, tree.untyped_storage(), tree)


def _point(alias: Tensor, storage: Any, layout: Tensor) -> Tensor:
    return alias.set_(storage, layout.storage_offset(), layout.shape, layout.stride())


def _share_buffers(calls: list[_Call]) -> None:
    """Lets each result take over the memory of a dead one, so that a step stays in the cache."""
    last_use = {_memory(tensor): call for call in calls for tensor in call.tensors}
    homes: dict[int, torch.UntypedStorage] = {}
    free: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
    for call in calls:
        for result in call.results:
            own = result.untyped_storage()
            spare = free[own.nbytes()]
            homes[_memory(result)] = spare.pop() if spare else own
        moved = [(tensor, _memory(tensor)) for tensor in call.tensors if _memory(tensor) in homes]
        for tensor, memory in moved:
            _point(tensor, homes[memory], tensor)
        for memory in dict.fromkeys(memory for _, memory in moved):
            if last_use[memory] is call:
                free[homes[memory].nbytes()].append(homes[memory])


def _kernel(call: _Call) -> Callable[[], Any]:
    operator, args, kwargs, results = call.operator, call.args, call.kwargs, call.results
    name = operator.overloadpacket.__name__
    if operator in _NUMPY:
        return partial(_NUMPY[operator], args[0].numpy(), out=(results or args)[0].numpy())
    if not results:
        return partial(operator, *args, **kwargs)
    if name in _DIRECT and operator is not aten.sum.default:
        if name in ("add", "sub", "mul", "div") and not isinstance(args[1], Tensor):
            args = (args[0], torch.tensor(args[1], dtype=results[0].dtype), *args[2:])
        return partial(getattr(torch, name), *args, **kwargs, out=results[0])
    if len(results) == 1 and (writing := _writing_overload(operator)):
        return partial(writing, *args, **kwargs, **{writing._schema.arguments[-1].name: results[0]})

    def run_and_copy() -> None:
        for result, value in zip(results, _tensors(operator(*args, **kwargs)), strict=True):
            result.copy_(value)

    return run_and_copy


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
