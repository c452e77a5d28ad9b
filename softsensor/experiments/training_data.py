"""Keeps the data that a run was trained on, so that `retrain` does not ask for the old files.

A run holds one compressed file. A sweep holds one for each of its data sets, which its jobs share.
"""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from softsensor import storage
from softsensor.data.batches import Batch, BatchSet
from softsensor.data.kinds import Dataset
from softsensor.data.record import Readings, Record
from softsensor.data.targets import MultiTarget
from softsensor.data.trajectories import Trajectory, TrajectorySet
from softsensor.experiments.plan import StackPlan

FILE = "training_data.safetensors"
FOLDER, INDEX = "training_data", "jobs.json"  # of a sweep; the index names each job's file

_KINDS: dict[str, Any] = {
    "record": Record,
    "readings": Readings,
    "batch": Batch,
    "batch_set": BatchSet,
    "trajectory": Trajectory,
    "trajectory_set": TrajectorySet,
    "targets": MultiTarget,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}
_LEFT_OUT = ("notes", "paper")


@dataclass(frozen=True, eq=False)
class Part(storage.Stored, id="data_part"):
    kind: str  # of `_KINDS`
    fields: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Compressed(storage.Stored, id="compressed_array"):
    """Exact, and column by column, since a tag's readings resemble each other."""

    content: np.ndarray  # bytes, in Zstandard
    dtype: str
    shape: tuple[int, ...]
    texts: tuple[str, ...] | None = None  # for an array of text: what its numbers stand for

    @classmethod
    def of(cls, array: np.ndarray) -> "Compressed":
        texts = None
        if array.dtype.kind in "OU":
            array, names = pd.factorize(array)
            texts = tuple(map(str, names))
        content = np.frombuffer(pa.compress(array.tobytes("F"), "zstd"), np.uint8)
        return cls(content, array.dtype.str, array.shape, texts)

    def array(self) -> np.ndarray:
        size = np.dtype(self.dtype).itemsize * int(np.prod(self.shape))
        flat = np.frombuffer(pa.decompress(self.content, size, "zstd"), self.dtype)
        array = flat.reshape(self.shape, order="F").copy()
        return array if self.texts is None else np.array(self.texts, object)[array]


def keep(stacks: Sequence[StackPlan], out: Path) -> None:
    """Writes the data of these stacks, each set once."""
    if not stacks or stacks[0].jobs[0].folder == ".":
        for stack in stacks:
            storage.save(_packed(stack.data, {}), out / FILE, durable=False)
        return
    folder, files = out / FOLDER, {}
    folder.mkdir(exist_ok=True)
    storage.remove_partials(folder)
    for key, data in {id(stack.data): stack.data for stack in stacks}.items():
        packed = _packed(data, {})
        files[key] = f"{storage.fingerprint(packed)}.safetensors"
        if not (folder / files[key]).exists():
            storage.save(packed, folder / files[key], durable=False)
    index = {job.folder: files[id(stack.data)] for stack in stacks for job in stack.jobs}
    storage.write_atomically(folder / INDEX, json.dumps(_index(folder) | index, indent=0))


def kept(run: Path) -> Dataset | None:
    """The data of a run, or of a job that still stands in its sweep."""
    run, path = run.resolve(), run / FILE
    if not path.exists() and (name := _index(run.parent / FOLDER).get(run.name)):
        path = run.parent / FOLDER / Path(name).name
    if not path.exists():
        return None
    with storage.refusing(path):
        return _unpacked(storage.load(path))


def _index(folder: Path) -> dict[str, str]:
    with storage.refusing(folder / INDEX):
        return json.loads((folder / INDEX).read_bytes()) if (folder / INDEX).exists() else {}


def _packed(value: Any, compressed: dict[int, Compressed]) -> Any:
    """`compressed` spares the work on an array that several targets share."""
    if type(value) in _NAMES:
        names = [field.name for field in dataclasses.fields(value) if field.name not in _LEFT_OUT]
        fields = {name: _packed(getattr(value, name), compressed) for name in names}
        return Part(_NAMES[type(value)], fields)
    if isinstance(value, np.ndarray):
        if id(value) not in compressed:
            compressed[id(value)] = Compressed.of(value)
        return compressed[id(value)]
    return tuple(_packed(each, compressed) for each in value) if type(value) is tuple else value


def _unpacked(value: Any) -> Any:
    if isinstance(value, Part):
        return _KINDS[value.kind](**{name: _unpacked(each) for name, each in value.fields.items()})
    if isinstance(value, Compressed):
        return value.array()
    return tuple(map(_unpacked, value)) if type(value) is tuple else value
