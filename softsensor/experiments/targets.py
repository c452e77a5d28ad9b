"""Fits and scores each of several targets, and gathers them into one sensor and one outcome."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from softsensor.config import Settings
from softsensor.data.record import Record
from softsensor.data.targets import MultiTarget, in_order, notes_by_target
from softsensor.evaluation.outcome import Outcome
from softsensor.evaluation.replay import thinned
from softsensor.evaluation.run_folder import Details
from softsensor.sensor.targets.fit import fit_informed
from softsensor.sensor.targets.several import MultiTargetSensor, stacked


def evaluate_targets(
    settings: Settings, data: MultiTarget, cache: dict, evaluate: Callable[..., Outcome]
) -> Outcome:
    """Each target is scored as it would be alone, on its own held-out period or folds."""
    names = [part.target.name for part in data.parts]
    fractions = in_order("label_fraction", settings["label_fraction"], names)
    feedback = settings["protocol"].get("feedback", True)
    kept = [
        replace(part, lab=thinned(part, fraction))
        for part, fraction in zip(data.parts, fractions, strict=True)
        if isinstance(part, Record)
    ]
    outcomes = {}
    for name, part, fraction in zip(names, data.parts, fractions, strict=True):
        others = [other for other in kept if other.target.name != name]
        if kept and not feedback:
            others = [_sampled_before(other, part.test_start) for other in others]
        fit = partial(fit_informed, others=others, feedback=feedback)
        own = settings | {"label_fraction": fraction}
        outcome = outcomes[name] = evaluate(own, part, cache.setdefault(("target", name), {}), fit)
        for source in getattr(outcome.split_sensor, "sources", ()):  # as it stood at the split
            waiting = source.sensor.corrector.waiting
            source.sensor.corrector.waiting = waiting[waiting.sampled < part.test_start]

    splits = {name: outcome.split_sensor for name, outcome in outcomes.items()}
    details = {
        name: _details(part, outcome)
        for part, (name, outcome) in zip(data.parts, outcomes.items(), strict=True)
    }
    return Outcome(
        stacked({name: outcome.predictions for name, outcome in outcomes.items()}),
        {"targets": {name: outcome.metrics for name, outcome in outcomes.items()}},
        MultiTargetSensor({name: outcome.sensor for name, outcome in outcomes.items()}),
        MultiTargetSensor(splits) if all(splits.values()) else None,
        notes_by_target({name: outcome.notes for name, outcome in outcomes.items()}),
        {"targets": details},
    )


def fit_targets(data: MultiTarget, fit: Callable[..., Any]) -> MultiTargetSensor:
    """`fit` takes one target's data, and the function that fits a continuous sensor."""
    return MultiTargetSensor(
        {
            part.target.name: fit(
                part, partial(fit_informed, others=[one for one in data.parts if one is not part])
            )
            for part in data.parts
        }
    )


def _details(data: Any, outcome: Outcome) -> Details:
    sources = getattr(outcome.split_sensor, "sources", ())
    values = outcome.details | {"informed_by": [each.sensor.target.name for each in sources]}
    return Details.of(data, tuple(dict.fromkeys(data.notes + outcome.notes)), values, {})


def _sampled_before(record: Record, time: int) -> Record:
    return replace(record, lab=record.lab[record.lab.sampled < time])
