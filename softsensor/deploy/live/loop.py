"""Polls, predicts, saves and publishes, and connects again whenever the server is lost."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from softsensor.data.clock import SECOND
from softsensor.deploy.live.connection import connect
from softsensor.deploy.live.engine import Engine, Output, Sample
from softsensor.deploy.live.folder import Folder, utc_text
from softsensor.deploy.live.nodes import Reader
from softsensor.deploy.live.settings import LiveSettings
from softsensor.deploy.live.writer import Writer
from softsensor.errors import SoftSensorError, printable

_LONGEST_PAUSE = 10.0  # seconds between attempts to connect

log = logging.getLogger(__name__)


class SensorFault(RuntimeError):
    """The sensor may be half updated, so the run ends, and its saved state stays as it was."""


@contextmanager
def _updating() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SensorFault(str(error)) from error


class Loop:
    def __init__(self, settings: LiveSettings, folder: Folder) -> None:
        self.settings, self.folder = settings, folder
        self.engine = Engine(folder.state, settings)
        self.stop = asyncio.Event()
        self.beats = 0
        self.problem: str | None = ""  # None while all is well
        self.now = 0  # the plant's time at the last poll
        self.shown, self.moved_at = 0, time.monotonic_ns()  # what its clock showed, and since when
        self.logged: tuple[int, str, str] | None = None  # the last line's step, status and quality

    async def run(self) -> None:
        """Until `stop` is set. A fault in the settings ends it, unless they have worked before."""
        if self.settings.duration:
            asyncio.get_running_loop().call_later(self.settings.duration / SECOND, self.stop.set)
        pause = 0.0
        while not self.stop.is_set():
            try:
                await self._session()
            except Exception as error:  # a lost connection shows in many ways
                is_mistake = isinstance(error, SoftSensorError) and not self.beats
                if is_mistake or isinstance(error, SensorFault):
                    raise
                if self.problem is None:
                    pause = 0.0
                    self._log(Output(self.now, "input_missing"))
                if self.problem != (problem := printable(str(error)) or type(error).__name__):
                    log.warning("Not publishing; trying again. %s", problem)
                self.problem = problem
                pause = min(2 * pause or self.settings.period / SECOND, _LONGEST_PAUSE)
                await self._pause(pause)
        self.folder.save(urgent=True)
        if not self.beats:
            raise SoftSensorError(
                f"Never connected to {self.settings.access.endpoint}. {self.problem}"
            )

    async def _session(self) -> None:
        settings = self.settings
        async with connect(settings.access, self.folder.path) as client:
            reader = await Reader.open(client, settings)
            writer = await Writer.open(client, settings.outputs, reader.nodes)
            await reader.subscribe()
            caught_up = False
            while not self.stop.is_set():
                started = time.monotonic()
                now, samples, results = await reader.poll()
                if now is None:
                    output, caught_up = Output(self.now or time.time_ns(), "input_missing"), False
                else:
                    now, stalled = self._clock(now)
                    if caught_up:
                        is_news = self._take(results, after_outage=False)
                    else:
                        is_news = await self._catch_up(reader, now, samples, results)
                    output, caught_up = self._predict(now, stalled, samples, is_news), True
                self._log(output)
                await writer.publish(output, self.beats)
                if self.problem is not None:
                    log.info("Connected to %s.", settings.access.endpoint)
                self.beats, self.problem = self.beats + 1, None
                await self._pause(started + settings.period / SECOND - time.monotonic())
            self._log(stopped := Output(self.now or time.time_ns(), "stopped"))
            await writer.publish(stopped, None)

    def _clock(self, shown: int) -> tuple[int, int]:
        """The plant's time, and for how long it has stood. A server's clock may tick seldom, or
        stop while its readings go on, so that one runs on by ours."""
        if shown != self.shown:
            self.shown, self.moved_at = shown, time.monotonic_ns()
        stalled = time.monotonic_ns() - self.moved_at
        if self.settings.clock == "server":
            shown, stalled = shown + stalled, 0
        self.now = shown
        return shown, stalled

    async def _catch_up(
        self, reader: Reader, now: int, samples: list[Sample], results: list[Sample]
    ) -> bool:
        """Fills the time without a connection from the server's history, if it keeps one."""
        readings_from, results_from = self.engine.unseen(now)
        past = await reader.past_readings(readings_from, now, self.engine.past_spacing)
        results = [*await reader.past_results(results_from, now), *results]
        is_news = self._take(results, after_outage=True)
        with _updating():
            self.engine.catch_up(now, [[*old, new] for old, new in zip(past, samples, strict=True)])
        return is_news

    def _take(self, results: list[Sample], after_outage: bool) -> bool:
        return sum(self.engine.take_result(result, after_outage) for result in results) > 0

    def _predict(self, now: int, stalled: int, samples: list[Sample], is_news: bool) -> Output:
        """A lab result is on the disk before anything that it changes is published."""
        engine, sensor = self.engine, self.engine.sensor
        step = sensor.grid.floor(sensor.latest)
        with _updating():
            output = engine.poll(now, samples, stalled)
        receipts, engine.receipts = engine.receipts, []
        if is_news or receipts or sensor.grid.floor(sensor.latest) != step:
            self.folder.save(urgent=is_news or bool(receipts))
        for sampled, value, receipt in receipts:
            self.folder.log_result(sampled, value, receipt)
            log.info("Lab result %g, sampled %s: %s.", value, utc_text(sampled), receipt)
        return output

    def _log(self, output: Output) -> None:
        """One line for each step of the grid, and one for each change of status."""
        sensor = self.engine.sensor
        line = sensor.grid.floor(sensor.latest), output.status, output.quality
        if line != self.logged:
            self.folder.log_output(output)
            if not self.logged or line[1:] != self.logged[1:]:
                blame = f": {', '.join(output.blame[:5])}" if output.blame else ""
                log.info("Status %s (%s)%s.", output.status, output.quality, printable(blame))
            self.logged = line

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.stop.wait(), max(seconds, 1e-3))
