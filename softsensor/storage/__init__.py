"""Atomic writes, and a file format for trees of dataclasses that needs no pickle."""

from softsensor.storage.atomic import atomic_path, locked, remove_partials, write_atomically
from softsensor.storage.format import (
    FORMAT_VERSION,
    fingerprint,
    load,
    refusing,
    save,
    saved_fingerprint,
    to_bytes,
)
from softsensor.storage.stored import Stored

__all__ = [
    "FORMAT_VERSION",
    "Stored",
    "atomic_path",
    "fingerprint",
    "load",
    "locked",
    "refusing",
    "remove_partials",
    "save",
    "saved_fingerprint",
    "to_bytes",
    "write_atomically",
]
