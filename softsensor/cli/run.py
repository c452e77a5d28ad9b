"""`softsensor run`."""

import asyncio
import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from softsensor.cli.arguments import parse_text
from softsensor.cli.sensor_keys import SENSOR_KEYS, open_sensor
from softsensor.deploy.live.folder import claim
from softsensor.deploy.live.settings import KEYS, NODE, PASSWORD, read_settings
from softsensor.errors import SoftSensorError, require_extra
from softsensor.experiments.request import read_yaml
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.storage import saved_fingerprint
from softsensor.training.threads import one_thread


@one_thread()
def main(words: Sequence[str]) -> None:
    keys = read_keys(words)
    require_extra("opcua", "asyncua")
    from softsensor.deploy.live.loop import Loop

    opened, file = open_sensor(keys)
    sensor, identity = opened.core, saved_fingerprint(file, "sensor")
    if not isinstance(sensor, ContinuousSensor):
        raise SoftSensorError("run is for continuous sensors. For batches, use softsensor predict.")
    settings = read_settings(keys, sensor)
    logging.basicConfig(format="%(asctime)s %(message)s", stream=sys.stdout)
    logging.getLogger("softsensor").setLevel(logging.INFO)
    logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # it logs a traceback for each outage
    out = Path(keys["out"]).expanduser() if "out" in keys else None
    with claim(out, sensor, identity, settings.unit) as folder, asyncio.Runner() as runner:
        outputs = ", ".join(settings.outputs) or "nothing, as no opcua.output is named"
        print(f"The state and the logs are in {folder.path}. Publishing {outputs}.", flush=True)
        loop, events = Loop(settings, folder), runner.get_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: events.call_soon_threadsafe(loop.stop.set))
        runner.run(loop.run())


def read_keys(words: Sequence[str]) -> dict[str, Any]:
    """Those of the command line, over those of its `config` file."""
    keys = _parse(words)
    if "config" not in keys:
        return keys
    saved = read_yaml(keys.pop("config"), yaml.BaseLoader)  # every value stays text
    flat = dict(_flatten(saved))
    nodes = {key: node for key, node in flat.items() if key.startswith(NODE)}  # a tag may hold "="
    return _parse([f"{key}={flat[key]}" for key in flat if key not in nodes]) | nodes | keys


def _parse(words: Sequence[str]) -> dict[str, Any]:
    given = [word.partition("=")[0] for word in words]
    nodes = [key for key in given if key.startswith(NODE)]
    if any("password" in key.lower() for key in given if key not in nodes):
        raise SoftSensorError(f"A password is taken from the environment only. Set {PASSWORD}.")
    return parse_text(words, SENSOR_KEYS | dict.fromkeys([*KEYS, *nodes, "config"], False))


def _flatten(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, str) else ",".join(map(str, value))
