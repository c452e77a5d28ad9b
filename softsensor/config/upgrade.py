"""Opens a `config.yaml` of 0.1 or 0.2, whose `_target_` paths name code that has moved."""

import pkgutil
from collections.abc import Callable
from typing import Any

from hydra.errors import MissingConfigException
from omegaconf import DictConfig, OmegaConf

Node = dict[str, Any]

_GROUPS = ("dataset", "model", "protocol", "batch", "trainer")
_PRESETS = {  # a saved config tells these choices by their classes alone
    "Autoencoder": "model/encoder=compact",
    "PlsEncoder": "model/encoder=pls",
    "Bnn": "model/regressor=bnn",
    "Gp": "model/regressor=gp",
    "Hnn": "model/regressor=hnn",
}


def upgraded(saved: Node, compose: Callable[[list[str]], DictConfig]) -> Node:
    """Such a config's values, laid over today's built-in configs of the same names."""
    if not any(map(_has_moved, _targets(saved))):
        return saved
    saved = dict(saved)
    for group in _GROUPS:
        targets = _targets(saved.get(group))
        if targets and all(target.startswith("softsensor.") for target in targets):
            choices = [f"{group}={saved[group].get('name', 'default')}"]
            classes = [target.rpartition(".")[2] for target in targets]
            choices += [_PRESETS[name] for name in classes if name in _PRESETS]
            try:
                present = OmegaConf.to_container(compose(choices)[group])
            except MissingConfigException:  # a config of the user's own
                continue
            saved[group] = _laid_over(present, saved[group])
    return saved


def _targets(node: Any) -> list[str]:
    if not isinstance(node, dict):
        return []
    own = [str(node["_target_"])] if "_target_" in node else []
    return own + [target for value in node.values() for target in _targets(value)]


def _has_moved(target: str) -> bool:
    try:
        return target.startswith("softsensor.") and not pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError):
        return True


def _laid_over(present: Any, old: Any) -> Any:
    if not (isinstance(present, dict) and isinstance(old, dict)):
        return old
    kept = {key: old[key] for key in old if key != "_target_"}
    return present | {key: _laid_over(present.get(key), value) for key, value in kept.items()}
