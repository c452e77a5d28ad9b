"""Runs a step once, and repeats its kernels from then on without Python or autograd.

With a few thousand weights, a step spends its time in autograd, views and allocation. On a GPU a
CUDA graph removes these. This is the same on a CPU, where `torch.compile` would need a C++
compiler and a minute.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from softsensor.training.capture import dense, lstm
from softsensor.training.capture.kernels import (
    Kernel,
    aten,
    quicker_kernel,
    tensors_in,
    torch_kernel,
)
from softsensor.training.dense import FUSED

CHECKED_CALLS = 2  # the second has other data, and so shows a value that the capture has frozen
EMPTY = 0  # the memory of every tensor that has none
TOLERANCE = 1e-2  # of an output's norm; rounding can switch a ReLU, and faults are far larger


class CapturedStep:
    """A step that reads the same tensors each time, and writes to no others than `outputs`.

    Its first results are checked against those of the eager step. If the capture fails or differs,
    there is a warning, and the step runs eagerly from then on.
    """

    def __init__(self, step: Callable[[], None], outputs: Sequence[Tensor]) -> None:
        self._step, self._outputs = step, [output.detach() for output in outputs]
        self._kernels: list[Kernel] = []
        self._checks_left = CHECKED_CALLS

    def __call__(self) -> None:
        if self._checks_left:
            self._checks_left -= 1
            self._run_checked()
        else:
            for kernel in self._kernels:
                kernel()

    def _run_checked(self) -> None:
        before = [output.clone() for output in self._outputs]
        self._step()
        expected = [output.clone() for output in self._outputs]
        try:
            self._kernels = self._kernels or self._capture()
            self._restore(before)
            for kernel in self._kernels:
                kernel()
            if not all(map(_agree, self._outputs, expected)):
                raise RuntimeError("its result differs from the eager step's")
        except Exception as error:  # whatever a new torch may break
            warnings.warn(f"Training goes on without step capture: {error}", stacklevel=1)
            self._restore(expected)
            self._kernels, self._checks_left = [self._step], 0

    def _restore(self, values: list[Tensor]) -> None:
        for output, value in zip(self._outputs, values, strict=True):
            output.copy_(value)

    def _capture(self) -> list[Kernel]:
        if not self._outputs[0].is_cuda:
            calls = _record(self._step)
            _share_buffers(calls)
            return [call.kernel() for call in calls]
        warm_up = torch.cuda.Stream()
        warm_up.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(warm_up):
            _record(self._step)
        torch.cuda.current_stream().wait_stream(warm_up)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self._step()
        return [graph.replay]


def _agree(found: Tensor, expected: Tensor) -> bool:
    """A member that has diverged is left out."""
    finite = expected.isfinite()
    found, expected = (torch.where(finite, each, 0).double() for each in (found, expected))
    return bool((found - expected).norm() <= TOLERANCE * expected.norm())


def _record(step: Callable[[], None]) -> list["_Call"]:
    before = FUSED.set(dense.fused)
    try:
        with lstm.FusedLstms(), _Recorder() as recorder:
            step()
    finally:
        FUSED.reset(before)
    if recorder.reads_values:
        raise RuntimeError("the step reads a tensor's value, so another run may take another path")
    return recorder.calls


@dataclass
class _Call:
    operator: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Tensor]  # the tensors that it made; none if it works in place
    with_grad: bool = field(default_factory=torch.is_grad_enabled)

    @cached_property
    def tensors(self) -> list[Tensor]:
        return tensors_in((self.args, *self.kwargs.values(), self.results))

    def may_overwrite(self) -> list[int]:
        """The memory of the inputs that a result could replace element by element."""
        if torch.Tag.pointwise not in self.operator.tags or len(self.results) != 1:
            return []
        layout = _layout(self.results[0])
        unlike = {_memory(tensor) for tensor in self.tensors if _layout(tensor) != layout}
        return [memory for memory in map(_memory, self.tensors[:-1]) if memory not in unlike]

    def kernel(self) -> Kernel:
        if own := (dense.KERNELS | lstm.KERNELS).get(self.operator):
            return own(self.args, self.results)
        out = (self.results or tensors_in(self.args))[0]
        quicker = quicker_kernel(self.operator, self.args, self.kwargs, out)
        return quicker or torch_kernel(
            self.operator, self.args, self.kwargs, self.results, self.with_grad
        )


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.reads_values = False

    def __torch_dispatch__(
        self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if operator is aten.lift_fresh.default:  # a literal, which the step may write to
            operator = aten.clone.default
        if operator.is_view:  # a view stays valid, and needs no repeating
            return operator(*args, **kwargs)
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags):
            self.reads_values = True
        call = _Call(operator, _alias(args), {key: _alias(kwargs[key]) for key in kwargs}, [])
        writes = operator._schema.is_mutable and torch.Tag.inplace_view not in operator.tags
        inputs = {_memory(tensor) for tensor in tensors_in((args, *kwargs.values()))} - {EMPTY}
        result = operator(*args, **kwargs)
        call.results = [_alias(made) for made in tensors_in(result) if _memory(made) not in inputs]
        if call.results or writes:
            self.calls.append(call)
        return result


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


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
    last_use: dict[int, _Call | None] = {
        _memory(tensor): call for call in calls for tensor in call.tensors
    }
    homes: dict[int, torch.UntypedStorage] = {}
    free: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
    for call in calls:
        for result in call.results:
            own = result.untyped_storage()
            spare = free[own.nbytes()]
            spent = [m for m in call.may_overwrite() if m in homes and last_use[m] is call]
            if spent and homes[spent[0]].nbytes() == own.nbytes():
                homes[_memory(result)] = homes[spent[0]]
                last_use[spent[0]] = None
            else:
                homes[_memory(result)] = spare.pop() if spare else own
        moved = [(tensor, _memory(tensor)) for tensor in call.tensors if _memory(tensor) in homes]
        for tensor, memory in moved:
            _point(tensor, homes[memory], tensor)
        for memory in dict.fromkeys(memory for _, memory in moved):
            if last_use[memory] is call:
                free[homes[memory].nbytes()].append(homes[memory])
