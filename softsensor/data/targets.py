"""Several qualities: the keys of each, and their data side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from softsensor.data import lists, names
from softsensor.data.notes import listed
from softsensor.data.options import BY_TARGET, DataOptions
from softsensor.data.record import Target
from softsensor.errors import SoftSensorError, argument


@dataclass(frozen=True, eq=False)
class MultiTarget:
    """Each part is the data of one target, of any one kind, as a run of its own would have it."""

    parts: tuple[Any, ...]
    notes: tuple[str, ...] = ()

    @property
    def target(self) -> Target:
        """All of them, for a title."""
        return Target(", ".join(part.target.name for part in self.parts))

    @property
    def simulated(self) -> bool:
        return self.parts[0].simulated


def parts_of(data: Any) -> tuple[Any, ...]:
    return data.parts if isinstance(data, MultiTarget) else (data,)


def options_by_target(options: DataOptions, targets: Sequence[str]) -> list[DataOptions]:
    """The options of each target alone."""
    for at, target in enumerate(targets):
        if names.find(target, targets[:at]) is not None and not names.split_unit(target)[1]:
            raise SoftSensorError(f"target names {target!r} twice.")
    own = {key: values_by_target(key, getattr(options, key), targets) for key in BY_TARGET}
    for key in ("include", "positive", "negative"):
        own[key] = [_tags_for(target, getattr(options, key), targets) for target in targets]
    return [
        replace(options, target=target, **{key: own[key][at] for key in own})
        for at, target in enumerate(targets)
    ]


def _tags_for(target: str, items: Sequence[str], targets: Sequence[str]) -> tuple[str, ...]:
    """Those of a list's tags that hold for this target. An item TARGET=TAG is for one alone."""
    tags = []
    for item in items:
        name, equals, tag = item.partition("=")
        place = names.find(name, targets) if equals else None
        if place is None or targets[place] == target:
            tags.append(item if place is None else tag)
    return tuple(tags)


def values_by_target(key: str, text: str | None, targets: Sequence[str]) -> list[Any]:
    """From one value for all, a list in the order of the targets, or a list of TARGET=VALUE."""
    items = lists.items(text or "")
    if not items or (key == "bounds" and not any(".." in item for item in items)):  # [0,100]
        return [text] * len(targets)
    if not all("=" in item for item in items):
        return [None if item in ("", "null") else item for item in in_order(key, items, targets)]
    values: list[Any] = [None] * len(targets)
    for name, _, value in (item.rpartition("=") for item in items):
        values[names.require(f"target in {key}", name.strip(), targets)] = value.strip()
    return values


def in_order(key: str, values: Any, targets: Sequence[str]) -> list[Any]:
    """One value for all the targets, or a list with one for each."""
    if not isinstance(values, list | tuple):
        return [values] * len(targets)
    if len(values) != len(targets):
        raise SoftSensorError(
            f"{key} has {len(values)} values, and the targets are {listed(targets, 10)}. Give one "
            f"value, or one for each target of {argument('target=[A,B]')}, in their order."
        )
    return list(values)


def notes_by_target(notes: dict[str, Sequence[str]]) -> tuple[str, ...]:
    """What holds for all the targets is said once, and the rest under its target's name."""
    first, *others = notes.values()
    common = [note for note in first if all(note in each for each in others)]
    own = [f"{name}: {note}" for name, each in notes.items() for note in each if note not in common]
    return (*common, *own)
