"""Shapley values of any function, against one baseline.

With v(S) the function's value where the inputs in S are as given and the others are as in the
baseline, input i of n has the effect

    φᵢ = Σ_{S without i} |S|! (n - |S| - 1)! / n! (v(S + i) - v(S))

That is the mean, over all orders of the inputs, of the change as i takes its turn.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from softsensor.models.task import CHUNK

# Values of the function for each case. They cover every subset of up to 7 inputs. With more inputs
# they go to a sample of the orders, each also reversed, which is exact for interactions of two.
_EVALUATIONS = 128
_LEAST_ORDERS = 2


def shapley_values(
    function: Callable[[Tensor], Tensor], cases: Tensor, baseline: Tensor, members: Tensor
) -> Tensor:
    """Cases x inputs, in float64. Each case's values add up to its change from the baseline.

    `cases` is cases x ... x columns, `baseline` is one such case, and `members` (inputs x columns)
    marks the columns of each input.
    """
    subsets, weights = subsets_and_weights(len(members))
    masks = (subsets.float() @ members.float() > 0).view(len(subsets), *[1] * (cases.ndim - 1), -1)
    parts = []
    for part in cases.split(max(1, CHUNK // baseline.numel())):
        values = [
            function(torch.where(some, part, baseline).flatten(0, 1)).view(len(some), -1)
            for some in masks.split(max(1, CHUNK // part.numel()))
        ]
        table = torch.cat(values).double()
        parts.append((table - table[0]).T @ weights)
    return torch.cat(parts)


@cache
def subsets_and_weights(count: int) -> tuple[Tensor, Tensor]:
    """The subsets, from the empty one, and W with φ = v W. Both are subsets x inputs."""
    subsets, weights = _all_subsets(count) if 2**count <= _EVALUATIONS else _sampled_orders(count)
    return torch.from_numpy(subsets), torch.from_numpy(weights)


def _all_subsets(count: int) -> tuple[np.ndarray, np.ndarray]:
    subsets = (np.arange(2**count)[:, None] >> np.arange(count)) % 2 == 1
    by_size = np.array([1 / (count * math.comb(count - 1, others)) for others in range(count)])
    return subsets, by_size[subsets.sum(axis=1, keepdims=True) - subsets] * (2 * subsets - 1)


def _sampled_orders(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The orders are always the same, so an explanation does not depend on the other rows."""
    random, orders = np.random.default_rng(0), max(_EVALUATIONS // (2 * count - 2), _LEAST_ORDERS)
    turns = np.array([random.permutation(count) for _ in range(orders)])
    turns, sizes = np.vstack([turns, count - 1 - turns])[:, None], np.arange(count + 1)[:, None]
    signs = (turns == sizes - 1).astype(float) - (turns == sizes)
    subsets, places = np.unique((turns < sizes).reshape(-1, count), axis=0, return_inverse=True)
    weights = np.zeros(subsets.shape)
    np.add.at(weights, places, signs.reshape(-1, count) / len(turns))
    return subsets, weights
