"""Polls the nodes of all sensors, each once."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any, NamedTuple

from asyncua import Node, ua
from asyncua.common.subscription import Subscription

from softsensor.deploy.live.engines.base import Sample
from softsensor.deploy.live.opcua.session import Session, as_sample, good_value, plant_time

_CLOCK = ua.NodeId(ua.Int32(ua.ObjectIds.Server_ServerStatus_CurrentTime))
_QUEUE = 100  # lab results that the server keeps for us between two notifications


class Poll(NamedTuple):
    now: int  # by the server's clock
    samples: dict[str, Sample]  # by the text that names the node
    notified: dict[ua.NodeId, list[Sample]]  # what the subscribed nodes held since the last poll


class Reader:
    """Lab nodes are also subscribed to, since results can come in a burst."""

    def __init__(self, session: Session, is_replay: bool) -> None:
        self.session, self.is_replay = session, is_replay
        self.texts: list[str] = []
        self.nodes: list[ua.NodeId] = []
        self.places: list[int] = []  # of each text's node
        self.subscription: Subscription | None = None
        self.subscribed: set[ua.NodeId] = set()
        self.notified: dict[ua.NodeId, list[Sample]] = defaultdict(list)

    async def subscribe(self, text: str) -> None:
        client, node = self.session.client, self.session.found[text]
        if node in self.subscribed:
            return
        self.subscribed.add(node)
        try:
            self.subscription = self.subscription or await client.create_subscription(100, self)
            await self.subscription.subscribe_data_change(client.get_node(node), queuesize=_QUEUE)
        except ua.UaStatusCodeError:
            return  # the server has no subscriptions to spare, so polls must do

    def datachange_notification(self, node: Node, value: Any, data: Any) -> None:
        self.notified[node.nodeid].append(as_sample(data.monitored_item.Value))

    def status_change_notification(self, status: Any) -> None:
        """The next poll finds a lost connection."""

    async def poll(self, texts: list[str]) -> Poll:
        """`texts` name nodes that the session has found."""
        if texts != self.texts:
            places: dict[ua.NodeId, int] = {}
            found = self.session.found
            self.places = [places.setdefault(found[text], len(places)) for text in texts]
            self.texts, self.nodes = texts, list(places)
        notified, self.notified = self.notified, defaultdict(list)
        *values, clock = await self.session.read([*self.nodes, _CLOCK])
        now = plant_time(good_value(clock) or datetime.now(UTC))
        # In a replay, the server's times are on another clock than the plant's.
        samples = [as_sample(value, 0 if self.is_replay else now) for value in values]
        by_text = {text: samples[place] for text, place in zip(texts, self.places, strict=True)}
        return Poll(now, by_text, notified)
