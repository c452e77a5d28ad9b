"""Reads the tags and the lab's results from an OPC UA server."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from asyncua import Client, Node, ua

from softsensor.deploy.live.engine import Sample
from softsensor.deploy.live.settings import LiveSettings
from softsensor.errors import SoftSensorError

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_NODES_A_READ = 100  # small servers refuse more
_QUEUE = 100  # lab results that the server keeps for us between two notifications


def plant_time(moment: datetime) -> int:
    """A clock that was never set says 1601, which nanoseconds cannot hold."""
    return min(max((moment - _EPOCH) // _MICROSECOND * 1000, 0), 2**62)


def as_datetime(time: int) -> datetime:
    return _EPOCH + time // 1000 * _MICROSECOND


async def find_nodes(client: Client, texts: Sequence[str]) -> list[Node]:
    """Variables, by ids such as `ns=2;s=Name`, or with `nsu=URI` for the namespace."""
    namespaces, nodes = await client.get_namespace_array(), []
    for text in texts:
        try:
            given = ua.NodeId.from_string(text)
        except ua.UaError:
            raise SoftSensorError(
                f"{text!r} is no node id. Write it like 'ns=2;s=Plant.TI101' or 'ns=2;i=7'."
            ) from None
        if uri := getattr(given, "NamespaceUri", None):
            if uri not in namespaces:
                raise SoftSensorError(f"The server has no namespace {uri}, only {namespaces}.")
            given = ua.NodeId(given.Identifier, ua.Int16(namespaces.index(uri)))
        nodes.append(client.get_node(given))
    classes = await _read(client, nodes, ua.AttributeIds.NodeClass)
    found = [_value(each) == ua.NodeClass.Variable for each in classes]
    if missing := [text for text, is_found in zip(texts, found, strict=True) if not is_found]:
        raise SoftSensorError(f"The server has no variable {', '.join(map(repr, missing[:10]))}.")
    return nodes


class Reader:
    """Polls the tags. The lab's node is also subscribed to, since results can come in a burst."""

    def __init__(self, client: Client, settings: LiveSettings, nodes: list[Node]) -> None:
        self.client, self.settings, self.nodes = client, settings, nodes
        self.tags, self.lab = nodes[: len(settings.inputs)], nodes[len(settings.inputs) :]
        self.notified: list[ua.DataValue] = []
        self.last_pair: Sample | None = None

    @classmethod
    async def open(cls, client: Client, settings: LiveSettings) -> "Reader":
        lab = [settings.lab, settings.lab_time]
        lab = lab[:1] if settings.lab_time in ("sampled", "reported") else lab
        nodes = await find_nodes(client, [*settings.inputs, *filter(None, lab)])
        return cls(client, settings, nodes)

    async def subscribe(self) -> None:
        if len(self.lab) == 1:
            try:
                subscription = await self.client.create_subscription(100, self)
                await subscription.subscribe_data_change(self.lab[0], queuesize=_QUEUE)
            except ua.UaStatusCodeError:
                return  # the server has no subscriptions to spare, so polls must do

    def datachange_notification(self, node: Node, value: Any, data: Any) -> None:
        self.notified.append(data.monitored_item.Value)

    def status_change_notification(self, status: Any) -> None:
        """The next poll finds a lost connection."""

    async def poll(self) -> tuple[int | None, list[Sample], list[Sample]]:
        """The plant's time, if it shows; a sample of each tag; and the lab's results."""
        notified, self.notified = self.notified, []
        clock = self.client.get_node(ua.ObjectIds.Server_ServerStatus_CurrentTime)
        *values, moment = await _read(self.client, [*self.nodes, clock])
        now: int | None = plant_time(_value(moment) or datetime.now(UTC))
        samples = [_sample(value, now) for value in values]
        tags, lab = samples[: len(self.tags)], samples[len(self.tags) :]
        if len(lab) == 2:
            lab = self._paired(*lab)
        lab = [*(_sample(value, now) for value in notified), *lab]
        if self.settings.clock == "source":
            now = max((sample.time for sample in tags if sample.value is not None), default=None)
        return now, tags, lab

    async def past_readings(self, since: int, now: int, spacing: int) -> list[list[Sample]]:
        """For each tag, the last sample in each `spacing`."""
        past = []
        for node in self.tags:
            samples = await _history(node, since, now)
            past.append(list({-sample.time // spacing: sample for sample in samples}.values()))
        return past

    async def past_results(self, since: int, now: int) -> list[Sample]:
        """Of several with one time, the last is the correction."""
        samples = await _history(self.lab[0], since, now) if len(self.lab) == 1 else []
        return sorted({sample.time: sample for sample in samples}.values())

    def _paired(self, result: Sample, sampled: Sample) -> list[Sample]:
        """The two nodes are written one after the other, so a pair must stand for two polls."""
        if sampled.value is not None and not isinstance(sampled.value, datetime):
            raise SoftSensorError("The node of opcua.lab_time must hold a DateTime.")
        pair = Sample(plant_time(sampled.value), result.value) if sampled.value else None
        before, self.last_pair = self.last_pair, pair
        return [pair] if pair and pair == before else []


async def _read(
    client: Client, nodes: list[Node], attribute: ua.AttributeIds = ua.AttributeIds.Value
) -> list[ua.DataValue]:
    values = []
    for start in range(0, len(nodes), _NODES_A_READ):
        values += await client.read_attributes(nodes[start : start + _NODES_A_READ], attribute)
    return values


async def _history(node: Node, since: int, now: int) -> list[Sample]:
    """Empty where the server keeps none."""
    if since >= now:
        return []
    try:
        values = await node.read_raw_history(as_datetime(since), as_datetime(now))
    except (ua.UaStatusCodeError, AttributeError, TypeError):  # the last two: an empty answer
        return []
    return [_sample(value, 0) for value in values]


def _sample(value: ua.DataValue, now: int | None) -> Sample:
    moment = value.SourceTimestamp or value.ServerTimestamp
    return Sample(plant_time(moment) if moment else now or 0, _value(value))


def _value(value: ua.DataValue) -> Any:
    is_good = value.StatusCode is None or value.StatusCode.is_good()
    return value.Value.Value if is_good and value.Value else None
