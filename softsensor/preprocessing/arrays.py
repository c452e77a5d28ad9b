"""Code that runs on NumPy's arrays to predict, and on torch's tensors to be exported or trained.

A call of NumPy's costs a third of one of torch's, which decides the time of a streamed row. On
AMD's processors, its matrix products are also twice as fast. Such code uses the operators and
functions that the two libraries share, and names the library `xp`, as is usual.
"""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

Array = Any  # of either library


def library(values: Array) -> Any:
    return np if type(values) is ndarray else torch


def in_both(*tensors: Tensor) -> dict[Any, tuple[Array, ...]]:
    """The same memory, by library."""
    if torch.compiler.is_exporting():
        return {torch: tensors}
    return {torch: tensors, np: tuple(each.detach().numpy() for each in tensors)}


def columns(values: Array, places: Array) -> Array:
    """Those places of the last axis."""
    return values.take(places, -1) if type(values) is ndarray else values.index_select(-1, places)


def dot(a: Array, b: Array) -> Array:
    """`a @ b` for vectors and matrices. NumPy's method costs half of its operator."""
    return a.dot(b) if type(a) is ndarray else a @ b


def filled(like: Array, value: float) -> Array:
    """As `full_like`, which takes NumPy three times as long."""
    if type(like) is not ndarray:
        return torch.full_like(like, value)
    values = np.empty(like.shape, like.dtype)
    values.fill(value)
    return values


def stacked(parts: Sequence[Array]) -> Array:
    """Along a new first axis."""
    return np.array(parts) if type(parts[0]) is ndarray else torch.stack(list(parts))


def row_squares(values: Array) -> Array:
    """The sum of squares of each row."""
    return np.vecdot(values, values) if type(values) is ndarray else (values * values).sum(-1)


def through_torch(function: Callable[[Tensor], Any], values: Array) -> Any:
    """Calls a function that takes and returns tensors. Given an array, it returns arrays."""
    if type(values) is not ndarray:
        return function(values)
    with torch.inference_mode():
        return tuple(each.numpy() for each in function(torch.from_numpy(values)))


def through_numpy(function: Callable[[Array], Any], values: Array) -> Any:
    """Calls a function that takes either, with an array unless torch has to follow its work."""
    if type(values) is ndarray or values.requires_grad or torch.compiler.is_exporting():
        return function(values)
    return tuple(map(torch.from_numpy, function(values.numpy())))


def needs_tensors(method: Callable[[Any, Tensor], Any]) -> Callable[[Any, Array], Any]:
    """Lets such a method take an array too."""
    return wraps(method)(lambda self, values: through_torch(partial(method, self), values))
