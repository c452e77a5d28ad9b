"""`softsensor predict`."""

from collections.abc import Sequence

from softsensor.cli.arguments import DATA_KEYS, parse_text
from softsensor.cli.sensor_keys import SENSOR_KEYS, open_sensor, output_file
from softsensor.data.options import parse_number
from softsensor.errors import SoftSensorError, printable, unknown_name
from softsensor.io.tables.table import paths
from softsensor.io.writing import write_table

_FINISHED = {"auto": None, "true": True, "false": False}


def main(words: Sequence[str]) -> None:
    keys = parse_text(words, DATA_KEYS | SENSOR_KEYS | {"level": False, "finished": False})
    level = parse_number(keys.pop("level", "0.95"), "level")
    finished = keys.pop("finished", "auto").lower()
    if finished not in _FINISHED:
        raise unknown_name("value of finished", finished, _FINISHED)
    sensor, file = open_sensor(keys)
    process, lab = keys.pop("process", ()), keys.pop("lab", ())
    if not process:
        raise SoftSensorError("Name the file of readings, such as process=new.csv.")
    inputs = [path for pattern in (*process, *lab) for path in paths(pattern)]
    out = output_file(keys.pop("out", "predictions.csv"), [file, *inputs])

    table = sensor.predict(process, lab, level=level, finished=_FINISHED[finished], **keys)
    write_table(table, out)
    for note in table.attrs["notes"]:
        print(printable(note))
    counts = ", ".join(f"{n:,} {status}" for status, n in table["status"].value_counts().items())
    print(f"Predictions of {sensor.target!r} are in {out}: {counts}.")
