"""Reads the keys that choose the inputs, and those that say what is known of them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from softsensor.data import names
from softsensor.data.clock import format_duration, parse_duration
from softsensor.data.knowledge.derived import is_source, parse_derived
from softsensor.data.knowledge.knowledge import Knowledge
from softsensor.data.notes import Notes, listed
from softsensor.data.options import DataOptions
from softsensor.data.record import Clock
from softsensor.errors import SoftSensorError, argument


def choose_inputs(
    tags: tuple[str, ...],
    options: DataOptions,
    notes: Notes,
    target: str,
    needed: str | None = None,
    constant: Collection[str] = (),
) -> tuple[tuple[str, ...], Knowledge]:
    """The measured tags that the sensor needs, and what the keys say of its inputs.

    `needed` is an input whatever the keys say. The `constant` tags are none.
    """
    derived = parse_derived(options.derived or {}, tags, [target])
    columns = Knowledge(derived).columns(tags)
    include = names.select("tag", options.include, columns)
    excluded = set(names.select("tag", options.exclude, columns))
    if both := excluded.intersection(include):
        raise SoftSensorError(f"Both include and exclude name {listed(sorted(both))}. Choose one.")
    inputs = set(names.select("tag", options.tags, columns) if options.tags else tags)
    inputs = inputs.union(include, columns[len(tags) :]) - excluded
    if not inputs:
        raise SoftSensorError("tags and exclude leave no tag to predict from.")
    if needed is not None and needed not in inputs:
        notes.add(f"{needed!r} stays among the tags, since running or indicator names it.")
        inputs.add(needed)
    notes.name("Tags left out by tags or exclude", [tag for tag in columns if tag not in inputs])
    if idle := [tag for tag in constant if tag in inputs and tag != needed]:
        idle = idle if len(idle) < len(inputs) else []
        notes.name("Tags that never change, left out", idle)
        inputs.difference_update(idle)

    kept = set(inputs)
    for tag in reversed(derived):
        if tag.name not in kept:
            raise SoftSensorError(
                f"derived.{tag.name} would have no effect, since exclude names it and no other "
                "derived tag uses it. Leave out one of the two keys."
            )
        kept.update(tag.sources)
    columns = tuple(tag for tag in columns if tag in kept)
    unused = tuple(tag for tag in columns if tag not in inputs)
    signs = _signs(options, Knowledge(derived).columns(tags), kept)
    knowledge = Knowledge(derived, unused, tuple(include), signs)
    return tuple(tag for tag in tags if tag in kept), knowledge


def with_dead_times(
    knowledge: Knowledge, tags: Sequence[str], options: DataOptions, clock: Clock, row: int
) -> Knowledge:
    """`tags` are those that the sensor needs, and `row` is the usual time between readings."""
    columns = knowledge.columns(tags)
    found: dict[str, tuple[int, int]] = {}
    for name, text in (options.dead_time or {}).items():
        key = f"dead_time.{name}"
        least, dots, most = text.partition("..")
        if not least.strip() or (dots and not most.strip()):
            raise SoftSensorError(f"Write {key} as 30min, or as a range with both ends: 20min..1h.")
        ends = (
            parse_duration(least, clock, key, row),
            parse_duration(most or least, clock, key, row),
        )
        if ends[0] > ends[1]:
            raise SoftSensorError(f"In {key}, the shorter time must come first: {text}.")
        for tag in names.select("input", [name], columns):
            if found.setdefault(tag, ends) != ends:
                raise SoftSensorError(f"{tag!r} is given two different dead times. Keep one.")
    return replace(knowledge, dead_times={tag: found[tag] for tag in columns if tag in found})


def is_left_out(tag: str, options: DataOptions) -> bool:
    """Whether `exclude` names the tag and no derived tag needs it, so its faults do no harm."""
    return names.fits(tag, options.exclude) and not is_source(tag, options.derived or {})


def check_lab_values(tags: Sequence[str], options: DataOptions) -> None:
    """Refuses a formula that uses one of these tags, which look like lab results."""
    if used := [tag for tag in tags if is_source(tag, options.derived or {})]:
        raise SoftSensorError(
            f"A derived tag uses {listed(used)}, which looks like a lab value and would give the "
            f"results away. If it is an online reading, add {argument(f'include={used[0]}')}."
        )


def still_excluded(options: DataOptions, read: Sequence[str], left: Collection[str]) -> DataOptions:
    """`exclude` may name any tag that was `read`, though only some are `left` by now."""
    derived = tuple(options.derived or ())
    excluded = names.select("tag", options.exclude, [*read, *derived])
    return replace(options, exclude=tuple(tag for tag in excluded if tag in (*left, *derived)))


def statements(knowledge: Knowledge, clock: Clock) -> list[tuple[str, str]]:
    """Each piece of knowledge as a tag, and what is said of it."""
    lines = [(tag.name, f"is calculated as {tag.formula}") for tag in knowledge.derived]
    lines += [(tag, "is no input, and only serves to calculate others") for tag in knowledge.unused]
    lines += [(tag, "must be used") for tag in knowledge.include]
    for tag, sign in knowledge.signs.items():
        lines.append((tag, f"may only {'raise' if sign > 0 else 'lower'} the prediction by rising"))
    for tag, ends in knowledge.dead_times.items():
        times = " to ".join(dict.fromkeys(format_duration(end, clock) for end in ends))
        lines.append((tag, f"has a dead time of {times}"))
    return lines


def _signs(options: DataOptions, columns: Sequence[str], kept: Collection[str]) -> dict[str, int]:
    signs: dict[str, int] = {}
    for key, sign in (("positive", 1), ("negative", -1)):
        for pattern in getattr(options, key):
            named = names.select("tag", [pattern], columns)
            if not any(tag in kept for tag in named):
                raise SoftSensorError(
                    f"{key} would have no effect on {listed(named)}, which tags or exclude leaves "
                    "out. Leave out one of the two keys."
                )
            for tag in named:
                if tag in kept and signs.setdefault(tag, sign) != sign:
                    raise SoftSensorError(f"Both positive and negative name {tag!r}. Choose one.")
    return {tag: signs[tag] for tag in columns if tag in signs}
