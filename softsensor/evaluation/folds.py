"""Which batches train, and which are held out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from softsensor.errors import SoftSensorError
from softsensor.evaluation.labels import kept_labels
from softsensor.preprocessing.batch.trace import Trace
from softsensor.sensor.batch.fit import LEAST_RESULTS
from softsensor.sensor.batch.options import BatchOptions

MOST_PAIRED = 100  # batches, which make 4,950 pairs


@dataclass(frozen=True, eq=False)
class Folds:
    scheme: str
    pool: np.ndarray  # the batches that may train
    held: list[np.ndarray]  # of each fold
    # In time order: the batches whose results were still due when the first held-out one ended.
    waiting: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @property
    def in_order(self) -> bool:
        """Whether the held-out results are fed back, as they are in a plant."""
        return self.scheme in ("holdout", "campaigns")

    def training(self, held: np.ndarray) -> np.ndarray:
        return np.setdiff1d(self.pool, held)


def make_folds(
    traces: Sequence[Trace], options: BatchOptions, drifts: bool = False, delay: float = 0.0
) -> Folds:
    """`drifts`: the results drift from run to run. `delay` is that of the lab."""
    campaigns = np.array([trace.batch.campaign for trace in traces])
    labelled = np.isfinite([trace.quality for trace in traces])
    ends = np.array([trace.end for trace in traces])
    return split_batches(campaigns, labelled, ends, options, drifts, delay)


def split_batches(
    campaigns: np.ndarray,
    labelled: np.ndarray,
    ends: np.ndarray,
    options: BatchOptions,
    drifts: bool = False,
    delay: float = 0.0,
) -> Folds:
    """The arrays have one entry for each batch."""
    first = campaigns == campaigns[0]
    pool, scored = np.flatnonzero(first), np.flatnonzero(first & labelled)
    can_score_later = (labelled & ~first).any()
    scheme = options.validation
    if scheme == "auto":
        scheme = "campaigns" if can_score_later else "holdout" if drifts else "kfold"
    if scheme == "holdout":
        first_held = np.sort(ends[labelled])[labelled.sum() * 3 // 4]
        held, known = ends >= first_held, ends + delay <= first_held
        pool, waiting = np.flatnonzero(known & ~held), np.flatnonzero(~known & ~held)
        if labelled[pool].sum() < LEAST_RESULTS <= labelled[~held].sum():
            raise SoftSensorError(
                f"With this lab_delay, only {labelled[pool].sum()} results are known when the last "
                "quarter of the batches begins. Check it, or use batch.validation=kfold."
            )
        return Folds(scheme, pool, [np.flatnonzero(held)], waiting)
    if scheme == "campaigns":
        if not can_score_later:
            raise SoftSensorError(
                "batch.validation=campaigns needs lab results in a later campaign, and there are "
                "none. Name the campaign column, or use batch.validation=kfold."
            )
        return Folds(scheme, pool, [np.flatnonzero(~first)])
    if len(scored) < 2:
        raise SoftSensorError(
            f"Cross-validation uses the first campaign, {str(campaigns[0])!r}, which has "
            f"{len(scored)} lab results. Leave the campaign column out to use every batch."
        )
    if scheme == "kfold":
        count = min(options.folds, len(scored))
        # Batches with no result are dealt out apart, so that every fold has one to score.
        order = np.r_[scored, np.setdiff1d(pool, scored)]
        return Folds(scheme, pool, [np.sort(order[fold::count]) for fold in range(count)])
    if len(scored) > MOST_PAIRED:
        raise SoftSensorError(
            f"Leave-two-out takes up to {MOST_PAIRED} batches with a lab result, and there are "
            f"{len(scored)}. Use batch.validation=kfold."
        )
    return Folds(scheme, pool, [np.array(pair) for pair in combinations(scored, 2)])


def keep_results(results: np.ndarray, label_fraction: float) -> np.ndarray:
    """Keeps results 0, k, 2k, ... for k = round(1 / label_fraction); the rest become NaN."""
    kept = kept_labels(np.flatnonzero(np.isfinite(results)), label_fraction)
    thinned = np.full_like(results, np.nan)
    thinned[kept] = results[kept]
    return thinned
