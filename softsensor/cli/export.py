"""`softsensor export`."""

from collections.abc import Sequence

from softsensor.cli.arguments import parse_text
from softsensor.cli.sensor_keys import SENSOR_KEYS, open_sensor, output_file


def main(words: Sequence[str]) -> None:
    keys = parse_text(words, SENSOR_KEYS)
    sensor, file = open_sensor(keys)
    out = output_file(keys.get("out", "sensor.onnx"), [file])
    if (difference := sensor.export(out)) is None:
        print(f"The formula is in {out}, with its bias as it stands now.")
        return
    print(f"The sensor is in {out}. onnxruntime agrees with it to {difference:.1g} of its std.")
    print(sensor.core.export_scope)
