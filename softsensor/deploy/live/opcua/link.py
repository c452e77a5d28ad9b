"""Ties one sensor to one session: its nodes, its clock, the missed past and hand-overs."""

import asyncio
import time
from collections.abc import Collection
from datetime import datetime

from asyncua import ua

from softsensor import storage
from softsensor.data.clock import SECOND
from softsensor.deploy.live import handover
from softsensor.deploy.live.engines.base import Engine, Output, Result, Sample
from softsensor.deploy.live.live_sensor import RETRY_POLLS, LiveSensor
from softsensor.deploy.live.opcua.history import History
from softsensor.deploy.live.opcua.reader import Poll, Reader
from softsensor.deploy.live.opcua.session import plant_time
from softsensor.deploy.live.opcua.writer import Writer
from softsensor.deploy.live.state import PUBLISHING
from softsensor.errors import SoftSensorError, describe, printable

_RECENT = 10  # of the missed time, the last tenth is read first, in case the time runs out


class Link:
    """Whatever takes long runs as a task beside the polls, so that no other sensor waits."""

    def __init__(self, sensor: LiveSensor, reader: Reader, history: History) -> None:
        self.sensor, self.reader, self.history = sensor, reader, history
        self.session, settings = reader.session, sensor.settings
        self.lab = [text for text in (settings.lab, settings.lab_key) if text]
        self.writer: Writer | None = None
        self.is_caught_up = False
        self.catching_up: asyncio.Task[None] | None = None
        self.adopting: asyncio.Task[tuple[handover.Request, Engine | None, str]] | None = None
        self.answered = False  # whether the request's file is due to be deleted
        self.results: list[Result] = []  # that have come while it was catching up
        self.last_pair: Result | None = None
        self.shown, self.moved_at = 0, time.monotonic_ns()  # what its clock showed, and since when

    @property
    def texts(self) -> list[str]:
        """The nodes to poll."""
        engines = self.sensor.engines.values()
        inputs = [text for engine in engines for text in engine.settings.inputs]
        return [text for text in (*inputs, *self.lab) if text in self.session.found]

    async def find_inputs(self) -> None:
        """A sensor that does not publish may lack a node, and then rests."""
        sensor = self.sensor
        await self.session.find([*sensor.settings.inputs, *self.lab])
        for role in sensor.engines.keys() - {PUBLISHING}:
            try:
                await self.session.find(sensor.engines[role].settings.inputs)
            except SoftSensorError as error:
                sensor.log.warning("The %s sensor cannot run. %s", role, error)
                sensor.resting[role] = float("inf")
            else:
                sensor.resting.pop(role, None)

    async def find_outputs(self, taken: Collection[ua.NodeId]) -> Writer:
        sensor = self.sensor
        self.writer = await Writer.open(self.session, sensor.settings.outputs, taken, sensor.log)
        if len(self.lab) == 1:
            await self.reader.subscribe(self.lab[0])
        return self.writer

    def step(self, poll: Poll) -> Output | None:
        """What to publish, which is nothing while the sensor catches up."""
        sensor = self.sensor
        self.results += self._lab_results(poll)
        if self.catching_up:
            if not self.catching_up.done():
                return None
            task, self.catching_up, self.is_caught_up = self.catching_up, None, True
            task.result()
        now, stalled = self._clock(poll)
        if now is None:
            self.is_caught_up, self.results = False, self.results[-RETRY_POLLS:]
            return sensor.show("input_missing")
        if not self.is_caught_up or (sensor.resting and sensor.wake()):
            self.catching_up = asyncio.create_task(self._catch_up(now, poll.samples))
            return None
        results, self.results = self.results, []
        if results:
            sensor.take_results(results, after_outage=False)
        return sensor.poll(now, poll.samples, stalled)

    def attend(self, written: Collection[ua.NodeId]) -> None:
        """Takes a hand-over a step further. It must not be called while a poll is under way."""
        sensor, path = self.sensor, self.sensor.folder.path / handover.REQUEST
        if self.answered:  # only now, so that its sender finds a take-over done
            path.unlink(missing_ok=True)
            self.answered = False
        elif self.adopting and self.adopting.done() and not self.catching_up:
            task, self.adopting = self.adopting, None
            request, engine, refusal = task.result()
            if request.id != sensor.folder.record.answer[0]:
                try:
                    if engine:
                        sensor.warm(engine, only_tail=True)  # with what has come meanwhile
                except Exception as error:
                    engine, refusal = None, printable(describe(error))
                sensor.answer(request, engine, refusal)
            self.answered = True
        elif not self.adopting and self.is_caught_up and sensor.now and path.exists():
            self.adopting = asyncio.create_task(self._adopt(written))

    async def cancel(self) -> None:
        tasks = [task for task in (self.catching_up, self.adopting) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _adopt(
        self, written: Collection[ua.NodeId]
    ) -> tuple[handover.Request, Engine | None, str]:
        """The request, the warm engine of its sensor if it brings one, and any refusal."""
        sensor, request = self.sensor, handover.Request("", "")
        try:
            request = await asyncio.to_thread(storage.load, sensor.folder.path / handover.REQUEST)
            if request.id == sensor.folder.record.answer[0]:  # before a kill
                return request, None, ""
            handover.check(request, sensor.folder.states)
            if not request.state:
                return request, None, ""
            request.state.nodes = sensor.folder.states[PUBLISHING].nodes | request.state.nodes
            engine = sensor.engine_for(request.state)
            if any(node in written for node in await self.session.find(engine.settings.inputs)):
                raise SoftSensorError("One of its inputs is a sensor's output. Name another node.")
            await asyncio.to_thread(sensor.warm, engine)
        except (ConnectionError, TimeoutError):
            raise
        except Exception as error:
            return request, None, printable(describe(error))
        return request, engine, ""

    async def _catch_up(self, now: int, samples: dict[str, Sample]) -> None:
        """Fills the missed time from the sensor's log, and then from the server's history."""
        sensor, history, session = self.sensor, self.history, self.session
        standing, self.results = self.results, []
        sensor.now = now
        sensor.replay_own_log(now)
        spans = {}
        for role in sensor.roles_at_work():
            with sensor.guard(role) as engine:
                spans[role] = engine.unseen(now, [samples[text] for text in engine.settings.inputs])
        past: list[Result] = []
        if len(self.lab) == 1 and spans:
            since = min(results_from for _, results_from in spans.values())
            for found in await history.read(session, self.lab, since, now) or ():
                past = [Result(sample.time, sample.value) for sample in found]
        is_batch = sensor.folder.is_batch  # whose results need their batches first
        sensor.take_results([*past, *standing] * (not is_batch), after_outage=True)
        for role, (since, _) in spans.items():
            inputs, spacing = (
                sensor.engines[role].settings.inputs,
                sensor.engines[role].past_spacing,
            )
            middle = max(since, now - max((now - since) // _RECENT, 3600 * SECOND))
            empty: list[list[Sample]] = [[] for _ in inputs]
            recent = await history.read(session, inputs, middle, now, spacing)
            older = recent and await history.read(session, inputs, since, middle, spacing)
            parts = zip(older or empty, recent or empty, inputs, strict=True)
            with sensor.guard(role) as engine:
                engine.catch_up(now, [[*old, *new, samples[text]] for old, new, text in parts])
        sensor.take_results([*past, *standing] * is_batch, after_outage=True)

    def _clock(self, poll: Poll) -> tuple[int | None, int]:
        """The plant's time, and for how long it has stood. A server's clock may tick seldom, or
        stop while its readings go on, so that one runs on by ours."""
        shown: int | None = poll.now
        if self.reader.is_replay:
            samples = [poll.samples[text] for text in self.sensor.settings.inputs]
            shown = max((each.time for each in samples if each.value is not None), default=None)
        if shown is None:
            return None, 0
        if shown != self.shown:
            self.shown, self.moved_at = shown, time.monotonic_ns()
            return shown, 0
        stalled = time.monotonic_ns() - self.moved_at
        return (shown, stalled) if self.reader.is_replay else (shown + stalled, 0)

    def _lab_results(self, poll: Poll) -> list[Result]:
        """Two nodes are written one after the other, so a pair must stand for two polls."""
        if len(self.lab) < 2:
            heard = [
                sample
                for text in self.lab
                for sample in (*poll.notified.get(self.session.found[text], ()), poll.samples[text])
            ]
            return [Result(sample.time, sample.value) for sample in heard]
        result, key = (poll.samples[text] for text in self.lab)
        if not key.value:
            pair = None
        elif not self.sensor.settings.lab_time:
            pair = Result(0, result.value, key.value)
        elif isinstance(key.value, datetime):
            pair = Result(plant_time(key.value), result.value)
        else:
            raise SoftSensorError("The node of opcua.lab_time must hold a DateTime.")
        before, self.last_pair = self.last_pair, pair
        if not pair or pair != before:
            return []
        return [pair._replace(time=pair.time or result.time)]
