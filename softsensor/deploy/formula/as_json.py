"""A formula as JSON."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from softsensor.sensor.formula.description import Description, PlantInput


def as_json(formulas: Sequence[Description]) -> bytes:
    """Those of several qualities stand under `targets`, by name."""
    by_target = {formula.target.name: _formula(formula) for formula in formulas}
    content = {"targets": by_target} if len(formulas) > 1 else by_target[formulas[0].target.name]
    return (json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode()


def _formula(formula: Description) -> dict[str, Any]:
    target, running = formula.target, formula.running
    return {
        "target": target.name,
        "unit": target.unit,
        "step_seconds": formula.step_seconds,
        **({"step_rows": formula.step_rows} if formula.step_rows else {}),
        "as_of": formula.as_of,
        "intercept": formula.intercept,
        "bias": asdict(formula.bias),
        "inputs": [_input(each) for each in formula.inputs],
        "bounds": [target.lower, target.upper],
        "readings": [asdict(each) for each in formula.readings],
        "derived": [{"tag": each.tag, "formula": each.formula} for each in formula.derived],
        "signals": [asdict(each) for each in formula.signals],
        "running": running and {key: _finite(value) for key, value in asdict(running).items()},
    }


def _input(each: PlantInput) -> dict[str, Any]:
    return {
        "tag": each.value.tag,
        **({"formula": each.value.formula} if each.value.formula else {}),
        "unit": each.unit,
        "gain": each.gain,
        "gain_range": each.gain_range,
        "dead_time_steps": each.dead_time_steps,
        "filter_factor": each.filter_factor,
    }


def _finite(value: str | float) -> str | float | None:
    return value if isinstance(value, str) or math.isfinite(value) else None
