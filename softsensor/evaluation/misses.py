"""The held-out results that a sensor missed by most, and what the plant did before each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from softsensor.data.record import Readings

MISSES, TAGS = 10, 3  # that are listed; the tags are for each miss
_USUAL_CHANGES = 200  # that show how far a tag usually moves between two samples
_LOOK_BACK = 64  # rows, for a tag's last good reading
_LEAST_SPREADS = 1.0  # a smaller move is not worth naming
_THIRDS = ("first third", "second third", "last third")  # of a batch that has no phases

Moves = list[list[dict[str, Any]]]  # for each miss: `tag`, `change`, and for a batch `part`


def worst(errors: np.ndarray) -> np.ndarray:
    """The places of the largest errors, largest first. NaN is no error."""
    known = np.flatnonzero(np.isfinite(errors))
    return known[np.argsort(-np.abs(errors[known]), kind="stable")[:MISSES]]


def usual_changes(readings: Readings, since: np.ndarray, until: np.ndarray) -> np.ndarray:
    """Each tag's root mean square change over such spans of time."""
    some = slice(None, None, -(-len(since) // _USUAL_CHANGES))
    changes = _changes(readings, since[some], until[some])
    return np.sqrt(np.mean(changes**2, axis=0))


def moved_tags(
    readings: Readings, since: np.ndarray, until: np.ndarray, usual: np.ndarray
) -> Moves:
    """For each span, the tags that changed most beside their `usual` change, in plant units."""
    changes = _changes(readings, since, until)
    sizes = np.abs(changes) / np.where(usual > 0, usual, np.finfo(float).eps)
    return [
        [{"tag": readings.tags[tag], "change": float(change[tag])} for tag in _largest(size)]
        for change, size in zip(changes, sizes, strict=True)
    ]


def unusual_tags(
    readings: np.ndarray, batches: np.ndarray, tags: Sequence[str], parts: dict[str, Any]
) -> Moves:
    """For each of these batches, the tags furthest from the other batches, and in which part.

    `readings` is batches x aligned steps x tags. `parts` has their `names`, and their `edges`
    from 0 to 1. A change is that of a part's mean, in standard deviations between the batches.
    """
    names, edges = parts["names"], parts["edges"]
    if len(names) == 1 and readings.shape[1] >= len(_THIRDS):
        names, edges = _THIRDS, np.linspace(0, 1, len(_THIRDS) + 1)
    means = np.add.reduceat(readings, np.rint(edges[:-1] * readings.shape[1]).astype(int), axis=1)
    spread = means.std(axis=0)
    scores = (means[batches] - means.mean(axis=0)) / np.where(spread > 1e-9, spread, np.inf)
    moves = []
    for score in scores:
        part = np.abs(score).argmax(axis=0)
        peak = score[part, np.arange(len(tags))]
        moves.append(
            [
                {"tag": tags[tag], "change": float(peak[tag]), "part": names[part[tag]]}
                for tag in _largest(np.abs(peak))
            ]
        )
    return moves


def _largest(sizes: np.ndarray) -> list[int]:
    first, *others = np.argsort(-sizes, kind="stable")[:TAGS].tolist()
    return [first] * bool(sizes[first]) + [tag for tag in others if sizes[tag] >= _LEAST_SPREADS]


def _changes(readings: Readings, since: np.ndarray, until: np.ndarray) -> np.ndarray:
    """Spans x tags; 0 where a tag has no reading at either end."""
    rows = (readings.times.searchsorted(np.r_[since, until], "right") - 1).clip(0)
    values = readings.values[rows]
    for back in range(1, _LOOK_BACK):
        if not (missing := np.isnan(values)).any():
            break
        np.copyto(values, readings.values[(rows - back).clip(0)], where=missing)
    return np.nan_to_num(values[len(since) :] - values[: len(since)]).clip(-1e150, 1e150)
