"""Builds the objects that settings describe, with Hydra's `instantiate`."""

import dataclasses
import pkgutil
import types
import typing
from typing import Any

import hydra.utils
from hydra.errors import InstantiationException

from softsensor.config.composition import DATA_KEYS, Settings
from softsensor.data.batches import BatchSet
from softsensor.data.cleaning.selection import apply_options
from softsensor.data.kinds import Dataset
from softsensor.data.options import DataOptions
from softsensor.data.trajectories import check_predicts
from softsensor.errors import SoftSensorError, unknown_name
from softsensor.io.targets import load_targets


def load_data(settings: Settings) -> Dataset:
    return load_targets(data_options(settings), lambda options, _: _load(settings, options))


def _load(settings: Settings, options: DataOptions) -> Any:
    node = _checked(settings["dataset"], "dataset")
    if options.process and node["_target_"].startswith("softsensor.data."):
        options.check("continuous", files=False)  # before the built-in set misses the target
    predicts = settings["batch"]["predicts"]
    if "predicts" in _hints(_target(node)):
        node["predicts"] = predicts
    data = _instantiate(node, options)
    if predicts != "auto" and predicts != getattr(data, "predicts", None):
        check_predicts(predicts)
        raise SoftSensorError(
            f"dataset={settings['dataset']['name']} has no results for batch.predicts={predicts}. "
            "Leave that out, or give your own batch files with dataset=batch."
        )
    return apply_options(data, options)


def data_options(settings: Settings) -> DataOptions:
    return DataOptions(**{key: settings[key] for key in DATA_KEYS if key in settings})


def build_method(settings: Settings, data: Dataset) -> Any:
    """The model for this kind of data. A `batch` node says what its name means on batches."""
    node, on_batches = dict(settings["model"]), isinstance(data, BatchSet)
    name, for_batches = node["name"], node.pop("batch", None)
    if on_batches and for_batches:
        node = dict(for_batches)
    elif getattr(_target(node), "for_batches", False) != on_batches:
        if getattr(data, "predicts", None) == "trajectory":
            raise SoftSensorError(
                f"model={name} predicts one result for each batch, and these were sampled as they "
                "ran. Give batch.predicts=final, or a model for continuous data, such as auto."
            )
        kinds = ("continuous data", "batches")
        raise SoftSensorError(
            f"model={name} is for {kinds[not on_batches]}, and dataset="
            f"{settings['dataset']['name']} holds {kinds[on_batches]}. model=auto takes both."
        )
    if settings["members"] is not None:
        if not isinstance(node.get("members"), int):
            raise SoftSensorError(f"members= makes an ensemble of a network, and {name} is none.")
        node["members"] = settings["members"]
    if getattr(data, "knowledge", None) and getattr(_target(node), "ignores_readings", False):
        raise SoftSensorError(
            f"model={name} uses no readings, so derived, include, positive, negative and dead_time "
            "would have no effect. Leave them out, or choose another model."
        )
    return build(node, "model")


def build(node: Settings, where: str) -> Any:
    """`where` is the node's key, for messages."""
    return _instantiate(_checked(node, where))


def _instantiate(node: Settings, *given: Any) -> Any:
    try:
        return hydra.utils.instantiate(node, *given, _convert_="all")
    except InstantiationException as error:
        if isinstance(error.__cause__, SoftSensorError | OSError | MemoryError):
            raise error.__cause__ from None
        raise SoftSensorError(" ".join(str(error).split())) from error


def _checked(node: Any, where: str) -> Any:
    """The node without the names that only label it, once its keys suit their targets."""
    if not isinstance(node, dict):
        return node
    node = {key: _checked(value, f"{where}.{key}") for key, value in node.items()}
    if "_target_" in node:
        target = _target(node)
        if "name" not in _hints(target):
            node.pop("name", None)
        _check_arguments(target, {key: node[key] for key in node if key[0] != "_"}, where)
    return node


def _target(node: Settings) -> Any:
    try:
        return pkgutil.resolve_name(node["_target_"])
    except (ImportError, AttributeError, KeyError, ValueError) as error:
        raise SoftSensorError(
            f"Cannot import {node.get('_target_')} ({error}). Is its package installed?"
        ) from error


def _hints(target: Any) -> dict[str, Any]:
    is_plain_class = isinstance(target, type) and not dataclasses.is_dataclass(target)
    try:
        return typing.get_type_hints(target.__init__ if is_plain_class else target)
    except NameError:  # a type that is imported only for type checkers
        return {}


def _check_arguments(target: Any, arguments: Settings, where: str) -> None:
    hints = _hints(target)
    for key, value in arguments.items():
        if hints and key not in hints and dataclasses.is_dataclass(target):
            raise unknown_name(f"key under {where}", key, hints)
        if not _is_a(value, hints.get(key)):
            expected = getattr(hints[key], "__name__", hints[key])
            raise SoftSensorError(f"{where}.{key} must be of type {expected}, not {value!r}.")


def _is_a(value: Any, hint: Any) -> bool:
    """Checks numbers, text and tuples, which are what can be mistyped in an override."""
    parts = typing.get_args(hint)
    if isinstance(hint, types.UnionType):
        return any(_is_a(value, part) for part in parts)
    if typing.get_origin(hint) is tuple:
        return isinstance(value, tuple | list) and all(_is_a(item, parts[0]) for item in value)
    if hint in (int, float, bool, str, types.NoneType):
        return type(value) is hint or (hint is float and type(value) is int)
    return True
