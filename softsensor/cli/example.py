"""`softsensor example`."""

from collections.abc import Sequence
from pathlib import Path

from softsensor.cli.arguments import parse_text
from softsensor.data.simulated.examples import write_examples


def main(words: Sequence[str]) -> None:
    folder = Path(parse_text(words, {"out": False}).get("out", "example"))
    write_examples(folder)
    print(f"Simulated example files are in {folder}:")
    for path in sorted(folder.iterdir()):
        print(f"  {path.name}")
