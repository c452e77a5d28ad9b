"""`softsensor check`."""

from collections.abc import Sequence

from rich.table import Table

from softsensor.api.upkeep import check
from softsensor.cli.arguments import DATA_KEYS, parse_text
from softsensor.cli.sensor_keys import UPKEEP_KEYS, named_sensor
from softsensor.errors import printable
from softsensor.evaluation import run_folder
from softsensor.report.health import score_rows
from softsensor.report.terminal import console

DEGRADED = 3  # the exit status


def main(words: Sequence[str]) -> int:
    keys = parse_text(words, DATA_KEYS | UPKEEP_KEYS)
    found = check(named_sensor(keys), **{"out": ""} | keys)
    assert found.out
    for note in found.notes:
        print(printable(note))
    for name, own in found.metrics.get("targets", {"": found.metrics}).items():
        head, *rows = score_rows(own)
        table = Table(*head, title=printable(name))
        for row in rows:
            table.add_row(*map(printable, row))
        console().print(table)
    print(f"The check is in {found.out}. Open {found.out / run_folder.PAGE}")
    print(found.summary)
    return DEGRADED if found.health == "degraded" else 0
