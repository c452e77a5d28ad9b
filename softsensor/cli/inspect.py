"""`softsensor inspect`."""

from collections.abc import Sequence

from softsensor.cli.arguments import DATA_KEYS, parse_text
from softsensor.data.options import DataOptions
from softsensor.report.inspection import inspect_files


def main(words: Sequence[str]) -> None:
    keys = parse_text(words, DATA_KEYS | {"dataset": False, "batch.predicts": False})
    batches = keys.pop("dataset", None) == "batch"
    predicts = keys.pop("batch.predicts", None)
    inspect_files(DataOptions(**keys), batches, predicts)
