"""Turns knowledge of named tags into constraints on a model's columns."""

import itertools
from collections.abc import Sequence

import numpy as np

from softsensor.data.clock import format_duration
from softsensor.data.knowledge.derived import check_usable, with_derived
from softsensor.data.knowledge.knowledge import Knowledge
from softsensor.data.notes import listed
from softsensor.data.record import Record
from softsensor.errors import SoftSensorError
from softsensor.models.knowledge.constraints import Constraints
from softsensor.models.task import Predictor
from softsensor.sensor.monitoring.health import Health

# A tag is swept over its range in so many levels, at the corners of the other tags' ranges and at
# random points between them.
_LEVELS, _CORNERS, _POINTS = 129, 256, 256
_ROUNDING = 1e-12  # of a value: a smaller change has no direction


def constraints_of(
    knowledge: Knowledge, tags: Sequence[str], health: Health, step: int
) -> Constraints:
    """`health` has the range of each column in training, and `step` is that of the grid."""
    if not knowledge:
        return Constraints()
    columns = knowledge.columns(tags)
    check_usable(columns, (health.spreads > 0).tolist(), knowledge.wanted)
    return Constraints(
        required=tuple(map(columns.index, knowledge.include)),
        signs=_signs(knowledge, tags, health),
        dead_times=_dead_times(knowledge, tags, step),
        unused=tuple(map(columns.index, knowledge.unused)),
    )


def findings(record: Record, predictor: Predictor, step: int) -> tuple[str, ...]:
    """Sentences on the dead times that were chosen, and on the signs that the data opposes."""
    if (shaping := getattr(predictor, "shaping", None)) is None:
        return ()
    knowledge, clock, notes = record.knowledge, record.readings.clock, []
    columns = knowledge.columns(record.readings.tags)
    if times := [
        f"{name!r} {format_duration(steps * step, clock)}"
        for name, steps in zip(columns, shaping.dead_times, strict=False)
        if name not in knowledge.unused and (steps or name in knowledge.dead_times)
    ]:
        notes.append(f"Dead times in use: {', '.join(times)}.")
    # A tag also acts through the signed columns that share a source with it.
    sources = knowledge.sources(record.readings.tags)
    acting = set(shaping.response.tags.tolist() if shaping.response else ()) - set(shaping.opposed)
    reached = sources[list(acting)].any(axis=0)
    if opposed := [tag for tag in knowledge.signs if not reached @ sources[columns.index(tag)]]:
        notes.append(
            f"The data shows no gain of the given sign for {listed(opposed)}, so the sensor keeps "
            "the sign with a gain near zero. Step tests in the training data would show its size."
        )
    return tuple(notes)


def _dead_times(knowledge: Knowledge, tags: Sequence[str], step: int) -> dict[int, tuple[int, int]]:
    """In whole steps within each range, or the nearest. A derived tag waits for its sources."""
    times, columns = dict(knowledge.dead_times), knowledge.columns(tags)
    for tag in knowledge.derived:
        if ranges := [times[name] for name in (tag.name, *tag.sources) if name in times]:
            times[tag.name] = max(least for least, _ in ranges), max(most for _, most in ranges)
    steps = {}
    for name, (least, most) in times.items():
        ends, nearest = (-(-least // step), most // step), (least + most + step) // (2 * step)
        steps[columns.index(name)] = ends if ends[0] <= ends[1] else (nearest, nearest)
    return steps


def _signs(knowledge: Knowledge, tags: Sequence[str], health: Health) -> dict[int, int]:
    """The signs that were given, and those that follow from them.

    A derived tag moves only as its sources do, so its sign passes to them, unless a source moves
    signed tags in opposite ways. A measured tag's sign passes to all that is derived from it.
    """
    if not knowledge.signs:
        return {}
    columns, sources = knowledge.columns(tags), knowledge.sources(tags)
    given = {columns.index(name): sign for name, sign in knowledge.signs.items()}
    signs = dict(given)
    for tag in np.flatnonzero(sources[list(given)].any(axis=0)).tolist():
        moves = _directions(knowledge, tags, health, tag)
        wanted = {given[column] * way for column in given for way in moves.get(column, ())}
        if tag not in given and len(wanted) != 1:
            continue
        sign = given.get(tag) or wanted.pop()
        for column, ways in moves.items():
            if columns[column] in knowledge.unused and column not in given:
                continue
            for way in ways:
                if signs.setdefault(column, sign * way) != sign * way:
                    raise _contradiction(columns[tag], columns[column], sign, len(ways) > 1)
    return signs


def _directions(
    knowledge: Knowledge, tags: Sequence[str], health: Health, tag: int
) -> dict[int, set[int]]:
    """The ways (1, -1) in which each column moves as this tag rises, over the training range."""
    sources, count = knowledge.sources(tags), len(tags)
    moved = np.flatnonzero(sources[count:, tag])
    if not len(moved):
        return {tag: {1}}
    involved = np.flatnonzero(sources[count:].any(axis=0))
    others = np.flatnonzero(sources[count + moved][:, involved].any(axis=0) & (involved != tag))
    corners = list(itertools.islice(itertools.product((0, 1), repeat=len(others)), _CORNERS))
    points = np.random.default_rng(0).random((len(corners) + _POINTS, 1, len(involved)))
    points[: len(corners), 0, others] = corners
    shares = np.where(involved == tag, np.linspace(0, 1, _LEVELS)[:, None], points)
    low, high = (health.centre + health.scale * np.array([health.low, health.high]))[:, involved]
    names = [tags[place] for place in involved.tolist()]
    values = with_derived(low + shares * (high - low), names, knowledge.derived)
    values = values[..., len(involved) + moved]
    changes, least = np.diff(values, axis=1), _ROUNDING * np.abs(values[:, 1:])
    return {tag: {1}} | {
        count + column: {way for way in (1, -1) if (way * changes > least)[..., place].any()}
        for place, column in enumerate(moved.tolist())
    }


def _contradiction(tag: str, column: str, sign: int, turns: bool) -> SoftSensorError:
    rule = f"A rise of {tag!r} may only {'raise' if sign > 0 else 'lower'} the prediction"
    if turns:
        return SoftSensorError(
            f"{rule}, but within the range of training it moves {column!r} both up and down, so "
            "that sign cannot be kept. Leave out the sign or the derived tag. If a divisor passes "
            "zero in shutdowns, give running=."
        )
    return SoftSensorError(
        f"{rule}. It also moves {column!r}, whose gain would need both signs to keep all that "
        f"positive and negative say. Leave out one of the signs, or exclude {column!r}."
    )
