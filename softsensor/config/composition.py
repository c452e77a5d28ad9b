"""Composes settings from `conf/`, a saved config, overrides and typed values."""

import dataclasses
import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, OmegaConfBaseException

from softsensor.config.upgrade import upgraded
from softsensor.data.options import DataOptions
from softsensor.errors import SoftSensorError, unknown_name

Settings = dict[str, Any]

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
DATA_KEYS = [field.name for field in dataclasses.fields(DataOptions)]

ConfigStore.instance().store("data_options", dict.fromkeys(DATA_KEYS))
OmegaConf.register_new_resolver(
    "paper",
    lambda paper, other, *, _root_: paper if _root_.protocol.name == "paper" else other,
    replace=True,
)


def compose(
    overrides: Sequence[str],
    config_dir: Path | None = None,
    saved: Settings | None = None,
    values: Mapping[str, Any] | None = None,
    with_hydra: bool = False,
) -> DictConfig:
    """Each replaces those before it: the defaults, `saved`, the `overrides` and the `values`.

    `values` are typed, and go by dotted keys such as `model.epochs`, or by groups.
    """
    searchpath = []
    if config_dir:
        _check_user_folder(config_dir)
        folder = quoted(f"file://{config_dir.resolve()}")
        searchpath = [f"hydra.searchpath=[{folder}]"]
    name, values = "config", dict(values or {})
    groups = [key for key in values if is_group(key)]
    overrides = [*overrides, *(f"{key}={quoted(str(values.pop(key)))}" for key in groups)]
    try:
        with own_hydra():
            if saved is not None:
                saved = upgraded(saved, lambda presets: hydra.compose(name, presets))
                choices = [each for each in overrides if is_group(_key(each))]
                chosen = {_key(each).partition("/")[0] for each in choices}
                config = hydra.compose(name, [*searchpath, *choices])
                for key in saved.keys() - chosen - set(DATA_KEYS):
                    config[key] = saved[key]
                ConfigStore.instance().store(name := "saved", config)
                overrides, searchpath = [each for each in overrides if each not in choices], []
            config = hydra.compose(name, [*searchpath, *overrides], with_hydra)
            for key, value in values.items():
                _set(config, key, value)
            return config
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise _explain(error) from error


def is_group(key: str) -> bool:
    """Whether its values name YAML files, as those of `model` and `model/encoder` do."""
    return bool(key) and (CONF / key).is_dir()


def quoted(text: str) -> str:
    """Any text as the value of an override."""
    return QuotedString(text.replace("${", "\\${"), Quote.single).with_quotes()


def _set(config: DictConfig, key: str, value: Any) -> None:
    """The trainer takes any key of Lightning's, and the other groups only their own."""
    try:
        OmegaConf.update(config, key, value, merge=False, force_add=key.startswith("trainer."))
    except ConfigAttributeError as error:
        raise _unknown_key(key, error) or error from None


@contextmanager
def own_hydra() -> Iterator[None]:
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
    match = re.match(r"Could not override '(.*?)'", str(error))
    if match and (unknown := _unknown_key(match[1], error.__cause__)):
        return unknown
    lines = str(error).strip().splitlines()
    return SoftSensorError(f"Cannot make sense of the settings: {' '.join(lines[:2])}")


def _unknown_key(key: str, cause: BaseException | None) -> SoftSensorError | None:
    parent = getattr(cause, "parent_node", None)
    if not isinstance(parent, DictConfig) or not len(parent):
        return None
    prefix = getattr(cause, "full_key", "").rpartition(".")[0]
    names = [f"{prefix}.{name!s}".lstrip(".") for name in parent if str(name)[0] != "_"]
    return unknown_name("key", key, names)


def as_yaml(settings: Any) -> str:
    """The text of a config.yaml, without the top-level keys that are not set."""
    if isinstance(settings, dict):
        settings = {key: value for key, value in settings.items() if value is not None}
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(settings, Dumper=dumper, sort_keys=False, allow_unicode=True)
