"""A formula as JSON."""

import json
import math
from dataclasses import asdict
from typing import Any

from softsensor.sensor.formula.description import Description, PlantInput


def as_json(formula: Description) -> bytes:
    target, running = formula.target, formula.running
    content = {
        "target": target.name,
        "unit": target.unit,
        "step_seconds": formula.step_seconds,
        **({"step_rows": formula.step_rows} if formula.step_rows else {}),
        "as_of": formula.as_of,
        "intercept": formula.intercept,
        "bias": asdict(formula.bias),
        "inputs": [_input(each) for each in formula.inputs],
        "grades": formula.grades and asdict(formula.grades),
        "bounds": [target.lower, target.upper],
        "readings": [asdict(each) for each in formula.readings],
        "derived": [{"tag": each.tag, "formula": each.formula} for each in formula.derived],
        "signals": [asdict(each) for each in formula.signals],
        "running": running and {key: _finite(value) for key, value in asdict(running).items()},
    }
    return (json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode()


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
