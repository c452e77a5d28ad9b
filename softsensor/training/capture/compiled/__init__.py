"""Loops that Numba compiles. Its cache follows only a loop's own file, so after a change to
`vectors` or `products`, delete this folder's `__pycache__`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from torch import Tensor

# The loops allocate nothing, so they can do without Numba's counting of references to views.
cached = numba.njit(cache=True, _nrt=False)
inlined = numba.njit(forceinline=True, _nrt=False)


def bound(loop: Any, *arguments: Any) -> Callable[[], None]:
    """A call of the loop on these arguments, which skips Numba's look at their types.

    It gets each tensor as an array on the same memory.
    """
    given = [each.detach().numpy() if isinstance(each, Tensor) else each for each in arguments]
    return partial(loop.compile(tuple(map(numba.typeof, given))), *given)
