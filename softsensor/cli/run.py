"""`softsensor run`."""

import logging
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any

from softsensor.api.live import config_keys, run
from softsensor.cli.arguments import parse
from softsensor.cli.sensor_keys import import_plugins
from softsensor.deploy.live.config import read_config, takes_list
from softsensor.errors import SoftSensorError


def main(words: Sequence[str]) -> None:
    keys = read_keys(words)
    config = config_keys(keys.pop("config", None))
    for entry in read_config(config, keys)[1]:
        try:
            import_plugins(entry.shared | entry.own)
        except SoftSensorError as error:
            if not entry.name:
                raise
            print(f"{entry.name}: {error}")  # only that sensor will fail
    logging.basicConfig(format="%(asctime)s %(message)s", stream=sys.stdout)
    logging.getLogger("softsensor").setLevel(logging.INFO)
    logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # it logs a traceback for each outage
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    run(config, stop=stop, **keys)


def read_keys(words: Sequence[str]) -> dict[str, Any]:
    """Whether each is known is checked with those of the config file."""
    given = [word.partition("=")[0] for word in words]
    arguments = parse(words, {key: takes_list(key) for key in given if key != "stop"})
    if arguments.multirun or arguments.config_dir or arguments.overrides:
        raise SoftSensorError("run takes only key=value settings. See softsensor run --help.")
    return {key: value for key, (value,) in arguments.texts.items()}
