"""`softsensor predict`."""

from collections.abc import Mapping, Sequence
from typing import Any

from softsensor.cli.arguments import DATA_KEYS, parse_text
from softsensor.cli.sensor_keys import SENSOR_KEYS, open_sensor, output_file
from softsensor.data.notes import listed
from softsensor.data.options import parse_number
from softsensor.errors import SoftSensorError, printable, unknown_name
from softsensor.io.tables.table import paths
from softsensor.io.writing import write_table

_TRUTHS = {"true": True, "false": False}
_OWN_KEYS = dict.fromkeys(("level", "finished", "explain", "ahead"), False)


def main(words: Sequence[str]) -> None:
    keys = parse_text(words, DATA_KEYS | SENSOR_KEYS | _OWN_KEYS)
    level = parse_number(keys.pop("level", "0.95"), "level")
    finished = _choice("finished", keys.pop("finished", "auto"), {"auto": None, **_TRUTHS})
    explain = _choice("explain", keys.pop("explain", "false"), _TRUTHS)
    sensor, file = open_sensor(keys)
    process, lab = keys.pop("process", ()), keys.pop("lab", ())
    if not process:
        raise SoftSensorError("Name the file of readings, such as process=new.csv.")
    inputs = [path for pattern in (*process, *lab) for path in paths(pattern)]
    out = output_file(keys.pop("out", "predictions.csv"), [file, *inputs])

    table = sensor.predict(process, lab, level=level, finished=finished, explain=explain, **keys)
    write_table(table, out)
    for note in table.attrs["notes"]:
        print(printable(note))
    counts = ", ".join(f"{n:,} {status}" for status, n in table["status"].value_counts().items())
    print(f"Predictions of {listed(sensor.targets)} are in {out}: {counts}.")


def _choice(key: str, text: str, values: Mapping[str, Any]) -> Any:
    if text.lower() not in values:
        raise unknown_name(f"value of {key}", text.lower(), values)
    return values[text.lower()]
