"""How far chance could have moved a score, given that neighbouring errors are alike."""

import math
from functools import cache

import numpy as np

Z95 = 1.96
_BLOCKS = 20  # of consecutive results; with fewer, the bootstrap's range is itself unsteady
_DRAWS = 2000


def ratio_range(squares: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """The 95% range of sqrt(Σ squares / Σ other), by a bootstrap of whole blocks.

    Both hold squared errors on the same results, in time order.
    """
    starts = _block_starts(len(squares))
    counts = _draws(len(starts))
    ours, theirs = (counts @ np.add.reduceat(each, starts) for each in (squares, other))
    ratios = np.divide(ours, theirs, out=np.where(ours > 0, np.inf, 1.0), where=theirs > 0)
    low, high = np.sqrt(np.sort(ratios)[[_DRAWS // 40, -1 - _DRAWS // 40]])
    return float(low), float(high)


def independent_results(inside: np.ndarray) -> float:
    """How many independent results these are worth, given that misses come in spells."""
    blocks = np.split(inside, _block_starts(len(inside))[1:])
    share = inside.mean()
    scatter = sum(len(block) * (block.mean() - share) ** 2 for block in blocks)
    by_chance = (len(blocks) - 1) * inside.var()
    return len(inside) * float(by_chance / scatter if scatter > by_chance > 0 else 1)


def chance_range(share: float, results: float) -> tuple[float, float]:
    """Wilson's 95% range for a share p seen among n results, with k = z² / n.

    It is (p + k/2 ± sqrt(k p (1 − p) + k²/4)) / (1 + k).
    """
    pull = Z95**2 / results
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (share + pull / 2 - half) / (1 + pull), (share + pull / 2 + half) / (1 + pull)


def _block_starts(results: int) -> np.ndarray:
    blocks = min(_BLOCKS, results)
    return np.arange(blocks) * results // blocks


@cache
def _draws(blocks: int) -> np.ndarray:
    """Draws x blocks: how often each block is drawn."""
    random = np.random.default_rng(0)
    return random.multinomial(blocks, np.full(blocks, 1 / blocks), _DRAWS).astype(float)
