"""Writes docs/reference/python.md from the docstrings. Run it after you change one of them.

python -m scripts.api_reference
"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import softsensor
from softsensor.api.prediction import DetailedPrediction
from softsensor.api.targets import SeveralQualities
from softsensor.api.trajectory import DuringBatch
from softsensor.api.upkeep import Check, Retraining
from softsensor.deploy.live.handover import Roles

PAGE = Path(__file__).parents[1] / "docs/reference/python.md"
_TOP = """\
<!-- Made from the docstrings by `python -m scripts.api_reference`. Do not edit it by hand. -->

# Python API

[The Python guide](../guides/python.md) shows these calls at work. Where a call takes `**keys` for
its data, those are the [data keys](data-keys.md)."""
_CALLS = ("fit", "load", "sweep", "check", "retrain", "run", "handover")
_CLASSES = (
    *(softsensor.Sensor, SeveralQualities, DuringBatch, softsensor.Prediction, DetailedPrediction),
    *(Check, Retraining, Roles, softsensor.SoftSensorError),
)
_WIDTH = 100


def page() -> str:
    blocks = [_TOP]
    for name in _CALLS:
        blocks += _call(f"## `softsensor.{name}`", getattr(softsensor, name))
    for each in _CLASSES:
        blocks += _class(each)
    return "\n\n".join(blocks) + "\n"


def _class(cls: type) -> Iterator[str]:
    """A subclass shows only those members that have a docstring of their own."""
    members = {name: each for name, each in vars(cls).items() if name[0] != "_" and each.__doc__}
    properties = {name: each for name, each in members.items() if isinstance(each, property)}
    text, rows = _parse(cls)
    rows += [(name, _parse(each)[0]) for name, each in properties.items()]
    yield from (f"## `{cls.__name__}`", text, *_table("Attribute", rows))
    for name, method in members.items():
        if inspect.isfunction(method):
            yield from _call(f"### `{cls.__name__}.{name}`", method)


def _call(heading: str, function: Any) -> list[str]:
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    line = f"{function.__name__}{inspect.Signature(bare)}"
    if len(line) > _WIDTH:
        line = line.replace("(", "(\n    ", 1).replace(", ", ",\n    ")[:-1] + ",\n)"
    text, rows = _parse(function)
    return [heading, f"```python\n{line}\n```", text, *_table("Argument", rows)]


def _parse(documented: Any) -> tuple[str, list[tuple[str, str]]]:
    """The prose of a docstring, and the entries of its closing `Args:` or `Attributes:`."""
    text, *section = re.split(r"\n\n(?:Args|Attributes):\n", inspect.getdoc(documented) or "")
    entries = re.findall(r"^ {4}(\w[\w, ]*): (.*(?:\n {8}.*)*)", "".join(section), re.MULTILINE)
    return text, [(names, " ".join(meaning.split())) for names, meaning in entries]


def _table(heading: str, rows: list[tuple[str, str]]) -> list[str]:
    lines = [f"| `{names.replace(', ', '`, `')}` | {meaning} |" for names, meaning in rows]
    return ["\n".join([f"| {heading} | Meaning |", "|---|---|", *lines])] if rows else []


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
