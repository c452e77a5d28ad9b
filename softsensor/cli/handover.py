"""`softsensor handover`."""

from collections.abc import Sequence

from softsensor.api.live import handover
from softsensor.cli.arguments import parse_text
from softsensor.cli.sensor_keys import import_plugins
from softsensor.deploy.live.settings import NODE
from softsensor.errors import SoftSensorError, printable

_KEYS = {"live": False, "to": False, "shadow": False, "drop": False, "plugins": True}


def main(words: Sequence[str]) -> None:
    named = [word.partition("=")[0] for word in words if word.startswith(NODE)]
    keys = parse_text(words, _KEYS | dict.fromkeys(named, False))
    if "live" not in keys:
        raise SoftSensorError("Name the live sensor's folder, such as live=outputs/live/c4.")
    import_plugins(keys)
    nodes = {key.removeprefix(NODE): keys.pop(key) for key in named if key in keys}
    roles = handover(**keys, nodes=nodes)
    for role, sensor in zip(roles._fields, roles[:3], strict=False):
        if sensor:
            print(f"{role.title() + ':':12}{sensor[0]}  {printable(sensor[1])}")
    if roles.waiting:
        print(roles.waiting)
