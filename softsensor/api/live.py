"""Runs sensors live, and hands over from one to its successor."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from softsensor.deploy.live.config import read_config
from softsensor.deploy.live.handover import Roles, roles, send
from softsensor.deploy.live.settings import NODE
from softsensor.deploy.live.state import PREVIOUS, SHADOW
from softsensor.deploy.live.targets import folders_in
from softsensor.errors import SoftSensorError, require_extra, unknown_name
from softsensor.evaluation.run_folder import sensor_path
from softsensor.experiments.request import read_yaml
from softsensor.training.threads import one_thread

PathLike = str | os.PathLike[str]


@one_thread()
def run(
    config: PathLike | Mapping[str, Any] | None = None,
    *,
    stop: threading.Event | None = None,
    **keys: Any,
) -> None:
    """Runs sensors as a client of an OPC UA server. It logs to the logger `softsensor`.

    Args:
        config: A YAML file or a mapping with the keys of `softsensor run`.
        stop: The call returns once this event is set, or once the key `duration` has run out.
        keys: Keys that replace those of `config`. They may be nested, as in `opcua={"endpoint":
            ...}`.
    """
    import asyncio

    shared, entries = read_config(config_keys(config), keys)
    require_extra("opcua", "asyncua", *["aiohttp", "prometheus_client"] * ("page" in shared))
    from softsensor.deploy.live.service import Service

    asyncio.run(Service(shared, entries, stop).run())


def config_keys(config: PathLike | Mapping[str, Any] | None) -> Mapping[str, Any]:
    if config is None or isinstance(config, Mapping):
        return config or {}
    return read_yaml(str(config), yaml.BaseLoader)  # every value stays text


def handover(
    live: PathLike,
    *,
    to: PathLike | None = None,
    shadow: PathLike | None = None,
    drop: str | None = None,
    nodes: Mapping[str, str] | None = None,
    wait: float = 60,
) -> Roles:
    """Changes the sensors of a live folder, and returns the `Roles` that they then have.

    Args:
        live: The live folder.
        to: The sensor to publish: a run, a saved sensor, "shadow", or "previous" to go back.
        shadow: A run or a saved sensor to try. It is logged and not published.
        drop: "shadow" or "previous", to stop that sensor.
        nodes: The node of each new tag that the service's config does not cover.
        wait: The seconds to wait for a running service. A stopped one acts at its next start.
    """
    folder, new = Path(live).expanduser(), shadow or (to not in (SHADOW, PREVIOUS) and to)
    if sum(each is not None for each in (to, shadow, drop)) > 1:
        raise SoftSensorError("Give only one of to, shadow and drop.")
    if drop not in (None, SHADOW, PREVIOUS):
        raise unknown_name("value of drop", str(drop), (SHADOW, PREVIOUS))
    if nodes and not new:
        raise SoftSensorError("Nodes come with a new sensor: give to=RUN or shadow=RUN too.")
    folders, action = folders_in(folder), "publish" if to else "drop" if drop else "try"
    if new or to or drop:
        named = sensor_path(Path(new).expanduser()) if new else str(to or drop)
        keys = {NODE + tag: node for tag, node in (nodes or {}).items()}
        send(folders, action, named, keys, wait)
    found = [roles(each) for each in folders]
    return max(found, key=lambda each: bool(each.waiting))
