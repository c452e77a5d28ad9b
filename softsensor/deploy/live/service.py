"""Polls, predicts and publishes for any number of sensors, over one connection that it keeps up."""

import asyncio
import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

from asyncua import ua

from softsensor.data import names
from softsensor.data.clock import SECOND
from softsensor.deploy.live.config import Entry
from softsensor.deploy.live.engines.base import Output
from softsensor.deploy.live.engines.choice import known_tags
from softsensor.deploy.live.live_sensor import RETRY_POLLS, LiveSensor
from softsensor.deploy.live.opcua.connection import connect
from softsensor.deploy.live.opcua.history import History
from softsensor.deploy.live.opcua.link import Link
from softsensor.deploy.live.opcua.reader import Reader
from softsensor.deploy.live.opcua.session import Session
from softsensor.deploy.live.opcua.writer import publish
from softsensor.deploy.live.settings import NODE, Keys, read_service
from softsensor.deploy.live.state import PUBLISHING
from softsensor.errors import SoftSensorError, describe, printable

_LONGEST_PAUSE = 10.0  # seconds between attempts to connect
_LONGEST_SLEEP = 0.2  # seconds, after which `stop` is looked at

_Errors = tuple[type[Exception], ...]
_REFUSALS: _Errors = (SoftSensorError, ua.UaStatusCodeError)

log = logging.getLogger(__name__)


