"""Reads the server's history in pages, for a bounded time. The sensors can do without it."""

import asyncio
import logging
import time
from collections.abc import Sequence

from asyncua import ua

from softsensor.deploy.live.engines.base import Sample
from softsensor.deploy.live.opcua.session import Session, as_datetime, as_sample

PAGE = 1000  # values
PAGE_SECONDS = 5.0  # half of the connection's timeout, so that a slow page is seen as such
TOTAL_SECONDS = 20.0  # for all the sensors that catch up together
REST_SECONDS = 600.0  # without history after a slow page, which may have held up the whole server
_IDLE_PAGES = 20  # in a row that bring nothing new
_NO_BOUND = (ua.StatusCodes.BadBoundNotFound, ua.StatusCodes.BadBoundNotSupported)

log = logging.getLogger(__name__)


class History:
    """One serves all of a service's connections. Reads take turns."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.deadline = self.rests_until = 0.0
        self.read_already: dict[tuple[ua.NodeId, int, int, int], list[Sample]] = {}
        self.refused: set[ua.NodeId] = set()
        self.reported: set[str] = set()

    def begin(self) -> None:
        """Starts the time limit, and forgets what the sensors before have shared."""
        self.deadline = time.monotonic() + TOTAL_SECONDS
        self.read_already, self.refused, self.reported = {}, set(), set()

    async def read(
        self, session: Session, texts: Sequence[str], since: int, until: int, spacing: int = 1
    ) -> list[list[Sample]] | None:
        """For each node, the last sample in each `spacing`. None if the time has run out."""
        if since >= until:
            return [[] for _ in texts]
        async with self.turn:
            if time.monotonic() < self.rests_until:
                self._report("slow", "The server's history was too slow lately")
                return None
            try:
                keys = [(session.found[text], since, until, spacing) for text in texts]
                for key in keys:
                    if key not in self.read_already:
                        self.read_already[key] = await self._samples(session, *key)
            except TimeoutError as error:
                self._report("slow", str(error))
                return None
            return [self.read_already[key] for key in keys]

    async def _samples(
        self, session: Session, node: ua.NodeId, since: int, until: int, spacing: int
    ) -> list[Sample]:
        """A server may give the same continuation point for each page, or end a full page with
        none. So progress is judged by the values' times."""
        if node in self.refused:
            return [Sample(since, None)]
        kept: dict[int, Sample] = {}
        start, point, newest, idle = since, None, -1, 0
        while idle < _IDLE_PAGES:
            try:
                values, point = await self._page(session, node, start, until, point)
            except ua.UaStatusCodeError as error:
                name = ua.StatusCode(error.code).name
                self.refused.add(node)
                self._report(name, f"Cannot read the history of {node.to_string()} ({name})")
                break
            samples = [as_sample(value) for value in values]
            kept |= {-sample.time // spacing: sample for sample in samples}
            last = max((sample.time for sample in samples), default=-1)
            idle, newest = 0 if last > newest else idle + 1, max(last, newest)
            if not point:
                if len(values) < PAGE - 2 or idle or newest >= until:  # two may have been bounds
                    return sorted(kept.values(), key=lambda sample: sample.time)
                start = newest
        else:
            self._report("endless", f"The history of {node.to_string()} does not end")
        # What came after the last value is not known, so that must not be held.
        return [*sorted(kept.values(), key=lambda sample: sample.time), Sample(newest + 1, None)]

    async def _page(
        self, session: Session, node: ua.NodeId, start: int, until: int, point: bytes | None
    ) -> tuple[list[ua.DataValue], bytes | None]:
        if time.monotonic() > self.deadline:
            raise TimeoutError(f"Reading the server's history takes over {TOTAL_SECONDS:g} s")
        details = ua.ReadRawModifiedDetails(
            False, as_datetime(start), as_datetime(until), ua.UInt32(PAGE), ReturnBounds=True
        )
        try:
            async with asyncio.timeout(PAGE_SECONDS):
                result = await session.client.get_node(node).history_read(details, point)
        except TimeoutError:
            self.rests_until = time.monotonic() + REST_SECONDS
            raise TimeoutError(f"A page of the history takes over {PAGE_SECONDS:g} s") from None
        result.StatusCode.check()
        values = getattr(result.HistoryData, "DataValues", None) or []
        found = [each for each in values if each.StatusCode.value not in _NO_BOUND]
        return found, result.ContinuationPoint

    def _report(self, kind: str, problem: str) -> None:
        """Once for each kind, since a server without history refuses every node."""
        if kind not in self.reported:
            self.reported.add(kind)
            log.warning("%s. Going on without the rest of it.", problem)
