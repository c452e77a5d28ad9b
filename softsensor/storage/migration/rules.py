"""The form of an upgrade."""

from collections.abc import Callable
from typing import Any

from softsensor.storage.stored import Node

Upgrade = Callable[[dict[str, Any]], Node]  # from the old fields, whose own nodes are upgraded


def renamed(id: str, /, **names: str) -> Upgrade:
    """The same content under this id. `names` maps old fields to new ones."""
    return lambda fields: Node(id, {names.get(name, name): fields[name] for name in fields})
