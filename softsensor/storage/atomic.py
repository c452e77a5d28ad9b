"""Writes that a kill cannot leave half done, and the lock on a folder."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from softsensor.errors import SoftSensorError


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
    except OSError as error:
        if error.filename not in (partial, str(partial)):
            raise
        reason = error.strerror
        if isinstance(error, PermissionError) and path.exists():
            reason = f"{reason}. If another program, such as Excel, has this file open, close it"
        raise OSError(error.errno, reason, str(path)) from error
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
