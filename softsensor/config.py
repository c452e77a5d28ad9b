"""Composes settings with Hydra, and builds the objects that they describe.

Settings leave this module as plain dictionaries, and nothing below it knows Hydra.
"""

import dataclasses
import functools
import pkgutil
import re
import types
import typing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from softsensor.data.batches import BatchSet
from softsensor.data.cleaning.selection import apply_options
from softsensor.data.options import DataOptions
from softsensor.data.record import Record
from softsensor.errors import SoftSensorError, unknown_name

Settings = dict[str, Any]

_PACKAGE = Path(__file__).resolve().parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
DATA_KEYS = [field.name for field in dataclasses.fields(DataOptions)]

ConfigStore.instance().store("data_options", dict.fromkeys(DATA_KEYS))
OmegaConf.register_new_resolver(
    "paper",
    lambda paper, other, *, _root_: paper if _root_.protocol.name == "paper" else other,
    replace=True,
)


def compose(
    overrides: Sequence[str], config_dir: Path | None = None, saved: Settings | None = None
) -> DictConfig:
    """With `saved` settings, those replace the defaults, and overrides replace them in turn."""
    searchpath = []
    if config_dir:
        _check_user_folder(config_dir)
        folder = QuotedString(f"file://{config_dir.resolve()}", Quote.single).with_quotes()
        searchpath = [f"hydra.searchpath=[{folder}]"]
    try:
        with _own_hydra():
            if saved is None:
                return hydra.compose("config", [*searchpath, *overrides])
            choices = [each for each in overrides if (CONF / _key(each)).is_dir()]
            chosen = {_key(each).partition("/")[0] for each in choices}
            config = hydra.compose("config", [*searchpath, *choices])
            for key in saved.keys() - chosen - set(DATA_KEYS):
                config[key] = saved[key]
            ConfigStore.instance().store("saved", config)
            return hydra.compose("saved", [each for each in overrides if each not in choices])
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise _explain(error) from error


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra's state is global, and the program that calls us may be using it too."""
    outer, version = GlobalHydra.instance().hydra, VersionBase.instance().version_base
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = outer
        VersionBase.instance().version_base = version


def resolve(config: DictConfig) -> Settings:
    try:
        settings = typing.cast(Settings, OmegaConf.to_container(config, resolve=True))
    except OmegaConfBaseException as error:
        raise _explain(error) from error
    for group in ("dataset", "model", "protocol", "trainer"):
        if not isinstance(settings.get(group), dict) or "name" not in settings[group]:
            raise SoftSensorError(f"The {group}'s YAML file needs a `name` and a `_target_`.")
    return settings


def load_data(settings: Settings) -> Record | BatchSet:
    options = data_options(settings)
    node = settings["dataset"]
    arguments = {key: value for key, value in node.items() if key not in ("name", "_target_")}
    loader = _target(node)
    _check_arguments(loader, arguments, "dataset")
    return apply_options(loader(options, **arguments), options)


def data_options(settings: Settings) -> DataOptions:
    return DataOptions(**{key: settings[key] for key in DATA_KEYS if key in settings})


def build_method(settings: Settings, data: Record | BatchSet) -> Any:
    """The model for this kind of data. A `batch` node says what its name means on batches."""
    node, on_batches = dict(settings["model"]), isinstance(data, BatchSet)
    name, for_batches = node["name"], node.pop("batch", None)
    if on_batches and for_batches:
        node = dict(for_batches)
    if getattr(_target(node), "for_batches", False) != on_batches:
        kinds = ("continuous data", "batches")
        raise SoftSensorError(
            f"model={name} is for {kinds[not on_batches]}, and dataset="
            f"{settings['dataset']['name']} holds {kinds[on_batches]}. model=auto takes both."
        )
    if settings["members"] is not None:
        if not isinstance(node.get("members"), int):
            raise SoftSensorError(f"members= makes an ensemble of a network, and {name} is none.")
        node["members"] = settings["members"]
    return build(node, "model")


def build(node: Any, where: str) -> Any:
    """Calls each `_target_` with the keys beside it. Lists become tuples."""
    if isinstance(node, list):
        return tuple(build(item, where) for item in node)
    if not isinstance(node, dict):
        return node
    arguments = {key: build(value, f"{where}.{key}") for key, value in node.items()}
    if arguments.pop("_target_", None) is None:
        return arguments
    target = _target(node)
    if arguments.pop("_partial_", False):
        return functools.partial(target, **arguments)
    if "name" not in _hints(target):
        arguments.pop("name", None)
    _check_arguments(target, arguments, where)
    return target(**arguments)


def _target(node: Settings) -> Any:
    try:
        return pkgutil.resolve_name(node["_target_"])
    except (ImportError, AttributeError, KeyError, ValueError) as error:
        raise SoftSensorError(
            f"Cannot import {node.get('_target_')} ({error}). Is its package installed?"
        ) from error


def _hints(target: Any) -> dict[str, Any]:
    is_plain_class = isinstance(target, type) and not dataclasses.is_dataclass(target)
    return typing.get_type_hints(target.__init__ if is_plain_class else target)


def _check_arguments(target: Any, arguments: Settings, where: str) -> None:
    hints = _hints(target)
    for key, value in arguments.items():
        if key not in hints and dataclasses.is_dataclass(target):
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


def _key(override: str) -> str:
    return override.lstrip("+~").partition("=")[0].partition("@")[0]


def _check_user_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise SoftSensorError(f"--config-dir {folder} is not a folder.")
    for path in folder.rglob("*.yaml"):
        if (CONF / path.relative_to(folder)).exists():
            raise SoftSensorError(f"{path} has the name of a built-in config. Rename it.")


def _explain(error: Exception) -> SoftSensorError:
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return unknown_name(group, name, error.options)
    if match := re.match(r"Could not override '(.*?)'", str(error)):
        cause = error.__cause__
        parent = getattr(cause, "parent_node", None)
        known = [str(key) for key in parent] if isinstance(parent, DictConfig) else []
        if known:
            prefix = getattr(cause, "full_key", "").rpartition(".")[0]
            names = [f"{prefix}.{key}".lstrip(".") for key in known if key != "_target_"]
            return unknown_name("key", match[1], names)
    lines = str(error).strip().splitlines()
    return SoftSensorError(f"Cannot make sense of the settings: {' '.join(lines[:2])}")
