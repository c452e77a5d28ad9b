import csv
import json
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st

from softsensor import storage
from softsensor.data.record import Target
from softsensor.errors import SoftSensorError
from softsensor.io.writing import write_csv

LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
TREES = st.recursive(
    LEAVES | st.builds(Target, st.text()),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
)


@given(TREES)
def test_any_tree_reads_back_the_same(tmp_path_factory, tree):
    path = tmp_path_factory.getbasetemp() / "tree"
    storage.save(tree, path, durable=False)
    assert storage.load(path) == tree


def test_arrays_keep_their_type_and_order(tmp_path):
    array = np.arange(6).reshape(2, 3).T
    storage.save([array, torch.tensor(array).float().T], tmp_path / "file")
    first, second = storage.load(tmp_path / "file")
    np.testing.assert_array_equal(first, array, strict=True)
    assert second.equal(torch.arange(6.0).view(2, 3))


def test_a_damaged_byte_never_goes_unnoticed(tmp_path):
    good = storage.to_bytes({"name": "C4", "weights": np.arange(4.0)})
    for place in range(len(good)):
        for bad in (good[:place], good[:place] + bytes([good[place] ^ 4]) + good[place + 1 :]):
            (tmp_path / "file").write_bytes(bad)
            with pytest.raises(SoftSensorError):
                storage.load(tmp_path / "file")


def test_a_file_cannot_name_a_class_to_run(tmp_path):
    for name in ("subprocess.Popen", "softsensor.storage.Path", "this.s"):
        tree = json.dumps({"class": name, "fields": {}})
        metadata = {
            "format_version": "1",
            "tree": tree,
            "crc32": storage.format._checksum(tree, {}),
        }
        safetensors.numpy.save_file({}, tmp_path / "file", metadata)
        with pytest.raises(SoftSensorError, match="not part of softsensor"):
            storage.load(tmp_path / "file")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    storage.write_atomically(tmp_path / "file", "old")
    with pytest.raises(OSError, match="full"), storage.atomic_path(tmp_path / "file") as partial:
        partial.write_text("ne")
        raise OSError("The disk is full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_fingerprints_tell_content_apart():
    @dataclass
    class Plain:
        values: np.ndarray

    trees = [
        Plain(np.zeros(4)),
        Plain(np.zeros((2, 2))),
        Plain(np.zeros(4, int)),
        Plain(np.ones(4)),
    ]
    assert len({storage.fingerprint(tree) for tree in trees}) == 4
    assert storage.fingerprint(Plain(np.zeros(4))) == storage.fingerprint(trees[0])


def test_text_in_a_csv_file_stays_text(tmp_path):
    names = ["=1+1", "@x", "-cmd", "-1.5", 'a,"b"\nc', None]
    write_csv(pd.DataFrame({"a,b": names, "value": [0.1, -2, np.nan, 1e-9, 3, 4]}), tmp_path / "t")
    with (tmp_path / "t").open(newline="") as file:
        texts, values = zip(*csv.reader(file), strict=True)
    assert texts == ("a,b", "'=1+1", "'@x", "'-cmd", "-1.5", 'a,"b" c', "")
    assert values == ("value", "0.1", "-2", "", "1e-9", "3", "4")


@pytest.mark.parametrize(
    ("zone", "offset"),
    [(None, ""), ("+05:30", "+05:30"), ("Europe/Berlin", "+02:00"), ("UTC", "+00:00")],
)
def test_times_are_written_in_iso_8601(tmp_path, zone, offset):
    write_csv(
        pd.DataFrame({"time": pd.date_range("2024-06-01", periods=1, tz=zone)}), tmp_path / "t"
    )
    assert (tmp_path / "t").read_text() == f"time\n2024-06-01T00:00:00{offset}\n"


@dataclass(frozen=True)
class Uncompared(storage.Stored):
    weight: float = field(default=0.0, compare=False)


def test_a_field_that_is_not_compared_is_saved_all_the_same(tmp_path):
    storage.save(Uncompared(2.5), tmp_path / "file")
    assert storage.load(tmp_path / "file").weight == 2.5


def test_a_fingerprint_of_texts_depends_on_the_texts_alone():
    def grades(*numbers):
        return np.array([f"grade {number}" for number in numbers], object)

    first, again, other = map(storage.fingerprint, [grades(1, 2), grades(1, 2), grades(1, 3)])
    assert first == again != other
