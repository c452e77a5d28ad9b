"""Loads the data of `target=[A,B]`, with the loader of a single target."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from softsensor.data import lists, names
from softsensor.data.notes import listed
from softsensor.data.options import BY_TARGET, DataOptions
from softsensor.data.targets import MultiTarget, notes_by_target, options_by_target
from softsensor.errors import SoftSensorError
from softsensor.io.lab.records import NotInLabError
from softsensor.io.once import reading_once

# The data of one target, from its options and from whether to look for it in `lab`.
Load = Callable[[DataOptions, bool], Any]


def load_targets(options: DataOptions, load: Load) -> Any:
    """A `MultiTarget`, or the data of a single target.

    A name may be in brackets itself, as `[H2S]` and `[Fe,total]` are, so both readings are tried.
    """
    whole, targets = options.target or "", lists.items(options.target or "")
    if not targets:
        if whole and any("=" in (getattr(options, key) or "") for key in BY_TARGET):
            (options,) = options_by_target(options, [whole])
        return load(options, True)
    if len(targets) == 1:
        try:
            return load(options, True)
        except SoftSensorError:
            return load_targets(replace(options, target=targets[0]), load)
    try:
        with reading_once({target: {} for target in targets}):
            return _load_several(options, targets, load)
    except SoftSensorError as error:
        try:
            with reading_once({}):
                return load(options, True)
        except SoftSensorError:
            raise error from None


def _load_several(options: DataOptions, targets: Sequence[str], load: Load) -> MultiTarget:
    each = options_by_target(options, targets)
    parts = [_from_either_file(own, load) for own in each]
    # A column that holds or copies one target's results would give them away before their time.
    tags = [_tags(part) for part in parts]
    unfit = [
        [tag for tag in own if _is_among(tag, targets) or not all(tag in other for other in tags)]
        for own in tags
    ]
    for at, (own, left_out) in enumerate(zip(each, unfit, strict=True)):
        if left_out:
            own = replace(own, exclude=(*own.exclude, *left_out))
            parts[at] = _from_either_file(own, load)
        inputs = [*_tags(parts[at]), *getattr(parts[at], "conditions", ())]
        if used := [name for name in inputs if _is_among(name, targets)]:
            raise SoftSensorError(
                f"{listed(used)} is a target, so running, indicator and conditions cannot name it."
            )
    return MultiTarget(
        tuple(parts), notes_by_target({part.target.name: part.notes for part in parts})
    )


def _from_either_file(options: DataOptions, load: Load) -> Any:
    """One target may come from the lab's table, and another from a column of the readings."""
    try:
        return load(options, True)
    except NotInLabError as error:
        try:
            return load(replace(options, lab=(), lab_time=(), reported=()), False)
        except SoftSensorError:
            raise error from None


def _is_among(name: str, targets: Sequence[str]) -> bool:
    return any(names.find(target, [name]) is not None for target in targets)


def _tags(data: Any) -> tuple[str, ...]:
    return getattr(data, "readings", data).tags
