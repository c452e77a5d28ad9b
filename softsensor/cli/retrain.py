"""`softsensor retrain`."""

from collections.abc import Sequence

from softsensor.api.upkeep import retrain
from softsensor.cli import display
from softsensor.cli.arguments import DATA_KEYS, parse_text
from softsensor.cli.sensor_keys import UPKEEP_KEYS, named_sensor
from softsensor.errors import argument, printable
from softsensor.evaluation import run_folder


def main(words: Sequence[str]) -> None:
    keys = parse_text(words, DATA_KEYS | UPKEEP_KEYS)
    with display.Display(["."]) as progress:
        found = retrain(named_sensor(keys), progress=progress, **keys)
    for note in found.sensor.notes:
        print(printable(note))
    display.show_run("successor", found.metrics)
    print(f"The run is in {found.out}. Open {found.out / run_folder.PAGE}")
    print(found.summary)
    if found.decision == "replace":
        to = argument(f"to={found.out}")
        print(
            f"Nothing has been replaced yet. For a live sensor: softsensor handover live=LIVE {to}"
        )
