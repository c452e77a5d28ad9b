"""Sorts the keys of `softsensor run` into those of the service and those of each sensor."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from softsensor.deploy.live.opcua.access import PASSWORD
from softsensor.deploy.live.settings import NODE, SENSOR_KEYS, SERVICE_KEYS
from softsensor.errors import SoftSensorError, printable, unknown_name

_LISTS = ("plugins", "lab", "lab_time", "lab_where", "lab_sheet", "lab_batch_id")
TARGETS = "targets."  # followed by a target's name, a dot and one of its own keys
_SENSORS = "sensors"
_NOTHING = (None, "", "null")


@dataclass(frozen=True)
class Entry:
    """The keys of one sensor."""

    name: str  # empty for the only sensor of a config without `sensors`
    shared: dict[str, Any]
    own: dict[str, Any]
    target: str = ""  # which one, of a trained sensor that has several

    def keys_for(self, target: str) -> dict[str, Any]:
        """With the target's own keys, and its name for `{target}`."""
        keys, prefix = self.shared | self.own, f"{TARGETS}{target}."
        own = {key.removeprefix(prefix): keys[key] for key in keys if key.startswith(prefix)}
        return _filled(_without_other_lab(keys, own) | own, "{target}", target)


def read_config(*layers: Mapping[str, Any]) -> tuple[dict[str, Any], list[Entry]]:
    """Each layer's keys are dotted or nested, and replace those of the layers before it."""
    shared: dict[str, Any] = {}
    sensors: dict[str, dict[str, Any]] = {}
    for layer in layers:
        named = layer.get(_SENSORS, {})
        if not isinstance(named, Mapping) or not all(
            isinstance(own, Mapping) or own in _NOTHING for own in named.values()
        ):
            raise SoftSensorError(
                "Under sensors, give each sensor's name, and its keys below that."
            )
        for name, own in named.items():
            sensors.setdefault(str(name), {}).update(_flat(own if isinstance(own, Mapping) else {}))
        for key, value in _flat({key: layer[key] for key in layer if key != _SENSORS}):
            if key.startswith(f"{_SENSORS}."):
                rest = key.removeprefix(f"{_SENSORS}.")
                known = [name for name in sensors if rest.startswith(f"{name}.")]
                name = max(known, key=len, default=rest.partition(".")[0])
                sensors.setdefault(name, {})[rest[len(name) + 1 :]] = value
            else:
                shared[key] = value
    _check_keys(shared, (*SERVICE_KEYS, *SENSOR_KEYS, "config"))
    shared = {key: value for key, value in shared.items() if value is not None}
    if not sensors:
        return shared, [Entry("", {}, shared)]
    _check_names(list(sensors))
    return shared, [_entry(name, shared, own) for name, own in sensors.items()]


def _entry(name: str, shared: dict[str, Any], own: dict[str, Any]) -> Entry:
    if misplaced := [key for key in own if key in SERVICE_KEYS]:
        raise SoftSensorError(
            f"{misplaced[0]} is the same for all sensors. Move it from {name!r} to outside sensors."
        )
    _check_keys(own, SENSOR_KEYS)
    out = shared.get("out", "outputs/live")
    shared = shared | {"out": out if "{sensor}" in out else str(Path(out, name))}
    shared = {
        key: value for key, value in _without_other_lab(shared, own).items() if key not in own
    }
    own = {key: value for key, value in own.items() if value is not None}
    return Entry(name, _filled(shared, "{sensor}", name), _filled(own, "{sensor}", name))


def _without_other_lab(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """A lab node of one's own replaces the shared lab files, and the other way round."""
    other = "opcua.lab" if own.get("lab") else "lab" if own.get("opcua.lab") else None
    return {key: value for key, value in shared.items() if key != other}


def _filled(keys: dict[str, Any], mark: str, text: str) -> dict[str, Any]:
    def filled(value: Any) -> Any:
        return tuple(map(filled, value)) if isinstance(value, tuple) else value.replace(mark, text)

    return {key: filled(value) for key, value in keys.items()}


def _check_keys(keys: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for key in keys:
        if key.startswith(NODE) or (key.startswith(TARGETS) and _is_for_target(key)):
            continue
        if "password" in key.lower():
            raise SoftSensorError(f"A password is taken from the environment only. Set {PASSWORD}.")
        if key not in known:
            raise unknown_name("key", key, known)


def _is_for_target(key: str) -> bool:
    fixed = ("sensor", "state", "plugins", "out")
    return key.endswith(tuple(f".{each}" for each in SENSOR_KEYS if each not in fixed))


def _check_names(names: list[str]) -> None:
    folded = [name.casefold() for name in names]
    for name in names:
        is_plain = name == printable(name) and name.strip(".") and not {*name} & {"/", "\\"}
        if not is_plain or name.casefold() == "pki" or folded.count(name.casefold()) > 1:
            raise SoftSensorError(
                f"The sensor's name {name!r} cannot be that of a folder of its own. Rename it."
            )


def _flat(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every value becomes text, or a tuple of text. An empty one or `null` becomes None."""
    for name, value in node.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from _flat(value, f"{key}.")
        elif value in _NOTHING:
            yield key, None
        elif isinstance(value, str | os.PathLike) or not hasattr(value, "__iter__"):
            yield key, (str(value),) if takes_list(key) else str(value)
        elif takes_list(key):
            yield key, tuple(map(str, value))
        else:
            raise SoftSensorError(f"{key} takes one value. Put it in quotes if it has brackets.")


def takes_list(key: str) -> bool:
    return key.rpartition(".")[2] in _LISTS and "opcua." not in key
