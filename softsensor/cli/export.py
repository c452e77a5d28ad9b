"""`softsensor export`."""

from collections.abc import Sequence

from softsensor.cli.sensor_keys import SENSOR_KEYS, open_sensor, output_file
from softsensor.experiments.arguments import parse_text
from softsensor.sensor.batch.sensor import BatchSensor

_OUTSIDE_CONTINUOUS = (
    "It holds the lab correction as it stands now. Later lab feedback, the averaging of readings "
    "onto the grid, the status and the interval's bounds stay outside it."
)
_OUTSIDE_BATCH = (
    "It takes finished batches. Alignment, the filling of gaps, early predictions, the status and "
    "the interval's bounds stay outside it."
)


def main(words: Sequence[str]) -> None:
    keys = parse_text(words, SENSOR_KEYS)
    sensor, file = open_sensor(keys)
    out = output_file(keys.get("out", "sensor.onnx"), [file])
    difference = sensor.export(out)
    print(f"The sensor is in {out}. onnxruntime agrees with it to {difference:.1g} of its std.")
    print(_OUTSIDE_BATCH if isinstance(sensor.core, BatchSensor) else _OUTSIDE_CONTINUOUS)
