"""`softsensor export`."""

from collections.abc import Sequence

from softsensor.cli.arguments import parse_text
from softsensor.cli.sensor_keys import SENSOR_KEYS, open_sensor, output_file


def main(words: Sequence[str]) -> None:
    keys = parse_text(words, SENSOR_KEYS)
    sensor, file = open_sensor(keys)
    out = output_file(keys.get("out", "sensor.onnx"), [file])
    if (difference := sensor.export(out)) is None:
        for at, target in enumerate(sensor.targets):
            own = out.with_stem(f"{out.stem}_{at}") if len(sensor.targets) > 1 else out
            print(f"The formula of {target!r} is in {own}, with its bias as it stands now.")
        return
    print(f"The sensor is in {out}. onnxruntime agrees with it to {difference:.1g} of its std.")
    print(sensor.core.export_scope)
