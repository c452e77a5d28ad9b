"""Atomic writes, and a file format for trees of dataclasses that needs no pickle."""

import dataclasses
import hashlib
import importlib
import json
import os
import sys
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from softsensor.errors import SoftSensorError

FORMAT_VERSION = 2  # it adds a class to version 1, whose files need no migration


class Stored:
    """Marks a dataclass that may be saved. Loading builds no other class.

    Fields hold None, bool, int, float, str, lists, tuples, dicts with text keys, NumPy arrays,
    tensors and other `Stored` objects. Fields with `init=False` are not saved.
    """


@contextmanager
def atomic_path(path: Path, durable: bool = False) -> Iterator[Path]:
    """A path to write to, which replaces `path` only once it is whole.

    With `durable`, the content is on the disk first, so that it also survives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes, durable: bool = False) -> None:
    with atomic_path(path, durable) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def locked(folder: Path, mend: str) -> Iterator[None]:
    """Makes the folder and keeps other processes out of it. `mend` ends the refusal."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock", blocking=False).acquire()
    except Timeout:
        raise SoftSensorError(f"Another run is writing to {folder}. {mend}") from None
    with lock:
        remove_partials(folder)
        yield


def remove_partials(folder: Path) -> None:
    """Removes what killed writes have left. Nothing else may be writing to the folder."""
    for partial in folder.glob(".*.partial"):
        partial.unlink()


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
    if not path.is_file():
        raise SoftSensorError(f"There is no file {path}.")
    damaged = SoftSensorError(f"{path} is damaged, or was not saved by softsensor.")
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version = int(metadata["format_version"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise damaged from error
    if version > FORMAT_VERSION:
        raise SoftSensorError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade softsensor."
        )
    if metadata.get("crc32") != _checksum(metadata.get("tree", ""), arrays):
        raise damaged
    return _decode(json.loads(metadata["tree"]), arrays)


def fingerprint(value: Any) -> str:
    """A digest of the content of any tree of dataclasses, containers and arrays."""
    arrays: dict[str, np.ndarray] = {}
    digest = hashlib.sha256(json.dumps(_encode(value, arrays, strict=False)).encode())
    for array in arrays.values():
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
        kind, stored = type(value), isinstance(value, Stored)
        names = [f.name for f in dataclasses.fields(value) if f.init and (stored or f.compare)]
        fields = {name: _encode(getattr(value, name), arrays, strict) for name in names}
        return {"class": f"{kind.__module__}.{kind.__name__}", "fields": fields}
    name = str(len(arrays))
    if isinstance(value, np.ndarray):
        arrays[name] = np.asarray(value, order="C")
        return {"array": name}
    if hasattr(value, "detach"):
        arrays[name] = value.detach().cpu().contiguous().numpy()
        return {"tensor": name}
    raise TypeError(f"Cannot save a {type(value).__name__}")


def _decode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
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
            return _stored_class(name)(**_decode({"dict": fields}, arrays))
    return node


def _stored_class(name: str) -> type:
    """A file can name our own classes, or one that the program has imported by itself."""
    module, _, attribute = name.rpartition(".")
    if module.startswith("softsensor."):
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise SoftSensorError(f"The file needs {module}. Upgrade softsensor.") from error
    kind = getattr(sys.modules.get(module), attribute, None)
    if isinstance(kind, type) and issubclass(kind, Stored):
        return kind
    raise SoftSensorError(
        f"The file holds a {name}, which is not part of softsensor. If you trust that module, "
        f"import it first, or pass plugins={module}."
    )
