"""Files that share one name, each in the folder of its batch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from softsensor.data.notes import Notes
from softsensor.errors import printable
from softsensor.io.tables.table import Table


def named_by_folder(tables: Sequence[Table], notes: Notes, hint: str) -> list[Table]:
    """Where the folders tell more files apart than their names do, a folder is a table's stem.

    `hint` remembers how far up that folder is, so that one later file is named alike.
    """
    paths = [PurePath(table.source) for table in tables]
    if not tables or [table.stem for table in tables] != [printable(path.stem) for path in paths]:
        return list(tables)  # frames, or the sheets of a workbook
    stems, depth = len({path.stem for path in paths}), min(len(path.parts) for path in paths)
    counts = [len({path.parts[-1 - up] for path in paths}) for up in range(1, depth)]
    if max(counts, default=0) > stems:
        notes.hints[hint] = (1 + counts.index(max(counts)), *sorted({path.stem for path in paths}))
    up, *known = notes.hints.get(hint, (depth,))
    if up >= depth or any(path.stem not in known for path in paths):
        return list(tables)
    pairs = zip(tables, paths, strict=True)
    return [replace(table, stem=printable(path.parts[-1 - up])) for table, path in pairs]
