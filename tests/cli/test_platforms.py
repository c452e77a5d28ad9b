"""What differs on Windows, as far as it can be brought about on any system."""

import errno
import sys
from pathlib import Path

import pandas as pd
import pytest

from softsensor import errors, storage


@pytest.mark.parametrize("encoding", ["cp1252", "cp932"])
def test_output_in_a_code_page_that_lacks_a_letter(start, tmp_path, encoding):
    flow = pd.Series(range(100), pd.date_range("2024-03-13", periods=100, freq="h")) % 17
    pd.DataFrame({"Δp²": flow, "y": 2 * flow + flow.index.hour % 3}).to_csv(tmp_path / "p.csv")
    process = start("inspect", "process=p.csv", "target=y", PYTHONIOENCODING=encoding)
    output = process.stdout.buffer.read().decode(encoding)
    assert process.wait() == 0, output
    assert "Δp²".encode(encoding, "backslashreplace").decode(encoding) in output


def test_a_file_that_another_program_holds_is_named_and_kept(tmp_path, monkeypatch):
    def refuse(partial, path):
        raise PermissionError(errno.EACCES, "Access is denied", str(partial), None, str(path))

    path = tmp_path / "predictions.csv"
    path.write_text("earlier")
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(PermissionError) as raised:
        storage.write_atomically(path, "new")
    assert errors.describe(raised.value).endswith(f"Excel, has this file open, close it: {path}")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("platform", "text", "expected"),
    [
        ("linux", "running=F>5", "'running=F>5'"),
        ("win32", "running=F>5", '"running=F>5"'),
        ("win32", 'target=2" line', '"target=2"" line"'),
        ("win32", "seed=1", "seed=1"),
    ],
)
def test_hints_are_quoted_for_the_systems_shell(monkeypatch, platform, text, expected):
    monkeypatch.setattr(sys, "platform", platform)
    assert errors.argument(text) == expected
