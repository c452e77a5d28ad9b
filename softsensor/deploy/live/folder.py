"""The files of a live sensor: its state, and the logs of predictions and lab results."""

import csv
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from softsensor import storage
from softsensor.deploy.live.engine import Output
from softsensor.deploy.live.state import LiveState
from softsensor.errors import SoftSensorError
from softsensor.evaluation.run_folder import SENSORS
from softsensor.io.writing import as_text
from softsensor.sensor.continuous import ContinuousSensor

STATE, PREDICTIONS, LAB = SENSORS["final"], "predictions.csv", "lab.csv"
_HEADERS = {
    PREDICTIONS: ("time", "prediction", "std", "lower", "upper", "status", "quality", "blame"),
    LAB: ("sampled", "value", "receipt"),
}
_SAVING_SHARE = 0.05  # of the time, at most, for saves that no lab result calls for

log = logging.getLogger(__name__)


class Folder:
    """A full disk costs lines of the logs and brings a warning, but does not stop the sensor."""

    def __init__(self, path: Path, state: LiveState) -> None:
        self.path, self.state = path, state
        self.next_save = 0.0
        self.failing: set[str] = set()

    def save(self, urgent: bool) -> None:
        if urgent or time.monotonic() >= self.next_save:
            started = time.monotonic()
            with self._writing(STATE) as path:
                storage.save(self.state, path)
            self.next_save = started + (time.monotonic() - started) / _SAVING_SHARE

    def log_output(self, output: Output) -> None:
        numbers = ["" if np.isnan(number) else number for number in output.numbers]
        blame = as_text(pd.Series(["; ".join(output.blame)]))[0] if output.blame else ""
        line = [utc_text(output.time), *numbers, output.status, output.quality, blame]
        self._append(PREDICTIONS, line)

    def log_result(self, sampled: int, value: float, receipt: str) -> None:
        self._append(LAB, [utc_text(sampled), value, receipt])

    def _append(self, name: str, line: Sequence[object]) -> None:
        with self._writing(name) as path, path.open("a", encoding="utf-8", newline="") as file:
            lines = [line] if file.tell() else [_HEADERS[name], line]
            csv.writer(file, lineterminator="\n").writerows(lines)

    @contextmanager
    def _writing(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
            self.failing.discard(name)
        except OSError as error:
            if name not in self.failing:
                log.warning("Cannot write %s: %s", self.path / name, error.strerror)
            self.failing.add(name)


@contextmanager
def claim(
    given: Path | None, trained: ContinuousSensor, identity: str, unit: int
) -> Iterator[Folder]:
    """Holds the folder's lock, and takes up the state that an earlier run has left there.

    `identity` is the fingerprint of the trained sensor's file.
    """
    path = given or Path("outputs", f"live-{identity[:8]}")
    with storage.locked(path, "Choose another out."):
        if (path / STATE).exists():
            state = storage.load(path / STATE)
            if not isinstance(state, LiveState) or (state.trained, state.unit) != (identity, unit):
                raise SoftSensorError(f"{path} belongs to another sensor. Choose another out.")
        else:
            for name in _HEADERS:
                if (path / name).exists():
                    raise SoftSensorError(f"{path} already holds {name}. Choose another out.")
            state = LiveState(trained.copy(), identity, unit)
            storage.save(state, path / STATE)
        yield Folder(path, state)


def utc_text(time: int) -> str:
    """ISO 8601, to the millisecond. Every line has the same form."""
    return str(np.datetime_as_string(np.datetime64(time, "ns"), "ms")) + "+00:00"
