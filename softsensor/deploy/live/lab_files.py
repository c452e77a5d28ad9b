"""Watches the files that a lab system keeps rewriting, and reads them as training would."""

import asyncio
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from softsensor.data.clock import DAY, SECOND
from softsensor.data.notes import recall
from softsensor.data.record import Clock, Readings
from softsensor.data.trajectories import TimeAxis
from softsensor.deploy.live.settings import LiveSettings, OneSensor
from softsensor.errors import SoftSensorError, describe, printable
from softsensor.io.for_prediction import read_batch_lab, read_lab
from softsensor.io.historian.batch_trends import Run
from softsensor.io.lab.batch_samples import read_samples
from softsensor.io.lab.records import open_lab
from softsensor.io.tables.table import paths
from softsensor.io.values.units import TARGET
from softsensor.sensor.batch.sensor import BatchSensor
from softsensor.sensor.trajectory.sensor import TrajectorySensor

_POLLS = 5  # between two looks. A file is read once it has stood still from one to the next
_NEWEST = 200  # files of a folder that are watched
_PERIOD = 366 * DAY  # up to now, in which the lab's dates are expected where their order is open
_UTC = Clock(True, "UTC")

Batches = tuple[tuple[str, int], ...]  # the names and starts of the recent ones


class LabFiles:
    """Looks and reads in a thread, so that a slow share holds nothing up."""

    def __init__(self, sensor: OneSensor, settings: LiveSettings, log: logging.Logger) -> None:
        self.sensor, self.settings, self.log = sensor, settings, log
        self.listed: dict[Any, float] = {}  # the results, by sample time or batch
        self.problem = ""
        self.next_look = 0.0
        self.looking: asyncio.Future[dict[Any, float] | None] | None = None
        self.stamps: dict[Path, tuple[int, int]] = {}  # at the last look: when written, and size
        self.read: dict[Path, tuple[Any, dict[Any, float], str]] = {}  # at what, with what result

    def update(self, now: int, batches: Sequence[tuple[str, int]]) -> bool:
        """Says whether `listed` has changed, and starts the next look if that is due."""
        listed = None
        if self.looking and self.looking.done():
            listed, self.looking = self.looking.result(), None
            self.listed = self.listed if listed is None else listed
            self.next_look = time.monotonic() + _POLLS * self.settings.period / SECOND
        if not self.looking and time.monotonic() >= self.next_look:
            self.looking = asyncio.ensure_future(asyncio.to_thread(self.look, now, tuple(batches)))
        return listed is not None

    def look(self, now: int, batches: Batches) -> dict[Any, float] | None:
        """The results, if they have changed. Of two files with one sample, the newer counts."""
        try:
            found = {
                path: _stamp(path) for each in self.settings.lab_files.lab for path in paths(each)
            }
        except (SoftSensorError, OSError) as error:  # a file is often deleted before it is written
            self._report("" if self.stamps else describe(error))
            self.stamps = {}
            return None
        before, self.stamps = (
            self.stamps,
            dict(sorted(found.items(), key=lambda f: f[1])[-_NEWEST:]),
        )
        self.read = {path: self.read[path] for path in self.stamps if path in self.read}
        is_changed = False
        for path, stamp in self.stamps.items():
            if stamp == before.get(path) and (stamp, batches) != self.read.get(path, [None])[0]:
                is_changed |= self._read(path, stamp, now, batches)
        problems = [problem for _, _, problem in self.read.values()]
        self._report(problems[-1] if problems and all(problems) else "")  # some may be for others
        results = {key: value for _, own, _ in self.read.values() for key, value in own.items()}
        return results if is_changed else None

    def _read(self, path: Path, stamp: tuple[int, int], now: int, batches: Batches) -> bool:
        """A file that cannot be read keeps the results that it had."""
        try:
            results, problem = self._results(str(path), now, batches), ""
            if _stamp(path) != stamp:
                return False
        except Exception as error:  # half a workbook can raise anything
            results, problem = self.read.get(path, (None, {}))[1], describe(error)
            if isinstance(error, OSError) or isinstance(error.__cause__, OSError):
                stamp = (0, 0)  # it may be locked for now
        self.read[path] = (stamp, batches), results, problem
        return not problem

    def _results(self, path: str, now: int, batches: Batches) -> dict[Any, float]:
        sensor, options = self.sensor, self.settings.lab_files
        hints = sensor.file_options | {"units": sensor.units | {TARGET: sensor.target.unit}}
        if isinstance(sensor, BatchSensor):
            names = [name for name, _ in batches]
            values = read_batch_lab(path, names, sensor.target, hints, options) if names else ()
            return {name: float(v) for name, v in zip(names, values, strict=True) if np.isfinite(v)}
        if isinstance(sensor, TrajectorySensor):
            return self._samples(path, now, *batches[-1], hints) if batches else {}
        step = self.settings.step
        times = np.array([now - _PERIOD, now - 2 * step, now - step, now])
        around = Readings(times, np.zeros((len(times), 1)), ("",), _UTC)
        delay = sensor.lab_delay * self.settings.unit
        lab = read_lab(path, around, sensor.target, delay, hints, options)
        return dict(zip(lab.sampled.tolist(), lab.values.tolist(), strict=True))

    def _samples(self, path: str, now: int, name: str, start: int, hints: dict) -> dict[Any, float]:
        """The results that were sampled during one batch."""
        options, notes = recall(self.settings.lab_files, hints)
        period, axis = np.array([start, now + DAY]), TimeAxis(_UTC, timed=True)
        run = Run(name, start, period, np.empty((2, 0)), None, "", "", np.nan, period, axis)
        tables = open_lab(path, self.sensor.target.name, options, notes)
        (own,) = read_samples(tables, self.sensor.target.name, [run], options, notes)
        return dict(zip(own.times.tolist(), own.values.tolist(), strict=True))

    def _report(self, problem: str) -> None:
        problem = problem and f"Cannot read the lab's results. {printable(problem)}"
        if problem and problem != self.problem:
            self.log.warning("%s", problem)
        self.problem = problem


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size
