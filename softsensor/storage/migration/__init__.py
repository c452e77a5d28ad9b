"""Converts formats 1 and 2, which name classes by their Python paths, to the present one."""

from softsensor.storage.migration import batch, feedback, models, networks, sensor
from softsensor.storage.stored import Node

_UPGRADES = {
    f"softsensor.{path}": rule
    for area in (batch, feedback, models, networks, sensor)
    for path, rule in area.UPGRADES.items()
}


def upgrade(node: Node) -> Node:
    """A plug-in's class stays as it is."""
    return _UPGRADES[node.id](node.fields) if node.id in _UPGRADES else node
