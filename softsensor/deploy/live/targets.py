"""A sensor of several targets runs as one live sensor for each, in a folder of its own."""

import re
from collections.abc import Sequence
from pathlib import Path

from softsensor import storage
from softsensor.deploy.live.config import TARGETS, Entry
from softsensor.errors import SoftSensorError, argument, unknown_name
from softsensor.sensor.targets.several import MultiTargetSensor

_FOLDERS = "targets.txt"  # in the sensor's folder: the name of each target's, one a line


def entries_by_target(entry: Entry, sensor: MultiTargetSensor, out: Path) -> list[Entry]:
    """Those that take the others' results too come last, to get them in the same poll."""
    targets = sorted(sensor.sensors, key=lambda name: hasattr(sensor.sensors[name], "sources"))
    for key in entry.own:
        if key.startswith(TARGETS) and not any(key.startswith(f"{TARGETS}{t}.") for t in targets):
            raise unknown_name("target", key.removeprefix(TARGETS).partition(".")[0], targets)
    nodes = [node for name in targets if (node := entry.keys_for(name).get("opcua.lab"))]
    if len(set(nodes)) < len(nodes):
        raise SoftSensorError(
            f"Each target needs its own lab node: {argument('opcua.lab=ns=2;s=Lab.{target}')}, or "
            f"{argument(f'{TARGETS}{targets[0]}.opcua.lab=NODE')}."
        )
    folders = dict(zip(sensor.sensors, _folder_names(list(sensor.sensors)), strict=True))
    storage.write_atomically(out / _FOLDERS, "".join(f"{name}\n" for name in folders.values()))
    return [
        Entry(
            f"{entry.name}/{name}" if entry.name else name,
            entry.shared,
            entry.own | {"out": str(out / folders[name])},
            name,
        )
        for name in targets
    ]


def folders_in(live: Path) -> list[Path]:
    """Those of a live folder's targets, or else that folder itself."""
    if not (live / _FOLDERS).is_file():
        return [live]
    return [live / name for name in (live / _FOLDERS).read_text(encoding="utf-8").splitlines()]


def _folder_names(targets: Sequence[str]) -> list[str]:
    plain = [re.sub(r"[^\w-]+", "_", name)[:60] for name in targets]
    if len({"pki", *map(str.casefold, plain)}) > len(plain):
        return plain
    return [f"{number}_{name}" for number, name in enumerate(plain, 1)]
