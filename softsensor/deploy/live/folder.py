"""A live sensor's folder: one file with the state of each of its sensors, and their logs."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from softsensor import storage
from softsensor.data import names
from softsensor.deploy.live import logs
from softsensor.deploy.live.engines.base import Engine, Output, Receipt
from softsensor.deploy.live.logs import HANDOVERS, LAB, PREDICTIONS, utc_text
from softsensor.deploy.live.state import PUBLISHING, FolderRecord, LiveState
from softsensor.errors import SoftSensorError, argument
from softsensor.evaluation.run_folder import SENSORS
from softsensor.sensor.continuous import ContinuousSensor
from softsensor.sensor.saved import AnySensor, checked_sensor
from softsensor.sensor.targets.several import MultiTargetSensor

STATE = SENSORS["final"]
# A restart replays the readings that were logged since the last save, so saves can be seldom:
_SAVING_SHARE = 0.05  # of the time, at most, for those that no lab result calls for
_SAVING_TURN = 10.0  # seconds between those of a service, if it has several sensors


class Folder:
    """A full disk costs lines of the logs and brings a warning, but does not stop the sensor."""

    def __init__(self, path: Path, saved: LiveState, log: logging.Logger, sensors: int = 1) -> None:
        self.path, self.log = path, log
        self.states, self.record = states_in(saved)
        self.is_batch = not isinstance(saved.sensor, ContinuousSensor)
        self.least_pause = _SAVING_TURN * (sensors - 1)
        self.next_save = time.monotonic() + self.least_pause * (hash(path) % 100) / 100
        self.failing: set[Path] = set()
        self.lines: list[tuple[str, str, list[Any]]] = []  # to be written after the next save
        for role, name, line in self.record.lines:
            if not logs.has_line(self.of(role) / name, line):
                self._append(role, name, line)

    def of(self, role: str) -> Path:
        """Where the logs of the sensor in that role are."""
        return self.path if role == PUBLISHING else self.path / role

    def save(self, urgent: bool) -> None:
        """Lines that wait make it urgent. A kill cannot part them from the state."""
        if not (urgent or self.lines or time.monotonic() >= self.next_save):
            return
        started, lines, self.lines = time.monotonic(), self.lines, []
        others = {role: state for role, state in self.states.items() if role != PUBLISHING}
        record = replace(self.record, others=others, lines=lines)
        with self._writing(self.path / STATE):
            storage.save(replace(self.states[PUBLISHING], record=record), self.path / STATE)
        pause = (time.monotonic() - started) / _SAVING_SHARE
        self.next_save = started + max(pause, self.least_pause)
        for line in lines:
            self._append(*line)

    def log_output(self, role: str, output: Output) -> None:
        line = [utc_text(output.time), *output.numbers, output.status, output.quality]
        batch = [output.batch, output.progress] * self.is_batch
        self._append(role, PREDICTIONS, [*line, "; ".join(output.blame), *batch])

    def log_readings(self, role: str, engine: Engine) -> None:
        rows, engine.rows, columns = engine.rows, [], (*engine.labels, *engine.tags)
        with self._writing(self.of(role) / logs.READINGS):
            logs.append_readings(self.of(role), columns, rows, engine.settings.keep)

    def note_result(self, role: str, now: int, result: Receipt) -> None:
        """The line is written with the next save."""
        line = [utc_text(result.sampled), result.value, result.receipt, utc_text(now)]
        self.lines.append((role, LAB, [*line, *[result.batch] * self.is_batch]))
        if role == PUBLISHING:
            if result.sampled >= next(iter(self.record.last_result), 0):
                self.record.last_result = list(result)
            sample = f"of batch {result.batch!r}" if self.is_batch else f"sampled {line[0]}"
            self.log.info("Lab result %g, %s: %s.", result.value, sample, result.receipt)

    def log_event(self, now: int, event: str) -> None:
        """For one of the publishing sensor that changes no state."""
        state = self.states[PUBLISHING]
        self._append(PUBLISHING, HANDOVERS, [utc_text(now), event, state.id, state.source])

    def note_event(self, now: int, event: str, state: LiveState) -> None:
        """The line is written with the next save."""
        self.lines.append((PUBLISHING, HANDOVERS, [utc_text(now), event, state.id, state.source]))

    def _append(self, role: str, name: str, line: list[Any]) -> None:
        header = (*logs.HEADERS[name], *logs.BATCH_COLUMNS[name] * self.is_batch)
        with self._writing(self.of(role) / name):
            logs.append(self.of(role) / name, header, [line])

    @contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        try:
            yield
            self.failing.discard(path)
        except OSError as error:
            if path not in self.failing:
                self.log.warning("Cannot write %s: %s", path, error.strerror)
            self.failing.add(path)


def states_in(saved: LiveState) -> tuple[dict[str, LiveState], FolderRecord]:
    """The state of each role, and the folder's record."""
    record = saved.record or FolderRecord()
    return {PUBLISHING: replace(saved, record=None), **record.others}, replace(record, others={})


def load_state(folder: Path) -> LiveState:
    saved = storage.load(folder / STATE) if (folder / STATE).is_file() else None
    if not isinstance(saved, LiveState):
        raise SoftSensorError(f"{folder} is no live sensor's folder. Name the out of its run.")
    return saved


def load_trained(file: Path) -> AnySensor:
    saved = storage.load(file)
    return checked_sensor(saved.sensor if isinstance(saved, LiveState) else saved, file)


def part_for(sensor: AnySensor, target: str) -> AnySensor:
    """That target's own sensor, if this one has several."""
    if not isinstance(sensor, MultiTargetSensor):
        return sensor
    return sensor.sensors[[*sensor.sensors][names.require("target", target, [*sensor.sensors])]]


def earlier_state(path: Path, identity: str) -> LiveState | None:
    """What an earlier run has left for the trained sensor of this fingerprint."""
    if not (path / STATE).exists():
        for name in logs.HEADERS:
            if (path / name).exists():
                raise SoftSensorError(f"{path} already holds {name}. Choose another out.")
        return None
    saved = storage.load(path / STATE)
    if not isinstance(saved, LiveState):
        raise SoftSensorError(f"{path} belongs to another sensor. Choose another out.")
    if identity not in (saved.trained, *(saved.record.known if saved.record else ())):
        raise SoftSensorError(
            f"{path} belongs to another sensor. Choose another out, or name that sensor again and "
            f"replace it with: softsensor handover {argument(f'live={path}')} to=RUN"
        )
    return saved