class Service:
    """A sensor that fails is left out, and tried again. It ends only if none has ever published."""

    def __init__(
        self, keys: Keys, entries: Sequence[Entry], stop: threading.Event | None = None
    ) -> None:
        self.keys, self.settings = keys, read_service(keys)
        self.sensors = [LiveSensor(entry, len(entries)) for entry in entries]
        self.stop = stop or threading.Event()
        self.beats: Counter[LiveSensor] = Counter()  # how often each has published
        self.problem: str | None = ""  # of the connection; None while there is one
        self.page_port = 0
        self.history = History()
        self.links: dict[LiveSensor, Link] = {}
        self.written: set[ua.NodeId] = set()
        self.retry_at: dict[LiveSensor, float] = {}
        self.ends_at = float("inf")

    @property
    def period(self) -> float:
        """Seconds between polls."""
        periods = (sensor.settings.period for sensor in self.sensors if sensor.engines)
        return min(periods, default=SECOND) / SECOND

    async def run(self) -> None:
        """Until `stop` is set, or the duration is over."""
        async with AsyncExitStack() as stack:
            if self.settings.page:
                from softsensor.deploy.live.page.server import serving

                self.page_port = await stack.enter_async_context(serving(self, *self.settings.page))
            stack.callback(self._close)
            for sensor in list(self.sensors):
                self._open(sensor)
            self._check_start()
            self._check_shared_nodes()
            if self.settings.duration:
                self.ends_at = time.monotonic() + self.settings.duration / SECOND
            await self._keep_connected()
        if not self.beats and self.problem is not None:
            endpoint = self.settings.access.endpoint
            raise SoftSensorError(f"Never connected to {endpoint}. {self.problem}")

    async def _keep_connected(self) -> None:
        pause = 0.0
        while self._goes_on():
            try:
                await self._session()
            except Exception as error:  # a lost connection shows in many ways
                if isinstance(error, SoftSensorError) and not self.beats:
                    raise
                if self.problem is None:
                    pause = 0.0
                    for sensor in self.beats:
                        with self._alone(sensor):
                            sensor.show("input_missing")
                if self.problem != (problem := printable(str(error)) or type(error).__name__):
                    log.warning("Not publishing; trying again. %s", problem)
                self.problem = problem
                pause = min(2 * pause or self.period, _LONGEST_PAUSE)
                await self._pause(pause)

    async def _session(self) -> None:
        access, only = self.settings.access, self.sensors[0]
        home = Path(self.keys.get("out", "outputs/live").partition("{sensor}")[0]).expanduser()
        async with connect(access, home if only.name else only.folder.path) as client:
            reader = Reader(await Session.open(client), self.settings.is_replay)
            self.links, self.written, self.retry_at = {}, set(), {}
            try:
                while self._goes_on():
                    started = time.monotonic()
                    await self._link(reader)
                    await self._poll(reader)
                    if self.problem is not None:
                        log.info("Connected to %s.", access.endpoint)
                    self.problem = None
                    self._check_start()
                    await self._pause(started + self.period - time.monotonic())
            finally:
                for link in self.links.values():
                    await link.cancel()
            last = [(link.writer, one.show("stopped"), None) for one, link in self.links.items()]
            await publish(reader.session, last)  # type: ignore[arg-type]

    async def _link(self, reader: Reader) -> None:
        """Finds the nodes of the sensors that have none. No output may be anyone's input."""
        now, links = time.monotonic(), []
        for sensor in list(self.sensors):
            if (
                sensor not in self.links
                and now >= self.retry_at.get(sensor, 0)
                and self._open(sensor)
            ):
                with self._alone(sensor, _REFUSALS):
                    link = Link(sensor, reader, self.history)
                    await link.find_inputs()
                    links.append(link)
        if links:
            found = reader.session.found
            read = {found[text] for link in (*self.links.values(), *links) for text in link.texts}
            for link in links:
                with self._alone(link.sensor, _REFUSALS):
                    self.written |= (await link.find_outputs(read | self.written)).nodes
                    self.links[link.sensor] = link
        self._check_start()

    async def _poll(self, reader: Reader) -> None:
        for sensor, link in list(self.links.items()):
            with self._alone(sensor):
                link.attend(self.written)
        if not any(link.catching_up for link in self.links.values()):
            self.history.begin()
        poll = await reader.poll([text for link in self.links.values() for text in link.texts])
        outputs = {}
        for sensor, link in list(self.links.items()):
            with self._alone(sensor):
                outputs[link] = link.step(poll)
            if sensor not in self.links:  # its nodes must not keep a value that looks good
                await link.cancel()
                outputs[link] = sensor.outputs[PUBLISHING]
        jobs = [
            (link.writer, output, self.beats[link.sensor] if link.sensor in self.links else None)
            for link, output in outputs.items()
            if output and link.writer
        ]
        await publish(reader.session, jobs)
        for sensor, link in self.links.items():
            if outputs[link] and link.writer:
                self._note_published(sensor, link.writer.refusal)

    def _note_published(self, sensor: LiveSensor, refusal: str) -> None:
        self._report(sensor, refusal)
        if not refusal:
            if sensor not in self.beats:
                sensor.folder.log_event(sensor.now or time.time_ns(), "started")
            self.beats[sensor] += 1

    def _open(self, sensor: LiveSensor) -> bool:
        """One of several targets gives way to a live sensor for each."""
        if not sensor.engines:
            with self._alone(sensor):
                if parts := sensor.open():
                    at = self.sensors.index(sensor)
                    self.sensors[at : at + 1] = parts
                    for part in parts:
                        self._open(part)
                    return False
                outputs = (
                    ", ".join(sensor.settings.outputs) or "nothing, as no opcua.output is named"
                )
                sensor.log.info(
                    "The state and the logs are in %s. Publishing %s.", sensor.folder.path, outputs
                )
        return bool(sensor.engines)

    def _close(self) -> None:
        for sensor in self.sensors:
            with self._alone(sensor):
                sensor.close(has_published=sensor in self.beats)

    @contextmanager
    def _alone(self, sensor: LiveSensor, kinds: _Errors = (Exception,)) -> Iterator[None]:
        """An error of these kinds stops only this sensor, unless it is a lost connection."""
        try:
            yield
        except (ConnectionError, TimeoutError):
            raise
        except kinds as error:
            link = self.links.pop(sensor, None)
            self.written -= link.writer.nodes if link and link.writer else set()
            self.retry_at[sensor] = time.monotonic() + RETRY_POLLS * self.period
            sensor.outputs = {PUBLISHING: Output(sensor.now or time.time_ns(), "stopped")}
            self._report(sensor, printable(describe(error)))

    def _report(self, sensor: LiveSensor, problem: str) -> None:
        if problem and problem != sensor.problem and (self.beats or len(self.sensors) > 1):
            sensor.log.warning("Not publishing; trying again. %s", problem)
        elif sensor.problem and not problem:
            sensor.log.info("Publishing again.")
        sensor.problem = problem

    def _check_start(self) -> None:
        if not self.beats and all(sensor.problem for sensor in self.sensors):
            first = self.sensors[0]
            prefix = f"No sensor can run. {first.name}: " if first.name else ""
            raise SoftSensorError(prefix + first.problem)

    def _check_shared_nodes(self) -> None:
        """Only a warning, since the tag may be that of a sensor that has failed or was replaced."""
        engines = [engine for sensor in self.sensors for engine in sensor.engines.values()]
        tags = known_tags(engines)
        for key in self.keys:
            if key.startswith(NODE) and names.find(key.removeprefix(NODE), tags) is None:
                log.warning("No sensor has the tag of %s.", printable(key))

    def _goes_on(self) -> bool:
        return not self.stop.is_set() and time.monotonic() < self.ends_at

    async def _pause(self, seconds: float) -> None:
        until = time.monotonic() + max(seconds, 1e-3)
        while (left := until - time.monotonic()) > 0 and self._goes_on():
            await asyncio.sleep(min(left, _LONGEST_SLEEP))
