"""Splits a command line into text, which is kept as typed, and overrides for Hydra."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from softsensor.data import lists
from softsensor.data.knowledge.named_keys import NAMED_KEYS, gathered
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError, unknown_name
from softsensor.experiments.request import Request

# For each key of the data, whether it takes a list.
DATA_KEYS = {key.name: key.default == () for key in dataclasses.fields(DataOptions)}


def parse(
    words: Sequence[str], text_keys: Mapping[str, bool], never_swept: Collection[str] = ()
) -> Request:
    """`text_keys` says of each key that Hydra must not see whether it takes a list."""
    arguments = Request(multirun=bool({"-m", "--multirun"} & set(words)))
    remaining = iter(words)
    for word in remaining:
        key, equals, value = word.partition("=")
        name = key.lstrip("+")
        group = name.partition(".")[0]
        is_named = group in NAMED_KEYS and group in text_keys
        if is_named and group == "dead_time":  # a tag may hold "=", and a duration cannot
            name, _, value = word.lstrip("+").rpartition("=")
        if key in ("--config-dir", "-cd"):
            arguments.config_dir = Path(value if equals else next(remaining, ""))
        elif word in ("-m", "--multirun"):
            continue
        elif word.startswith("-") or not (equals or word.startswith("~")):
            raise SoftSensorError(f"Expected key=value, not {word!r}. See --help.")
        elif name in text_keys or is_named:
            swept = arguments.multirun and name not in never_swept and group != "derived"
            items = lists.split(value) if swept else [value]
            arguments.texts[name] = [
                _value(item, text_keys[group if is_named else name]) for item in items
            ]
        else:
            arguments.overrides.append(word)
    return arguments


def parse_text(words: Sequence[str], keys: Mapping[str, bool]) -> dict[str, Any]:
    """The settings of a command that takes only the given keys."""
    arguments = parse(words, keys)
    if arguments.multirun or arguments.config_dir:
        raise SoftSensorError("Only `softsensor train` takes -m and --config-dir.")
    for override in arguments.overrides:
        raise unknown_name("key", override.partition("=")[0], keys)
    given = {key: value for key, (value,) in arguments.texts.items() if value is not None}
    return gathered(given)


def _value(text: str, is_list: bool) -> str | tuple[str, ...] | None:
    if text in ("", "null"):
        return None
    if not is_list:
        return lists.unquoted(text)
    items = lists.items(text)
    return (lists.unquoted(text),) if items is None else items
