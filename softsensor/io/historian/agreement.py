"""Making the tables of one data set agree in their names, their markers and their units."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from softsensor.data import names
from softsensor.data.knowledge.keys import is_left_out
from softsensor.data.notes import Notes
from softsensor.data.options import DataOptions
from softsensor.io.historian.fragment import Fragment
from softsensor.io.values.markers import blank_sentinels, learn_markers
from softsensor.io.values.numbers import is_switch
from softsensor.io.values.units import TARGET, find_in_any_unit, in_known_unit


def harmonise(
    parts: Sequence[Fragment], target: str | None, options: DataOptions, notes: Notes
) -> tuple[list[Fragment], tuple[str, ...]]:
    """The parts with each tag spelled, and in the unit, as where it first came; and all the tags.

    Their values are changed in place.
    """
    parts, tags = _with_same_names(parts)
    places: dict[str, list[tuple[Fragment, int]]] = {tag: [] for tag in tags}
    ranges = dict.fromkeys(tags, (np.inf, -np.inf))
    for part in parts:
        for at, (tag, low, high) in enumerate(zip(part.tags, *part.extremes(), strict=True)):
            places[tag].append((part, at))
            ranges[tag] = min(ranges[tag][0], low), max(ranges[tag][1], high)  # these ignore NaN

    def column(tag: str) -> np.ndarray:
        return np.concatenate([part.values[part.cells(at)] for part, at in places[tag]])

    marked = not names.is_none(options.sentinels) and learn_markers(ranges, column, notes)
    # A sentinel that a later table gave away is one in the earlier ones too.
    marked |= len(parts) > 1 and bool(notes.hints.get("sentinels"))
    targets = notes.by_target(target)
    for tag in tags:
        for part, at in places[tag]:
            if marked or tag in part.units:
                values = part.values[part.cells(at)]
                if marked:
                    blank_sentinels(values[:, None], options, notes, [tag])
                if tag in part.units and (tag in targets or not is_left_out(tag, options)):
                    key, own = (TARGET, targets[tag]) if tag in targets else (tag, notes)
                    unit = part.units[tag]
                    part.units[tag] = in_known_unit(values, unit, key, part.source, tag, own)
                if part.keys is not None:  # else `values` is a view
                    part.values[part.cells(at)] = values
    if "switches" not in notes.hints:
        binary = [tag for tag in tags if ranges[tag][1] in (0, 1)]
        notes.hints["switches"] = [tag for tag in binary if is_switch(column(tag))]
    return parts, tags


def _with_same_names(parts: Sequence[Fragment]) -> tuple[list[Fragment], tuple[str, ...]]:
    """The parts with each tag spelled as where it first came, and all the tags."""
    tags: list[str] = []
    renamed = []
    for part in parts:
        own = set(part.tags)
        others = [tag for tag in tags if tag not in own]
        known = set(tags)
        spelled = {}
        for tag in part.tags:
            match = None if tag in known else find_in_any_unit(tag, others)
            spelled[tag] = tag if match is None else others.pop(match)
        tags += [tag for tag in spelled.values() if tag not in known]
        units, descriptions = (
            {spelled[tag]: text for tag, text in texts.items()}
            for texts in (part.units, part.descriptions)
        )
        renamed.append(
            replace(part, tags=(*spelled.values(),), units=units, descriptions=descriptions)
        )
    return renamed, tuple(tags)
