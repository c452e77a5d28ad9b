"""The file format: arrays in a safetensors file, and a JSON tree that points to them."""

import dataclasses
import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from softsensor.errors import SoftSensorError
from softsensor.storage.atomic import write_atomically
from softsensor.storage.migration import upgrade
from softsensor.storage.stored import Node, Stored, stored_class

FORMAT_VERSION = 3


def to_bytes(value: Any) -> bytes:
    """A safetensors file: the arrays, and in its metadata a JSON tree that points to them."""
    arrays: dict[str, np.ndarray] = {}
    tree = json.dumps(_encode(value, arrays))
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "tree": tree,
        "crc32": _checksum(tree, arrays),
    }
    return safetensors.numpy.save(arrays, metadata)


def save(value: Any, path: Path, durable: bool = True) -> None:
    write_atomically(path, to_bytes(value), durable)


def load(path: Path) -> Any:
    version, saved, arrays = _read(path)
    with refusing(path):
        tree = _decode(saved, arrays)
        if version < FORMAT_VERSION:
            tree = _map_nodes(upgrade, tree)
        return _map_nodes(lambda node: stored_class(node.id)(**node.fields), tree)


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Turns whatever a file's content raises into the refusal of that file."""
    try:
        yield
    except (SoftSensorError, OSError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise SoftSensorError(f"{path} is damaged, or was not saved by softsensor.") from error


def saved_fingerprint(path: Path, field: str) -> str:
    """A digest of a file's object as it was saved, or of that field if the object has it.

    Unlike `fingerprint`, it is the same in every release.
    """
    _, tree, arrays = _read(path)
    with refusing(path):
        text = json.dumps(tree["fields"].get(field, tree))
        names = re.findall(r'{"(?:array|tensor)": "(\d+)"}', text)
        return _digest(text, (arrays[name] for name in names))


def _read(path: Path) -> tuple[int, Any, dict[str, np.ndarray]]:
    """The format's version, the tree and the arrays."""
    if not path.is_file():
        raise SoftSensorError(f"There is no file {path}.")
    with refusing(path), safetensors.safe_open(path, "np") as file:
        metadata = file.metadata() or {}
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version = int(metadata["format_version"])
        if version > FORMAT_VERSION:
            raise SoftSensorError(
                f"{path} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade softsensor."
            )
        if metadata["crc32"] != _checksum(metadata["tree"], arrays):
            raise ValueError("The checksum differs")
        return version, json.loads(metadata["tree"]), arrays


def fingerprint(value: Any) -> str:
    """A digest of the content of any tree of dataclasses, containers and arrays."""
    arrays: dict[str, np.ndarray] = {}
    return _digest(json.dumps(_encode(value, arrays, strict=False)), arrays.values())


def _digest(tree: str, arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256(tree.encode())
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()[:24]


def _checksum(tree: str, arrays: dict[str, np.ndarray]) -> str:
    checksum = zlib.crc32(tree.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.data, checksum)
    return str(checksum)


def _encode(value: Any, arrays: dict[str, np.ndarray], strict: bool = True) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays, strict) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays, strict)}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays, strict) for key, item in value.items()}}
    if dataclasses.is_dataclass(value) and (isinstance(value, Stored) or not strict):
        stored = isinstance(value, Stored)
        names = [f.name for f in dataclasses.fields(value) if f.init and (stored or f.compare)]
        fields = {name: _encode(getattr(value, name), arrays, strict) for name in names}
        return {"class": getattr(value, "stored_id", type(value).__name__), "fields": fields}
    if isinstance(value, np.ndarray) and value.dtype == object and not strict:
        return {"texts": value.tolist()}  # its own bytes are only their addresses
    name = str(len(arrays))
    if isinstance(value, np.ndarray):
        arrays[name] = np.asarray(value, order="C")
        return {"array": name}
    if hasattr(value, "detach"):
        arrays[name] = value.detach().cpu().contiguous().numpy()
        return {"tensor": name}
    raise TypeError(f"Cannot save a {type(value).__name__}")


def _decode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The tree with its arrays in place, and a `Node` for each object."""
    match node:
        case list():
            return [_decode(item, arrays) for item in node]
        case {"tuple": items}:
            return tuple(_decode(items, arrays))
        case {"dict": items}:
            return {key: _decode(item, arrays) for key, item in items.items()}
        case {"array": name}:
            return arrays[name]
        case {"tensor": name}:
            import torch  # here, so that commands which only read files start quickly

            return torch.from_numpy(arrays[name])
        case {"class": name, "fields": fields}:
            return Node(name, _decode({"dict": fields}, arrays))
    return node


def _map_nodes(change: Callable[[Node], Any], tree: Any) -> Any:
    """Changes the innermost nodes first."""
    match tree:
        case list() | tuple():
            return type(tree)(_map_nodes(change, item) for item in tree)
        case dict():
            return {key: _map_nodes(change, item) for key, item in tree.items()}
        case Node():
            return change(Node(tree.id, _map_nodes(change, tree.fields)))
    return tree
