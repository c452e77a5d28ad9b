"""Reads and writes any number of nodes, in requests as small as the server needs them."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Self, TypeVar

from asyncua import Client, ua

from softsensor.deploy.live.engines.base import Sample
from softsensor.errors import SoftSensorError

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_MOST_NODES = 1000  # in one request, where the server states no smaller limit
_LIMITS = {
    "read": ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
    "write": ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerWrite,
}
_TOO_LARGE = (
    *(ua.StatusCodes.BadTooManyOperations, ua.StatusCodes.BadEncodingLimitsExceeded),
    *(ua.StatusCodes.BadRequestTooLarge, ua.StatusCodes.BadResponseTooLarge),
)

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Session:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.limits = dict.fromkeys(_LIMITS, _MOST_NODES)
        self.namespaces: list[str] = []
        self.found: dict[str, ua.NodeId] = {}  # by the text that names each

    @classmethod
    async def open(cls, client: Client) -> Self:
        session = cls(client)
        for service, node in _LIMITS.items():
            (stated,) = await session.read([ua.NodeId(ua.Int32(node))])
            if isinstance(limit := good_value(stated), int) and limit > 0:  # 0: there is none
                session.limits[service] = min(limit, _MOST_NODES)
        return session

    async def find(self, texts: Iterable[str]) -> list[ua.NodeId]:
        """Variables, by ids such as `ns=2;s=Name`, or with `nsu=URI` for the namespace."""
        texts = list(texts)
        new = {text: await self._node_id(text) for text in texts if text not in self.found}
        classes = await self.read(list(new.values()), ua.AttributeIds.NodeClass)
        for text, kind in zip(new, classes, strict=True):
            if good_value(kind) == ua.NodeClass.Variable:
                self.found[text] = new[text]
        if missing := [text for text in new if text not in self.found]:
            listed = ", ".join(map(repr, missing[:10]))
            raise SoftSensorError(f"The server has no variable {listed}.")
        return [self.found[text] for text in texts]

    async def read(
        self, nodes: Sequence[ua.NodeId], attribute: ua.AttributeIds = ua.AttributeIds.Value
    ) -> list[ua.DataValue]:
        async def send(items: list[ua.ReadValueId]) -> list[ua.DataValue]:
            both = ua.TimestampsToReturn.Both
            request = ua.ReadParameters(TimestampsToReturn=both, NodesToRead=items)
            return await self.client.uaclient.read(request)

        items = [ua.ReadValueId(node, ua.UInt32(attribute)) for node in nodes]
        return await self._in_parts("read", items, send)

    async def write(self, pairs: Iterable[tuple[ua.NodeId, ua.DataValue]]) -> list[ua.StatusCode]:
        async def send(items: list[ua.WriteValue]) -> list[ua.StatusCode]:
            try:
                return await self.client.uaclient.write(ua.WriteParameters(items))
            except (ua.uaerrors.BadUserAccessDenied, ua.uaerrors.BadWriteNotSupported) as error:
                return [ua.StatusCode(ua.UInt32(error.code))] * len(items)

        attribute = ua.UInt32(ua.AttributeIds.Value)
        items = [ua.WriteValue(node, attribute, Value=value) for node, value in pairs]
        return await self._in_parts("write", items, send)

    async def _in_parts(
        self, service: str, items: list[Item], send: Callable[[list[Item]], Awaitable[list[Answer]]]
    ) -> list[Answer]:
        """A server may have a smaller limit than it states, which halving then finds."""
        answers: list[Answer] = []
        while part := items[len(answers) :][: self.limits[service]]:
            try:
                answered = await send(part)
            except ua.UaStatusCodeError as error:
                if error.code not in _TOO_LARGE or len(part) == 1:
                    raise
                self.limits[service] = len(part) // 2
                continue
            if len(answered or ()) != len(part):
                raise ConnectionError(f"The server's answer to a {service} is incomplete.")
            answers += answered
        return answers

    async def _node_id(self, text: str) -> ua.NodeId:
        try:
            given = ua.NodeId.from_string(text)
        except ua.UaError:
            raise SoftSensorError(
                f"{text!r} is no node id. Write it like 'ns=2;s=Plant.TI101' or 'ns=2;i=7'."
            ) from None
        if not (uri := getattr(given, "NamespaceUri", None)):
            return given
        if uri not in self.namespaces:
            self.namespaces = await self.client.get_namespace_array()
        if uri not in self.namespaces:
            raise SoftSensorError(f"The server has no namespace {uri}, only {self.namespaces}.")
        return ua.NodeId(given.Identifier, ua.Int16(self.namespaces.index(uri)))


def plant_time(moment: datetime) -> int:
    """A clock that was never set says 1601, which nanoseconds cannot hold."""
    return min(max((moment - _EPOCH) // _MICROSECOND * 1000, 0), 2**62)


def as_datetime(time: int) -> datetime:
    return _EPOCH + time // 1000 * _MICROSECOND


def good_value(value: ua.DataValue) -> Any:
    """None unless its status is Good."""
    is_good = value.StatusCode is None or value.StatusCode.is_good()
    return value.Value.Value if is_good and value.Value else None


def as_sample(value: ua.DataValue, now: int = 0) -> Sample:
    """With `now`, the server's time of the value counts as when it was last known to hold."""
    source, server, content = value.SourceTimestamp, value.ServerTimestamp, good_value(value)
    if isinstance(content, ua.LocalizedText):
        content = content.Text
    confirmed = plant_time(server) if server else 0
    return Sample(plant_time(source) if source else confirmed or now, content, now and confirmed)
