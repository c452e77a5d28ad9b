"""Scores the model that settings describe, on continuous or batch data."""

from collections.abc import Callable

from softsensor import config
from softsensor.config import Settings
from softsensor.data.batches import BatchSet
from softsensor.data.kinds import Dataset
from softsensor.data.targets import MultiTarget, in_order
from softsensor.data.trajectories import TrajectorySet
from softsensor.errors import SoftSensorError
from softsensor.evaluation.outcome import Outcome


def evaluate(
    settings: Settings, data: Dataset, cache: dict, fit: Callable | None = None
) -> Outcome:
    """`fit` stands in for the function that fits a continuous sensor."""
    if isinstance(data, MultiTarget):
        from softsensor.experiments.targets import evaluate_targets

        return evaluate_targets(settings, data, cache, evaluate)
    (fraction,) = in_order("label_fraction", settings["label_fraction"], [data.target.name])
    seed = seed_of(settings)
    key = repr(["method", settings["model"], settings["members"]])
    if key not in cache:  # instantiating takes milliseconds, and a stack's jobs share the model
        cache[key] = config.build_method(settings, data)
    method = cache[key]
    if isinstance(data, BatchSet):
        from softsensor.evaluation.cross_validation import evaluate_batches

        options = config.build(settings["batch"], "batch")
        return evaluate_batches(data, method, options, fraction, seed, cache)
    protocol = config.build(settings["protocol"], "protocol")
    if isinstance(data, TrajectorySet):
        from softsensor.evaluation.trajectories import evaluate_trajectories

        options = config.build(settings["batch"], "batch")
        return evaluate_trajectories(data, method, options, protocol, fraction, seed)
    from softsensor.evaluation.replay import evaluate_record

    return evaluate_record(data, method, protocol, fraction, seed, cache, fit)


def seed_of(settings: Settings) -> int:
    seed = settings["seed"]
    if not isinstance(seed, int) or not 0 <= seed < 2**32:
        raise SoftSensorError(f"seed must be a whole number from 0 to 2^32 - 1, not {seed}.")
    return seed
