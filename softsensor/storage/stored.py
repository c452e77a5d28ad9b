"""The classes that a saved file may hold, and the ids by which it names them."""

import importlib
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from softsensor.errors import SoftSensorError

_CLASSES: dict[str, type] = {}


class Stored:
    """Marks a dataclass that may be saved. Loading builds no other class.

    Fields hold None, bool, int, float, str, lists, tuples, dicts with text keys, NumPy arrays,
    tensors and other `Stored` objects. Fields with `init=False` are not saved. A file names the
    class by its `id`, as in `class Blend(Stored, id="blend")`, or else by its Python path.
    """

    stored_id: ClassVar[str]

    def __init_subclass__(cls, id: str | None = None) -> None:
        super().__init_subclass__()
        cls.stored_id = id or f"{cls.__module__}.{cls.__name__}"
        _CLASSES[cls.stored_id] = cls


@dataclass
class Node:
    """A saved object before it is built."""

    id: str
    fields: dict[str, Any]


def stored_class(id: str) -> type:
    """One of softsensor's own classes, or one that the program has imported by itself."""
    # Models are imported on demand. A private module holds slow imports and nothing to save.
    folder = str(Path(__file__).parents[1] / "models")
    modules = pkgutil.walk_packages([folder], "softsensor.models.")
    while id not in _CLASSES and (module := next(modules, None)):
        if "._" not in module.name:
            importlib.import_module(module.name)
    if id in _CLASSES:
        return _CLASSES[id]
    raise SoftSensorError(
        f"The file holds a {id}, which is not part of softsensor. If you trust that module, "
        f"import it first, or pass plugins={id.rpartition('.')[0] or 'MODULE'}."
    )
