"""Tags that are calculated from other tags."""

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from softsensor.data import names
from softsensor.data.knowledge.expression import evaluate, parse
from softsensor.errors import SoftSensorError, printable, unknown_name
from softsensor.storage import Stored


@dataclass(frozen=True)
class DerivedTag(Stored, id="derived_tag"):
    name: str
    formula: str  # as typed
    sources: tuple[str, ...]  # measured tags, or derived ones that come before this one

    @property
    def tree(self) -> ast.expr:
        """As `expression.parse` gives it. A `Name` stands for `sources[int(id)]`."""
        return parse(self.formula)[0]


def with_derived(
    values: Any, tags: Sequence[str], derived: Sequence[DerivedTag], library: Any = np
) -> Any:
    """Readings (... x tags) of NumPy or torch, with a further column for each derived tag."""
    if not derived:
        return values
    needed = {source for tag in derived for source in tag.sources}
    columns = {tag: values[..., at : at + 1] for at, tag in enumerate(tags) if tag in needed}
    for tag in derived:
        columns[tag.name] = evaluate(tag.tree, [columns[name] for name in tag.sources], library)
    return library.concatenate([values, *(columns[tag.name] for tag in derived)], -1)


def dependence(tags: Sequence[str], derived: Sequence[DerivedTag]) -> np.ndarray:
    """Whether each derived tag depends on each measured one: derived x tags."""
    rows: dict[str, set[str]] = {}
    for tag in derived:
        rows[tag.name] = set().union(*(rows.get(name, {name}) for name in tag.sources))
    marks = [[name in row for name in tags] for row in rows.values()]
    return np.array(marks, bool).reshape(len(derived), len(tags))


def parse_derived(
    formulas: Mapping[str, str], tags: Sequence[str], targets: Sequence[str]
) -> tuple[DerivedTag, ...]:
    """The derived tags, each after those that it uses."""
    known, found = [*tags, *formulas], {}
    for name, formula in formulas.items():
        with _blaming(name):
            if not name or name != printable(name):
                raise SoftSensorError("It needs a plain name, as in derived.ratio=[FI1]/[FI2].")
            if name in tags or name in targets:
                raise SoftSensorError("The data has a column of that name. Choose another.")
            sources = tuple(_source(source, known, targets) for source in parse(formula)[1])
        found[name] = DerivedTag(name, formula, sources)
    # Sorted by name, so that the order of the keys makes no other sensor.
    uses = {name: sorted(found.keys() & found[name].sources) for name in sorted(found)}
    try:
        return tuple(found[name] for name in TopologicalSorter(uses).static_order())
    except CycleError as error:
        circle = ", ".join(error.args[1])
        raise SoftSensorError(f"Derived tags use each other in a circle: {circle}.") from None


def is_source(tag: str, formulas: Mapping[str, str]) -> bool:
    """Whether any of the formulas names this tag."""
    for name, formula in formulas.items():
        with _blaming(name):
            if any(names.find(source, [tag]) == 0 for source in parse(formula)[1]):
                return True
    return False


def check_usable(inputs: Sequence[str], varies: Sequence[bool], wanted: Collection[str]) -> None:
    """Refuses a `wanted` input, such as a derived one, that did not vary in training."""
    for name, own in zip(inputs, varies, strict=False):
        if name in wanted and not own:
            raise SoftSensorError(
                f"{name!r} is constant or missing throughout training, so no model can use it. "
                "Check its readings or its formula, or leave it out of include and derived."
            )


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except SoftSensorError as error:
        raise SoftSensorError(f"derived.{printable(name)} is refused. {error}") from None


def _source(name: str, known: Sequence[str], targets: Sequence[str]) -> str:
    if (place := names.find(name, known)) is not None:
        return known[place]
    if names.find(name, targets) is not None:
        raise SoftSensorError(f"It uses the target {name!r}, which is not known when predicting.")
    raise unknown_name("tag", name, known)
